"""What every file format shares: the limits on a picture, and the way to 8-bit RGB."""

import numpy as np

MAX_PIXELS = 80_000_000
TOO_LARGE = (
    f"it is larger than the limit of {MAX_PIXELS // 10**6} megapixels; scale it down or cut tiles"
)
SENSOR_BITS = (8, 10, 12, 14, 16)


class RefusalError(Exception):
    """Why a file is not read, in words that are safe to show."""


def check_extent(width: int, height: int, frames: int = 1) -> None:
    """Refuse from the header alone, before any pixel is decoded."""
    if frames > 1:
        raise RefusalError(
            "it holds several frames (a volume, stack or clip); export one 2D picture a file"
        )
    if width * height > MAX_PIXELS:
        raise RefusalError(TOO_LARGE)
    if width * height == 0:
        raise RefusalError("it has no pixels")


def stretch(samples: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = (samples.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    """Scale samples whose file does not say which value is white.

    Cameras store 10, 12 or 14 bits in 16, so white is the top of the first usual range that holds
    the data. Anything else, such as Hounsfield units, is stretched over its own range.
    """
    if samples.dtype == np.uint8:
        return samples
    finite = samples[np.isfinite(samples)]
    if not finite.size:
        raise RefusalError("none of its pixels is a finite number")
    low, high = float(finite.min()), float(finite.max())
    whites = [1, 255] if samples.dtype.kind in "fb" else [2**bits - 1 for bits in SENSOR_BITS]
    if low < 0 or high > whites[-1]:
        return stretch(samples, low, high)
    return stretch(samples, 0, next(white for white in whites if high <= white))


def to_rgb(colour: np.ndarray, alpha: np.ndarray | None = None) -> np.ndarray:
    """uint8 [H, W, 3] from [H, W], [H, W, 1] or [H, W, 3]. Transparent parts become white."""
    colour = np.atleast_3d(to_8_bits(colour))
    if alpha is not None:
        opacity = to_8_bits(alpha)[..., None] / np.float32(255)
        colour = np.rint(colour * opacity + 255 * (1 - opacity)).astype(np.uint8)
    return colour if colour.shape[2] == 3 else colour.repeat(3, axis=2)


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    """Apply the orientation tag of EXIF and TIFF."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
