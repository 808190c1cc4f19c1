from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from painted import paint

from gcpl_med.data.layout import UnclearLayoutError, from_any_folders, from_class_folders
from gcpl_med.data.options import DataOptions
from gcpl_med.data.splits import draw_split, make_split, read_dataset
from gcpl_med.errors import GcplError

USUAL, UNUSUAL, GRADES = ("benign", "malignant"), ("glioma", "cyst"), ("0", "1")
NUMBERED = ["9001", "9002", "9003", "9004"]
PEOPLE = ["Adams", "Brown", "Clark", "Davis"]


def tree(form, classes, patients):
    """Each image's class and patient, for a form of path. Patients have one class, or both."""
    return {
        f"{form.format(c=name, p=patient, v=view, s=site, part=part)}/{patient}{name}.png": (
            name,
            patient if "{p}" in form else None,
        )
        for (at, patient), name in product(enumerate(patients), classes)
        if at == 0 or name == classes[at % 2]
        for view, site in [("40X", "Site A"), ("100X", "hospitalB")]
        for part in [("Training", "Testing")[at // 2]]
    }


FORMS = [
    "{c}",
    "{c}/{p}",
    "{p}/{c}",
    "{c}/{p}/study1",
    "{c}/{p}/{v}",
    "{c}/{v}/{p}",
    "{p}/{v}/{c}",
    "{c}/{v}",
    "{v}/{c}",
    "{s}/{c}",
    "{s}/{p}/{c}",
    "{part}/{c}/{p}",
    "{c}/{part}/{p}",
    "export/{part}/images/{c}",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("classes", [USUAL, UNUSUAL, GRADES])
def test_layouts_that_are_understood(form, classes):
    for patients in (NUMBERED, ["case 1", "case 2", "case 3", "case 4"], ["P1", "P2", "P3", "P4"]):
        expected = tree(form, classes, patients)
        entries = from_class_folders([*expected])
        assert {entry.image: (entry.label, entry.patient) for entry in entries} == expected
        assert all(entry.test == ("Testing" in entry.image) for entry in entries)
        assert from_any_folders([*expected]) == [entry._replace(label=None) for entry in entries]


@given(
    st.sampled_from(FORMS),
    st.sampled_from([USUAL, UNUSUAL, GRADES]),
    st.sampled_from([PEOPLE, ["1", "2", "3", "4"], ["11", "12", "013", "14"]]),
)
def test_a_layout_is_right_or_refused(form, classes, patients):
    expected = tree(form, classes, patients)
    try:
        entries = from_class_folders([*expected])
    except UnclearLayoutError:
        return
    assert {entry.image: (entry.label, entry.patient) for entry in entries} == expected


@pytest.mark.parametrize(
    "classes",
    [
        ["0", "1", "2", "3", "4"],
        ["KL0", "KL1"],
        ["valid", "invalid"],
        ["positive test", "negative test"],
        ["T1", "T2"],
        ["covid19", "normal"],
        ["001.Albatross", "002.Auklet"],
        ["class 101", "class 102"],
        ["case", "control"],
    ],
)
def test_names_that_are_classes(classes):
    assert [entry.label for entry in from_class_folders([f"{c}/1.png" for c in classes])] == classes


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (NUMBERED, "look like patients"),
        (["patient_1/left", "patient_2/right"], "look like patients"),
        (["site1", "site2"], "look like patients or sites"),
        (["train/9001", "test/9002"], "look like patients"),
        (["a", "b", "c", "patient 7"], "patient 7 is among the classes"),
        (["a", "b", "masks"], "--exclude 'masks'"),
        (["train/a", "test/b", "scans/train/a", "scans/test/b"], "two depths.*--exclude 'scans'"),
        (
            ["Leeds/cyst", "Leeds/glioma", "York/cyst", "York/glioma"],
            "could be .*Leeds.* or .*cyst",
        ),
        (["raw/benign", "raw/normal", "augmented/benign", "augmented/normal"], "could be"),
        (["9001/0", "9002/1", "all/9001/0", "all/9002/1"], "two depths.*--exclude 'all'"),
        (["colon/colon_aca", "colon/colon_n", "lung/lung_aca"], "could be"),
        (["S01", "S02", "S03"], "look like patients"),
        (["01", "02", "03"], "look like patients"),
        (["patient1/study1_positive", "patient2/study2_negative"], "is among the classes"),
        (["tumor/benign", "tumor/malignant", "normal"], "could be"),
    ],
)
def test_an_unclear_layout_is_refused(folders, message):
    with pytest.raises(UnclearLayoutError, match=message):
        from_class_folders([f"{folder}/1.png" for folder in folders])


@pytest.mark.parametrize(
    "parts",
    [("Train", "test"), ("training_set", "test_set"), ("seg_train", "seg_test"), (".", "TEST")],
)
@pytest.mark.parametrize("shots", ["all", 1])
def test_the_test_folder_is_the_test_side(tmp_path, parts, shots):
    train, test = parts
    names = [f"{train}/A/1.png", f"{train}/B/2.png", f"{test}/a/3.png", f"{test}/b/4.png"]
    split = make_split("custom", paint(tmp_path, [*names, f"{test}/5.png"]), shots)
    assert split.classes == ["A", "B"]
    assert [(item.image, item.label) for item in split.test] == [(names[2], 0), (names[3], 1)]
    assert (len(split.training), split.unlabeled) == (2, [])


def test_a_test_folder_with_no_labels_is_not_the_pool(tmp_path):
    names = [f"train/{name}/{n}.png" for name in "ab" for n in range(4)]
    collection = read_dataset("custom", paint(tmp_path, [*names, "test/1.png"]))
    for shots, tested in (("all", 0), (1, 2)):
        split = draw_split(collection, shots)
        assert {item.image for item in split.training + split.unlabeled + split.test} == {*names}
        assert len(split.test) == tested


def test_a_test_folder_alone_is_not_trained_on(tmp_path):
    with pytest.raises(GcplError, match="training set has no image of a, b"):
        make_split("custom", paint(tmp_path, ["test/a/1.png", "test/b/2.png"]), "all")


def test_a_test_patient_is_not_learned_from_in_any_folder(tmp_path):
    kept = ["train/a/pt1/1.png", "train/b/pt2/1.png", "unlabeled/pt9/1.png"]
    closed = ["train/b/pt3/1.png", "unlabeled/PT03/1.png"]
    split = make_split("custom", paint(tmp_path, [*kept, *closed, "test/a/pt3/1.png"]), "all")
    assert [item.image for item in split.training + split.unlabeled] == kept
    assert (split.group_sources, split.ungrouped) == (["subfolders", "detected copies"], 0)


def test_folders_still_give_patients_and_the_test_part_beside_a_table(tmp_path):
    paint(tmp_path, ["9001/1.png", "9001/2.png", "9002/3.png", "test/9003/4.png"])
    (table := tmp_path / "t.csv").write_text("image,label\n1,a\n2,b\n3,a\n4,a")
    collection = read_dataset("custom", tmp_path, DataOptions(table))
    assert [item.group for item in collection.items] == [0, 0, 1, 2]
    assert collection.official_test == {"test/9003/4.png"}


def test_a_table_can_say_that_numbered_folders_are_classes(tmp_path):
    paint(tmp_path, ["101/1.png", "101/2.png", "102/3.png"])
    (table := tmp_path / "t.csv").write_text("image,label\n1,101\n2,101\n3,102")
    assert read_dataset("custom", tmp_path, DataOptions(table)).patients == {}
