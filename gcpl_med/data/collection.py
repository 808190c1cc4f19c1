"""A data set read once: its images, their labels and the groups that must stay together."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from gcpl_med.data.cards import load_card
from gcpl_med.data.custom import list_custom
from gcpl_med.data.listing import Listing, some
from gcpl_med.data.published import list_published
from gcpl_med.errors import GcplError
from gcpl_med.progress import log


class Item(BaseModel, frozen=True):
    image: str  # relative to the data folder, with forward slashes
    label: NonNegativeInt | None = None  # an index into the classes
    group: NonNegativeInt  # a serial number, never an identifier


@dataclass(frozen=True)
class Collection:
    name: str
    classes: list[str]
    items: list[Item]
    official_test: frozenset[str] = frozenset()
    unreadable: dict[str, str] = field(default_factory=dict)  # image -> reason; not in the items


def list_dataset(name: str, data: Path, labels: Path | None = None) -> Listing:
    """The files of a data set, without opening any picture."""
    card = load_card(name)
    if name == "custom":
        return list_custom(data, labels)
    if labels:
        raise GcplError(f"{name} has its own labels. Drop --labels, or use the data set custom.")
    listing = list_published(card, data)
    if not listing.entries:
        raise GcplError(
            f"{data} holds no images in the layout of {name}. Give the folder that it was "
            f"unpacked into, or see `gcpl-med datasets fetch {name}`."
        )
    return listing


def read_dataset(name: str, data: Path, labels: Path | None = None) -> Collection:
    listing = list_dataset(name, data, labels)
    entries, unreadable = sorted(listing.entries), {}
    groups = number_groups([entry.keys for entry in entries])
    index = {label: at for at, label in enumerate(listing.classes)}
    items = [
        Item(image=entry.image, label=index[entry.label] if entry.label else None, group=group)
        for entry, group in zip(entries, groups, strict=True)
    ]
    test = frozenset(entry.image for entry in entries if entry.test and entry.label)
    return Collection(name, listing.classes, items, test, unreadable)


def number_groups(keys_of_images: Sequence[Iterable[Hashable]]) -> list[int]:
    """Serial numbers, equal for images that a chain of shared keys connects."""
    parent = list(range(len(keys_of_images)))

    def root(image: int) -> int:
        while parent[image] != image:
            parent[image] = image = parent[parent[image]]
        return image

    first_with: dict[Hashable, int] = {}
    for image, keys in enumerate(keys_of_images):
        for key in keys:
            parent[root(image)] = root(first_with.setdefault(key, image))
    serials: dict[int, int] = {}
    return [serials.setdefault(root(image), len(serials)) for image in range(len(parent))]
