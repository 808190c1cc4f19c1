"""PNG, JPEG, TIFF and the other everyday formats."""

from itertools import islice
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from gcpl_med.images.pixels import TOO_LARGE, RefusalError, check_extent, to_rgb, upright

# Pillow knows many more, and some of those start other programs.
PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "JPEG2000", "PPM", "TIFF")
PNG_BIT_DEPTH_AT = 24
MOST_PYRAMID_PAGES = 32
GREY_OR_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)


def read_raster(file: BinaryIO) -> np.ndarray:
    try:
        image = Image.open(file, formats=PILLOW_FORMATS)
    except UnidentifiedImageError:
        raise RefusalError(
            "it is not a picture in a known format; save it as PNG, JPEG, TIFF or DICOM"
        ) from None
    except Image.DecompressionBombError:
        raise RefusalError(TOO_LARGE) from None
    # The further frames of a camera's JPEG are previews, and a TIFF's pages are checked already.
    animated = image.format not in ("MPO", "TIFF") and getattr(image, "is_animated", False)
    check_extent(*image.size, frames=2 if animated else 1)
    image.load()
    return upright(_colours(image, file), image.getexif().get(ExifTags.Base.Orientation))


def _colours(image: Image.Image, file: BinaryIO) -> np.ndarray:
    file.seek(PNG_BIT_DEPTH_AT)
    if image.mode.startswith(("I", "F")):
        return to_rgb(np.array(image))
    if image.format == "PNG" and file.read(1)[0] == 16:
        # Pillow keeps only the high byte of 16-bit colour, where 12-bit data is almost black.
        file.seek(0)
        samples = imagecodecs.png_decode(file.read())
    else:
        samples = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    if samples.shape[2] in (2, 4):
        return to_rgb(samples[..., :-1], alpha=samples[..., -1])
    return to_rgb(samples)


def read_tiff(file: BinaryIO) -> np.ndarray:
    """Read with tifffile, because Pillow clips or scrambles samples of more than 8 bits."""
    with TiffFile(file) as tiff:
        page = _main_page(tiff)
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > tiff.filehandle.size:
            raise RefusalError("it is cut short; copy or export it again")
        becomes_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        if page.photometric not in GREY_OR_RGB and not becomes_rgb:
            return read_raster(file)  # a palette, CMYK or another colour space
        return upright(_tiff_colours(page), page.tags.valueof("Orientation"))


def _main_page(tiff: TiffFile) -> TiffPage:
    """The largest page. Smaller ones are thumbnails or pyramid levels; equal ones are a stack."""
    pages = [page.aspage() for page in islice(tiff.pages, MOST_PYRAMID_PAGES)]
    areas = [0 if page.is_mask else page.imagewidth * page.imagelength for page in pages]
    page = pages[areas.index(max(areas))]
    check_extent(page.imagewidth, page.imagelength, areas.count(max(areas)) * page.imagedepth)
    return page


def _tiff_colours(page: TiffPage) -> np.ndarray:
    has_alpha = page.extrasamples[-1:] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    channels = 3 if page.photometric == PHOTOMETRIC.RGB else page.samplesperpixel - has_alpha
    if channels not in (1, 3):
        raise RefusalError(f"it has {channels} channels; export it as grey or RGB")
    samples = np.atleast_3d(page.asarray(maxworkers=1))
    if page.axes.startswith("S"):
        samples = np.moveaxis(samples, 0, -1)
    if 1 < page.bitspersample < 8:
        samples = samples / (2**page.bitspersample - 1)
    rgb = to_rgb(samples[..., :channels], samples[..., -1] if has_alpha else None)
    return 255 - rgb if page.photometric == PHOTOMETRIC.MINISWHITE else rgb
