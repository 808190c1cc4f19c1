"""Single-frame DICOM files: what they hold, whose they are, and their pixels."""

from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid

from gcpl_med.images import dicom_codecs, dicom_display
from gcpl_med.images.pixels import CUT_SHORT, Header, RefusalError, Samples, check_extent
from gcpl_med.images.signatures import DICOM_MARK
from gcpl_med.images.whole_slides import WHOLE_SLIDE

# pydicom's warnings about a malformed value quote that value.
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
dicom_codecs.register()

PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# These have rows and columns, but are derived from the pictures beside them.
NOT_PICTURES = (
    uid.SegmentationStorage,
    "1.2.840.10008.5.1.4.1.1.66.7",  # label map segmentation
    uid.RTDoseStorage,
    uid.MRSpectroscopyStorage,
)
SYNTAX_BY_ENCODING: dict[tuple[bool | None, bool | None], uid.UID] = {  # implicit, little-endian
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


class SlidePart(NamedTuple):
    """One file of a slide: a level of its pyramid, its label or its overview."""

    series: str
    width: int  # 0 for what is no level


def read(file: BinaryIO) -> Samples:
    _checked_header(file)
    dicom = _parse(file)
    if not any(dicom.get(element) for element in PIXEL_ELEMENTS):
        raise RefusalError("this DICOM file has no pixel data, or is cut short")
    if not all(dicom.get(keyword) for keyword in ("Rows", "Columns", "BitsAllocated")):
        raise RefusalError("its DICOM header does not give the size of its pixels; export it again")
    _fill_omissions(dicom)
    stored = _stored_values(dicom)
    if stored.shape[:2] != (dicom.Rows, dicom.Columns) or stored.ndim > 3:
        check_extent(dicom.Columns, dicom.Rows, frames=len(stored))
    return dicom_display.shown(stored, dicom)


def read_header(file: BinaryIO) -> Header:
    header = _checked_header(file)
    width, height = header.get("Columns") or 0, header.get("Rows") or 0
    return Header(width, height, dicom_display.is_deep(header))


def is_other_object(path: Path) -> bool:
    """Whether it is a report, plan, segmentation or the like. A damaged file may be a picture."""
    with suppress(Exception):  # of any type; the reader names the cause
        return _is_other_object(_fields(path, "SOPClassUID", "Rows"))
    return False


def slide_part(path: Path) -> SlidePart | None:
    """None for what is no part of a whole slide."""
    keywords = "SOPClassUID", "SeriesInstanceUID", "ImageType", "TotalPixelMatrixColumns"
    with suppress(Exception):  # of any type; the reader names the cause
        if _is_slide(header := _fields(path, *keywords)):
            is_level = "VOLUME" in header.get("ImageType", ())
            width = header.get("TotalPixelMatrixColumns") if is_level else 0
            return SlidePart(header.get("SeriesInstanceUID") or path.name, width or 0)
    return None


def patient_id(path: Path) -> str | None:
    """The patient's ID or, where there is none, the study's. It is never to be stored."""
    keywords = "PatientID", "StudyInstanceUID"
    with suppress(Exception):  # of any type; the reader names the cause
        header = _fields(path, *keywords)
        for keyword in keywords:
            if identifier := str(header.get(keyword) or "").strip():
                return identifier
    return None


def _checked_header(file: BinaryIO) -> Dataset:
    header = _parse(file, stop_before_pixels=True)
    if _is_slide(header):
        raise RefusalError(WHOLE_SLIDE)
    if header.get("Rows") and header.get("Columns"):
        frames = dicom_display.number(header, "NumberOfFrames") or 1
        check_extent(header.Columns, header.Rows, int(frames))
    elif _is_other_object(header):
        raise RefusalError("it is a DICOM report, plan or other object that holds no picture")
    return header


def _parse(file: BinaryIO, **options: Any) -> Dataset:
    file.seek(0)
    if file.read(len(DICOM_MARK)) != DICOM_MARK:
        file.seek(0)
        return pydicom.dcmread(file, force=True, **options)
    # The preamble is gone and its mark is not.
    return pydicom.dcmread(BytesIO(file.read()), force=True, **options)


def _fields(path: Path, *keywords: str) -> Dataset:
    with path.open("rb") as file:
        return _parse(file, stop_before_pixels=True, specific_tags=keywords)


def _kind(header: Dataset) -> Any:
    return header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")


def _is_slide(header: Dataset) -> bool:
    return _kind(header) == uid.VLWholeSlideMicroscopyImageStorage


def _is_other_object(header: Dataset) -> bool:
    kind = _kind(header)
    if kind in NOT_PICTURES:
        return True
    return bool(kind) and "Image" not in kind.name and "Rows" not in header


def _fill_omissions(dicom: Dataset) -> None:
    """Give the usual value to each field that decoding needs and the file leaves empty."""
    if not dicom.file_meta.get("TransferSyntaxUID"):
        dicom.file_meta.TransferSyntaxUID = SYNTAX_BY_ENCODING[dicom.original_encoding]
    usual = {
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "RGB" if dicom.get("SamplesPerPixel") == 3 else "MONOCHROME2",
        "PlanarConfiguration": 0,
        "PixelRepresentation": 0,
        "BitsStored": dicom.BitsAllocated,
    }
    for keyword, value in usual.items():
        if not dicom.get(keyword):
            setattr(dicom, keyword, value)
    dicom.add_new("NumberOfFrames", "IS", 1)  # any larger number was refused


def _stored_values(dicom: Dataset) -> np.ndarray:
    syntax = dicom.file_meta.TransferSyntaxUID
    try:
        return dicom.pixel_array  # YBR is RGB already
    except NotImplementedError:
        reason = "its DICOM compression is not supported; export it uncompressed"
    except RuntimeError:
        reason = "its compressed pixels cannot be decoded; export it again, uncompressed"
    except ValueError as error:
        if not syntax.is_compressed and "less than expected" in str(error):
            reason = CUT_SHORT
        else:
            reason = "its DICOM pixel format is not supported; export it as grey or RGB"
    raise RefusalError(reason)
