"""What prompts are learned from: labelled latents, and a backbone fitted to the images."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.settings import Settings


@dataclass(frozen=True)
class Examples:
    classes: list[str]
    views: Tensor  # [N, V, ...] latents of the labelled images; view 0 is not augmented
    labels: Tensor  # [N]
    groups: Tensor  # [N] serial numbers of patients, slides or sets of copies
    unlabelled: Tensor  # [M, ...]
    unlabelled_groups: Tensor | None = None  # [M], where they are known
    grouped: bool = True  # whether a group is held out whole

    @property
    def latents(self) -> Tensor:
        """Of every image, the labelled ones first."""
        return torch.cat([self.views[:, 0], self.unlabelled])

    @property
    def all_groups(self) -> Tensor:
        """One for each of `latents`."""
        alone = -1 - torch.arange(len(self.unlabelled))
        known = self.unlabelled_groups
        return torch.cat([self.groups, alone if known is None else known])

    def without_unlabelled(self) -> "Examples":
        return replace(self, unlabelled=self.unlabelled[:0], unlabelled_groups=None)

    def subset(self, rows: Tensor) -> "Examples":
        return replace(
            self, views=self.views[rows], labels=self.labels[rows], groups=self.groups[rows]
        )


@dataclass(frozen=True)
class Task:
    backbone: Backbone
    examples: Examples

    @classmethod
    def fit(cls, backbone: Backbone, examples: Examples) -> "Task":
        """Fit the denoiser, which sees no label."""
        denoiser = backbone.denoiser.fit(examples.latents, examples.views)
        return cls(replace(backbone, denoiser=denoiser), examples)

    @property
    def settings(self) -> Settings:
        return self.backbone.settings

    def with_settings(self, **changes: object) -> "Task":
        return replace(self, backbone=self.backbone.with_settings(**changes))

    @cached_property
    def clean(self) -> list[tuple[Tensor, Tensor]]:
        """For each class, the mean and deviation of x_0 for every view of its images."""
        examples, denoiser = self.examples, self.backbone.denoiser
        return [
            denoiser.clean(examples.views[examples.labels == label].flatten(0, 1))
            for label in range(len(examples.classes))
        ]

    def start_prompts(self) -> Tensor:
        prompts = self.backbone.denoiser.start_prompts([mean for mean, _ in self.clean])
        return prompts.mean(0).expand_as(prompts) if self.settings.start == "shared" else prompts
