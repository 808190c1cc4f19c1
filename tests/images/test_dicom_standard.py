"""DICOM as scanners and archives write it, against the picture that the standard defines."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_windowing

from gcpl_med.errors import UnreadableImageError
from gcpl_med.images.dicom import patient_id
from gcpl_med.images.find import image_names, is_dicom
from gcpl_med.images.reader import read_header, read_image, read_samples

GREY = np.arange(256).repeat(4).reshape(32, 32)
U8, U16 = GREY.astype(np.uint8), (GREY * 16).astype(np.uint16)
SIGNED = (GREY * 8 - 1000).astype(np.int16)
FRAME = np.pad(np.zeros_like(GREY), 2, constant_values=1)


def item(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def table(entries, first=0, bits=16, dtype="<u2"):
    lut = Dataset()
    lut.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first % 2**16, bits])
    lut.add_new("LUTData", "OW", np.asarray(entries, dtype).tobytes())
    return [lut]


def picture(stored, photometric="MONOCHROME2", bits=None, **fields):
    dicom = item(SOPClassUID=uid.SecondaryCaptureImageStorage, PatientID="Secret")
    dicom.set_pixel_data(stored, photometric, bits or 8 * stored.itemsize)
    dicom.update(fields)
    return dicom


def write(path, dicom):
    dicom.save_as(path, enforce_file_format=True)
    return path


def assert_shows(path, expected, atol=1):
    expected = np.broadcast_to(np.atleast_3d(expected), (*expected.shape[:2], 3))
    np.testing.assert_allclose(read_image(path).astype(float), expected, atol=atol)
    assert read_header(path) == (*expected.shape[1::-1], read_samples(path).deep)


def groups(centre):
    rescale = item(RescaleSlope=1, RescaleIntercept=-1024)
    window = item(WindowCenter=centre, WindowWidth=256)
    return [item(PixelValueTransformationSequence=[rescale], FrameVOILUTSequence=[window])]


CT = (GREY + 1024 - 88).astype(np.uint16)
EMPTY = dict.fromkeys(["WindowCenter", "WindowWidth", "RescaleSlope", "RescaleIntercept"])
EMPTY |= dict.fromkeys(["NumberOfFrames", "PixelPaddingValue", "PresentationLUTShape"])
EMPTY |= {"VOILUTSequence": [Dataset()], "ModalityLUTSequence": [], "VOILUTFunction": ""}
EMPTY |= {"SharedFunctionalGroupsSequence": [item(FrameVOILUTSequence=[])]}
GREY_CASES = {
    "shared groups": (CT, {"SharedFunctionalGroupsSequence": groups(40)}, GREY),
    "the frame's groups first": (
        CT,
        {
            "PerFrameFunctionalGroupsSequence": groups(40),
            "SharedFunctionalGroupsSequence": groups(900),
        },
        GREY,
    ),
    "empty fields": (U16, EMPTY, GREY),
    "window of no width": (U16, {"WindowCenter": 0, "WindowWidth": 0}, GREY),
    "threshold": (U8, {"WindowCenter": 100, "WindowWidth": 1}, (GREY >= 100) * 255),
    "inverse": (4080 - U16, {"PresentationLUTShape": "INVERSE"}, GREY),
    "inverted once": (
        4080 - U16,
        {"PresentationLUTShape": "INVERSE", "photometric": "MONOCHROME1"},
        GREY,
    ),
    "presentation table": (
        U16,
        {"PresentationLUTSequence": table(range(4095, -1, -1))},
        255 - GREY,
    ),
    "narrow table": (U16, {"VOILUTSequence": table(range(4096))}, GREY),
    "wide table": (U16, {"VOILUTSequence": table(np.arange(4096) * 16, bits=12)}, GREY),
    "table short of white": (
        U8,
        {"VOILUTSequence": table(np.arange(256) * 3, bits=10)},
        GREY * 0.748,
    ),
    "long table on 8 bits": (U8, {"VOILUTSequence": table(np.arange(511), bits=9)}, GREY / 2),
    "full table": (U16 * 16, {"VOILUTSequence": table(range(2**16))}, GREY),
    "packed table": (U8, {"VOILUTSequence": table(range(255, -1, -1), 0, 8, "u1")}, 255 - GREY),
    "8 bits in words": (U8, {"VOILUTSequence": table(range(255, -1, -1), 0, 8)}, 255 - GREY),
    "signed table": (SIGNED, {"VOILUTSequence": table(range(2041), -1000, 11)}, GREY),
    "table after rescale": (
        CT,
        {"RescaleIntercept": -1024, "VOILUTSequence": table(range(256), -88, 8)},
        GREY,
    ),
    "modality table": (U8, {"ModalityLUTSequence": table(range(2550, -1, -10), 0, 12)}, 255 - GREY),
    "negative slope": (U16, {"RescaleSlope": -2, "RescaleIntercept": 5}, 255 - GREY),
    "padding": (
        np.pad(SIGNED, 2, constant_values=-1100),
        {"PixelPaddingValue": -1100},
        np.pad(GREY, 2),
    ),
    "padding range stays black": (
        (np.pad(4080 - U16, 2) + FRAME * (4100 + np.arange(36))).astype(np.uint16),
        {"PixelPaddingValue": 4135, "PixelPaddingRangeLimit": 4100, "photometric": "MONOCHROME1"},
        np.pad(GREY, 2),
    ),
    "undeclared padding": (np.pad(SIGNED, 2, constant_values=-32768), {}, np.pad(GREY, 2)),
}


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
@pytest.mark.parametrize("case", GREY_CASES)
def test_grey(tmp_path, case, syntax):
    stored, fields, expected = GREY_CASES[case]
    dicom = picture(stored, **fields)
    dicom.file_meta.TransferSyntaxUID = syntax
    assert_shows(write(tmp_path / "a.dcm", dicom), expected)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_agree_with_pydicom(tmp_path, function):
    for centre, width in np.random.default_rng(0).integers(2, 4000, (8, 2)).tolist():
        dicom = picture(U16, WindowCenter=centre, WindowWidth=width, VOILUTFunction=function)
        with np.errstate(over="ignore"):
            expected = apply_windowing(U16, dicom) / 257
        assert_shows(write(tmp_path / "a.dcm", dicom), expected, atol=0.51)


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 0.5, "WindowWidth": 1}])
@pytest.mark.parametrize("element", ["FloatPixelData", "DoubleFloatPixelData"])
def test_float_pixels(tmp_path, element, window):
    values = (GREY / 255).astype("f4" if element == "FloatPixelData" else "f8")
    dicom = picture(U16, BitsAllocated=8 * values.itemsize, **window)
    dicom.update({element: values.tobytes(), "SOPClassUID": uid.ParametricMapStorage})
    del dicom.PixelData, dicom.BitsStored, dicom.HighBit, dicom.PixelRepresentation
    assert_shows(write(tmp_path / "a.dcm", dicom), GREY)
    assert image_names(tmp_path) == ["a.dcm"]


@pytest.mark.parametrize(("bits", "top"), [(8, 255), (16, 255), (16, 65535)])
def test_a_long_palette(tmp_path, bits, top):
    dicom = picture(U16, "PALETTE COLOR")
    ramp = np.linspace(0, top, 4081).round().astype("<u2")
    for colour, entries in {"Red": ramp, "Green": ramp[::-1], "Blue": ramp * 0}.items():
        dicom.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [4081, 0, bits])
        dicom.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries.tobytes())
    assert_shows(write(tmp_path / "a.dcm", dicom), np.dstack([GREY, 255 - GREY, GREY * 0]))


COLOUR = np.dstack([U8, U8.T, 255 - U8])


@pytest.mark.parametrize(
    ("syntax", "stored", "photometric", "bits", "expected"),
    [
        (uid.JPEGExtended12Bit, U16, "MONOCHROME2", 12, GREY),
        (uid.JPEGExtended12Bit, COLOUR * np.uint16(16), "YBR_FULL", 12, COLOUR),
        (uid.HTJ2KLossless, U16, "MONOCHROME2", 12, GREY),
        (uid.HTJ2KLosslessRPCL, SIGNED, "MONOCHROME2", 16, GREY),
        (uid.HTJ2K, COLOUR, "RGB", 8, COLOUR),
        (uid.JPEGLSLossless, U8 // 2, "MONOCHROME2", 7, GREY),
    ],
)
def test_compressions_that_gdcm_lacks(tmp_path, syntax, stored, photometric, bits, expected):
    if syntax == uid.JPEGExtended12Bit:
        frame = imagecodecs.jpeg8_encode(stored, 100, bitspersample=12, subsampling="444")
    elif syntax == uid.JPEGLSLossless:
        frame = imagecodecs.jpegls_encode(stored)
    else:
        frame = imagecodecs.htj2k_encode(stored, reversible=True)
    dicom = picture(stored, photometric, bits, PixelData=encapsulate([bytes(frame)]))
    dicom["PixelData"].VR = "OB"
    dicom.file_meta.TransferSyntaxUID = syntax
    assert_shows(write(tmp_path / "a.dcm", dicom), expected, atol=1.5)


@pytest.mark.parametrize("name", ["JPGExtended.dcm", "JPEG-lossy.dcm"])
def test_a_real_12_bit_jpeg(name):
    shown = read_image(get_testdata_file(name, download=False))
    assert (shown.shape, shown.min(), shown.max()) == ((1024, 256, 3), 0, 255)


@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_a_bare_data_set_is_found_and_read(tmp_path, implicit, little):
    order = "<u2" if little else ">u2"
    dicom = picture(U16, PixelData=U16.astype(order).tobytes())
    dicom.VOILUTSequence = table(range(4096), dtype=order)
    del dicom.file_meta
    pydicom.dcmwrite(tmp_path / "IM1", dicom, implicit_vr=implicit, little_endian=little)
    assert image_names(tmp_path) == ["IM1"]
    assert is_dicom(tmp_path / "IM1")
    assert patient_id(tmp_path / "IM1") == patient_id(write(tmp_path / "b", picture(U8)))
    assert_shows(tmp_path / "IM1", GREY)


@pytest.mark.parametrize("lost", [128, 132])
def test_a_lost_preamble(tmp_path, lost):
    path = write(tmp_path / "IM1", picture(U16))
    path.write_bytes(path.read_bytes()[lost:])
    assert image_names(tmp_path) == ["IM1"]
    assert_shows(path, GREY)


@pytest.mark.parametrize(
    "kind",
    [
        uid.BasicTextSRStorage,
        uid.EncapsulatedPDFStorage,
        uid.GrayscaleSoftcopyPresentationStateStorage,
        uid.KeyObjectSelectionDocumentStorage,
        uid.RTStructureSetStorage,
        uid.UID("1.3.12.2.1107.5.9.1"),  # a maker's own
    ],
)
def test_other_objects_are_skipped_aloud_and_not_called_damaged(tmp_path, caplog, kind):
    other = picture(U8, SOPClassUID=kind)
    del other.PixelData, other.Rows, other.Columns
    write(tmp_path / "other.dcm", other)
    write(tmp_path / "outline", picture(U8, SOPClassUID=uid.SegmentationStorage))
    write(tmp_path / "IM1", picture(U8))
    assert image_names(tmp_path) == ["IM1"]
    assert "Skipped 2 files" in caplog.text
    with pytest.raises(UnreadableImageError, match="holds no picture"):
        read_image(tmp_path / "other.dcm")


@pytest.mark.filterwarnings("ignore")
def test_a_file_cut_anywhere_is_reported(tmp_path, caplog):
    whole = write(tmp_path / "whole", picture(U16)).read_bytes()
    for length in [*range(132, 600, 7), len(whole) - 10]:
        path = tmp_path / str(length) / "IM1"
        path.parent.mkdir()
        path.write_bytes(whole[:length])
        assert image_names(path.parent) or str(path.parent) in caplog.text
        patient_id(path)
        with pytest.raises(UnreadableImageError):
            read_image(path)


def test_a_palette_in_segments(tmp_path):
    dicom = picture(U8, "PALETTE COLOR")
    ramp = np.array([0, 1, 0, 1, 255, 65535], "<u2")  # one entry of 0, then a line up to white
    for colour in ("Red", "Green", "Blue"):
        dicom.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dicom.add_new(f"Segmented{colour}PaletteColorLookupTableData", "OW", ramp.tobytes())
    assert_shows(write(tmp_path / "a.dcm", dicom), GREY)
