"""Prediction-time transforms as checked data, so that loading a run executes none of its code."""

import inspect
import json
from collections.abc import Sequence
from typing import Any

from monai import transforms
from torch import Tensor

from gcpl_med.errors import GcplError
from gcpl_med.images.transforms import CenterSquare, MagnifyCenter, ReadImage, Source

STORABLE: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        ReadImage,
        CenterSquare,
        MagnifyCenter,
        transforms.CenterScaleCrop,
        transforms.CenterSpatialCrop,
        transforms.Flip,
        transforms.Rotate90,
        transforms.AdjustContrast,
        transforms.GaussianSmooth,
        transforms.ScaleIntensityRange,
        transforms.ScaleIntensityRangePercentiles,
    )
}


def _describe(transform: object) -> dict[str, Any]:
    kind = type(transform)
    if STORABLE.get(kind.__name__) is not kind:
        raise GcplError(
            f"A run cannot store the preprocessing transform {kind.__name__}. Use "
            f"{', '.join(STORABLE)}; a transform for training alone goes under `augmentation`."
        )
    names = inspect.signature(kind).parameters.keys() - {"lazy", "dtype"}
    return {"name": kind.__name__, "options": {n: getattr(transform, n) for n in sorted(names)}}


class Preprocessing:
    """The reader and the transforms after it, built from their description."""

    def __init__(self, steps: list[dict[str, Any]]) -> None:
        try:
            self.steps = json.loads(json.dumps(steps))
            self.transforms = [STORABLE[step["name"]](**step["options"]) for step in self.steps]
        except (KeyError, TypeError, ValueError) as error:
            raise GcplError(f"Invalid preprocessing: {error!r} in {steps}.") from error
        if not self.transforms or not isinstance(self.transforms[0], ReadImage):
            raise GcplError("`preprocessing` must begin with gcpl_med.images.transforms.ReadImage.")

    @classmethod
    def of(cls, transforms: Sequence[object] = (ReadImage(),)) -> "Preprocessing":
        return cls([_describe(transform) for transform in transforms])

    def __call__(self, source: Source) -> Tensor:
        picture: Any = source
        for transform in self.transforms:
            picture = transform(picture)
        return picture.as_subclass(Tensor).float()
