"""Prediction-time transforms as checked data, so that loading a run executes none of its code."""

import inspect
import json
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from monai import transforms
from monai.utils import ensure_tuple
from torch import Tensor

from gcpl_med.errors import GcplError, unknown
from gcpl_med.images.bounds import LONGEST_SIDE, check_steps
from gcpl_med.images.reader import ImageSource
from gcpl_med.images.reduction import USUAL_SIDE, is_large
from gcpl_med.images.survey import find_intensity_range, sample_headers
from gcpl_med.images.transforms import CenterSquare, MagnifyCenter, ReadImage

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
_IN_PIXELS = (transforms.CenterSpatialCrop, transforms.GaussianSmooth)
_OVERSAMPLING = 2  # with so many pixels to each of the encoder's, its own resizing decides


def _describe(transform: object) -> dict[str, Any]:
    kind = type(transform)
    if STORABLE.get(kind.__name__) is not kind:
        raise GcplError(
            f"A run cannot store the preprocessing transform {kind.__name__}. Use "
            f"{', '.join(STORABLE)}; a transform for training alone goes under `augmentation`."
        )
    names = inspect.signature(kind).parameters.keys() - {"lazy", "dtype"}
    options = {name: getattr(transform, name) for name in sorted(names)}
    if isinstance(transform, ReadImage):  # as runs without deep or large pictures store it
        options = {name: value for name, value in options.items() if value is not None}
    return {"name": kind.__name__, "options": options}


def _build(name: str, options: dict[str, Any]) -> Any:
    if name not in STORABLE:
        raise GcplError(f"Invalid preprocessing: {unknown('transform', name, STORABLE)}")
    try:
        return STORABLE[name](**options)
    except (TypeError, ValueError) as error:
        raise GcplError(f"Invalid preprocessing: {name}: {_one_line(error)}") from error


def _one_line(error: Exception) -> str:
    return textwrap.shorten(str(error), 200)


def _zoom(step: object) -> float:
    """How much a step enlarges the middle of a picture, at most."""
    if isinstance(step, transforms.CenterScaleCrop):
        shares = [share for share in ensure_tuple(step.roi_scale) if 0 < share < 1]
        return 1 / min(shares, default=1)
    return step.factor if isinstance(step, MagnifyCenter) else 1


def _is_picture(picture: Tensor) -> bool:
    return picture.ndim == 3 and picture.numel() > 0 and bool(picture.sum().isfinite())


class Preprocessing:
    """The reader and the transforms after it, built from their description."""

    def __init__(self, steps: list[dict[str, Any]]) -> None:
        try:
            self.steps = json.loads(json.dumps(steps))
        except (TypeError, ValueError) as error:
            raise GcplError(f"Invalid preprocessing: {_one_line(error)}.") from error
        check_steps(self.steps)
        self.transforms = [_build(**step) for step in self.steps]
        readers = [i for i, step in enumerate(self.transforms) if isinstance(step, ReadImage)]
        if readers != [0]:
            raise GcplError(
                "`preprocessing` must begin with gcpl_med.images.transforms.ReadImage, once."
            )

    @classmethod
    def of(cls, transforms: Sequence[object] = (ReadImage(),)) -> "Preprocessing":
        return cls([_describe(transform) for transform in transforms])

    @property
    def read(self) -> ReadImage:
        """The first step, which gives the picture as it is, on the run's scale."""
        return self.transforms[0]

    def fitted_to(self, sources: Iterable[ImageSource], side: int | None = None) -> "Preprocessing":
        """With one scale for the deep pictures among `sources`. What is set already is kept.

        If only `side` pixels of the result will be seen, large pictures are read smaller.
        """
        sample, reduce_to = sample_headers(sources), self.read.reduce_to
        intensity_range = self.read.intensity_range or find_intensity_range(sample)
        if side and not reduce_to and any(is_large(header) for _, header in sample):
            reduce_to = self._side_to_read(side)
        return Preprocessing([_describe(ReadImage(intensity_range, reduce_to)), *self.steps[1:]])

    def _side_to_read(self, side: int) -> int | None:
        """None if a step counts in pixels, so that its meaning would change."""
        if any(isinstance(step, _IN_PIXELS) for step in self.transforms):
            return None
        needed = _OVERSAMPLING * side * math.prod(map(_zoom, self.transforms))
        return max(math.ceil(needed), USUAL_SIDE) if needed < LONGEST_SIDE else None

    def __call__(self, source: ImageSource) -> Tensor:
        read, *later = self.transforms
        picture = read(source)
        for transform in later:
            step = f"The preprocessing step {type(transform).__name__}"
            try:
                picture = transform(picture)
            except Exception as error:  # MONAI and torch raise many types
                raise GcplError(f"{step} failed; change its options: {_one_line(error)}") from error
            if not _is_picture(picture):
                raise GcplError(f"{step} left no picture; change its options.")
        return picture.as_subclass(Tensor).float()
