"""What every format shares: the limits on a picture, and its decoded samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MAX_PIXELS = 80_000_000
TOO_LARGE = (
    f"it is larger than the limit of {MAX_PIXELS // 10**6} megapixels; scale it down or cut tiles"
)
CUT_SHORT = "it is cut short; copy or export it again"
SEVERAL_FRAMES = "it holds several frames (a volume, stack or clip); export one 2D picture a file"
NEGATIVE = np.arange(255, -1, -1, dtype=np.uint8)


class RefusalError(Exception):
    """Why a file is not read, in words that are safe to show."""


@contextmanager
def refusing_damage() -> Iterator[None]:
    """Whatever goes wrong in a decoder becomes a refusal."""
    try:
        yield
    except RefusalError:
        raise
    except MemoryError:
        raise RefusalError("there is not enough memory for it; scale it down") from None
    except Exception as error:
        # Decoders fail on damaged bytes with errors of every type. Their text can quote the
        # file, patient fields included, so it is neither shown nor chained.
        raise RefusalError(
            f"it is damaged or cut short ({type(error).__name__}); copy or export it again"
        ) from None


class Header(NamedTuple):
    """What is known of a picture before it is decoded. It may yet be turned upright."""

    width: int
    height: int
    deep: bool  # whether black and white are still to be chosen


@dataclass(frozen=True)
class Samples:
    """A decoded, upright picture, before black and white are chosen for a deep one."""

    colour: np.ndarray  # [H, W, 1 or 3]
    alpha: np.ndarray | None = None  # [H, W]
    padding: np.ndarray | None = None  # bool [H, W]: no part of the picture, and shown black
    tone_curve: np.ndarray | None = None  # uint8 [256], applied last
    physical: bool = False  # in a unit such as Hounsfield's, and not a sensor's counts

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Samples":
        """From grey or RGB [H, W, C], each with or without a last channel of opacity."""
        pixels = np.atleast_3d(pixels)
        if pixels.dtype == bool:
            pixels = pixels * np.uint8(255)
        if pixels.shape[2] in (2, 4):
            return cls(pixels[..., :-1], alpha=pixels[..., -1])
        return cls(pixels)

    @property
    def deep(self) -> bool:
        return self.colour.dtype != np.uint8


def check_extent(width: int, height: int, frames: int = 1) -> None:
    """Refuse from the header alone, before any pixel is decoded."""
    if frames > 1:
        raise RefusalError(SEVERAL_FRAMES)
    if width * height > MAX_PIXELS:
        raise RefusalError(TOO_LARGE)
    if width * height == 0:
        raise RefusalError("it has no pixels")


def stretch(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """uint8 levels from `black` to `white`. NaN is black."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = values.astype(np.promote_types(values.dtype, np.float32))
        scaled -= black
        scaled *= 255 / ((white - black) or 1)
    return np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)).astype(np.uint8)


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Apply the orientation tag of EXIF and TIFF."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
