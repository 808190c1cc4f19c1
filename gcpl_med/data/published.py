"""Readers of the published data sets, each as it was unpacked, at any depth under its folder."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gcpl_med.data.cards import Card
from gcpl_med.data.listing import GroupKey, GroupSource, ListedImage, Listing
from gcpl_med.data.tables import read_rows
from gcpl_med.errors import GcplError
from gcpl_med.images.find import PICTURE_SUFFIXES, file_names
from gcpl_med.images.selection import without_excluded
from gcpl_med.progress import log


class Unpacked:
    """The files of one download."""

    def __init__(self, folder: Path, exclude: Sequence[str] = ()) -> None:
        self.folder = folder
        self.images: list[str] = []
        self.others: list[str] = []
        for name in file_names(folder):
            (self.images if name.lower().endswith(PICTURE_SUFFIXES) else self.others).append(name)
        self.images = without_excluded(self.images, exclude)

    def pictures(self, pattern: str) -> Iterator[re.Match[str]]:
        """The images whose path ends in `pattern` and a suffix; a match's `string` is the path.

        Mirrors often hold the same files twice, so only the first of equal matches counts.
        """
        ending = re.compile(rf"(?:^|/)(?:{pattern})\.\w+$", re.IGNORECASE)
        seen = set()
        for match in filter(None, map(ending.search, self.images)):
            if (name := match[0].lstrip("/").lower()) not in seen:
                seen.add(name)
                yield match

    def files(self, pattern: str) -> list[Path]:
        ending = re.compile(rf"(?:^|/)(?:{pattern})$", re.IGNORECASE)
        return [self.folder / name for name in self.others if ending.search(name)]

    def matlab(self, name: str) -> dict[str, Any]:
        from scipy.io.matlab import MatReadError, loadmat

        if not (found := self.files(re.escape(name))):
            raise GcplError(f"{name} is missing from {self.folder}. Put it there.")
        try:
            return loadmat(found[0], simplify_cells=True)
        except (MatReadError, ValueError, OSError) as error:
            raise GcplError(f"{found[0]} is damaged ({error}). Download it again.") from None


def _group(name: Hashable) -> tuple[GroupKey]:
    return ((GroupSource.PUBLISHED, name),)


def _records(tables: list[Path], *columns: str) -> Iterator[list[str]]:
    """The cells of the named columns, from tables whose first row is the header."""
    for table in tables:
        header, *rows = [cells for _, cells in read_rows(table)]
        if missing := [column for column in columns if column not in header]:
            raise GcplError(f"{table} has no column {missing[0]!r}. Download it again.")
        places = [header.index(column) for column in columns]
        yield from ([row[place] for place in places] for row in rows)


def crc5k(card: Card, unpacked: Unpacked) -> Listing:
    classes = "|".join(card.classes)
    tiles = unpacked.pictures(rf"(?:\d\d_)?({classes})/[^/]*CRC-Prim-HE-(\d\d)[^/]*")
    return Listing(
        [*card.classes], [ListedImage(m.string, m[1].lower(), _group(m[2])) for m in tiles]
    )


def isic2018(card: Card, unpacked: Unpacked) -> Listing:
    classes = [*card.classes]

    def ground_truth(part: str) -> dict[str, str]:
        tables = unpacked.files(rf"ISIC2018_Task3_{part}_GroundTruth\.csv")
        return {
            image: max(zip(marks, classes, strict=True))[1]
            for image, *marks in _records(tables, "image", *classes)
        }

    test = ground_truth("Test")
    labels = ground_truth("Training") | test
    groupings = unpacked.files(r"ISIC2018_Task3_Training_LesionGroupings\.csv")
    lesions = {row[0]: row[1] for row in _records(groupings, "image", "lesion_id")}
    metadata = unpacked.files(r"HAM10000_metadata(\.csv)?")
    for image, lesion, diagnosis in _records(metadata, "image_id", "lesion_id", "dx"):
        labels.setdefault(image, diagnosis.upper())
        lesions.setdefault(image, lesion)
    if not labels:
        raise GcplError(
            f"{unpacked.folder} has no labels. Put ISIC2018_Task3_Training_GroundTruth.csv "
            "or HAM10000_metadata.csv there."
        )
    if not lesions:
        log.warning(
            "Pictures of one lesion may fall in both the training and the test set: only copies "
            "can be found without "
            "ISIC2018_Task3_Training_LesionGroupings.csv or HAM10000_metadata.csv."
        )
    entries = [
        ListedImage(
            m.string, labels[m[1]], _group(lesions.get(m[1], m[1])) if lesions else (), m[1] in test
        )
        for m in unpacked.pictures(r"(ISIC_\d+)")
        if m[1] in labels
    ]
    return Listing(classes, entries, look_for_copies=not lesions)


def lc25000(card: Card, unpacked: Unpacked) -> Listing:
    classes = "|".join(card.classes)
    pattern = rf"({classes})(\.csv|/UNI/resize_only/final_clusters\.csv)"
    tables = unpacked.files(pattern)
    beside = unpacked.folder.absolute().with_name("lc25000-groups")
    if not tables and beside.is_dir():
        tables = Unpacked(beside).files(pattern)
    clusters = {
        path.rpartition("/")[2].partition(".")[0]: cluster
        for path, cluster in _records(tables, "img_path", "cluster_label")
    }
    entries = []
    for match in unpacked.pictures(rf"({classes})/([^/]+)"):
        label = match[1].lower()
        # The published clusters are numbered within each class.
        keys = _group((label, clusters[match[2]])) if match[2] in clusters else ()
        entries.append(ListedImage(match.string, label, keys))
    return Listing([*card.classes], entries, not all(entry.keys for entry in entries))


def stanford_cars(card: Card, unpacked: Unpacked) -> Listing:
    classes = list(unpacked.matlab("cars_meta.mat")["class_names"])
    entries = []
    for part, table in (("train", "cars_train_annos"), ("test", "cars_test_annos_withlabels")):
        if pictures := list(unpacked.pictures(rf"cars_{part}/(\d+)")):
            cars = unpacked.matlab(f"{table}.mat")["annotations"]
            labels = {car["fname"].partition(".")[0]: classes[car["class"] - 1] for car in cars}
            entries += [
                ListedImage(m.string, labels.get(m[1]), test=part == "test") for m in pictures
            ]
    return Listing(classes, entries)


def cornseeds(card: Card, unpacked: Unpacked) -> Listing:
    classes = [*card.classes]
    # The class word in a file's name is often not its label: only a table or a folder tells.
    tabled = {
        cells[0]: (classes[int(cells[1])], part == "test")
        for part in ("train", "test")
        for table in unpacked.files(rf"{part}_data_file\.csv")
        for _, cells in read_rows(table)
    }
    entries = []
    for match in unpacked.pictures(r"([^/]+)_(?:top|bottom)_(\d+)"):
        *folders, name = match.string.split("/")
        folders = [folder.lower() for folder in folders]
        by_folder = next((folder for folder in folders if folder in classes), None)
        label, test = tabled.get(name, (by_folder, "test" in folders))
        entries.append(ListedImage(match.string, label, _group(match.groups()), test))
    return Listing(classes, entries)


def flowers102(card: Card, unpacked: Unpacked) -> Listing:
    classes = [*card.classes]
    labels = dict(enumerate(unpacked.matlab("imagelabels.mat")["labels"].tolist(), start=1))
    # The official training part has 10 images a class, so the validation part joins it.
    test = set(unpacked.matlab("setid.mat")["tstid"].tolist())
    entries = [
        ListedImage(match.string, classes[labels[number] - 1], test=number in test)
        for match in unpacked.pictures(r"image_(\d{5})")
        if (number := int(match[1])) in labels
    ]
    return Listing(classes, entries)


def fractaldb60(card: Card, unpacked: Unpacked) -> Listing:
    flips = unpacked.pictures(r"([^/]+)/([^/]+)_flip\d+")
    entries = [ListedImage(match.string, match[1], _group(match.groups())) for match in flips]
    return Listing(sorted({entry.label for entry in entries if entry.label}), entries)


def class_folders(card: Card, unpacked: Unpacked) -> Listing:
    """For a card with no reader of its own: a folder for each of its classes."""
    names = {name.lower(): name for name in card.classes}
    pictures = unpacked.pictures(rf"({'|'.join(map(re.escape, names))})/[^/]+")
    return Listing([*card.classes], [ListedImage(m.string, names[m[1].lower()]) for m in pictures])


READERS: dict[str, Callable[[Card, Unpacked], Listing]] = {
    reader.__name__: reader
    for reader in (crc5k, isic2018, lc25000, stanford_cars, cornseeds, flowers102, fractaldb60)
}


def list_published(card: Card, folder: Path, exclude: Sequence[str]) -> Listing:
    return READERS.get(card.name, class_folders)(card, Unpacked(folder, exclude))
