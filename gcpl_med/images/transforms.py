"""MONAI transforms. A picture is a float tensor [3, H, W] with values from 0 to 1."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from monai.transforms import RandomizableTransform, Transform
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.errors import GcplError, unknown
from gcpl_med.images.intensity import Range
from gcpl_med.images.reader import ImageSource, read_image


class ReadImage(Transform):
    """A file, PIL image or array as an upright RGB picture. MONAI's LoadImage miscolours some.

    `intensity_range` holds the values of deep pictures that are shown as black and as white.
    A picture of over two megapixels is halved while both sides stay at least `reduce_to` long.
    """

    def __init__(
        self, intensity_range: Sequence[float] | None = None, reduce_to: int | None = None
    ) -> None:
        self.intensity_range = None if intensity_range is None else _checked(intensity_range)
        self.reduce_to = reduce_to

    def __call__(self, source: ImageSource | str) -> Tensor:
        pixels = read_image(source, self.intensity_range, self.reduce_to)
        return torch.from_numpy(np.divide(pixels, 255, dtype=np.float32)).permute(2, 0, 1)


def _checked(intensity_range: Sequence[float]) -> Range:
    with suppress(TypeError, ValueError, OverflowError):
        checked = Range(*map(float, intensity_range))
        if 0 < checked.span < math.inf and not isinstance(intensity_range, str):
            return checked
    raise GcplError("ReadImage's intensity_range must be two finite numbers: [black, white].")


class CenterSquare(Transform):
    """The largest square in the middle of a picture."""

    def __call__(self, picture: Tensor) -> Tensor:
        height, width = picture.shape[1:]
        side = min(height, width)
        top, left = (height - side) // 2, (width - side) // 2
        return picture[:, top : top + side, left : left + side]


class MagnifyCenter(Transform):
    """Enlarge the middle `factor` times and squeeze the rim, for pictures of one centred subject.

    Unlike a crop, it loses no part of a large lesion.
    """

    def __init__(self, factor: float = 2.0) -> None:
        if not 1 <= factor <= 10:
            raise GcplError(f"MagnifyCenter takes a factor from 1 to 10, not {factor}.")
        self.factor = factor

    def __call__(self, picture: Tensor) -> Tensor:
        rows, columns = (torch.linspace(-1, 1, length) for length in picture.shape[1:])
        grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), 2)
        grid = torch.lerp(grid**3, grid, 1 / self.factor)
        warped = F.grid_sample(picture[None], grid[None], "bicubic", "border", align_corners=True)
        return warped[0].clamp(0, 1)


class Albumentation(RandomizableTransform):
    """One albumentations transform by name, seeded from MONAI's random state on every call."""

    def __init__(self, name: str, **options: Any) -> None:
        import albumentations  # slow to import, and prediction does not need it

        super().__init__()
        if not hasattr(albumentations, name):
            raise unknown("albumentations transform", name, dir(albumentations))
        self.name, self.options = name, options
        self._transform = getattr(albumentations, name)(**{"p": 1.0, **options})

    def __call__(self, picture: Tensor) -> Tensor:
        self._transform.set_random_seed(int(self.R.randint(2**31)))
        image = np.ascontiguousarray(picture.permute(1, 2, 0).numpy())
        changed = np.ascontiguousarray(self._transform(image=image)["image"])
        return torch.from_numpy(changed).permute(2, 0, 1)


class RandStain(RandomizableTransform):
    """Scale the haematoxylin and the eosin of an H&E picture, each by up to ±`strength`."""

    # Optical densities of haematoxylin, eosin and the rest: Ruifrok and Johnston, 2001.
    STAINS = torch.tensor([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])

    def __init__(self, strength: float = 0.2) -> None:
        super().__init__()
        self.strength = strength

    def __call__(self, picture: Tensor) -> Tensor:
        gains = torch.from_numpy(1 + self.strength * self.R.uniform(-1, 1, 3)).float()
        restain = self.STAINS.inverse() @ gains.diag() @ self.STAINS
        log_light = picture.clamp(min=1 / 255).log()
        return torch.einsum("chw,cd->dhw", log_light, restain).exp().clamp(max=1)


def resize(picture: Tensor, side: int) -> Tensor:
    """The whole picture as a square, bicubic."""
    return F.interpolate(picture[None], (side, side), mode="bicubic", antialias=True)[0].clamp(0, 1)
