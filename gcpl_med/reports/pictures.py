"""Small pictures for pages."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from gcpl_med.errors import UnreadableImageError
from gcpl_med.images.reader import read_image
from gcpl_med.images.reduction import USUAL_SIDE

if TYPE_CHECKING:  # the audit uses this module, and must not wait for torch
    from torch import Tensor

FAVOURS, OPPOSES = (255, 140, 0), (0, 110, 255)  # told apart with any colour vision
FULL_LOG_ODDS = 10.0  # a cell has full colour if a picture of such cells would add up to this
FULL_OPACITY = 0.6


def data_uri(image: Image.Image) -> str:
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


def thumbnail(path: Path, side: int = 112) -> str | None:
    """A data URI, or None if the file has gone."""
    try:
        image = Image.fromarray(read_image(path, reduce_to=max(side, USUAL_SIDE)))
    except UnreadableImageError:
        return None
    image.thumbnail((side, side))
    return data_uri(image)


def as_image(picture: "Tensor", side: int = 384) -> Image.Image:
    image = Image.fromarray((picture.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy())
    image.thumbnail((side, side))
    return image


def overlay(image: Image.Image, log_odds: "Tensor") -> Image.Image:
    """Orange where a heat map favours its class, blue where it favours the rival."""
    heat = np.asarray(
        Image.fromarray(log_odds.numpy()).resize(image.size, Image.Resampling.BILINEAR)
    )
    heat = heat[..., None] / max(np.abs(heat).max(), FULL_LOG_ODDS / log_odds.numel())
    colour, opacity = np.where(heat > 0, FAVOURS, OPPOSES), FULL_OPACITY * np.abs(heat)
    grey = np.asarray(image.convert("L"))[..., None]
    return Image.fromarray((grey * (1 - opacity) + colour * opacity).astype(np.uint8))
