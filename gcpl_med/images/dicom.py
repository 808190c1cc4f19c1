"""Single-frame DICOM, as a viewer would first show it."""

import hashlib
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing

from gcpl_med.images.pixels import RefusalError, check_extent, stretch, to_rgb

# pydicom's warnings about a malformed value quote that value.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE

PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def read_dicom(file: BinaryIO) -> np.ndarray:
    header = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" in header:
        check_extent(header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1))
    file.seek(0)
    dicom = pydicom.dcmread(file)
    if not any(element in dicom for element in PIXEL_ELEMENTS):
        raise RefusalError("this DICOM file has no pixel data, or is cut short")
    try:
        stored = dicom.pixel_array  # YBR is RGB already
    except (RuntimeError, NotImplementedError):
        raise RefusalError(
            "its DICOM compression is damaged or not supported; export it uncompressed"
        ) from None
    if stored.shape[:2] != (dicom.Rows, dicom.Columns) or stored.ndim > 3:
        check_extent(dicom.Columns, dicom.Rows, frames=len(stored))
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        return to_rgb(apply_color_lut(stored, dicom)[..., :3])
    if dicom.SamplesPerPixel == 3:
        return stretch(stored, 0, 2**dicom.BitsStored - 1)
    grey = _grey_levels(stored, dicom)
    return to_rgb(255 - grey if dicom.PhotometricInterpretation == "MONOCHROME1" else grey)


def _grey_levels(stored: np.ndarray, dicom: pydicom.Dataset) -> np.ndarray:
    values = apply_modality_lut(stored, dicom)
    if dicom.get("VOILUTSequence"):
        bits = dicom.VOILUTSequence[0].LUTDescriptor[2]
        return stretch(apply_voi(np.rint(values).astype(np.int64), dicom), 0, 2**bits - 1)
    if dicom.get("WindowCenter") is not None and dicom.get("WindowWidth"):
        # The window's output range depends on the rescale, so ask where the extremes go.
        black, white = apply_windowing(np.array([-np.inf, np.inf]), dicom)
        return stretch(apply_windowing(values, dicom), black, white)
    if stored.dtype == np.uint8 and dicom.BitsStored == 8:
        return stored
    return stretch(values, float(np.nanmin(values)), float(np.nanmax(values)))


def patient_digest(path: Path) -> bytes | None:
    """A value shared by the files of one patient (or, with no patient ID, of one study)."""
    keywords = ["PatientID", "StudyInstanceUID"]
    header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=[*keywords])
    for keyword in keywords:
        if identifier := str(header.get(keyword) or "").strip():
            return hashlib.sha256(identifier.encode()).digest()
    return None
