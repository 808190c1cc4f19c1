import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.metrics.cluster import pair_confusion_matrix

from gcpl_med.data.copies import find_copies
from gcpl_med.data.splits import read_dataset
from gcpl_med.images.find import image_names
from gcpl_med.progress import log


def texture(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (28, 28, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((160, 160), Image.Resampling.BICUBIC)


@pytest.fixture
def folder(tmp_path):
    for seed in range(12):
        (tmp_path / "images" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        texture(seed).save(tmp_path / "images" / "ab"[seed % 2] / f"{seed}.png")
    return tmp_path / "images"


def sets(folder):
    return find_copies(folder, image_names(folder)).sets()


CHANGES = {
    "re-encoded": lambda image: image,
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "quarter turn": lambda image: image.rotate(90),
    "turned and cropped": lambda image: image.rotate(20).crop((22, 22, 138, 138)),
    "off centre": lambda image: image.crop((0, 30, 120, 150)),
    "squashed": lambda image: image.resize((200, 150)),
    "grey and darker": lambda image: image.convert("L").point(lambda level: level * 0.7),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_copy_is_found_and_nothing_else(folder, change):
    CHANGES[change](texture(0)).save(folder / "a/copy.jpg", quality=70)
    assert sets(folder) == [["a/0.png", "a/copy.jpg"]]


def test_blank_pictures_are_copies_only_when_identical(tmp_path):
    for name, level in (("a.png", 240), ("b.bmp", 240), ("c.png", 241)):
        Image.new("L", (64, 64), level).save(tmp_path / name)
    assert sets(tmp_path) == [["a.png", "b.bmp"]]


def test_a_scanner_s_overlay_does_not_make_copies(tmp_path):
    for seed in range(8):
        screen = Image.new("RGB", (240, 200))
        screen.paste(texture(seed), (40, 30))
        ImageDraw.Draw(screen).text((2, 0), "ABDOMEN 3.5 MHz\nG\n60\nD\n12\nMI", font_size=22)
        screen.save(tmp_path / f"{seed}.png")
    assert sets(tmp_path) == []


def test_a_changed_file_is_searched_again(folder):
    assert sets(folder) == []
    shutil.copy(folder / "a/0.png", folder / "a/2.png")
    assert sets(folder) == [["a/0.png", "a/2.png"]]


def test_a_custom_split_groups_copies_and_warns_of_their_labels(folder, caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    texture(0).rotate(180).save(folder / "b/copy.png")
    groups = {item.image: item.group for item in read_dataset("custom", folder).items}
    assert groups["a/0.png"] == groups["b/copy.png"]
    assert len(set(groups.values())) == 12
    assert "different labels: a/0.png = b/copy.png" in caplog.text


def test_the_command(cli, folder, tmp_path):
    texture(0).rotate(90).save(folder / "b/<i>copy.png")
    (folder / "b/broken.png").touch()
    (tmp_path / "split.json").write_text(
        """{"dataset": "custom", "shots": 1, "seed": 0, "protocol": "paper", "classes": ["a", "b"],
        "training": [{"image": "a/0.png", "label": 0, "group": 0},
                     {"image": "b/1.png", "label": 1, "group": 1}],
        "test": [{"image": "b/<i>copy.png", "label": 1, "group": 2},
                 {"image": "b/3.png", "label": 1, "group": 3}]}"""
    )
    status, out, err = cli("audit", "--data", folder, "--out", "a.csv", "--split", "split.json")
    assert status == 1
    assert "broken.png" in err
    assert "Sets with different labels: 1" in out
    assert "copy in the training set: 1 of 2" in out
    groups = {row[0]: row[1] for row in csv.reader((tmp_path / "a.csv").read_text().splitlines())}
    assert groups.pop("path") == "group"
    assert groups["a/0.png"] == groups["b/<i>copy.png"]
    assert (len(groups), len(set(groups.values()))) == (13, 12)
    page = (tmp_path / "a.html").read_text()
    assert page.count("data:image/jpeg") == 6
    assert "b/&lt;i&gt;copy.png" in page
    assert cli("audit", "--data", folder / "a", "--split", "split.json")[0] == 2


def test_the_table_says_how_each_copy_differs_and_which_file_to_keep(cli, folder, tmp_path):
    original = texture(0)
    original.save(folder / "a/0.bmp")  # the largest file
    shutil.copy(folder / "a/0.bmp", folder / "b/twin.bmp")
    original.save(folder / "a/lossy.jpg", quality=70)
    original.resize((120, 120)).save(folder / "a/small.png")
    CHANGES["flipped"](original).save(folder / "a/flipped.png")
    CHANGES["off centre"](original).save(folder / "a/part.png")
    assert cli("audit", "--data", folder)[0] == 0
    rows = list(csv.DictReader((tmp_path / "audit.csv").read_text().splitlines()))
    assert {row["path"]: row["kind"] for row in rows if row["keep"] == "a/0.bmp"} == {
        "a/0.bmp": "kept",
        "b/twin.bmp": "identical file",
        "a/0.png": "same pixels",
        "a/lossy.jpg": "re-encoded",
        "a/small.png": "resized",
        "a/flipped.png": "flipped or turned",
        "a/part.png": "cropped or otherwise altered",
    }
    assert all(row["label"] == row["path"][0] for row in rows)
    assert sum(row["keep"] == row["path"] for row in rows) == 12


def test_the_page_lists_every_conflict(cli, tmp_path):
    for name in "ab":
        (tmp_path / "twice" / name).mkdir(parents=True)
        for seed in range(25):
            texture(seed).save(tmp_path / "twice" / name / f"{seed}.png")
    assert cli("audit", "--data", "twice")[0] == 0
    page = (tmp_path / "audit.html").read_text()
    assert all(f">{name}/{seed}.png<" in page for name in "ab" for seed in range(25))


def test_the_published_groups_of_lc25000(shared):
    published = {
        Path(path).name: table.stem + cluster
        for table in (shared / "data/lc25000-groups").glob("*.csv")
        for cluster, path in csv.reader(table.read_text().splitlines())
    }
    folder = shared / "data/colon-copies"
    groups = find_copies(folder, image_names(folder)).groups
    truth = [published[Path(image).name] for image in groups]
    (_, wrong), (missed, right) = pair_confusion_matrix(truth, [*groups.values()])
    assert right / (right + wrong) >= 0.95
    assert right / (right + missed) >= 0.93


def test_blank_tiles_of_one_slide_stay_apart(shared):
    assert sets(next((shared / "data/crc5k").rglob("08_EMPTY"))) == []


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[]", b'{"groups": {}, "unreadable": {}}'])
def test_a_damaged_cached_answer_is_found_again(folder, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("GCPL_MED_CACHE", str(tmp_path / "cache"))
    expected = find_copies(folder, image_names(folder))
    (cached,) = (tmp_path / "cache").glob("copies-*")
    cached.write_bytes(damage)
    assert find_copies(folder, image_names(folder)) == expected
    assert cached.read_bytes() != damage
