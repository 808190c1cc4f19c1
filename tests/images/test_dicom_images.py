import json
import traceback

import gdcm
import numpy as np
import pytest
from pydicom import Dataset, uid

from gcpl_med.errors import UnreadableImageError
from gcpl_med.images.reader import read_image

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)
DEEP = GREY.astype(np.uint16) * 4 + 1000


def write_dicom(path, pixels, photometric="MONOCHROME2", **elements):
    dicom = Dataset()
    dicom.SOPClassUID = uid.SecondaryCaptureImageStorage
    dicom.PatientName = "Secret^Name"
    dicom.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dicom.update(elements)
    path.parent.mkdir(parents=True, exist_ok=True)
    dicom.save_as(path, enforce_file_format=True)
    return path


def lookup_table():
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [1021, 1000, 12])
    table.add_new("LUTData", "US", [round(4095 - step * 4095 / 1020) for step in range(1021)])
    return table


@pytest.mark.parametrize(
    ("pixels", "elements", "expected"),
    [
        (GREY // 2, {}, GREY // 2),
        (DEEP, {}, GREY),
        (DEEP, {"photometric": "MONOCHROME1"}, 255 - GREY),
        (DEEP, {"WindowCenter": 2020, "WindowWidth": 2040}, GREY / 2),
        (
            DEEP,
            {"RescaleSlope": 1, "RescaleIntercept": -1510, "WindowCenter": 0, "WindowWidth": 510},
            np.clip(GREY * 2.0 - 127.5, 0, 255),
        ),
        (DEEP, {"VOILUTSequence": [lookup_table()]}, 255 - GREY),
    ],
    ids=["8 bits", "no window", "inverted", "window", "rescale", "lookup table"],
)
def test_grey_is_shown_as_a_viewer_shows_it(tmp_path, pixels, elements, expected):
    shown = read_image(write_dicom(tmp_path / "IM1", pixels, **elements))
    np.testing.assert_allclose(shown, np.dstack([expected] * 3).astype(float), atol=1)


@pytest.mark.parametrize(
    "syntax", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless"]
)
def test_compressed_pixels(tmp_path, syntax):
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    plain = write_dicom(tmp_path / "plain.dcm", np.tile(DEEP, (8, 2)))
    reader.SetFileName(str(plain))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, syntax)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(tmp_path / "packed.dcm"))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert np.array_equal(read_image(tmp_path / "packed.dcm"), read_image(plain))


def test_several_frames_are_refused(tmp_path):
    with pytest.raises(UnreadableImageError, match="several frames"):
        read_image(write_dicom(tmp_path / "clip.dcm", np.stack([GREY] * 3)))


def test_a_decoder_cannot_quote_the_file_in_an_error(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", GREY, PhotometricInterpretation="SECRET")
    with pytest.raises(UnreadableImageError) as refusal:
        read_image(path)
    assert "SECRET" not in "".join(traceback.format_exception(refusal.value))


def write_clinic(folder, patient_of):
    random = np.random.default_rng(0)
    for number in range(24):
        pixels = random.integers(0, 256, (16, 16), dtype=np.uint8)
        write_dicom(folder / "ab"[number % 2] / f"IM{number}", pixels, PatientID=patient_of(number))


def test_patients_stay_together_and_unnamed(cli, tmp_path, recwarn):
    write_clinic(tmp_path / "clinic", lambda number: f"Secret{number // 4}" + "!" * 80)
    recwarn.clear()
    status, out, err = cli("split", "--dataset", "custom", "--data", "clinic", "--shots", 2)
    text = (tmp_path / "splits/custom.json").read_text()
    assert status == 0
    assert "Secret" not in text + out + err + "".join(str(w.message) for w in recwarn)
    split = json.loads(text)
    trained, tested = (
        {int(item["image"][4:]) // 4 for item in side}
        for side in (split["training"] + split["unlabeled"], split["test"])
    )
    assert (len(trained), len(tested), trained & tested) == (4, 2, set())


def test_a_placeholder_patient_needs_the_groups_of_a_table(cli, tmp_path):
    write_clinic(tmp_path / "clinic", lambda number: "ANONYMOUS")
    command = "split", "--dataset", "custom", "--data", "clinic", "--shots", 2
    status, _, err = cli(*command)
    assert status == 2
    assert "one patient ID" in err
    rows = [f"IM{number},{'ab'[number % 2]},{number // 4}" for number in range(24)]
    (tmp_path / "labels.csv").write_text("\n".join(["image,label,patient", *rows]))
    assert cli(*command, "--labels", "labels.csv")[0] == 0
