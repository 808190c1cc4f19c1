"""The stored transforms in forms that can be recorded for a picture of any size.

Ours are recorded as they are. Most of MONAI's turn a size or a brightness into a Python number,
which would fix it at the example's, so their arithmetic is repeated here on tensors.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from monai import transforms
from monai.data import get_track_meta, set_track_meta
from monai.networks.layers import gaussian_1d
from monai.utils import ensure_tuple_rep
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Step = Callable[[Tensor], Tensor]


def for_any_size(transform: Step) -> Step:
    match transform:
        case transforms.CenterSpatialCrop():
            return partial(_crop_to_sizes, ensure_tuple_rep(transform.roi_size, 2))
        case transforms.CenterScaleCrop():
            return partial(_crop_to_shares, ensure_tuple_rep(transform.roi_scale, 2))
        case transforms.Rotate90():
            return partial(_rotate, transform)
        case transforms.AdjustContrast():
            return partial(_adjust_contrast, transform)
        case transforms.GaussianSmooth():
            sigmas = ensure_tuple_rep(transform.sigma, 2)
            return partial(_smooth, [gaussian_1d(s, approx=transform.approx) for s in sigmas])
        case transforms.ScaleIntensityRangePercentiles():
            return partial(_scale_by_percentiles, transform)
    return partial(_as_it_is, transform)


def _as_it_is(transform: Step, picture: Tensor) -> Tensor:
    with _plain_tensors(), _FreeLinspace():
        return transform(picture)


@contextmanager
def _plain_tensors() -> Iterator[None]:
    before = get_track_meta()
    set_track_meta(False)
    try:
        yield
    finally:
        set_track_meta(before)


class _FreeLinspace(TorchFunctionMode):
    """torch.linspace fixes its length when it is recorded, and torch.arange does not."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not torch.linspace:
            return func(*args, **kwargs or {})
        start, end, length = args
        places = torch.arange(length)
        return start + (end - start) * places / places[-1].clamp(min=1)


def _crop_to_sizes(sizes: Sequence[int], picture: Tensor) -> Tensor:
    for axis, size in enumerate(sizes, 1):
        if size > 0:
            picture = _middle(picture, axis, torch.tensor(size))
    return picture


def _crop_to_shares(shares: Sequence[float], picture: Tensor) -> Tensor:
    for axis, share in enumerate(shares, 1):
        if share > 0:
            size = torch.tensor(share, dtype=torch.float64) * _length(picture, axis)
            picture = _middle(picture, axis, size.ceil().long())
    return picture


def _middle(picture: Tensor, axis: int, size: Tensor) -> Tensor:
    start = (_length(picture, axis) // 2 - size // 2).clamp(min=0)
    places = torch.arange(picture.shape[axis])
    kept = (start <= places) & (places < start + size)
    return picture.index_select(axis, kept.nonzero()[:, 0])


def _length(values: Tensor, axis: int) -> Tensor:
    return torch.scalar_tensor(values.shape[axis], dtype=torch.long)


def _rotate(transform: transforms.Rotate90, picture: Tensor) -> Tensor:
    first, second = (1 + axis % 2 for axis in transform.spatial_axes)
    for _ in range(transform.k):
        picture = picture.flip(second).transpose(first, second)
    return picture.clone()  # with no turn at all, a model still needs a step


def _adjust_contrast(transform: transforms.AdjustContrast, picture: Tensor) -> Tensor:
    sign = -1 if transform.invert_image else 1
    picture = sign * picture
    low, span = picture.min(), picture.max() - picture.min()
    adjusted = ((picture - low) / (span + 1e-7)) ** transform.gamma * span + low
    if transform.retain_stats:
        # In fp32, a sum over millions of pixels loses the later ones.
        before, after = picture.double(), adjusted.double()
        standard = (after - after.mean()) / (after.std() + 1e-8)
        adjusted = (standard * before.std() + before.mean()).float()
    return sign * adjusted


def _smooth(kernels: Sequence[Tensor], picture: Tensor) -> Tensor:
    down, across = kernels
    channels = picture[:, None]
    for kernel in (down.view(1, 1, -1, 1), across.view(1, 1, 1, -1)):
        channels = F.conv2d(channels, kernel, padding=[side // 2 for side in kernel.shape[2:]])
    return channels[:, 0]


def _scale_by_percentiles(
    transform: transforms.ScaleIntensityRangePercentiles, picture: Tensor
) -> Tensor:
    values = picture.flatten(1) if transform.channel_wise else picture.flatten()[None]
    ordered = values.sort().values
    low, high = (_percentile(ordered, rank) for rank in (transform.lower, transform.upper))
    black, white = transform.b_min, transform.b_max
    scaled = (picture - low) / (high - low)
    if black is not None and white is not None:
        if transform.relative:
            span = (white - black) / 100
            black, white = black + span * transform.lower, black + span * transform.upper
        scaled = scaled * (white - black) + black
    if transform.clip:
        scaled = scaled.clamp(black, white)
    return torch.where(high == low, picture - low + (black or 0), scaled)


def _percentile(ordered: Tensor, rank: float) -> Tensor:
    """[C, 1, 1] from [C, N] sorted values."""
    place = torch.tensor([rank / 100], dtype=torch.float64) * (_length(ordered, 1) - 1)
    below, above = (ordered.index_select(1, at.long()) for at in (place.floor(), place.ceil()))
    return (below + (above - below) * (place - place.floor()).float())[..., None]
