"""TIFF through tifffile, because Pillow clips or scrambles samples of more than 8 bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from gcpl_med.images import raster
from gcpl_med.images.pixels import (
    CUT_SHORT,
    NEGATIVE,
    SEVERAL_FRAMES,
    Header,
    RefusalError,
    Samples,
    check_extent,
    stretch,
    upright,
)
from gcpl_med.images.whole_slides import WHOLE_SLIDE, area, first_pages, is_slide_tiff

GREY_OR_RGB = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


@dataclass(frozen=True)
class Channels:
    """How the samples of one page, or of a page for each channel, make a colour."""

    count: int
    has_alpha: bool
    bits: int
    inverted: bool

    @classmethod
    def of(cls, pages: Sequence[TiffPage]) -> "Channels":
        page = pages[0]
        has_alpha = len(pages) == 1 and any(kind in ALPHAS for kind in page.extrasamples[-1:])
        per_page = 3 if page.photometric == PHOTOMETRIC.RGB else page.samplesperpixel - has_alpha
        count = per_page * len(pages)
        if count > 3:
            raise RefusalError(f"it has {count} channels; export up to three of them, or RGB")
        if np.dtype(page.dtype).kind == "c":
            raise RefusalError("it holds complex numbers; export their magnitude")
        return cls(count, has_alpha, page.bitspersample, page.photometric == PHOTOMETRIC.MINISWHITE)

    def stack(self, planes: list[np.ndarray]) -> np.ndarray:
        """[H, W, C]: grey or RGB, then any opacity."""
        empty_blue = [np.zeros_like(planes[0])] if self.count == 2 else []
        alpha = planes[-1:] if self.has_alpha else []
        pixels = np.dstack(planes[: self.count] + empty_blue + alpha)
        return stretch(pixels, 0, 2**self.bits - 1) if 1 < self.bits < 8 else pixels

    def samples(self, pixels: np.ndarray) -> Samples:
        return replace(Samples.of(pixels), tone_curve=NEGATIVE if self.inverted else None)


def read(file: BinaryIO) -> Samples:
    with _open(file) as tiff:
        pages = _picture_pages(tiff)
        check_complete(pages)
        if len(pages) == 1 and not is_grey_or_rgb(pages[0]):
            return raster.read(file)  # a palette, CMYK or another colour space
        channels = Channels.of(pages)
        pixels = channels.stack([plane for page in pages for plane in _planes(page)])
        return channels.samples(upright(pixels, pages[0].tags.valueof("Orientation")))


def read_header(file: BinaryIO) -> Header:
    with _open(file) as tiff:
        page = _picture_pages(tiff)[0]
        return Header(page.imagewidth, page.imagelength, deep=page.dtype not in (np.uint8, bool))


def is_grey_or_rgb(page: TiffPage) -> bool:
    """Once it is decoded."""
    becomes_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return becomes_rgb or page.photometric in GREY_OR_RGB


def check_complete(pages: Sequence[TiffPage]) -> None:
    for page in pages:
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise RefusalError(CUT_SHORT)


def _open(file: BinaryIO) -> TiffFile:
    return TiffFile(file, _multifile=False)  # an OME description may name other files


def _picture_pages(tiff: TiffFile) -> list[TiffPage]:
    """The largest page, or one for each channel. Smaller ones are thumbnails or pyramid levels."""
    if is_slide_tiff(tiff):
        raise RefusalError(WHOLE_SLIDE)
    pages = first_pages(tiff)
    largest = max(map(area, pages))
    pages = [page for page in pages if area(page) == largest]
    check_extent(pages[0].imagewidth, pages[0].imagelength, pages[0].imagedepth)
    # ImageJ may describe a whole stack in the first page's header.
    planes = max(len(pages), (tiff.imagej_metadata or {}).get("images", 1))
    if planes > 1 and not planes == len(pages) == _declared_channels(tiff):
        raise RefusalError(SEVERAL_FRAMES)
    return pages


def _declared_channels(tiff: TiffFile) -> int:
    """Only a description, such as ImageJ's or OME's, tells channels from depths and times."""
    series = max(tiff.series, key=lambda series: area(series.keyframe))
    return dict(zip(series.axes, series.shape, strict=True)).get("C", 1)


def _planes(page: TiffPage) -> np.ndarray:
    """[C, H, W]"""
    pixels = np.atleast_3d(page.asarray(maxworkers=1))
    return pixels if page.axes.startswith("S") else np.moveaxis(pixels, -1, 0)
