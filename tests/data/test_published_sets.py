"""The readers, on the real label files with empty stand-ins for the images that are absent."""

import csv
import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from gcpl_med.data.cards import NAMES, data_folder, load_card
from gcpl_med.data.options import DataOptions
from gcpl_med.data.splits import draw_split, read_dataset
from gcpl_med.errors import GcplError


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def rows(table):
    return list(csv.reader(table.read_text().splitlines()))


def labels(collection):
    return {item.image: collection.classes[item.label] for item in collection.items}


def assert_no_leak(collection, published_group, seeds):
    for seed in range(seeds):
        split = draw_split(collection, 16, seed)
        trained = {published_group(item.image) for item in split.training + split.unlabeled}
        assert trained.isdisjoint(published_group(item.image) for item in split.test)


@pytest.mark.parametrize("name", NAMES)
def test_every_card_can_prompt_and_be_fetched(name):
    card = load_card(name)
    assert card.template.count("{}") == 1
    assert card.downloads or card.steps or name == "fractals_generated"
    assert all(file.size or file.sha256 for file in card.downloads)


def test_the_default_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("GCPL_MED_DATA", str(tmp_path))
    with pytest.raises(GcplError, match="datasets fetch crc5k"):
        data_folder("crc5k", None)
    with pytest.raises(GcplError, match="Did you mean 'crc5k'"):
        data_folder("crc5", None)
    (tmp_path / "crc5k").mkdir()
    assert data_folder("crc5k", None) == tmp_path / "crc5k"
    with pytest.raises(GcplError, match="no images in the layout of crc5k"):
        read_dataset("crc5k", tmp_path / "crc5k")


def test_crc5k_keeps_slides_apart_and_near_half(shared):
    collection = read_dataset("crc5k", shared / "data/crc5k")
    assert Counter(labels(collection).values()) == dict.fromkeys(load_card("crc5k").classes, 470)
    assert_no_leak(collection, lambda image: image.split("HE-")[1][:2], seeds=10)
    tested = Counter(item.label for item in draw_split(collection, 16).test)
    assert all(0.3 < tested[label] / 470 < 0.7 for label in range(7))  # `empty` has two slides


def test_ham10000_as_kaggle_has_it(shared, tmp_path):
    metadata = rows(Path(shutil.copy(shared / "data/isic2018/HAM10000_metadata.csv", tmp_path)))[1:]
    lesions = {image: lesion for lesion, image, *_ in metadata}
    touch(tmp_path / "HAM10000_images_part_1", (f"{image}.jpg" for image in lesions))
    touch(tmp_path / "ham10000_images_part_1_again", ["ISIC_0027419.jpg"])
    collection = read_dataset("isic2018", tmp_path)
    assert len(collection.items) == 10015
    assert len({item.group for item in collection.items}) == 7470
    assert labels(collection)["HAM10000_images_part_1/ISIC_0027419.jpg"] == "BKL"
    assert_no_leak(collection, lambda image: lesions[image[-16:-4]], seeds=5)


def test_isic2018_as_the_challenge_has_it(tmp_path):
    classes = [*load_card("isic2018").classes]
    for part, numbers in (("Training", range(14)), ("Test", range(14, 21))):
        truth = [["image", *classes]]
        truth += [[f"ISIC_{n}", *(str(float(c == n % 7)) for c in range(7))] for n in numbers]
        table = tmp_path / f"ISIC2018_Task3_{part}_GroundTruth.csv"
        table.write_text("\n".join(map(",".join, truth)))
        touch(tmp_path / f"ISIC2018_Task3_{part}_Input", (f"ISIC_{n}.jpg" for n in numbers))
    (tmp_path / "ISIC2018_Task3_Training_LesionGroupings.csv").write_text(
        "image,lesion_id,diagnosis_confirm_type\n"
        + "".join(f"ISIC_{number},HAM_{number % 7},histo\n" for number in range(14))
    )
    split = draw_split(read_dataset("isic2018", tmp_path), 2)
    assert [item.label for item in split.test] == [*range(7)]
    assert all("Test_Input" in item.image for item in split.test)
    assert len({item.group for item in split.training}) == 7


def test_lc25000_with_its_published_groups(shared, tmp_path):
    published = {}
    for table in (shared / "data/lc25000-groups").glob("*.csv"):
        folder = tmp_path / "LC25000-clean/annotations" / table.stem / "UNI/resize_only"
        folder.mkdir(parents=True)
        shutil.copy(table, folder / "final_clusters.csv")
        published |= {path[2:]: (table.stem, cluster) for cluster, path in rows(table)[1:]}
    touch(tmp_path, published)
    collection = read_dataset("lc25000", tmp_path)
    assert len(collection.items) == 25000
    assert len({item.group for item in collection.items}) == len(set(published.values()))
    assert_no_leak(collection, published.get, seeds=5)


def test_lc25000_without_them_finds_the_copies(shared, tmp_path):
    folder = Path(
        shutil.copytree(shared / "data/lc25000", tmp_path / "lc", copy_function=os.symlink)
    )
    first = next(folder.rglob("colonn*.jpeg"))
    first.parent.chmod(0o700)
    shutil.copyfile(first, first.with_name("colonn0.jpeg"))
    groups = {Path(item.image).name: item.group for item in read_dataset("lc25000", folder).items}
    assert groups["colonn0.jpeg"] == groups[first.name]
    assert len(set(groups.values())) > 80


def test_stanford_cars(shared, tmp_path):
    for table in (shared / "data/stanford_cars").rglob("*.mat"):
        shutil.copy(table, tmp_path)
    for part, count in (("train", 8144), ("test", 8041)):
        touch(tmp_path / f"cars_{part}", (f"{number + 1:05}.jpg" for number in range(count)))
    collection = read_dataset("stanford_cars", tmp_path)
    assert labels(collection)["cars_train/00002.jpg"] == "Acura TL Sedan 2012"
    split = draw_split(collection, 16)
    assert (len(split.training), len(split.test)) == (196 * 16, 8041)


def test_stanford_cars_runs_on_the_classes_that_are_there(shared, cli):
    folder = shared / "data/stanford_cars"
    status, out, err = cli("split", "--dataset", "stanford_cars", "--data", folder)
    assert status == 0
    assert "384 labelled" in out
    assert "images of 24 of the 196 classes" in err


def test_a_partial_copy_keeps_the_order_and_the_labels_of_its_classes(tmp_path):
    tiles = {
        f"{folder}/1_CRC-Prim-HE-{slide:02}.tif": folder[3:].lower()
        for folder in ("02_STROMA", "07_ADIPOSE")
        for slide in range(4)
    }
    touch(tmp_path, tiles)
    collection = read_dataset("crc5k", tmp_path)
    assert labels(collection) == tiles
    assert draw_split(collection, 1).classes == ["stroma", "adipose"]
    one_class = read_dataset("crc5k", tmp_path, DataOptions(exclude=("07_ADIPOSE",)))
    with pytest.raises(GcplError, match="Two or more classes are needed; found stroma"):
        draw_split(one_class, 1)


def test_flowers102(shared, tmp_path):
    for table in (shared / "data/flowers102").glob("*.mat"):
        shutil.copy(table, tmp_path)
    touch(tmp_path / "jpg", (f"image_{number + 1:05}.jpg" for number in range(8189)))
    collection = read_dataset("flowers102", tmp_path)
    assert labels(collection)["jpg/image_00001.jpg"] == "passion flower"
    split = draw_split(collection, 16)
    assert (len(split.training), len(split.unlabeled), len(split.test)) == (1632, 408, 6149)


def test_cornseeds_by_table_keeps_both_faces_of_a_seed_together(shared, tmp_path):
    for table in (shared / "data/cornseeds").glob("*.csv"):
        touch(tmp_path / "images", (name for name, _ in rows(Path(shutil.copy(table, tmp_path)))))
    collection = read_dataset("cornseeds", tmp_path)
    assert labels(collection)["images/dc354_discolored_000_top_151.png"] == "pure"
    assert len(draw_split(collection, 16).test) == 3626
    assert_no_leak(collection, lambda image: image.replace("top", "bottom"), seeds=1)


def test_cornseeds_by_folder(tmp_path):
    top, bottom = "Test/Pure/dc_broken_0_top_1.png", "Train/Silkcut/dc_broken_0_bottom_1.png"
    touch(tmp_path, [top, bottom])
    collection = read_dataset("cornseeds", tmp_path)
    assert labels(collection) == {top: "pure", bottom: "silkcut"}
    assert collection.official_test == {top}
    assert [item.group for item in collection.items] == [0, 0]


def test_fractaldb_groups_flips(tmp_path):
    touch(
        tmp_path / "fractaldb_cat60_ins1000",
        (
            f"{name}/{litter}{name}_weight00_patch{patch}_flip{flip}.png"
            for name in ("a1", "a2")
            for litter in ("", "._")
            for patch in range(3)
            for flip in range(4)
        ),
    )
    collection = read_dataset("fractaldb60", tmp_path)
    assert collection.classes == ["a1", "a2"]
    assert Counter(item.group for item in collection.items) == dict.fromkeys(range(6), 4)


def test_generated_fractals_are_distinct_and_can_be_split(cli, monkeypatch):
    monkeypatch.delenv("GCPL_MED_DATA", raising=False)
    assert cli("datasets", "fetch", "fractals_generated")[0] == 0
    assert "360 of 360" in cli("datasets", "list")[1]
    assert "96 labelled" in cli("split", "--dataset", "fractals_generated")[1]
    pictures = read_dataset("custom", Path("data/fractals_generated")).items
    assert len({item.group for item in pictures}) > 350
