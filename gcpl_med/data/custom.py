"""A user's own images: in class folders, or in any folder with a label table."""

from collections import defaultdict
from pathlib import Path

from gcpl_med.data.labels import LabelRow, read_labels
from gcpl_med.data.layout import from_any_folders, from_class_folders
from gcpl_med.data.listing import GroupSource, ListedImage, Listing, some
from gcpl_med.data.names import fold
from gcpl_med.data.options import DataOptions
from gcpl_med.errors import GcplError
from gcpl_med.images.find import image_names
from gcpl_med.images.selection import select_among
from gcpl_med.progress import log


def list_custom(folder: Path, options: DataOptions) -> Listing:
    pictures = image_names(folder)
    images = select_among(pictures, folder, options.exclude)
    if not images:
        raise GcplError(
            f"There are no images under {folder}, apart from any masks and what --exclude fits. "
            "Give the folder that holds them."
        )
    if table := options.labels:
        rows_of = match_rows(table, read_labels(table, options), images, pictures)
        entries = _from_table(images, rows_of)
    else:
        entries = from_class_folders(images)
    classes = {entry.label for entry in entries if entry.label}
    in_order = sorted(classes, key=lambda name: (fold(name), name))
    return Listing(in_order, entries, look_for_copies=True)


def _from_table(images: list[str], rows_of: dict[str, list[LabelRow]]) -> list[ListedImage]:
    classes = {row.label for rows in rows_of.values() for row in rows if row.label}
    placed = from_any_folders(images, classes)
    # The table's groups replace the folders', except where a folder holds an image that it misses.
    needed = {e.keys for e in placed if not any(row.keys for row in rows_of.get(e.image, []))}
    entries = []
    for by_folder in placed:
        rows = rows_of.get(by_folder.image, [])
        keys = tuple((GroupSource.TABLE, key) for row in rows for key in row.keys)
        entries.append(
            ListedImage(
                by_folder.image,
                label=next((row.label for row in rows if row.label), None),
                keys=keys + by_folder.keys if by_folder.keys in needed else keys,
                test=by_folder.test or any(row.test for row in rows),
                patient=next((row.patient for row in rows if row.patient), by_folder.patient),
            )
        )
    if 0 < (ungrouped := sum(not entry.keys for entry in entries)) < len(entries):
        log.warning(
            "The table gives no group for %d of the images, so they may share a patient with a "
            "test image or a training image. Give each a row with its group; the label may stay "
            "empty.",
            ungrouped,
        )
    return entries


def match_rows(
    table: Path, rows: list[LabelRow], images: list[str], pictures: list[str]
) -> dict[str, list[LabelRow]]:
    """The rows of each image that has any. `pictures` also holds the masks and excluded files."""
    index = _NameIndex(images)
    left_out = _NameIndex(sorted(set(pictures).difference(images)))
    rows_of: dict[str, list[LabelRow]] = defaultdict(list)
    fileless: list[LabelRow] = []
    for row in rows:
        found, closeness = index.find(row.image)
        # The row of an excluded a/1.png must not label the 1.png that is left.
        if left_out.find(row.image)[1] > closeness:
            continue
        if len(found) > 1:
            raise GcplError(
                f"{table}, row {row.number}: {row.image!r} could be any of {some(found)}. "
                "Write its path from the data folder, with the extension."
            )
        (rows_of[found[0]] if found else fileless).append(row)
    examples = some(f"row {row.number} ({row.image!r})" for row in fileless or rows)
    if not rows_of:
        raise GcplError(
            f"No row of {table} names an image in the data folder: {examples}. "
            f"The folder holds {some(images, 3)}. Check --data and --image-column."
        )
    if fileless:
        log.warning("Rows of %s with no file are left out: %s.", table.name, examples)
        lost = {row.label for row in rows} - {r.label for found in rows_of.values() for r in found}
        if lost_classes := sorted(filter(None, lost)):
            log.warning("That leaves no image of: %s.", some(lost_classes))
    _refuse_two_labels(table, rows_of)
    return rows_of


def _refuse_two_labels(table: Path, rows_of: dict[str, list[LabelRow]]) -> None:
    conflicts = [
        f"{image} ({some(f'{row.label!r} in row {row.number}' for row in rows if row.label)})"
        for image, rows in rows_of.items()
        if len({row.label for row in rows if row.label}) > 1
    ]
    if conflicts:
        raise GcplError(
            f"{table} gives one image two labels: {some(conflicts)}. Keep one for each."
        )


class _NameIndex:
    """Finds the file that a table's cell means, however much of its path the cell gives."""

    def __init__(self, images: list[str]) -> None:
        self.exact = set(images)
        self.whole: dict[str, list[str]] = defaultdict(list)
        self.endings: dict[str, list[str]] = defaultdict(list)
        self.numbered: dict[str, list[str]] = defaultdict(list)
        for image in images:
            *folders, name = fold(image).split("/")
            stem = name.rpartition(".")[0] or name
            for last in {name, stem}:
                self.whole["/".join([*folders, last])].append(image)
                for start in range(len(folders) + 1):
                    self.endings["/".join([*folders[start:], last])].append(image)
            if stem.isdecimal():  # a spreadsheet drops the zeros of 0042
                self.numbered[stem.lstrip("0") or "0"].append(image)

    def find(self, cell: str) -> tuple[list[str], int]:
        """The files that fit best, and how closely: from 0 for none to 5 for the exact path."""
        if cell in self.exact:
            return [cell], 5
        if not self.exact:
            return [], 0
        parts = [part for part in fold(cell).replace("\\", "/").split("/") if part not in ("", ".")]
        name = "/".join(parts)
        # The cell may start above the data folder, as an absolute path from another machine does.
        from_above = (self.whole.get("/".join(parts[start:])) for start in range(1, len(parts)))
        fits = {
            4: self.whole.get(name),
            3: self.endings.get(name),
            2: next(filter(None, from_above), None),
            1: self.numbered.get(name.removesuffix(".0")),
        }
        return next(((found, closeness) for closeness, found in fits.items() if found), ([], 0))
