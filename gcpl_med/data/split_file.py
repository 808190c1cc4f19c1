"""A split as it is stored, and the checks of one that is loaded."""

import json
from collections import Counter
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, PositiveInt, ValidationError

from gcpl_med.data.collection import Item
from gcpl_med.data.listing import leaves_its_folder, some
from gcpl_med.data.options import DataOptions
from gcpl_med.data.origin import Origin
from gcpl_med.data.staleness import find_mismatch
from gcpl_med.errors import GcplError
from gcpl_med.files import write_json

FORMAT_VERSION = 1
PROTOCOLS = ("grouped", "paper")


class Split(BaseModel):
    format_version: int = FORMAT_VERSION
    dataset: str
    shots: PositiveInt | Literal["all"]
    seed: int
    protocol: str
    classes: list[str]
    # These three are None in a split that does not record them, such as one written by hand.
    group_sources: list[str] | None = None  # values of GroupSource
    ungrouped: int | None = None  # images whose patient or slide is unknown
    origin: Origin | None = None
    training: list[Item]
    unlabeled: list[Item] = []
    test: list[Item] = []

    @classmethod
    def of_all(cls, classes: list[str], items: list[Item], ungrouped: int | None = None) -> Self:
        """A user's own images, with every label trained on and no test side."""
        return cls(
            dataset="custom",
            shots="all",
            seed=0,
            protocol="grouped",
            classes=classes,
            ungrouped=ungrouped,
            training=[item for item in items if item.label is not None],
            unlabeled=[item for item in items if item.label is None],
        )

    def save(self, path: Path) -> None:
        write_json(path, self.model_dump(exclude_none=True))

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a split that anyone may have written or edited."""
        fix = "Correct it, or make it again with `gcpl-med split`."
        try:
            content = json.loads(path.read_bytes())
        except OSError as error:
            raise GcplError(f"Cannot open the split {path}: {error.strerror}. {fix}") from None
        except ValueError as error:
            raise GcplError(f"The split {path} is not JSON ({error}). {fix}") from None
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise GcplError(
                f"The split {path} has format {version}, newer than {FORMAT_VERSION}. "
                "Upgrade gcpl-med."
            )
        try:
            split = cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the top"
            raise GcplError(f"{path} is not a split: at {place}, {first['msg']}. {fix}") from None
        if fault := split._fault():
            raise GcplError(f"The split {path} cannot be used: {fault}. {fix}")
        return split

    def mismatch(self, folder: Path, options: DataOptions | None = None) -> str | None:
        """Why this split does not describe `folder` as it is now, or None if it does.

        What `options` leaves unset is taken from the options that the split was made with.
        """
        return find_mismatch(self, folder, options or DataOptions())

    def _fault(self) -> str | None:
        training_side, labelled = self.training + self.unlabeled, self.training + self.test
        images = Counter(item.image for item in training_side + self.test)
        if self.protocol not in PROTOCOLS:
            return f"its protocol is {self.protocol!r}, not grouped or paper"
        if len(set(self.classes)) < max(len(self.classes), 2):
            return "it needs two or more classes, each named once"
        if found := sorted({i.image for i in training_side} & {i.image for i in self.test}):
            return f"these images are in both the training and the test set: {some(found)}"
        if found := [image for image, count in images.items() if count > 1]:
            return f"these images are listed twice: {some(found)}"
        if found := list(filter(leaves_its_folder, images)):
            return f"these paths lead outside the data folder: {some(found)}"
        if found := [i.image for i in labelled if i.label not in range(len(self.classes))]:
            return f"these images need a label from 0 to {len(self.classes) - 1}: {some(found)}"
        if found := [item.image for item in self.unlabeled if item.label is not None]:
            return f"these unlabeled images have a label: {some(found)}"
        trained = {item.label for item in self.training}
        if found := [name for label, name in enumerate(self.classes) if label not in trained]:
            return f"these classes have no training image: {some(found)}"
        crossing = {item.group for item in training_side} & {item.group for item in self.test}
        if crossing and self.protocol == "grouped":
            return f"it is grouped, but these groups are in both sets: {some(sorted(crossing))}"
        return None
