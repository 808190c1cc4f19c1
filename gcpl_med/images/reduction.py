"""Large pictures are read at a fraction of their size, since an encoder sees few pixels."""

import numpy as np
from PIL import Image

from gcpl_med.images.pixels import Header

LARGE_PIXELS = 2**21  # a picture up to this size, such as full HD, is never reduced
USUAL_SIDE = 360  # serves the usual encoders, thumbnails and the search for copies from one read


def is_large(header: Header) -> bool:
    return header.width * header.height > LARGE_PIXELS


def reduction_factor(header: Header, least_side: int) -> int:
    """The largest of 1, 2, 4 … that leaves both sides at least so long."""
    room = min(header.width, header.height) // least_side
    return 2 ** (room.bit_length() - 1) if room and is_large(header) else 1


def reduced(pixels: np.ndarray, header: Header, factor: int) -> np.ndarray:
    """Average blocks of uint8 [H, W, 3], as far as the decoder has not done so."""
    done = round(max(header.width, header.height) / max(pixels.shape[:2]))
    return pixels if done == factor else np.array(Image.fromarray(pixels).reduce(factor // done))
