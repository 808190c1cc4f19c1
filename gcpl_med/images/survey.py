"""What a sample of a set of pictures says: their one intensity range, and whether any is large."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gcpl_med.images.facts import remembered
from gcpl_med.images.intensity import Levels, Range, common_range, measure, range_within
from gcpl_med.images.memory import image_digest
from gcpl_med.images.pixels import Header, RefusalError
from gcpl_med.images.reader import ImageSource, header_if_any, read_samples

log = logging.getLogger(__name__)

FEWEST_LEVELS = 16
MOST_HEADERS = 4096
MOST_PICTURES = 64


Sample = list[tuple[ImageSource, Header]]


def sample_headers(sources: Iterable[ImageSource]) -> Sample:
    shuffled = sorted(sources, key=_place)[:MOST_HEADERS]
    return [(source, header) for source in shuffled if (header := header_if_any(source))]


def find_intensity_range(sample: Sample) -> Range | None:
    """None where no picture is deep. Only deep files are decoded, and only once."""
    deep = (source for source, header in sample if header.deep)
    pictures = list(islice(_levels(deep), MOST_PICTURES))
    if not pictures or not (common := common_range(pictures)):
        return None
    spans = [(picture.extent.span, range_within(common, picture).span) for picture in pictures]
    if faint := sum(0 < 255 * held < FEWEST_LEVELS * shown for held, shown in spans):
        log.warning(
            f"On the common scale of {common}, {faint} of {len(pictures)} sampled pictures of "
            f"more than 8 bits have fewer than {FEWEST_LEVELS} shades. If they are in other units, "
            "export all in one way. Otherwise ReadImage's intensity_range can narrow the scale."
        )
    return common


def _place(source: ImageSource) -> tuple[bytes, str]:
    """A shuffled order that depends neither on the given one nor on where the data folder is."""
    if not isinstance(source, str | os.PathLike):
        return image_digest(source), ""
    path = Path(source)
    return hashlib.sha256(os.fsencode(path.name)).digest(), path.as_posix()


def _levels(sources: Iterable[ImageSource]) -> Iterator[Levels]:
    for source in sources:
        with suppress(RefusalError):  # training reports it
            extent, own, floating, physical = remembered(_measure, source)
            yield Levels(Range(*extent), Range(*own), floating, physical)


def _measure(source: ImageSource) -> Levels:
    return measure(read_samples(source))
