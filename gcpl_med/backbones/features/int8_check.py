"""Whether int8 suits an encoder. Some have activations too uneven for eight bits."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gcpl_med.backbones.features.encoder import FeatureEncoder
from gcpl_med.backbones.features.session import NoGraphError
from gcpl_med.backbones.loader import LatentLoader
from gcpl_med.images.reader import ImageSource

SAMPLE = 8  # images
MAX_ERROR = 0.25


def int8_fault(
    rounded: FeatureEncoder,
    exact: FeatureEncoder,
    loader: LatentLoader,
    images: Sequence[ImageSource],
) -> str | None:
    """Why `rounded` cannot stand in for `exact` on these images, if it cannot."""
    try:
        rounded.graph()
    except NoGraphError as error:
        return f"the encoder has no int8 form, since {error.reason}"
    sample = images[:: max(len(images) // SAMPLE, 1)][:SAMPLE]
    expected, found = (_statistics(encoder, loader, sample) for encoder in (exact, rounded))
    if len(expected) < 2:
        return None  # there is nothing to tell apart yet
    if (share := rounding_error(torch.stack(found), torch.stack(expected))) <= MAX_ERROR:
        return None
    return f"in int8, the encoder's error is {share:.0%} of what tells your images apart"


def rounding_error(found: Tensor, expected: Tensor) -> float:
    """Of [N, S] statistics, each against its spread over the images, as they are used."""
    error = (found - expected).square().mean(0).sqrt()
    return float((error / (expected.std(0) + 1e-6)).nan_to_num(1).clamp(max=1).mean())


def _statistics(
    encoder: FeatureEncoder, loader: LatentLoader, images: Sequence[ImageSource]
) -> list[Tensor]:
    latents = replace(loader, encoder=encoder).each(images)
    return [encoder.layout.statistics_of(one) for one in latents if isinstance(one, Tensor)]
