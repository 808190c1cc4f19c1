"""A transformers image encoder that gives the output of each of its blocks."""

import inspect
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModel

from gcpl_med.backbones.weights import load_frozen
from gcpl_med.errors import GcplError


def _keep_every_patch(patches: Tensor, noise: None = None) -> tuple[Tensor, None, None]:
    """Stands in for ViT-MAE's masking, which hides and shuffles patches even in evaluation."""
    return patches, None, None


class TransformersModel(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.model = load_frozen(
            AutoModel,
            folder,
            torch.device("cpu"),
            part="vision_model",
            trust_remote_code=False,
            dtype=torch.float32,
        )
        if self.model.config.model_type == "vit_mae":
            self.model.embeddings.random_masking = _keep_every_patch
        resizable = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}

    def forward(self, pixels: Tensor) -> list[Tensor]:
        _, *layers = self.model(pixels, output_hidden_states=True, **self.options).hidden_states
        return layers

    def keep_first(self, depth: int) -> None:
        count = getattr(self.model.config, "num_hidden_layers", None)
        lists = (part for part in self.model.modules() if isinstance(part, nn.ModuleList))
        if not (blocks := next((part for part in lists if len(part) == count), None)):
            raise GcplError("This encoder is not one stack of blocks. Drop feature_depth.")
        del blocks[depth:]
