import json
from itertools import count

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import Dataset, uid

from gcpl_med.errors import UnreadableImageError
from gcpl_med.images import survey
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.reader import read_image
from gcpl_med.images.transforms import ReadImage

RGB = np.random.default_rng(0).integers(0, 256, (40, 64, 3), dtype=np.uint8)
GREY = RGB[..., 0].astype(np.int32)


@pytest.fixture
def save(tmp_path):
    numbers = count()

    def save(values, dtype=np.uint16, **options):
        path = tmp_path / f"{next(numbers)}.tif"
        tifffile.imwrite(path, values.astype(dtype), **options)
        return path

    return save


def ct(path, hounsfield):
    dicom = Dataset()
    dicom.set_pixel_data((hounsfield + 1024).astype(np.uint16), "MONOCHROME2", 12)
    dicom.update({"SOPClassUID": uid.CTImageStorage, "RescaleSlope": 1, "RescaleIntercept": -1024})
    dicom.save_as(path, enforce_file_format=True)
    return path


def error(shown, expected):
    return np.abs(shown - np.atleast_3d(expected).astype(float)).mean()


def through(preprocessing, source):
    return preprocessing(source).permute(1, 2, 0).numpy() * 255


def scale_of(sources):
    return Preprocessing.of().fitted_to(sources).transforms[0].intensity_range


@pytest.mark.parametrize("hot", [4100, 9000, 65535])
def test_a_hot_pixel_changes_nothing_else(save, hot):
    stored = GREY * 16
    stored[0, 0] = hot
    assert np.array_equal(read_image(save(stored))[1:], read_image(save(GREY * 16))[1:])
    assert scale_of([save(stored)]) == (0, 4095)


def test_strays_barely_change_any_range():
    random = np.random.default_rng(0)
    for _ in range(40):
        gain, offset = 10 ** random.uniform(-4, 2), random.uniform(-100, -1)
        values = (GREY + offset) * gain
        values.flat[random.integers(0, GREY.size, 3)] = random.normal(0, 1e4 * gain, 3)
        assert error(read_image(values), GREY) < 1


@pytest.mark.parametrize("fill", [31768, 0])
def test_offset_ct_is_not_flat(tmp_path, fill):
    stored = np.pad(GREY * 8 + 31768, 4, constant_values=fill).astype(np.uint16)
    Image.fromarray(stored).save(tmp_path / "a.png")
    assert error(read_image(tmp_path / "a.png"), np.pad(GREY, 4)) == 0


def test_pale_colour_and_sparse_marks_keep_their_look(save):
    pale = 235 + RGB // 16
    assert error(read_image(save(pale * np.uint16(257))), pale) == 0
    marks = np.zeros_like(GREY)
    marks[5, 5] = 255
    assert error(read_image(save(marks * 257)), marks) == 0


def test_a_run_keeps_absolute_intensity(save):
    dim, bright = save(GREY * 4), save(GREY * 16)
    stored = json.dumps(Preprocessing.of().fitted_to([dim, bright]).steps)
    run = Preprocessing(json.loads(stored))
    assert error(through(run, dim), GREY / 4) < 1
    assert error(through(run, bright), GREY) < 1
    assert error(through(run, (GREY * 4).astype(np.float32)), GREY / 4) < 1


def test_windowless_dicom_shares_the_scale_in_modality_values(tmp_path):
    soft, bony = ct(tmp_path / "a", GREY * 4 - 1000), ct(tmp_path / "b", GREY * 8 - 1000)
    run = Preprocessing.of().fitted_to([soft, bony])
    assert run.steps[0]["options"] == {"intensity_range": [-1000, 1040]}
    assert error(through(run, soft), GREY / 2) < 1


def test_the_sample_is_bounded_and_ignores_order(save, monkeypatch):
    monkeypatch.setattr(survey, "MOST_PICTURES", 3)
    paths = [save(GREY * 8 + 30000 + 50 * number) for number in range(12)]
    random = np.random.default_rng(0)
    (scale,) = {scale_of(random.permutation(paths)) for _ in range(5)}
    assert scale != (30000, 32590)


def test_ordinary_and_unreadable_files_are_not_decoded(save, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "read_samples", None)
    Image.fromarray(RGB).save(tmp_path / "a.png")
    (tmp_path / "bad.png").write_text("a note")
    files = [*tmp_path.iterdir(), save(RGB, np.uint8), tmp_path / "gone.png", RGB]
    assert Preprocessing.of().fitted_to(files).steps == [{"name": "ReadImage", "options": {}}]


def test_a_chosen_range_is_kept_and_spares_8_bits(save):
    run = Preprocessing.of([ReadImage([0, 510])]).fitted_to([save(GREY * 16)])
    assert error(through(run, save(GREY)), GREY / 2) < 0.5
    assert error(through(run, RGB), RGB) < 0.01


@pytest.mark.parametrize(
    ("values", "dtype"),
    [(GREY * 257, "u2"), (GREY * 8 + 31768, "u2"), (GREY / 255, "f4"), (GREY * 8 - 9e4, "f4")],
    ids=["16 bits", "offset", "fractions", "negative"],
)
def test_a_picture_on_another_scale_is_shown_and_reported(save, caplog, values, dtype):
    other = save(values, dtype)
    run = Preprocessing.of().fitted_to([other, *(save(GREY * 16) for _ in range(20))])
    assert run.transforms[0].intensity_range == (0, 4095)
    assert error(through(run, other), GREY) < 1
    assert f"{other} has values" in caplog.text


def test_pictures_beyond_either_end_stay_bright_or_dark_with_a_warning(save, caplog):
    bright = read_image(save(GREY + 4200), ReadImage([0, 4095]).intensity_range)
    assert 200 < bright.min() < bright.max() - 10
    assert read_image(save(GREY // 2), ReadImage([0, 65535]).intensity_range).max() == 0
    assert len(caplog.records) == 2


def test_ct_in_two_units_is_not_squeezed_into_one_range(save, tmp_path):
    scans = [ct(tmp_path / name, GREY * 8 - 1000) for name in "ab"] + [save(GREY * 8 + 31768)]
    run = Preprocessing.of().fitted_to(scans)
    assert all(error(through(run, scan), GREY) < 1 for scan in scans)


def test_a_scale_that_leaves_pictures_faint_is_reported(save, caplog):
    assert scale_of([save(GREY * 8), save(GREY * 257)]) == (0, 65535)
    assert "1 of 2 sampled pictures of more than 8 bits" in caplog.text


DESCRIPTIONS = [{"imagej": True}, {"ome": True}, {}]


@pytest.mark.parametrize("description", DESCRIPTIONS)
@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_channels_as_pages_are_one_picture(save, description, channels, gain):
    pages = np.moveaxis(RGB, 2, 0)[:channels] * gain
    options = {"photometric": "minisblack", "metadata": {"axes": "CYX"}, **description}
    expected = RGB * (np.arange(3) < channels)
    assert error(read_image(save(pages, gain.dtype, **options)), expected) == 0


@pytest.mark.parametrize("description", DESCRIPTIONS)
@pytest.mark.parametrize(
    ("axes", "shape", "reason"),
    [
        ("ZYX", (3,), "several frames"),
        ("TYX", (2,), "several frames"),
        ("ZCYX", (2, 3), "several frames"),
        ("CYX", (5,), "5 channels"),
    ],
)
def test_other_pages_are_refused(save, description, axes, shape, reason):
    options = {"photometric": "minisblack", "metadata": {"axes": axes}, **description}
    with pytest.raises(UnreadableImageError, match=reason):
        read_image(save(np.broadcast_to(GREY, shape + GREY.shape), **options))


def test_an_imagej_stack_with_one_header_is_refused(save):
    path = save(np.stack([GREY] * 5), imagej=True, truncate=True, metadata={"axes": "ZYX"})
    with pytest.raises(UnreadableImageError, match="several frames"):
        read_image(path)
