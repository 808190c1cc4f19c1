"""One reader from any picture to upright RGB. The content decides the format, not the name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Condition
from typing import BinaryIO, Protocol

import numpy as np
from cachetools import LRUCache, cached

from gcpl_med.errors import UnreadableImageError
from gcpl_med.files import file_state
from gcpl_med.images import memory, raster, tiff
from gcpl_med.images.display import to_rgb
from gcpl_med.images.find import UNSUPPORTED_SUFFIXES, VOLUME_SUFFIXES
from gcpl_med.images.intensity import Range
from gcpl_med.images.pixels import Header, RefusalError, Samples, refusing_damage
from gcpl_med.images.reduction import reduced, reduction_factor
from gcpl_med.images.signatures import HEAD_BYTES, TIFF_MARKS, starts_dicom
from gcpl_med.images.whole_slides import SLIDE_SUFFIXES, WHOLE_SLIDE

ImageSource = Path | memory.MemoryImage

_REMEMBERED_BYTES = 200_000_000  # of reduced pictures, in memory only


class Format(Protocol):
    """A module that reads one family of files."""

    def read(self, file: BinaryIO) -> Samples: ...

    def read_header(self, file: BinaryIO) -> Header: ...


def read_image(
    source: ImageSource | str, intensity_range: Range | None = None, reduce_to: int | None = None
) -> np.ndarray:
    """The picture as uint8 [H, W, 3]. Raises UnreadableImageError with the reason.

    A deep picture is shown over `intensity_range`, or with none over a range of its own.
    A large one is halved for as long as both its sides stay at least `reduce_to` pixels long.
    """
    try:
        header = header_if_any(source) if reduce_to else None
        if header and reduce_to and (factor := reduction_factor(header, reduce_to)) > 1:
            read = _read_reduced_file if isinstance(source, str | os.PathLike) else _read_reduced
            return read(source, header, factor, intensity_range).copy()
        return to_rgb(read_samples(source), _name_of(source), intensity_range)
    except RefusalError as refusal:
        raise UnreadableImageError(_name_of(source), str(refusal)) from None


def read_samples(source: ImageSource | str, factor: int = 1) -> Samples:
    """The picture before it is scaled, maybe up to `factor` times smaller. Raises RefusalError."""
    if not isinstance(source, str | os.PathLike):
        return memory.read(source)
    with _opened(Path(source)) as file:
        reader = _format_of(file)
        return raster.read(file, factor) if reader is raster else reader.read(file)


def read_header(source: ImageSource | str) -> Header:
    """No file is decoded. Raises RefusalError."""
    if not isinstance(source, str | os.PathLike):
        samples = memory.read(source)
        height, width, _ = samples.colour.shape
        return Header(width, height, samples.deep)
    with _opened(Path(source)) as file:
        return _format_of(file).read_header(file)


def header_if_any(source: ImageSource | str) -> Header | None:
    """None for a picture that will be refused. Reading it names the cause."""
    with suppress(RefusalError):
        return read_header(source)
    return None


def _name_of(source: ImageSource | str) -> object:
    return source if isinstance(source, str | os.PathLike) else memory.NAME


def _read_reduced(
    source: ImageSource | str, header: Header, factor: int, intensity_range: Range | None
) -> np.ndarray:
    pixels = to_rgb(read_samples(source, factor), _name_of(source), intensity_range)
    return reduced(pixels, header, factor)


# One command looks at a file several times: for copies, its latent, its views and its thumbnail.
_read_reduced_file = cached(
    LRUCache(_REMEMBERED_BYTES, getsizeof=lambda pixels: pixels.nbytes),
    key=lambda path, *options: (path, file_state(Path(path)), *options),
    condition=Condition(),
)(_read_reduced)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """The open file. Whatever goes wrong with it becomes a refusal."""
    if path.name.lower().endswith(VOLUME_SUFFIXES):
        raise RefusalError("it is a volume; export one 2D picture a file")
    if path.name.lower().endswith(SLIDE_SUFFIXES):
        raise RefusalError(WHOLE_SLIDE)
    if path.name.lower().endswith(UNSUPPORTED_SUFFIXES):
        raise RefusalError("its format is not supported; export it as PNG, JPEG, TIFF or DICOM")
    try:
        file = path.open("rb")
    except OSError as error:
        raise RefusalError(str(error.strerror).lower()) from None
    with file, refusing_damage():
        yield file


def _format_of(file: BinaryIO) -> Format:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    if not head:
        raise RefusalError("the file is empty")
    if starts_dicom(head):
        from gcpl_med.images import dicom  # a slow import that most data never needs

        return dicom
    return tiff if head.startswith(TIFF_MARKS) else raster
