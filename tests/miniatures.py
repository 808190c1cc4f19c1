"""Miniature CLIP and ResNet models with random weights."""

import json
import math

import torch
import transformers
from pipelines import letter_tokenizer

LAYERS = {"num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 64}
VISION = LAYERS | {"image_size": 32, "patch_size": 8}


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    processor = {"image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def save_clip(folder):
    torch.manual_seed(0)
    tokenizer = letter_tokenizer(77)
    ids = {name: getattr(tokenizer, name) for name in ("bos_token_id", "eos_token_id")}
    config = transformers.CLIPConfig(
        text_config=LAYERS | ids | {"hidden_size": 32, "vocab_size": len(tokenizer)},
        vision_config=VISION | {"hidden_size": 48},
        projection_dim=64,
        logit_scale_init_value=math.log(100),
    )
    return save(folder, transformers.CLIPModel(config), tokenizer)


def save_resnet(folder):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic"
    )
    return save(folder, transformers.ResNetModel(config))
