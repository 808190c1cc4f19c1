"""A transformers image encoder, read at several depths."""

import inspect
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gcpl_med.backbones.features.latent import SKETCH, Layout
from gcpl_med.backbones.weights import load_frozen
from gcpl_med.errors import GcplError

DEPTHS = 6
MAX_SIDE = 16  # patches; a finer grid is pooled
SKETCH_STEPS = 24  # of int8, to a standard deviation


def _keep_every_patch(patches: Tensor, noise: None = None) -> tuple[Tensor, None, None]:
    """Stands in for ViT-MAE's masking, which hides and shuffles patches even in evaluation."""
    return patches, None, None


def _keep_first_blocks(model: Any, depth: int) -> None:
    count = getattr(model.config, "num_hidden_layers", 0)
    lists = (part for part in model.modules() if isinstance(part, nn.ModuleList))
    blocks = next((part for part in lists if len(part) == count), None)
    if blocks is None or depth > count:
        raise GcplError(f"The encoder has no {depth} transformer blocks. Lower feature_depth.")
    del blocks[depth:]


class FeatureNetwork(nn.Module):
    """Pictures to [B, S] statistics and [B, depths, patches, SKETCH] sketches in int8, and
    then the [B, D, h, w] patches themselves at each depth.

    `finest` is the most patches that a side can have.
    """

    def __init__(self, folder: Path, finest: int, depth: int | None) -> None:
        from transformers import AutoModel

        super().__init__()
        options: dict[str, Any] = {
            "trust_remote_code": False,
            "attn_implementation": "eager",
            "dtype": torch.float32,
        }
        cpu = torch.device("cpu")
        self.model = load_frozen(AutoModel, folder, cpu, part="vision_model", **options)
        if self.model.config.model_type == "vit_mae":
            self.model.embeddings.random_masking = _keep_every_patch
        if depth:
            _keep_first_blocks(self.model, depth)
        resizable = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}
        self.finest = finest
        self.eval()

    def layers(self, pixels: Tensor) -> list[Tensor]:
        """The hidden states at evenly spaced depths."""
        states = self.model(pixels, output_hidden_states=True, **self.options).hidden_states
        depths = {math.ceil((len(states) - 1) * step / DEPTHS) for step in range(1, DEPTHS + 1)}
        return [states[depth] for depth in sorted(depths)]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        layers = self.layers(pixels)
        every_grid = [*map(self._grid, layers)]
        # The first depth sees too little, and the last has given up the place of things.
        grids = every_grid[1:-1] or every_grid
        side = min(int(grids[len(grids) // 2].shape[-1]), MAX_SIDE)
        sketches = torch.stack([_sketch(_pooled(grid, side)) for grid in grids], 1)
        rounded = (SKETCH_STEPS * sketches).round().clamp(-127, 127).to(torch.int8)
        return torch.cat([*map(_statistics, layers)], 1), rounded, *every_grid

    @torch.no_grad()
    def layout(self, size: int) -> Layout:
        statistics, sketches, *grids = self(torch.zeros(1, 3, size, size))
        deepest = grids[-1].shape[1]
        return Layout(
            statistics.shape[1], sketches.shape[1], math.isqrt(sketches.shape[2]), deepest
        )

    def _grid(self, layer: Tensor) -> Tensor:
        """[B, D, h, w]. Class and register tokens come before the patches."""
        if layer.ndim == 4:
            return layer
        side = min(math.isqrt(int(layer.shape[1])), self.finest)
        return layer[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))


def _sketch(grid: Tensor) -> Tensor:
    width = int(grid.shape[1])
    tokens = F.layer_norm(grid.flatten(2).transpose(1, 2), (width,))
    return tokens @ _random_projection(width).to(tokens.device)


@cache
def _random_projection(width: int) -> Tensor:
    """Stored runs depend on it, so it comes from the one generator that NumPy never changes."""
    left, _, right = np.linalg.svd(np.random.RandomState(0).randn(width, SKETCH), False)
    return torch.from_numpy((left @ right).astype(np.float32))


def _statistics(layer: Tensor) -> Tensor:
    """The first token, and the mean and deviation of the others."""
    if layer.ndim == 4:  # a convolutional map has no class token
        patches = layer.flatten(2).transpose(1, 2)
        summary = patches.amax(1)
    else:
        summary, patches = layer[:, 0], layer[:, 1:]
    return torch.cat([summary, patches.mean(1), patches.std(1)], 1)


def statistics_shift(grids: Sequence[Tensor], excess: Tensor) -> Tensor:
    """[B, S] first-order change of the statistics, when patches weigh [B, 1, h, w] more."""
    shifts = []
    for grid in grids:
        weights = F.adaptive_avg_pool2d(excess, (grid.shape[2], grid.shape[3]))
        centred = grid - grid.mean((2, 3), keepdim=True)
        mean = (weights * centred).mean((2, 3))
        deviation = (weights * centred.square()).mean((2, 3)) / (2 * grid.std((2, 3)) + 1e-9)
        shifts += [torch.zeros_like(mean), mean, deviation]
    return torch.cat(shifts, 1)


def _pooled(grid: Tensor, side: int) -> Tensor:
    if (found := int(grid.shape[-1])) == side:
        return grid
    return F.interpolate(F.avg_pool2d(grid, max(found // side, 1)), (side, side), mode="bilinear")


def checked_network(folder: Path, size: int, finest: int, depth: int | None) -> FeatureNetwork:
    """The network, if it takes a picture and gives the same finite features each time."""
    network = FeatureNetwork(folder, finest, depth)
    picture = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            first, second = network(picture)[0], network(picture)[0]
    except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise GcplError(
            f"The model in {folder} cannot encode a picture of {size} px ({cause}). "
            "Try --set feature_size=224, or choose an image encoder with --weights."
        ) from error
    if not first.isfinite().all() or not torch.allclose(first, second, atol=1e-5):
        raise GcplError(
            f"The model in {folder} gives random or infinite features. Choose other --weights."
        )
    return network
