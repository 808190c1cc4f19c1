"""A data set read once: its images, their labels and the groups that must stay together."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt

from gcpl_med.data.cards import load_card
from gcpl_med.data.custom import list_custom
from gcpl_med.data.grouping import group_listing
from gcpl_med.data.listing import GroupSource, Listing, some
from gcpl_med.data.options import DataOptions
from gcpl_med.data.origin import Origin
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
    official_test: frozenset[str] = frozenset()  # labelled or not
    unreadable: dict[str, str] = field(default_factory=dict)  # image -> reason; not in the items
    group_sources: list[GroupSource] = field(default_factory=list)
    ungrouped: int | None = None  # images whose patient or slide is unknown
    patients: dict[str, str] = field(default_factory=dict, repr=False)  # by image; never stored
    origin: Origin | None = None


def list_dataset(name: str, data: Path, options: DataOptions | None = None) -> Listing:
    """The files of a data set. Only a few pictures that are named like masks are opened."""
    card, options = load_card(name), options or DataOptions()
    if name == "custom":
        return list_custom(data, options)
    if options.labels:
        raise GcplError(f"{name} has its own labels. Drop --labels, or use the data set custom.")
    listing = list_published(card, data, options.exclude)
    if not listing.entries:
        raise GcplError(
            f"{data} holds no images in the layout of {name}. Give the folder that it was "
            f"unpacked into, or see `gcpl-med datasets fetch {name}`."
        )
    return listing


def read_dataset(name: str, data: Path, options: DataOptions | None = None) -> Collection:
    """List a data set and group it. Pictures are opened only where copies must be looked for."""
    listing = list_dataset(name, data, options)
    classes = listing.classes if name == "custom" else _classes_present(listing)
    grouping = group_listing(listing, data)
    index = {label: at for at, label in enumerate(classes)}
    labels = {entry.image: index[entry.label] for entry in listing.entries if entry.label}
    items = [
        Item(image=image, label=labels.get(image), group=group)
        for image, group in grouping.groups.items()
    ]
    complete = load_card(name).images or 0
    part = f" (a complete copy has {complete:,})" if len(items) < complete else ""
    sources = " and ".join(grouping.sources)
    groups = len(set(grouping.groups.values()))
    known = f" They were grouped by {sources}." if sources else ""
    log.info(f"Found {len(items):,} images{part} in {groups:,} groups.{known}")
    test = frozenset(entry.image for entry in listing.entries if entry.test)
    return Collection(
        name,
        classes,
        items,
        official_test=test.difference(grouping.unreadable),
        unreadable=grouping.unreadable,
        group_sources=grouping.sources,
        ungrouped=grouping.ungrouped,
        patients=grouping.patients,
        origin=Origin.of(listing, data, options or DataOptions()),
    )


def _classes_present(listing: Listing) -> list[str]:
    """A partial copy of a published set may lack whole classes."""
    labels = {entry.label for entry in listing.entries}
    present = [name for name in listing.classes if name in labels]
    if absent := [name for name in listing.classes if name not in labels]:
        log.warning(
            f"This copy has images of {len(present)} of the {len(listing.classes)} classes, and "
            f"only those are used: it lacks {some(absent, 3)}. Figures on it cannot be compared "
            "with those on the whole set."
        )
    return present
