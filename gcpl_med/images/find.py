"""Which files under a folder are pictures."""

import os
from collections.abc import Iterator
from pathlib import Path

from gcpl_med.errors import GcplError

PICTURE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif"),
    *(".jp2", ".pgm", ".ppm", ".dcm", ".dicom"),
)
VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd")
# Listed although they cannot be read, so that they are refused by name and not silently lost.
REFUSED_SUFFIXES = (*VOLUME_SUFFIXES, ".heic", ".heif")
JUNK = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "dicomdir"}
HEAD_BYTES = 132
DICOM_MARK = b"DICM"


def find_images(folder: Path) -> list[Path]:
    """Every picture under `folder`, in the same order on every machine."""
    return [folder / name for name in image_names(folder)]


def image_names(folder: Path) -> list[str]:
    """The same as relative paths with forward slashes."""
    return [
        name
        for name in file_names(folder)
        if name.lower().endswith(PICTURE_SUFFIXES + REFUSED_SUFFIXES) or is_dicom(folder / name)
    ]


def file_names(folder: Path) -> list[str]:
    """The sorted relative paths of all files but hidden ones and operating systems' litter."""
    if not folder.is_dir():
        raise GcplError(f"{folder} is not a folder. Give the folder that holds the images.")
    return sorted(_walk(folder, "", frozenset()))


def is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(HEAD_BYTES).endswith(DICOM_MARK)
    except OSError:
        return False


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # a link back to a parent
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in JUNK:
                continue
            if entry.is_dir():
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file() or entry.is_symlink():
                yield prefix + entry.name
