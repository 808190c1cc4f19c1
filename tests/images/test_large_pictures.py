"""Large pictures are read reduced, but only where that changes no transform's meaning."""

import numpy as np
import pytest
import tifffile
from monai import transforms as monai
from PIL import ExifTags, Image

from gcpl_med.errors import UnreadableImageError
from gcpl_med.images import facts, reader, selection, survey
from gcpl_med.images.augmentation import is_scale_free
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.reader import read_image
from gcpl_med.images.transforms import Albumentation, MagnifyCenter, RandStain, ReadImage

COARSE = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
LARGE = Image.fromarray(COARSE).resize((2001, 1503), Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def photograph(tmp_path_factory):
    LARGE.save(path := tmp_path_factory.mktemp("large") / "a.jpg")
    return path


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp"])
@pytest.mark.parametrize("factor", [4, 16])
def test_a_reduced_picture_is_the_upright_mean_of_blocks(tmp_path, suffix, factor):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 5  # it keeps the blocks that are cut short at the far end
    LARGE.save(path := tmp_path / f"a.{suffix}", exif=exif, quality=98, compress_level=0)
    full = read_image(path)
    expected = np.asarray(Image.fromarray(full).reduce(factor)).astype(int)
    for source in (path, full):
        found = read_image(source, reduce_to=1500 // factor)
        assert found.shape == expected.shape
        assert np.abs(found - expected).mean() < 1.5


def test_full_hd_is_never_reduced():
    picture = np.asarray(LARGE)[:1080, :1920]
    assert np.array_equal(read_image(picture, reduce_to=100), picture)
    assert Preprocessing.of().fitted_to([picture], 168).steps == Preprocessing.of().steps


def test_a_file_is_decoded_once_and_again_when_it_changes(tmp_path, monkeypatch):
    LARGE.save(path := tmp_path / "a.jpg")
    read_image(path, reduce_to=360)[:] = 0
    with monkeypatch.context() as patch:
        patch.setattr(reader, "read_samples", None)
        assert read_image(path, reduce_to=300).any()
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(UnreadableImageError, match="cut short"):
        read_image(path, reduce_to=360)


@pytest.mark.parametrize(
    ("steps", "reduce_to"),
    [
        ([], 448),
        ([MagnifyCenter(1.5)], 672),
        ([monai.CenterScaleCrop([0.25, -1])], 1792),
        ([monai.CenterSpatialCrop(500)], None),
        ([monai.GaussianSmooth(2)], None),
    ],
)
def test_a_run_stores_the_side_that_its_steps_need(photograph, steps, reduce_to):
    given = Preprocessing.of([ReadImage(), *steps])
    assert Preprocessing(given.fitted_to([photograph], 224).steps).read.reduce_to == reduce_to
    assert given.fitted_to([photograph]).read(photograph).shape == (3, 1503, 2001)


def test_a_chosen_side_is_kept(photograph):
    chosen = Preprocessing.of([ReadImage(reduce_to=700)]).fitted_to([photograph], 168)
    assert chosen(photograph).shape == (3, 752, 1001)


def test_only_known_transforms_are_free_of_scale():
    class Own(RandStain):
        pass

    free = [Albumentation("Affine", scale=1.2), RandStain(), monai.OneOf([monai.RandFlip()])]
    assert is_scale_free(monai.Compose(free))
    for other in (
        Albumentation("Affine", translate_px=4),
        Albumentation("RandomCrop", height=9, width=9),
        monai.OneOf([monai.RandGaussianSmooth()]),
        Own(),
    ):
        assert not is_scale_free(monai.Compose([*free, other]))


def test_a_big_file_has_a_key_unless_its_header_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(facts, "_HASHED_UNSEEN", 10)
    for name in ("a.tif", "a.svs"):
        tifffile.imwrite(tmp_path / name, COARSE)
    assert facts.content_key(tmp_path / "a.tif")
    assert not facts.content_key(tmp_path / "a.svs")


def test_the_survey_and_the_search_for_masks_decode_only_new_files(tmp_path, monkeypatch):
    def look():
        scale = Preprocessing.of().fitted_to([tmp_path / "a.tif"]).read.intensity_range
        return scale, selection.select_images(tmp_path)

    deep = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    tifffile.imwrite(tmp_path / "a.tif", deep)
    Image.new("L", (64, 64)).save(tmp_path / "a_mask.png")
    assert look() == ((0, 4095), ["a.tif"])
    with monkeypatch.context() as patch:
        patch.setattr(survey, "read_samples", None)
        patch.setattr(selection, "read_image", None)
        assert look() == ((0, 4095), ["a.tif"])
    tifffile.imwrite(tmp_path / "a.tif", deep // 4)
    assert look()[0] == (0, 1023)
