"""Which column of a user's label table is which."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from gcpl_med.data.folder_names import PERSON, find_parts
from gcpl_med.data.listing import some
from gcpl_med.data.names import fold, identity
from gcpl_med.data.options import DataOptions
from gcpl_med.data.tables import Row, readings
from gcpl_med.errors import GcplError
from gcpl_med.progress import log

# Headings are compared in lower case, without spaces or punctuation. Earlier patterns win.
IMAGE_HEADINGS = (
    "image",
    "(image|img|file|picture|photo|tile|path)(file)?(name|path)?s?",
    "(image|img|file|picture|photo|tile|isic)(id|index)",
    "name|id",
)
LABEL_HEADINGS = ("label", "(label|class)(name)?|labels", "diagnosis|dx|category|target|grade")
ID = "(id|ids|no|nr|num|number|name|index|idx|code|key|ref|uid|uuid|hash|identifier|barcode)"
PATIENT_HEADING = (
    rf"(anon|anonymi[sz]ed|pseudo|unique|study)?{ID}?(?!case|sub$)({PERSON})(s|en)?{ID}?"
    rf"|(patient)?mrn|(medicalrecord|hospital|nhs|chart)(no|number)|pseudonym"
)
# These may be numbered within each patient.
WITHIN_PATIENT_HEADING = (
    f"{ID}?(case|lesion|slide|specimen){ID}?|(study|exam|accession|biopsy|wsi)(instance)?{ID}"
)
GROUP_HEADING = f"group{ID}?"
PART_HEADING = "(data|traintest)?(split|set|subset|partition|part|fold|usage)|traintest"
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "?", "unlabeled", "unlabelled"}
MARKS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[Row]

    def headed(self, *patterns: str) -> list[int]:
        """The columns whose heading fits the first pattern that any heading fits."""
        headings = list(map(_letters, self.header))
        for pattern in patterns:
            if found := [at for at, text in enumerate(headings) if re.fullmatch(pattern, text)]:
                return found
        return []

    def named(self, heading: str) -> list[int]:
        """The columns with the heading that the user gave, or else with one much like it."""
        exact = [at for at, text in enumerate(self.header) if fold(text) == fold(heading)]
        return exact or self.headed(re.escape(_letters(heading) or heading))

    def values(self, column: int) -> set[str]:
        found = {cells[column] for _, cells in self.rows}
        return {cell for cell in found if fold(cell) not in NO_VALUE}

    def headings(self, columns: list[int] | None = None) -> str:
        chosen = self.header if columns is None else [self.header[at] for at in columns]
        return some(filter(None, chosen), 12) or "none"


@dataclass(frozen=True)
class Columns:
    image: int
    label: int | None
    one_hot: list[int]
    groups: list[int]  # the one that best names a patient is first
    test_cells: dict[int, set[str]]  # column -> the values that put a row in the test part


def find_table(path: Path, image_column: str | None) -> Table:
    """The header and the rows under it, past any title."""
    tables = []
    for rows in readings(path):
        for at, (_, header) in enumerate(rows[:50]):
            bare = Table(path, header, [])
            images = bare.named(image_column) if image_column else bare.headed(*IMAGE_HEADINGS)
            if images and sum(map(bool, header)) > 1:
                tables.append(Table(path, header, [row for row in rows[at:] if row[1] != header]))
                break
    if not tables and image_column:
        raise GcplError(f"{path} has no column {image_column!r}. Check --image-column.")
    if not tables:
        raise GcplError(
            f"{path} has no header that names an image column. Give its heading with "
            "--image-column, or start the table with the headings image, label and patient."
        )
    if len(tables) > 1:
        log.warning("%s has several sheets that list images. Only the first is read.", path)
    if not tables[0].rows:
        raise GcplError(f"{path} has no rows under its header. Add a row for each labelled image.")
    return tables[0]


def choose_columns(table: Table, options: DataOptions) -> Columns:
    (image,) = _one_column(table, "image", options.image_column, IMAGE_HEADINGS)
    labels = _one_column(table, "label", options.label_column, LABEL_HEADINGS)
    if labels == [image]:
        raise GcplError(
            f"The column {table.header[image]!r} of {table.path} cannot hold both the image and "
            "the label. Check --image-column and --label-column."
        )
    test_cells = _test_cells(table)
    if labels and labels[0] in test_cells:
        raise GcplError(
            f"The column {table.header[labels[0]]!r} of {table.path} holds parts such as train and "
            "test, not classes. Give the right one with --label-column."
        )
    taken = [image, *labels, *test_cells]
    if options.group_column:
        groups = _one_column(table, "group", options.group_column, ())
    else:
        groups = _group_columns(table, taken)
    one_hot = [] if labels else _one_hot_columns(table, taken + groups)
    if not labels and not one_hot:
        _note_no_labels(table, taken + groups, options.needs_labels)
    labelling = labels + one_hot
    log.info(
        f"{table.path.name}: images from column {table.header[image]}, "
        + (f"labels from {table.headings(labelling)}, " if labelling else "no column of labels, ")
        + (
            f"patients or groups from {table.headings(groups)}"
            if groups
            else "no column of patients"
        )
        + (f", the test part from {table.headings([*test_cells])}." if test_cells else ".")
    )
    return Columns(image, labels[0] if labels else None, one_hot, groups, test_cells)


def mark(cell: str) -> bool | None:
    """Whether a cell of a one-hot column is set, or None if it is no such cell."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return MARKS.get(fold(cell))


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", fold(heading))


def _one_column(table: Table, role: str, given: str | None, usual: tuple[str, ...]) -> list[int]:
    """The column of a role, in a list that is empty if none has a usual heading."""
    found = table.named(given) if given else table.headed(*usual)
    if given and not found:
        raise GcplError(
            f"{table.path} has no column {given!r}. "
            f"Give --{role}-column one of: {table.headings()}."
        )
    if len(found) > 1:
        raise GcplError(
            f"{table.path} has several columns that could hold the {role}: "
            f"{table.headings(found)}. Give the right one a heading of its own, and that heading "
            f"to --{role}-column."
        )
    return found


def _test_cells(table: Table) -> dict[int, set[str]]:
    """The columns that divide the rows into train and test, with their values for the latter."""
    found = {}
    headed = table.headed(PART_HEADING)
    for at in range(len(table.header)):
        values = table.values(at)
        parts = find_parts(values)
        if parts and (at in headed or len(parts) == len(values)) and {*parts.values()} != {"val"}:
            found[at] = {value for value, part in parts.items() if part == "test"}
    # The same as columns of 0 and 1. Alone, a column `test` may be a laboratory's.
    flags = table.headed("(is)?(train|training|val|valid|validation|test|testing)")
    tests = table.headed("(is)?(test|testing)")
    if len(flags) > 1 or table.headed("istest"):
        for at in flags:
            found.setdefault(at, {cell for cell in table.values(at) if at in tests and mark(cell)})
    return found


def _group_columns(table: Table, taken: list[int]) -> list[int]:
    def free(pattern: str) -> list[int]:
        return [at for at in table.headed(pattern) if at not in taken and table.values(at)]

    patients = free(PATIENT_HEADING)
    within = [at for at in free(WITHIN_PATIENT_HEADING) if not _restarts(table, at, patients)]
    if groups := patients + free(GROUP_HEADING) + within:
        return groups
    # A bare `id` that several images share is not the images' own.
    if repeated := [at for at in free("id") if _is_shared(table, at, taken[0])]:
        return repeated
    if doubtful := free(".*(patient|subject|participant).*"):
        log.warning(
            f"If one of the columns {table.headings(doubtful)} identifies the patient, "
            "give it with --group-column."
        )
    return []


def _restarts(table: Table, column: int, patients: list[int]) -> bool:
    """Whether a column is numbered within patients: lesion 1 of one is not lesion 1 of another."""
    return bool(patients) and _is_shared(table, column, patients[0])


def _is_shared(table: Table, column: int, among: int) -> bool:
    """Whether some value of `column` comes with two values of the column `among`."""
    partners: dict[str, set[str]] = defaultdict(set)
    for value, partner in {(cells[column], cells[among]) for _, cells in table.rows}:
        if NO_VALUE.isdisjoint((fold(value), fold(partner))):
            partners[identity(value)].add(identity(partner))
    return any(len(found) > 1 for found in partners.values())


def _one_hot_columns(table: Table, taken: list[int]) -> list[int]:
    found = []
    for at, heading in enumerate(table.header):
        marks = [mark(cells[at]) for _, cells in table.rows if cells[at]]
        # A stray cell must stop the reading at its row, not hide the whole class.
        if heading and at not in taken and marks.count(None) < len(marks) / 2:
            found.append(at)
    return found if len(found) > 1 else []


def _note_no_labels(table: Table, taken: list[int], needs_labels: bool) -> None:
    if needs_labels:
        raise GcplError(
            f"{table.path} has no label column among {table.headings()}. "
            "Give its heading with --label-column, or give each class a column of 0 and 1."
        )
    if unread := [at for at, heading in enumerate(table.header) if heading and at not in taken]:
        log.warning(
            f"If one of the columns {table.headings(unread)} holds labels, "
            "give it with --label-column."
        )
