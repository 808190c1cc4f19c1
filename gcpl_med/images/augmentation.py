"""What can be known of an augmentation without running it. Of a user's own transform, nothing."""

from enum import Enum
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai import transforms as monai

from gcpl_med.files import content_hash
from gcpl_med.hashing import digest
from gcpl_med.images import transforms as ours
from gcpl_med.images.transforms import Albumentation, RandStain

_LIBRARIES = ("albumentations", "monai", "numpy", "torch")

# None of these has an option in pixels.
_SCALE_FREE = (
    *(RandStain, monai.Flip, monai.RandFlip, monai.RandAxisFlip, monai.RandZoom),
    *(monai.Rotate90, monai.RandRotate90, monai.RandRotate),
    *(monai.RandAdjustContrast, monai.RandScaleIntensity, monai.RandShiftIntensity),
)
_SCALE_FREE_ALBUMENTATIONS = (
    *("D4", "HorizontalFlip", "VerticalFlip", "Transpose", "RandomRotate90", "Rotate", "Affine"),
    *("RandomBrightnessContrast", "RandomGamma", "HueSaturationValue", "ColorJitter", "RGBShift"),
)


class _OpaqueError(Exception):
    """It may hold a user's code, or depend on anything at all."""


def is_scale_free(transform: Any) -> bool:
    """Whether it is known to do the same to a picture at any resolution."""
    kind = type(transform)
    if kind in (monai.Compose, monai.OneOf, monai.SomeOf, monai.RandomOrder):
        return all(map(is_scale_free, transform.transforms))
    if kind is Albumentation:
        in_pixels = "translate_px" in transform.options
        return transform.name in _SCALE_FREE_ALBUMENTATIONS and not in_pixels
    return kind in _SCALE_FREE


def fingerprint(augmentation: monai.Compose) -> str | None:
    """A hash of all that decides a view besides its picture and seed; None if that is unknown."""
    try:
        return digest(_code(), _as_data(augmentation))
    except (_OpaqueError, RecursionError):
        return None


@cache
def _code() -> str:
    return digest(content_hash(Path(ours.__file__)), [*map(version, _LIBRARIES)])


def _as_data(value: Any) -> object:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple):
        return [kind.__name__, *map(_as_data, value)]
    if kind is dict:
        return ["dict", *map(_as_data, value.items())]
    if kind is np.random.RandomState:  # it is seeded for each view
        return None
    if _is_constant(value):
        return repr(value)
    if kind is Albumentation:
        return [kind.__name__, value.name, _as_data(value.options)]
    if _is_from_monai(kind) or kind.__module__ == ours.__name__:
        return [kind.__module__, kind.__name__, _as_data(vars(value))]
    raise _OpaqueError


def _is_constant(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, np.generic)
    return isinstance(value, torch.dtype | np.dtype | np.generic | Enum)


def _is_from_monai(kind: type) -> bool:
    return kind.__module__.startswith("monai.transforms.") and issubclass(kind, monai.Transform)
