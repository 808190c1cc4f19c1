"""A user's label table: which column is which, and what each row says."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gcpl_med.data.listing import some
from gcpl_med.data.tables import Row, readings
from gcpl_med.errors import GcplError
from gcpl_med.progress import log

# Headings are compared in lower case, without spaces or punctuation. Earlier patterns win.
IMAGE_HEADINGS = (
    "image",
    "(image|img|file|picture|photo|tile|path)(file)?(name|path)?s?",
    "(image|img|file|picture|photo|tile|isic)id",
    "name|id",
)
LABEL_HEADINGS = ("label", "(label|class)(name)?|labels", "diagnosis|dx|category|target|grade")
GROUP_HEADING = "(group|patient|subject|case|lesion|slide|specimen)(id|no|nr|number|name)?|mrn"
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "?", "unlabeled", "unlabelled"}
MARKS = {"true": True, "yes": True, "x": True, "false": False, "no": False, "": False}


class LabelRow(NamedTuple):
    number: int
    image: str
    label: str | None
    keys: tuple[tuple[int, str], ...]  # the column and value of each group cell


@dataclass
class Columns:
    image: int
    label: int | None
    one_hot: list[int]
    groups: list[int]


def fold(text: str) -> str:
    """Text without the differences that people do not see or mean."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def read_labels(path: Path) -> list[LabelRow]:
    header, rows = _find_table(path)
    columns = _choose_columns(path, header, rows)
    labels = [_label(path, header, row, columns) for row in rows]
    spelling: dict[str, str] = {}
    for label, _ in Counter(filter(None, labels)).most_common():
        spelling.setdefault(fold(label).rstrip("."), unicodedata.normalize("NFC", label))
    return [
        LabelRow(
            number,
            cells[columns.image],
            label and spelling[fold(label).rstrip(".")],
            tuple((at, key) for at in columns.groups if (key := _key(cells[at])) not in NO_VALUE),
        )
        for (number, cells), label in zip(rows, labels, strict=True)
    ]


def _headed(header: list[str], *patterns: str) -> list[int]:
    """The columns whose heading fits the first pattern that any heading fits."""
    headings = [re.sub(r"[\W_]", "", heading.lower()) for heading in header]
    for pattern in patterns:
        if found := [at for at, heading in enumerate(headings) if re.fullmatch(pattern, heading)]:
            return found
    return []


def _find_table(path: Path) -> tuple[list[str], list[Row]]:
    """The header and the rows under it, past any title."""
    tables = []
    for rows in readings(path):
        for at, (_, header) in enumerate(rows[:50]):
            if sum(map(bool, header)) > 1 and _headed(header, *IMAGE_HEADINGS):
                tables.append((header, [row for row in rows[at:] if row[1] != header]))
                break
    if not tables:
        raise GcplError(
            f"{path} has no header that names an image column. "
            "Start the table with the headings image and label, and optionally group."
        )
    if len(tables) > 1:
        log.warning("%s has several sheets that list images. Only the first is read.", path)
    if not tables[0][1]:
        raise GcplError(f"{path} has no rows under its header. Add a row for each labelled image.")
    return tables[0]


def _choose_columns(path: Path, header: list[str], rows: list[Row]) -> Columns:
    images, labels = _headed(header, *IMAGE_HEADINGS), _headed(header, *LABEL_HEADINGS)
    groups = _headed(header, GROUP_HEADING)
    for role, found in (("image", images), ("label", labels)):
        if len(found) > 1:
            raise GcplError(
                f"{path} has several columns that could hold the {role}: "
                f"{some(header[at] for at in found)}. Name only the right one {role!r}."
            )
    one_hot = []
    if not labels:
        for at, heading in enumerate(header):
            marks = [_mark(cells[at]) for _, cells in rows if cells[at]]
            # A stray cell must stop the reading at its row, not hide the whole class.
            if heading and at not in images + groups and marks.count(None) < len(marks) / 2:
                one_hot.append(at)
        if len(one_hot) < 2:
            raise GcplError(
                f"{path} has no label column among {some(filter(None, header), 12)}. "
                "Name it 'label', or give each class a column of 0 and 1."
            )
    log.info(
        "%s: images from column %s, labels from %s, groups from %s.",
        path.name,
        *(some(header[at] for at in used) or "none" for used in (images, labels + one_hot, groups)),
    )
    return Columns(images[0], labels[0] if labels else None, one_hot, groups)


def _label(path: Path, header: list[str], row: Row, columns: Columns) -> str | None:
    number, cells = row
    if columns.label is not None:
        label = _whole(" ".join(cells[columns.label].split()))
        return None if fold(label) in NO_VALUE else label
    for at in columns.one_hot:
        if _mark(cells[at]) is None:
            raise GcplError(
                f"{path}, row {number}, has {cells[at]!r} in the class column {header[at]!r}. "
                "Write 0 or 1 there, or remove the row."
            )
    marked = [header[at] for at in columns.one_hot if _mark(cells[at])]
    if len(marked) > 1:
        raise GcplError(
            f"{path}, row {number}, marks several classes: {some(marked)}. "
            "Mark one class a row, and remove columns of 0 and 1 that are not classes."
        )
    return marked[0] if marked else None


def _mark(cell: str) -> bool | None:
    """Whether a cell of a one-hot column is set, or None if it is no such cell."""
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return MARKS.get(fold(cell))


def _whole(cell: str) -> str:
    """Spreadsheets and pandas write the number 1 as 1.0 or 1,0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _key(cell: str) -> str:
    return fold(_whole(cell))
