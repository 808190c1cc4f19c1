"""The field of view that a run was trained on."""

import math
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field

from gcpl_med.errors import GcplError
from gcpl_med.images.provenance import read_provenance
from gcpl_med.images.reader import ImageSource, header_if_any
from gcpl_med.progress import log

_SAMPLED = 16


def checked_mpp(mpp: float, option: str) -> float:
    if not 0 < mpp < math.inf:
        raise GcplError(f"{option} must be above 0, not {mpp}.")
    return mpp


class Tile(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    pixels: int | None = Field(gt=0, le=10_000)  # the side, if the images are squares of one size
    mpp: float | None = Field(gt=0)  # µm a pixel

    @classmethod
    def of(
        cls, images: Sequence[ImageSource], mpp: float | None, field_of_view: float | None
    ) -> "Tile":
        """The scale is `mpp`, else what the files carry, else follows from a tile's µm."""
        sample = images[:: len(images) // _SAMPLED + 1]
        headers = filter(None, map(header_if_any, sample))
        sides = {side for header in headers for side in (header.width, header.height)}
        pixels = sides.pop() if len(sides) == 1 else None
        implied = field_of_view / pixels if field_of_view and pixels else None
        carried = _carried_mpp(images, pixels) if pixels else None
        if mpp and carried and not math.isclose(mpp, carried, rel_tol=0.01):
            log.warning(f"The tiles were cut at {carried:g} µm a pixel, but mpp={mpp:g} is used.")
        return cls(pixels=pixels, mpp=mpp or carried or implied)

    def at(self, mpp: float | None) -> "Tile":
        """With the scale that the user gave, if any."""
        return self if mpp is None else Tile(pixels=self.pixels, mpp=checked_mpp(mpp, "--tile-mpp"))

    def known(self) -> tuple[int, float]:
        if self.pixels is None:
            raise GcplError(
                "The run was not trained on square tiles of one size, so a slide cannot be cut to "
                "match. Train on such tiles."
            )
        if self.mpp is None:
            raise GcplError(
                "The run has no scale. Give its training tiles' µm a pixel with --tile-mpp (--mpp "
                "is the slide's own), or train with --set mpp=VALUE."
            )
        return self.pixels, self.mpp


def _carried_mpp(images: Sequence[ImageSource], pixels: int) -> float | None:
    """The one scale at which `gcpl-med tiles` cut these images, if it did."""
    found = (read_provenance(image) for image in images if isinstance(image, Path))
    scales = [tile.mpp for tile in found if tile and tile.pixels == pixels]
    if not scales:
        return None
    if not math.isclose(min(scales), max(scales), rel_tol=0.01):
        log.warning(
            f"The tiles were cut at scales from {min(scales):g} to {max(scales):g} µm a pixel, so "
            "they give the run none. Cut them all with one --mpp."
        )
        return None
    if others := len(images) - len(scales):
        log.warning(
            f"{others:,} images carry no scale, and are taken to have the other tiles' "
            f"{scales[0]:g} µm a pixel."
        )
    return scales[0]
