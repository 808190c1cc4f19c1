"""A repeat decodes nothing, and no edit of the augmentation meets an old view."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from monai import transforms as monai
from PIL import Image, ImageFile

from gcpl_med import load_run, train
from gcpl_med.backbones.loader import LatentLoader
from gcpl_med.data.cards import NAMES
from gcpl_med.images.augmentation import fingerprint
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.transforms import Albumentation, RandStain, resize
from gcpl_med.workflows.bundles import Bundle


class Pixels:
    """An encoder whose latent is the picture."""

    identity, size, batch_size = "pixels", 8, 6

    def prepare(self, picture):
        return resize(picture, self.size)

    def encode(self, batch):
        return batch.clone()


LOADER = LatentLoader(Preprocessing.of(), Pixels())


def noise(seed, size=(20, 20)):
    pixels = np.random.default_rng(seed).integers(256, size=(20, 20, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize(size)


@pytest.fixture
def files(tmp_path):
    for seed in range(3):
        noise(seed).save(tmp_path / f"{seed}.png")
    return sorted(tmp_path.iterdir())


def check_views(files, transforms, count=3):
    """The cached views, which must be the ones that are made without a cache."""
    views = LOADER.views(files, monai.Compose(transforms), count)
    fresh = replace(LOADER, cached=False).views(files, monai.Compose(transforms), count)
    assert torch.equal(views, fresh)
    return views


def test_known_transforms_are_not_run_again(files, monkeypatch):
    augmentation = monai.Compose([monai.RandFlip(0.5, 1), Albumentation("D4"), RandStain()])
    first = LOADER.views(files, augmentation, 3)
    monkeypatch.delattr(Preprocessing, "__call__")
    assert torch.equal(LOADER.views(files[::-1], augmentation, 2), first.flip(0)[:, :2])


def test_more_views_and_a_changed_file_are_made(files):
    check_views(files[:2], [RandStain()], count=1)
    noise(9).save(files[0])
    check_views(files, [RandStain()], count=3)


def test_no_option_is_overlooked(files):
    edits = [
        *([RandStain(strength)] for strength in (0.2, 0.3)),
        *([Albumentation("Rotate", limit=limit)] for limit in (20, 40, (0, 40))),
        *([Albumentation(name)] for name in ("HorizontalFlip", "Transpose")),
        *([monai.RandRotate90(1, max_k)] for max_k in (1, 3)),
        *([monai.Compose([monai.RandFlip(1, 0), monai.Rotate90(k)])] for k in (1, 2)),
        *([monai.Lambda(function)] for function in (torch.sqrt, torch.square)),
    ]
    for transforms in edits:
        check_views(files, transforms)


def test_an_edit_of_a_users_code_is_noticed(files):
    class Own(RandStain):
        def __call__(self, picture):
            return picture * gain

    gain = 1
    before = check_views(files, [Own()])
    gain = 0.5
    assert not torch.equal(check_views(files, [Own()]), before)


@pytest.mark.parametrize("name", NAMES)
def test_every_bundles_augmentation_is_known(name):
    first, second = (fingerprint(Bundle(name, {}).get("recipe").augmentation) for _ in range(2))
    assert first and first == second


def test_photographs_are_reduced_and_a_repeat_decodes_nothing(tmp_path, monkeypatch):
    for seed in range(4):
        (folder := tmp_path / "data" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        noise(seed, (2000, 1500)).save(folder / f"{seed}.jpg")
    options = {"data": tmp_path / "data", "views": 2, "folds": 0, "steps": 1, "feature_size": 28}
    options |= {"weights": str(Path(__file__).parents[1] / "stored/encoder"), "precision": "fp32"}
    train("custom", tmp_path / "run", **options)
    assert load_run(tmp_path / "run").model.backbone.loader.preprocessing.read.reduce_to == 360

    crop = {"_target_": "RandSpatialCrop", "roi_size": 300}
    cropped = train("custom", tmp_path / "cropped", augmentation=[crop], **options)
    assert cropped.manifest.preprocessing == Preprocessing.of().steps

    monkeypatch.delattr(Preprocessing, "__call__")
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    train("custom", tmp_path / "again", **options)
