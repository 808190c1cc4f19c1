"""The support set: latents of the labelled and unlabelled images that a classifier learns from."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class SupportSet:
    classes: list[str]
    views: Tensor  # [N, V, ...] latents of the labelled images; view 0 is not augmented
    labels: Tensor  # [N]
    groups: Tensor  # [N] serial numbers of patients, slides or sets of copies
    unlabelled: Tensor  # [M, ...]
    unlabelled_groups: Tensor  # [M]
    grouped: bool = True  # whether calibration holds a group out whole

    @classmethod
    def of_labelled(cls, classes: list[str], views: Tensor, labels: Tensor) -> "SupportSet":
        """With nothing unlabelled, and each image in a group of its own."""
        groups = torch.arange(len(labels))
        return cls(classes, views, labels, groups, views[:0, 0], groups[:0])

    @property
    def latents(self) -> Tensor:
        """[N + M, ...] of every image as it is, the labelled ones first."""
        labelled = self.views[:, 0]
        return torch.cat([labelled, self.unlabelled]) if len(self.unlabelled) else labelled

    @property
    def all_groups(self) -> Tensor:
        """One for each of `latents`."""
        return torch.cat([self.groups, self.unlabelled_groups])

    def with_labelled(self, rows: Tensor) -> "SupportSet":
        """Only these labelled images, and all the unlabelled ones."""
        return replace(
            self, views=self.views[rows], labels=self.labels[rows], groups=self.groups[rows]
        )

    def with_unlabelled(self, rows: Tensor | slice) -> "SupportSet":
        """Only these unlabelled images, and all the labelled ones."""
        return replace(
            self, unlabelled=self.unlabelled[rows], unlabelled_groups=self.unlabelled_groups[rows]
        )

    def without_groups(self, groups: Tensor) -> "SupportSet":
        """Without any image of these groups, labelled or not."""
        labelled = ~torch.isin(self.groups, groups)
        unlabelled = ~torch.isin(self.unlabelled_groups, groups)
        return self.with_labelled(labelled).with_unlabelled(unlabelled)
