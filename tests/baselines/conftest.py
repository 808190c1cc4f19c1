"""Miniature CLIP, SigLIP and ResNet models with random weights, in fp32."""

import math
import string

import pytest
import torch
import transformers
from miniatures import LAYERS, VISION, save, save_clip, save_resnet
from tokenizers import Tokenizer, models, processors

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.backbones.loader import LatentLoader
from gcpl_med.backbones.table import resolve_settings
from gcpl_med.baselines import BASELINES, clip, finetune, towers
from gcpl_med.baselines.base import Resources
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.learning.support import SupportSet

CPU, CLASSES = torch.device("cpu"), ["red", "green", "blue"]


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def siglip_folder(tmp_path_factory):
    torch.manual_seed(0)
    words = ["<unk>", "</s>", *string.ascii_lowercase]
    letters = Tokenizer(models.BPE({word: at for at, word in enumerate(words)}, []))
    letters.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=letters, pad_token="</s>")
    text = {"hidden_size": 64, "vocab_size": len(words), "max_position_embeddings": 40}
    config = transformers.SiglipConfig(
        text_config=LAYERS | text, vision_config=VISION | {"hidden_size": 64}
    )
    model = transformers.SiglipModel(config)
    model.logit_scale.data.fill_(math.log(50))
    model.logit_bias.data.fill_(-10)
    return save(tmp_path_factory.mktemp("siglip"), model, tokenizer)


@pytest.fixture(params=["clip", "siglip"])
def either_folder(request):
    return request.getfixturevalue(f"{request.param}_folder")


@pytest.fixture(scope="session")
def resnet_folder(tmp_path_factory):
    return save_resnet(tmp_path_factory.mktemp("resnet"))


@pytest.fixture(autouse=True)
def miniatures_in_fp32(monkeypatch, resnet_folder):
    for module in (towers, finetune):
        monkeypatch.setattr(module, "has_bf16", lambda device: False)
    monkeypatch.setattr(finetune, "WEIGHTS", str(resnet_folder))
    monkeypatch.setattr(finetune.FineTuned, "size", 32)
    yield
    clip._open_towers.cache_clear()


@pytest.fixture
def build():
    """A baseline by its name, for three classes and the template "{} tissue."."""

    def method(name, folder=None, steps=None, seed=0):
        settings = resolve_settings({"template": "{} tissue.", "seed": seed}, CPU)
        own = Backbone(settings, LatentLoader(Preprocessing.of(), None), None)
        return BASELINES[name](Resources(own, lambda _: own, CLASSES, str(folder), CPU, steps))

    return method


@pytest.fixture
def colours():
    """A method's support set of noisy red, green and blue pictures, with two views each."""

    def support(method, shots, seed=0):
        generator, labels = torch.Generator().manual_seed(seed), torch.arange(3).repeat(shots)
        noise = torch.rand(len(labels), 2, 3, 32, 32, generator=generator)
        pictures = 0.7 * noise + 0.3 * torch.eye(3)[labels].view(-1, 1, 3, 1, 1)
        views = method.backbone.loader.of_pictures(pictures.flatten(0, 1)).unflatten(0, (-1, 2))
        return SupportSet.of_labelled(CLASSES, views, labels)

    return support
