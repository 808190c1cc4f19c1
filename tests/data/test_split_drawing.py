import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcpl_med.data.splits import Collection, Item, Split, draw_split
from gcpl_med.errors import GcplError


def collect(labels_and_groups, **options):
    items = [
        Item(image=f"{number:04}.png", label=label, group=group)
        for number, (label, group) in enumerate(labels_and_groups)
    ]
    count = len({item.label for item in items} - {None})
    return Collection("custom", list("abcd")[:count], items, **options)


def images(items):
    return {item.image for item in items}


@st.composite
def collections(draw):
    """Each class has three images in each of six groups, and more images fall anywhere."""
    classes = range(draw(st.integers(2, 4)))
    apart = draw(st.sampled_from([0, 3, 6]))
    core = [(label, label * apart + group) for label in classes for group in range(6)] * 3
    extra = st.tuples(st.sampled_from([None, *classes]), st.integers(0, 30))
    return collect(core + draw(st.lists(extra, max_size=40)))


seeds, protocols = st.integers(0, 10**6), st.sampled_from(["grouped", "paper"])
TWO_CLASSES = collect([(number // 100, number // 2) for number in range(200)])


@given(collections(), seeds, protocols)
def test_sides_are_disjoint_and_hold_every_class(collection, seed, protocol):
    split = draw_split(collection, 3, seed, protocol)
    everything = split.training + split.unlabeled + split.test
    assert len(images(everything)) == len(everything)
    assert {item for item in collection.items if item.label is not None} >= {*split.test}
    assert images(everything) >= {item.image for item in collection.items if item.label is not None}
    labels = range(len(collection.classes))
    assert Counter(item.label for item in split.training) == dict.fromkeys(labels, 3)
    assert {item.label for item in split.test} == set(labels)
    assert {item.label for item in split.unlabeled} <= {None}
    groups = {item.image: item.group for item in collection.items}
    assert all(item.group == groups[item.image] for item in everything)
    if protocol == "grouped":
        tested = {item.group for item in split.test}
        assert not tested & {item.group for item in split.training + split.unlabeled}


@given(collections(), seeds, protocols)
def test_fewer_shots_are_a_subset_with_the_same_test_side(collection, seed, protocol):
    fewer, more = (draw_split(collection, shots, seed, protocol) for shots in (1, 3))
    assert set(fewer.training) < set(more.training)
    assert fewer.test == more.test


@given(collections(), seeds, protocols, st.randoms(use_true_random=False))
def test_the_order_of_the_files_does_not_matter(collection, seed, protocol, random):
    expected = draw_split(collection, 2, seed, protocol)
    random.shuffle(collection.items)
    assert draw_split(collection, 2, seed, protocol) == expected


def test_a_seed_means_the_same_split_in_every_release():
    split = draw_split(TWO_CLASSES, 2, seed=7)
    assert [int(item.image[:4]) for item in split.training + split.test[:2]] == [
        71,
        26,
        132,
        131,
        6,
        7,
    ]


def test_seeds_move_the_test_side_but_not_its_share():
    sides = [draw_split(TWO_CLASSES, 1, seed).test for seed in range(5)]
    assert len(set(map(tuple, sides))) == 5
    assert all(Counter(item.label for item in side) == {0: 30, 1: 30} for side in sides)


def test_shots_are_spread_over_groups():
    one_large_group = [(label, label) for label in (0, 1)] * 100
    small_groups = [(group % 2, group) for group in range(2, 200)]
    split = draw_split(collect(one_large_group + small_groups), 16)
    assert len({item.group for item in split.training}) == 32


def test_the_pool_is_not_in_the_order_of_its_classes():
    second_class = [item.image >= "0100" for item in draw_split(TWO_CLASSES, 1).unlabeled]
    assert 0.3 < sum(second_class[:60]) / 60 < 0.7


def test_all_shots_use_every_label_however_few():
    split = draw_split(collect([(0, 0), (0, 0), (1, 0), (None, 0)]), "all")
    assert [item.label for item in split.training] == [0, 0, 1]
    assert (images(split.unlabeled), split.test) == ({"0003.png"}, [])


def test_an_official_test_part_closes_its_groups():
    official = frozenset({"0000.png", "0100.png"})
    collection = Collection("custom", ["a", "b"], TWO_CLASSES.items, official)
    for protocol, others in (("grouped", 196), ("paper", 198)):
        split = draw_split(collection, 4, protocol=protocol)
        assert (images(split.test), len(split.training + split.unlabeled)) == (official, others)


@pytest.mark.parametrize(
    ("pairs", "shots", "message"),
    [
        ([(0, 0), (0, 1), (1, 2), (1, 2)], 1, "Class b cannot have both training and .* one group"),
        ([(0, 0), (0, 1), (1, 1), (1, 2), (2, 2), (2, 0)], 1, "set has no image of .: its groups"),
        ([(group % 2, group) for group in range(20)], 8, "a has 7, b has 7. Use --shots 7"),
        ([(0, 0), (0, 1)], "all", "Two or more classes"),
        ([(0, 0), (1, 1)], 0, "whole number from 1"),
    ],
)
def test_an_impossible_split_says_why(pairs, shots, message):
    with pytest.raises(GcplError, match=message):
        draw_split(collect(pairs), shots)


def test_a_saved_split_loads_here_and_in_monai(tmp_path):
    from monai.data import load_decathlon_datalist

    split, path = draw_split(TWO_CLASSES, 2), tmp_path / "split.json"
    split.save(path)
    assert Split.load(path) == split
    assert "label" not in json.loads(path.read_text())["unlabeled"][0]
    first = load_decathlon_datalist(path, False, "training", base_dir="/data")[0]
    assert (first["image"], first["label"]) == (f"/data/{split.training[0].image}", 0)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda split: split["test"].append(split["training"][0]), "images are in both the train"),
        (lambda split: split["test"].append(split["test"][0]), "listed twice"),
        (lambda split: split["test"][0].update(group=split["training"][0]["group"]), "groups are"),
        (lambda split: split["test"][0].update(label=2), "label from 0 to 1"),
        (lambda split: split["test"][0].update(image="../a.png"), "outside the data folder"),
        (lambda split: split["unlabeled"][0].update(label=0), "have a label"),
        (lambda split: split["classes"].append("c"), "no training image: c"),
        (lambda split: split.update(format_version=2, classes=None), "Upgrade"),
        (lambda split: split.pop("classes"), "at classes"),
    ],
)
def test_an_edited_split_is_checked(tmp_path, edit, message):
    content = draw_split(TWO_CLASSES, 2).model_dump()
    edit(content)
    (tmp_path / "split.json").write_text(json.dumps(content))
    with pytest.raises(GcplError, match=message):
        Split.load(tmp_path / "split.json")
