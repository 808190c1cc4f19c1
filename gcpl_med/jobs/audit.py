"""The audit of a folder: its copies, those with different labels, and those across a split."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gcpl_med.data.collection import list_dataset
from gcpl_med.data.copies import Copies, find_copies
from gcpl_med.data.layout import UnclearLayoutError
from gcpl_med.data.listing import some
from gcpl_med.data.options import DataOptions
from gcpl_med.data.splits import Split
from gcpl_med.errors import GcplError
from gcpl_med.files import write_csv
from gcpl_med.images.selection import select_images
from gcpl_med.jobs.duplicates import kinds_of_copies
from gcpl_med.progress import log, track
from gcpl_med.reports.pages import write_page
from gcpl_med.reports.pictures import thumbnail

EXAMPLES = 20
SETS_PICTURED, IMAGES_PICTURED = 200, 6  # of a section, and of a set; the rest are named
THUMBNAIL_SIDE = 160


@dataclass(frozen=True)
class Audit:
    folder: Path
    copies: Copies
    labels: dict[str, str | None]
    sides: dict[str, str]  # image -> "training" or "test"; empty without a split

    def findings(self) -> list[str]:
        sets = self.copies.sets()
        lines = [
            f"Images: {len(self.copies.groups):,}",
            f"Distinct pictures: {len(set(self.copies.groups.values())):,}",
            f"Sets of copies: {len(sets):,}, with {sum(map(len, sets)):,} images",
            f"Sets with different labels: {len(self.copies.with_different(self.labels)):,}",
        ]
        if self.sides:
            crossing = self.copies.with_different(self.sides)
            leaked = sum(self.sides.get(image) == "test" for images in crossing for image in images)
            tested = sum(side == "test" for side in self.sides.values())
            lines += [
                f"Sets with both a training image and a test image: {len(crossing):,}",
                f"Test images with a copy in the training set: {leaked:,} of {tested:,}",
            ]
        if self.copies.unreadable:
            lines.append(f"Unreadable files: {len(self.copies.unreadable):,}")
        return lines

    @cached_property
    def kinds(self) -> dict[str, str]:
        """How each copy differs from the file to keep, which comes first in its set."""
        sets = track(self.copies.sets(), "Comparing copies")
        return {i: k for images in sets for i, k in kinds_of_copies(self.folder, images).items()}

    def save_table(self, path: Path) -> None:
        groups, labels, kinds = self.copies.groups, self.labels, self.kinds
        keep = {groups[image]: image for image in reversed(kinds)}
        rows = (
            [image, group, labels.get(image), kinds.get(image), keep.get(group, image)]
            for image, group in groups.items()
        )
        write_csv(path, ["path", "group", "label", "kind", "keep"], rows)

    def save_page(self, path: Path) -> None:
        """A self-contained page with every conflict, and examples of the other copies."""
        ordered = Copies({image: self.copies.groups[image] for image in self.kinds}, {})
        sets = ordered.sets()
        examples = sets[:EXAMPLES]
        sections = {
            "Every set with different labels": ordered.with_different(self.labels),
            "Every set with both a training image and a test image": ordered.with_different(
                self.sides
            ),
            f"Sets of copies: {len(examples):,} of {len(sets):,}": examples,
        }
        write_page(
            "audit.html",
            path,
            audit=self,
            sections=sections,
            thumbnail=self._thumbnail,
            sets_pictured=SETS_PICTURED,
            images_pictured=IMAGES_PICTURED,
        )

    def _thumbnail(self, image: str) -> str | None:
        return thumbnail(self.folder / image, THUMBNAIL_SIDE)


def audit_folder(
    folder: Path,
    dataset: str = "custom",
    options: DataOptions | None = None,
    split: Split | None = None,
) -> Audit:
    """Search every image under `folder`. The labels come from the data set's layout and a split."""
    options = options or DataOptions()
    images, labels = _list(folder, dataset, options)
    sides = {}
    if split:
        sides = {item.image: "training" for item in split.training + split.unlabeled}
        sides |= {item.image: "test" for item in split.test}
        if missing := sorted(sides.keys() - images):
            raise GcplError(
                f"The split lists images that are not in {folder}: {some(missing, 3)}. "
                "Give --data the folder that the split was made from."
            )
        if dataset == "custom" and options.labels is None:  # its folders need not be its classes
            labelled = [item for item in split.training + split.test if item.label is not None]
            labels = {image: name for image, name in labels.items() if name in split.classes}
            labels |= {item.image: split.classes[item.label or 0] for item in labelled}
    copies = find_copies(folder, images)
    for image, reason in copies.unreadable.items():
        log.warning("Cannot read %s: %s.", image, reason)
    return Audit(folder, copies, labels, sides)


def _list(
    folder: Path, dataset: str, options: DataOptions
) -> tuple[list[str], dict[str, str | None]]:
    """Every image, also one that is not in a published set's layout, and the known labels."""
    try:
        entries = list_dataset(dataset, folder, options).entries
    except UnclearLayoutError as error:
        log.warning(f"Labels are not compared. {error}")
        entries = []
    labels = {entry.image: entry.label for entry in entries}
    complete = dataset == "custom" and labels
    return sorted(labels) if complete else select_images(folder, options.exclude), labels
