"""PNG, JPEG, HEIC and the other everyday formats."""

from typing import BinaryIO

import imagecodecs
import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from gcpl_med.images.pixels import TOO_LARGE, Header, RefusalError, Samples, check_extent, upright

pi_heif.register_heif_opener()

# Pillow knows many more, and some of those start other programs.
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "JPEG2000", "PPM", "TIFF", "AVIF", "HEIF")
# A camera's further frames are previews and depth maps, and a TIFF's pages are checked already.
ONE_MAIN_FRAME = ("MPO", "HEIF", "TIFF")
JPEG_FORMATS = ("JPEG", "MPO")
PNG_BIT_DEPTH_AT = 24


def read(file: BinaryIO, factor: int = 1) -> Samples:
    """Where that saves time, the picture comes up to `factor` times smaller."""
    image = _open(file)
    drafted = factor > 1 and image.format in JPEG_FORMATS
    if drafted:
        image.draft(None, (image.width // factor, image.height // factor))
    image.load()
    if not _is_16_bit_png(image, file) or _has_deep_mode(image):
        reducible = factor > 1 and not drafted and _is_plain(image)
        return from_pillow(image.reduce(factor) if reducible else image)
    # Pillow keeps only the high byte of 16-bit colour, where 12-bit data is almost black.
    file.seek(0)
    return _upright_samples(imagecodecs.png_decode(file.read()), image)


def read_header(file: BinaryIO) -> Header:
    image = _open(file)
    return Header(*image.size, deep=_has_deep_mode(image) or _is_16_bit_png(image, file))


def from_pillow(image: Image.Image) -> Samples:
    if _has_deep_mode(image):
        return _upright_samples(np.array(image), image)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    converted = image if image.mode == mode else image.convert(mode)  # which would copy it
    return _upright_samples(np.array(converted), image)


def _open(file: BinaryIO) -> Image.Image:
    try:
        image = Image.open(file, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise RefusalError(
            "it is not a picture in a known format; save it as PNG, JPEG, TIFF or DICOM"
        ) from None
    except Image.DecompressionBombError:
        raise RefusalError(TOO_LARGE) from None
    animated = image.format not in ONE_MAIN_FRAME and getattr(image, "is_animated", False)
    check_extent(*image.size, frames=2 if animated else 1)
    return image


def _is_plain(image: Image.Image) -> bool:
    return image.mode in ("L", "RGB") and not image.has_transparency_data


def _has_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_16_bit_png(image: Image.Image, file: BinaryIO) -> bool:
    file.seek(PNG_BIT_DEPTH_AT)
    return image.format == "PNG" and file.read(1)[0] == 16


def _upright_samples(pixels: np.ndarray, image: Image.Image) -> Samples:
    return Samples.of(upright(pixels, image.getexif().get(ExifTags.Base.Orientation)))
