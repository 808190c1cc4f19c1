"""Small facts about a picture's pixels, kept so that a repeated command decodes nothing."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from gcpl_med import cache
from gcpl_med.files import content_hash
from gcpl_med.hashing import digest
from gcpl_med.images.memory import image_digest
from gcpl_med.images.reader import ImageSource, header_if_any

_FORMAT = 1  # raise it when the reader or a measure gives other values for the same file
_HASHED_UNSEEN = 2**26  # bytes; a larger file may be a slide, which its header tells at once


def content_key(image: ImageSource) -> str | None:
    """Equal for images that are read alike. None for a file that the reader will refuse."""
    if not isinstance(image, Path):
        return image_digest(image).hex()
    with suppress(OSError):
        if image.is_file() and (image.stat().st_size <= _HASHED_UNSEEN or header_if_any(image)):
            return content_hash(image)
    return None


def remembered(measure: Callable[[Any], Any], image: ImageSource) -> Any:
    """`measure(image)`, which must be JSON."""
    if not isinstance(image, Path) or not (content := content_key(image)):
        return measure(image)
    key = digest(_FORMAT, measure.__module__, measure.__name__, content)
    return cache.remember_json(key, lambda: measure(image))
