"""The classifier's own account of an answer: how much each part of the picture added to it."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.images.geometry import onto_original
from gcpl_med.images.reader import ImageSource
from gcpl_med.learning.losses.base import elementwise_error

MAX_DRAWS = 16  # early stopping settles a clear case in about so many
MAX_IMAGES = 16  # at once


def heat_maps(model: FittedClassifier, images: Sequence[ImageSource], pairs: Tensor) -> Tensor:
    """[N, h, w] log-odds of each image's first class against its second, for [N, 2] `pairs`.

    A map covers its picture as it was read. What the cells leave of the log-odds is an offset that
    belongs to no place: the prior, the prompts' own lean, and on Stable Diffusion the later draws.
    """
    loader, maps = model.backbone.loader, []
    with torch.no_grad():
        at_once = max(min(model.denoiser.capacity() // 2, MAX_IMAGES), 1)
    for start in range(0, len(images), at_once):
        some = images[start : start + at_once]
        pictures = map(loader.preprocessing, some)
        gap = partial(_error_gap, model, pairs[start : start + at_once])
        cells = model.denoiser.locate(loader.stack(some), pictures, gap) / model.temperature
        cells = _smoothed(cells)
        maps += [onto_original(*one, loader.preprocessing) for one in zip(cells, some, strict=True)]
    return torch.stack(maps)


def _smoothed(cells: Tensor) -> Tensor:
    """One pass of [1, 2, 1] each way. It keeps the sum, and lets a region outweigh an odd cell."""
    padded = F.pad(cells[:, None], [1] * 4, mode="replicate")
    return F.avg_pool2d(F.avg_pool2d(padded, 2, 1), 2, 1)[:, 0]


def _error_gap(model: FittedClassifier, pairs: Tensor, clean: Tensor) -> Tensor:
    """How much worse the second class denoises each element of x_0 than the first.

    The elements of an image add up to the difference of its mean errors.
    """
    denoiser, pairs = model.denoiser, pairs.to(clean.device)
    quantiles, noises = (draws[:MAX_DRAWS] for draws in model.inferer.draws(clean))
    gap = torch.zeros_like(clean)
    for quantile, noise in zip(quantiles, noises, strict=True):
        t, noise = denoiser.times(quantile.expand(len(clean))), noise.expand_as(clean)
        _, _, weight = denoiser.schedule(t)
        predicted = model.inferer.predict_noise(model.network, clean, t, noise, pairs)
        first, second = elementwise_error(predicted, noise, weight, model.settings.norm).unbind(1)
        gap = gap + (second - first).view_as(clean)
    return gap / (len(quantiles) * clean[0].numel())
