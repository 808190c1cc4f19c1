"""One reader from any picture file to upright RGB. The content decides the format, not the name."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from gcpl_med.errors import UnreadableImageError
from gcpl_med.images.find import DICOM_MARK, HEAD_BYTES, VOLUME_SUFFIXES
from gcpl_med.images.pixels import RefusalError
from gcpl_med.images.raster import read_raster, read_tiff

TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read_image(path: Path) -> np.ndarray:
    """The picture as uint8 [H, W, 3]. Raises UnreadableImageError with the reason."""
    path = Path(path)
    if path.name.lower().endswith(VOLUME_SUFFIXES):
        raise UnreadableImageError(path, "it is a volume; export one 2D picture a file")
    try:
        file = path.open("rb")
    except OSError as error:
        raise UnreadableImageError(path, str(error.strerror).lower()) from None
    with file:
        try:
            return np.ascontiguousarray(_decode(file))
        except RefusalError as refusal:
            reason = str(refusal)
        except Exception as error:
            # Decoders fail on damaged bytes with errors of every type. Their text can quote the
            # file, patient fields included, so it is neither shown nor chained.
            reason = f"it is damaged or cut short ({type(error).__name__}); copy or export it again"
    raise UnreadableImageError(path, reason)


def _decode(file: BinaryIO) -> np.ndarray:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    if not head:
        raise RefusalError("the file is empty")
    if head.endswith(DICOM_MARK):
        from gcpl_med.images.dicom import read_dicom  # a slow import that most data never needs

        return read_dicom(file)
    return read_tiff(file) if head.startswith(TIFF_MARKS) else read_raster(file)
