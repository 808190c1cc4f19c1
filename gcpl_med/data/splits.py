"""Splits: which images are the shots, the unlabelled pool and the test side."""

from collections import Counter, defaultdict
from collections.abc import Set
from pathlib import Path
from typing import Literal

from gcpl_med.data.cards import load_card
from gcpl_med.data.collection import Collection, Item, read_dataset
from gcpl_med.data.listing import some
from gcpl_med.data.options import DataOptions
from gcpl_med.data.sampling import choose_test_units, lot, spread_over_units
from gcpl_med.data.split_file import PROTOCOLS, Split
from gcpl_med.errors import GcplError, unknown
from gcpl_med.progress import log

__all__ = ["Collection", "Item", "Split", "draw_split", "make_split", "parse_shots", "read_dataset"]

OWN_TEST_PART = (
    "the data set's own test part, with the groups that it shares, leaves none there. Add the "
    "missing images, or leave that part out with --exclude"
)
NO_DIVISION = (
    "its groups are shared with other classes, and no division was found that suits them all. "
    "Add images, or use --shots all or --protocol paper"
)

Shots = int | Literal["all"]


def default_shots(dataset: str) -> Shots:
    return "all" if dataset == "custom" else 16


def default_file(dataset: str) -> Path:
    """Where `split` writes, and `train` looks."""
    return Path("splits", f"{dataset}.json")


def parse_shots(text: str) -> Shots:
    """The value of a --shots option."""
    if text.lower() == "all":
        return "all"
    if not text.isdecimal() or int(text) < 1:
        raise GcplError(f"--shots must be a whole number from 1 up, or 'all', not {text!r}.")
    return int(text)


def make_split(
    name: str,
    data: Path,
    shots: Shots,
    seed: int = 0,
    protocol: str = "grouped",
    options: DataOptions | None = None,
) -> Split:
    check_options(shots, protocol)
    return draw_split(read_dataset(name, data, options), shots, seed, protocol)


def check_options(shots: Shots, protocol: str) -> None:
    parse_shots(str(shots))
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)


def draw_split(
    collection: Collection, shots: Shots, seed: int = 0, protocol: str = "grouped"
) -> Split:
    """The test side does not depend on `shots`, and fewer shots are a subset of more."""
    check_options(shots, protocol)
    _check_classes(collection)
    # Every list keeps this random order, so a place in the pool says nothing about a label.
    items = sorted(collection.items, key=lambda item: lot("image", seed, item.image))
    grouped = protocol == "grouped"
    items = _without_unlabelled_test(collection, items)
    if shots == "all":
        rest, test = _sides_for_all_shots(collection, items, grouped)
        training = [item for item in rest if item.label is not None]
    else:
        rest, test = _sides(collection, items, seed, grouped)
        training = _shots(collection, rest, shots, seed, grouped)
    taken = {item.image for item in training}
    return Split(
        dataset=collection.name,
        shots=shots,
        seed=seed,
        protocol=protocol,
        classes=collection.classes,
        group_sources=list(map(str, collection.group_sources)),
        ungrouped=collection.ungrouped,
        origin=collection.origin,
        training=sorted(training, key=lambda item: item.label or 0),
        unlabeled=[Item(image=i.image, group=i.group) for i in rest if i.image not in taken],
        test=sorted(test, key=lambda item: item.image),
    )


def _check_classes(collection: Collection) -> None:
    if len(collection.classes) < 2:
        raise GcplError(
            f"Two or more classes are needed; found {some(collection.classes) or 'none'}. "
            "Put each class's images in a folder of its own, or give --labels TABLE."
        )
    if absent := _classes_without(collection, collection.items):
        raise GcplError(f"There is no readable image of {some(absent)}. Add some to the folder.")


def _classes_without(collection: Collection, items: list[Item]) -> list[str]:
    present = {item.label for item in items}
    return [name for label, name in enumerate(collection.classes) if label not in present]


def _without_unlabelled_test(collection: Collection, items: list[Item]) -> list[Item]:
    """Test images with no label can be neither scored nor learned from."""
    kept = [i for i in items if i.label is not None or i.image not in collection.official_test]
    if left_out := len(items) - len(kept):
        log.info(f"{left_out:,} images of the test part have no label, and are left out.")
    return kept


def _sides_for_all_shots(
    collection: Collection, items: list[Item], grouped: bool
) -> tuple[list[Item], list[Item]]:
    """The training side, and as the test side only the data's own test part."""
    rest, test = _divide(items, collection.official_test, grouped)
    if test:
        log.info("The test set is the data set's own test part.")
    _require_classes(collection, "training", rest, OWN_TEST_PART)
    return rest, test


def _sides(
    collection: Collection, items: list[Item], seed: int, grouped: bool
) -> tuple[list[Item], list[Item]]:
    """The training side and the test side."""
    official = collection.official_test.intersection(item.image for item in items)
    if official:
        log.info("The test set is the data set's own test part, whatever the seed.")
    rest, test = _divide(items, official or _draw_test(collection, items, seed, grouped), grouped)
    for side, members in (("test", test), ("training", rest)):
        _require_classes(collection, side, members, OWN_TEST_PART if official else NO_DIVISION)
    return rest, test


def _divide(items: list[Item], tested: Set[str], grouped: bool) -> tuple[list[Item], list[Item]]:
    test = [item for item in items if item.image in tested]
    closed = {item.group for item in test} if grouped else set()
    rest = [item for item in items if item.image not in tested and item.group not in closed]
    if left_out := len(items) - len(test) - len(rest):
        log.info(f"{left_out:,} images are left out: they share a group with a test image.")
    return rest, test


def _require_classes(collection: Collection, side: str, members: list[Item], reason: str) -> None:
    if absent := _classes_without(collection, members):
        raise GcplError(f"The {side} set has no image of {some(absent)}: {reason}.")


def _draw_test(collection: Collection, items: list[Item], seed: int, grouped: bool) -> set[str]:
    card = load_card(collection.name)
    images, labels, units = [], [], []
    for place, item in enumerate(items):
        if item.label is not None:
            images.append(item.image)
            labels.append(item.label)
            units.append(item.group if grouped else place)
    spread = Counter(label for label, _ in set(zip(labels, units, strict=True)))
    if lone := [name for label, name in enumerate(collection.classes) if spread[label] < 2]:
        reason = (
            f"all its images are in one group ({card.grouped_by}). Add images from another, "
            "check --group-column, use --shots all, or split by image with --protocol paper, "
            "which overstates accuracy"
            if grouped
            else "it has one image. Add images, or use --shots all"
        )
        raise GcplError(f"Class {some(lone)} cannot have both training and test images: {reason}.")
    chosen = choose_test_units(labels, units, card.test_share, seed)
    return {image for image, unit in zip(images, units, strict=True) if unit in chosen}


def _shots(
    collection: Collection, side: list[Item], shots: int, seed: int, grouped: bool
) -> list[Item]:
    members: dict[int | None, list[Item]] = defaultdict(list)
    for item in side:
        members[item.label].append(item)
    sizes = {name: len(members[label]) for label, name in enumerate(collection.classes)}
    if short := [f"{name} has {size}" for name, size in sizes.items() if size < shots]:
        raise GcplError(
            f"Too few images in the training set to take {shots} of each class: {some(short)}. "
            f"Use --shots {min(sizes.values())} or fewer, or --shots all."
        )
    training = []
    for label in range(len(collection.classes)):
        candidates = members[label]
        if grouped:
            order = spread_over_units([item.group for item in candidates], label, seed)
            candidates = [candidates[position] for position in order]
        training += candidates[:shots]
    return training
