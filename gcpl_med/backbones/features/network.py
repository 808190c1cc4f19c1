"""An image encoder, read at several depths."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gcpl_med.backbones.features.latent import SKETCH, Layout
from gcpl_med.backbones.features.model_files import is_timm
from gcpl_med.errors import GcplError

DEPTHS = 6
MAX_SIDE = 16  # patches; a finer grid is pooled
SKETCH_STEPS = 24  # of int8, to a standard deviation


class Reading(NamedTuple):
    """How a model is run and read. With its weights and precision, this decides the latents."""

    size: int  # the side of the input, in pixels
    finest: int  # the most patches that a side can have
    depth: int | None  # blocks that are run; None for all
    leading_tokens: int | None  # left out of the patches' statistics; None for all but the patches


class FeatureNetwork(nn.Module):
    """Pictures to [B, S] statistics and [B, depths, patches, SKETCH] sketches in int8, and
    then the [B, h, w, D] patches themselves at each depth.

    `model` gives each block's output, as [B, tokens, D] or [B, D, h, w].
    """

    def __init__(self, model: nn.Module, reading: Reading) -> None:
        super().__init__()
        self.model, self.reading = model, reading
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        statistics, every_grid = zip(*map(self._read, _spread(self.model(pixels))), strict=True)
        # The first depth sees too little, and the last has given up the place of things.
        grids = every_grid[1:-1] or every_grid
        side = min(grids[len(grids) // 2].shape[1], MAX_SIDE)
        sketches = torch.stack([_sketch(_pooled(grid, side)) for grid in grids], 1)
        rounded = (SKETCH_STEPS * sketches).round().clamp(-127, 127).to(torch.int8)
        return torch.cat(statistics, 1), rounded, *every_grid

    @torch.no_grad()
    def layout(self) -> Layout:
        statistics, sketches, *grids = self(torch.zeros(1, 3, self.reading.size, self.reading.size))
        side, deepest = math.isqrt(sketches.shape[2]), grids[-1].shape[-1]
        return Layout(statistics.shape[1], sketches.shape[1], side, deepest)

    def _read(self, layer: Tensor) -> tuple[Tensor, Tensor]:
        """A layer's statistics, and its grid of patches."""
        if layer.ndim == 4:
            grid = layer.permute(0, 2, 3, 1)
            return _statistics(grid.flatten(1, 2), leading=0), grid
        # Class and register tokens come before the patches, which fill a square.
        side = min(math.isqrt(layer.shape[1]), self.reading.finest)
        before_patches = layer.shape[1] - side**2
        grid = layer[:, before_patches:].unflatten(1, (side, side))
        leading = self.reading.leading_tokens
        return _statistics(layer, before_patches if leading is None else leading), grid


def _spread(layers: Sequence[Tensor]) -> list[Tensor]:
    """Those at evenly spaced depths."""
    depths = {math.ceil(len(layers) * step / DEPTHS) for step in range(1, DEPTHS + 1)}
    return [layers[depth - 1] for depth in sorted(depths)]


def _statistics(tokens: Tensor, leading: int) -> Tensor:
    """The class token, or else the patches' maximum; then the patches' mean and deviation."""
    summary = tokens[:, :1] if leading else tokens.amax(1, keepdim=True)
    patches = tokens[:, leading:]
    count = patches.shape[1]
    ones = tokens.new_ones(1, count)  # ONNX Runtime multiplies far faster than it sums
    mean = ones @ patches / count
    centred = patches - mean
    deviation = (ones @ (centred * centred) / (count - 1)).sqrt()
    return torch.cat([summary, mean, deviation], 2).flatten(1)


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
    if (found := grid.shape[1]) == side:
        return grid
    coarser = F.avg_pool2d(grid.permute(0, 3, 1, 2), max(found // side, 1))
    return F.interpolate(coarser, (side, side), mode="bilinear").permute(0, 2, 3, 1)


def _sketch(grid: Tensor) -> Tensor:
    width = grid.shape[-1]
    tokens = F.layer_norm(grid.flatten(1, 2), (width,))
    return tokens @ torch.from_numpy(_random_projection(width)).to(tokens.device)


@cache
def _random_projection(width: int) -> np.ndarray:
    """Stored runs depend on it, so it comes from the one generator that NumPy never changes."""
    left, _, right = np.linalg.svd(np.random.RandomState(0).randn(width, SKETCH), False)
    return (left @ right).astype(np.float32)


@torch.no_grad()
def checked_network(folder: Path, reading: Reading) -> FeatureNetwork:
    """The network, if it takes a picture and gives the same finite features each time."""
    size = reading.size
    picture = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    try:
        with torch.random.fork_rng(devices=[]):
            model = _open(folder, size)
            if reading.depth:
                _shorten(model, reading.depth, blocks=len(model(picture)))
            network = FeatureNetwork(model, reading)
            first, second = network(picture)[0], network(picture)[0]
    except (
        RuntimeError,
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        AssertionError,
    ) as error:
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise GcplError(
            f"The model in {folder} cannot encode a picture of {size} px ({cause}). "
            "Try another --set feature_size, or choose an image encoder with --weights."
        ) from error
    if not first.isfinite().all() or not torch.allclose(first, second, atol=1e-5):
        raise GcplError(
            f"The model in {folder} gives random or infinite features at {size} px. "
            "Try a larger --set feature_size, or choose other --weights."
        )
    return network


def _open(folder: Path, size: int) -> nn.Module:
    """Each library takes seconds to import."""
    if is_timm(folder):
        from gcpl_med.backbones.features.timm_model import TimmModel

        return TimmModel(folder, size)
    from gcpl_med.backbones.features.transformers_model import TransformersModel

    return TransformersModel(folder)


def _shorten(model: Any, depth: int, blocks: int) -> None:
    if depth > blocks:
        raise GcplError(f"feature_depth is {depth}, but the encoder has only {blocks} blocks.")
    model.keep_first(depth)
