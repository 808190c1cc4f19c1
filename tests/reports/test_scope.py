"""What is scored, and whether the report's words are true of it."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

from gcpl_med import GcplError, evaluate, train
from gcpl_med.data.splits import Item, Split
from gcpl_med.jobs.export import share_run
from gcpl_med.reports.groups import Groups

QUICK = {"feature_size": 84, "views": 2, "folds": 0}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Two classes of eight textures, whose copies can be detected."""
    folder = tmp_path_factory.mktemp("pictures")
    for number in range(16):
        coarse = np.random.default_rng(number).integers(0, 256, (28, 28, 3), dtype=np.uint8)
        (parent := folder / "ab"[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(coarse).resize((160, 160)).save(parent / f"{number}.png")
    return folder


@pytest.fixture
def data(pictures, tmp_path):
    return shutil.copytree(pictures, tmp_path / "data")


def by_hand(data, protocol="grouped", tested=range(4, 16), more=()):
    """A run on 0.png to 3.png, or on all that is not `tested`. `more` are test images of a."""
    items = [Item(image=f"{'ab'[n % 2]}/{n}.png", label=n % 2, group=n) for n in range(16)]
    added = [Item(image=image, label=0, group=16 + n) for n, image in enumerate(more)]
    Split(
        **{"dataset": "custom", "shots": 2, "seed": 0, "protocol": protocol, "classes": [*"ab"]},
        training=[item for item in items if item.group not in tested],
        test=[items[n] for n in tested] + added,
    ).save(split := data.parent / "split.json")
    return train("custom", data.parent / "run", data=data, split=split, **QUICK)


def add_copies(source, folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(source / "a/0.png", folder / "same.png")
    Image.open(source / "a/2.png").save(folder / "again.jpg", quality=80)


@pytest.mark.parametrize(
    ("protocol", "images", "words"),
    [("grouped", 12, "they are copies"), ("paper", 13, "1 of the scored images are copies")],
)
def test_training_images_on_the_test_side_are_not_scored(data, protocol, images, words):
    add_copies(data, data / "a")
    metrics = evaluate(by_hand(data, protocol, more=["a/same.png", "a/again.jpg"]))
    assert (metrics["images"], metrics["left_out"]["a/same.png"]) == (images, "learned from")
    assert words in metrics["scope"]
    assert "does not record what its groups are" in metrics["scope"]
    assert "grouped" not in metrics["scope"].lower()


def test_a_folder_with_old_names_and_new_images_is_scored_on_the_new(data, tmp_path):
    run = by_hand(data)
    site = shutil.copytree(data, tmp_path / "site")
    add_copies(data, site / "a")
    Image.effect_mandelbrot((160, 160), (-2, -1, 1, 1), 50).save(site / "b/new.png")
    metrics = evaluate(run, site, out=tmp_path / "out")
    assert (metrics["evaluation"], metrics["images"]) == ("external", 13)
    assert metrics["left_out"]["a/again.jpg"] == "copy"
    assert "cannot find" not in metrics["scope"]


def test_a_run_says_what_it_cannot_know(data, tmp_path):
    run = by_hand(data)
    add_copies(data, tmp_path / "site/a")
    with pytest.raises(GcplError, match="no labelled image that the run did not learn from"):
        evaluate(run, tmp_path / "site", out=tmp_path / "out")
    share_run(run, tmp_path / "shared", small_classes=True)
    assert (
        "cannot tell whether it learned from these" in evaluate(tmp_path / "shared", data)["scope"]
    )
    shutil.rmtree(data)
    metrics = evaluate(run, tmp_path / "site", out=tmp_path / "out")
    assert metrics["left_out"] == {"a/same.png": "learned from"}
    assert "cannot find 4 images" in metrics["scope"]


def test_a_folders_own_test_part_shares_no_picture_with_training(pictures, tmp_path):
    shutil.copytree(pictures, tmp_path / "data/train")
    add_copies(pictures, tmp_path / "data/test/a")
    run = train("custom", tmp_path / "run", data=tmp_path / "data", **QUICK)
    assert (run.manifest.labelled, evaluate(run)["images"]) == (14, 2)


def test_cross_validation_keeps_copies_in_one_fold_whatever_the_split_says(data):
    Image.open(data / "a/0.png").rotate(90).save(data / "a/14.png")
    metrics = evaluate(by_hand(data, tested=()))
    assert (metrics["images"], metrics["groups"]) == (16, 15)


def test_patients_are_scored_and_named_only_outside_the_run(cli, data, tmp_path):
    lines = (f"{n}.png,{'ab'[n % 2]},SECRET{n % 8}" for n in range(16))
    (table := tmp_path / "labels.csv").write_text("\n".join(["image,label,patient", *lines]))
    train("custom", tmp_path / "run", data=data, labels=table, shots=2, **QUICK)
    status, out, err = cli("evaluate", "run", "--labels", table)
    words = " ".join(out.split())
    assert status == 0
    assert "known from the label table" in words
    assert "mean of its images' probabilities" in words
    assert words.count("Balanced accuracy") == 2
    assert "SECRET" not in err
    assert not any(b"SECRET" in path.read_bytes() for path in tmp_path.glob("run/**/*.*"))

    assert cli("evaluate", "run", "--data", data, "--labels", table, "--out", "out")[0] == 0
    rows = list(csv.DictReader((tmp_path / "out/predictions.csv").read_text().splitlines()))
    assert all(row["group_name"] == f"SECRET{int(row['path'][2:-4]) % 8}" for row in rows)
    assert rows[0]["group_name"] in (tmp_path / "out/index.html").read_text()


def test_every_mistake_is_on_the_page(trained, shapes, tmp_path):
    (tmp_path / "site/fern").mkdir(parents=True)
    share_run(trained, tmp_path / "shared", small_classes=True)
    for number, path in enumerate(sorted(shapes.glob("[dt]*/*"))):
        for twin in "xy":
            shutil.copy(path, tmp_path / "site/fern" / f"{twin}{number}.png")
    evaluate(tmp_path / "shared", tmp_path / "site", out=tmp_path / "out")
    rows = csv.DictReader((tmp_path / "out/predictions.csv").read_text().splitlines())
    wrong = [row["path"] for row in rows if row["label"] != row["truth"]]
    page = (tmp_path / "out/index.html").read_text()
    assert len(wrong) > 24
    assert all(str(tmp_path / "site" / image) in page for image in wrong)


@pytest.mark.parametrize(
    ("sources", "ungrouped", "words"),
    [
        (["detected copies"], 20, "Patients are unknown"),
        (["detected copies"], 20, "but a patient may be"),
        (["table column", "detected copies"], 3, "For 3 of the data's images it is unknown"),
        (["DICOM patients"], 0, "Each patient is known from DICOM patient IDs. None is in both"),
        (["published groups"], 0, "Each slide is known"),
    ],
)
def test_groups_are_described_by_where_they_came_from(sources, ungrouped, words):
    assert words in Groups("crc5k", sources, ungrouped).under("grouped")
