"""From decoded samples to 8-bit RGB."""

import logging

import numpy as np

from gcpl_med.images.intensity import Range, measure, range_within, white_of
from gcpl_med.images.pixels import Samples, stretch

log = logging.getLogger(__name__)


def to_rgb(samples: Samples, name: object, intensity_range: Range | None = None) -> np.ndarray:
    """uint8 [H, W, 3]. Transparent parts become white. Warnings call the picture `name`."""
    shown = _black_and_white(samples, name, intensity_range) if samples.deep else None
    return to_rgb_over(samples, shown)


def to_rgb_over(samples: Samples, shown: Range | None) -> np.ndarray:
    """The same over just that range, as the parts of one picture must be. 8 bits need none."""
    colour = samples.colour if shown is None else stretch(samples.colour, *shown)
    if samples.tone_curve is not None:
        colour = samples.tone_curve[colour]
    if samples.padding is not None:
        colour = colour * ~samples.padding[..., None]
    if samples.alpha is not None:
        opacity = stretch(samples.alpha, 0, white_of(samples.alpha))[..., None] / np.float32(255)
        colour = np.rint(colour * opacity + 255 * (1 - opacity)).astype(np.uint8)
    return np.ascontiguousarray(colour if colour.shape[2] == 3 else colour.repeat(3, axis=2))


def _black_and_white(samples: Samples, name: object, run: Range | None) -> Range:
    levels = measure(samples)
    if run is None:
        return levels.own
    chosen = range_within(run, levels)
    if chosen != run:
        outcome = f"is shown from {chosen} instead"
    elif 0 < levels.extent.span < run.span / 255:
        outcome = "is shown as one even shade"
    else:
        return run
    log.warning(
        f"{name} has values from {levels.extent} where the run's scale is {run}, so it {outcome}. "
        "Export all pictures of more than 8 bits in one way."
    )
    return chosen
