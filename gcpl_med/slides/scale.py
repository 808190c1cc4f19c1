"""The field of view that a run was trained on."""

import math

from pydantic import BaseModel, Field

from gcpl_med.errors import GcplError


def checked_mpp(mpp: float, option: str) -> float:
    if not 0 < mpp < math.inf:
        raise GcplError(f"{option} must be above 0, not {mpp}.")
    return mpp


class Tile(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    pixels: int | None = Field(gt=0)  # the side; unknown unless the images are squares of one size
    mpp: float | None = Field(gt=0)  # µm a pixel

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
