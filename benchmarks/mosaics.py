"""Write a picture as a slide that OpenSlide reads."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image


def write_pyramid(path: Path, picture: np.ndarray, mpp: float, compression: str = "zlib") -> None:
    with tifffile.TiffWriter(path) as tiff:
        for factor in (1, 4, 16):
            tiff.write(
                np.asarray(Image.fromarray(picture).reduce(factor)),
                tile=(256, 256),
                photometric="rgb",
                compression=compression,
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(factor > 1),
                metadata=None,
            )
