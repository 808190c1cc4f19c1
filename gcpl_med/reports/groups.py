"""What the groups of a split or a folder are, in words that claim no more than is known."""

from collections.abc import Sequence
from typing import NamedTuple

from gcpl_med.data.cards import load_card
from gcpl_med.data.listing import GroupSource

IN_BOTH_SETS = "in both the training set and the test set"
PAPER_PROTOCOL = (
    f"Paper protocol: the split is by image, so related images may be {IN_BOTH_SETS}. It is for "
    "comparison with published figures, and overstates accuracy on new patients."
)
_ORIGINS = {
    GroupSource.GIVEN: "the groups given in Python",
    GroupSource.TABLE: "the label table",
    GroupSource.SUBFOLDERS: "subfolders",
    GroupSource.DICOM: "DICOM patient IDs",
    GroupSource.PUBLISHED: "the data set's own records",
    GroupSource.COPIES: "detected copies",
}


class Groups(NamedTuple):
    dataset: str
    sources: Sequence[str] | None  # None where a split does not record them
    ungrouped: int | None  # images whose patient or slide is unknown

    @property
    def unit(self) -> str:
        """What one group is. A table's column or a subfolder may be a slide, and not a patient."""
        known = set(self.sources or ()) - {GroupSource.COPIES}
        if known == {GroupSource.PUBLISHED}:
            return load_card(self.dataset).grouped_by
        if known:
            return "patient" if known == {GroupSource.DICOM} else "patient or group"
        return "set of copies" if self.sources else "group"

    def describe(self) -> str:
        if self.sources is None:
            return "The split does not record what its groups are, so patients are unknown."
        if not self.sources:
            return "Patients are unknown, and each image is its own group."
        if set(self.sources) == {GroupSource.COPIES}:
            return "Patients are unknown, so a group is only a picture with its detected copies."
        origins = " and ".join(text for name, text in _ORIGINS.items() if name in self.sources)
        sentence = f"Each {self.unit} is known from {origins or 'the split'}."
        if self.ungrouped:
            sentence += f" For {self.ungrouped:,} of the data's images it is unknown."
        return sentence

    def kept_apart(self, where: str = IN_BOTH_SETS) -> str:
        """What it proves that no group is in two places."""
        if self.ungrouped == 0:
            return f"{self.describe()} None is {where}."
        return (
            f"{self.describe()} No group is {where}, but a patient may be, which would overstate "
            "accuracy on new patients."
        )

    def under(self, protocol: str) -> str:
        return f"{PAPER_PROTOCOL} {self.describe()}" if protocol == "paper" else self.kept_apart()
