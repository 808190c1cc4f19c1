"""What a trainer is given: a support set, and a denoiser fitted to it."""

from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.backbones.protocols import Denoiser
from gcpl_med.backbones.settings import Settings
from gcpl_med.learning.support import SupportSet


def adapt(backbone: Backbone, support: SupportSet) -> Backbone:
    """Do the part of fitting that needs no label, unless it is done already.

    It is the slow part, so a caller that fits many times on the same images does it once.
    """
    if backbone.adapted:
        return backbone
    denoiser = backbone.denoiser.adapt(support.latents, support.views, len(support.classes))
    return replace(backbone, denoiser=denoiser, adapted=True)


@dataclass(frozen=True)
class LearningProblem:
    backbone: Backbone
    support: SupportSet

    @property
    def settings(self) -> Settings:
        return self.backbone.settings

    def with_settings(self, **changes: object) -> "LearningProblem":
        return replace(self, backbone=self.adapted_backbone.with_settings(**changes))

    def with_labelled(self, rows: Tensor) -> "LearningProblem":
        """Only these labelled images. What was fitted without labels stays."""
        lean = replace(self.support, views=self.denoiser.trim(self.support.views))
        return LearningProblem(self.adapted_backbone, lean.with_labelled(rows))

    @cached_property
    def adapted_backbone(self) -> Backbone:
        return adapt(self.backbone, self.support)

    @cached_property
    def denoiser(self) -> Denoiser:
        support = self.support
        return self.adapted_backbone.denoiser.fit(support.views, support.labels, support.unlabelled)

    @cached_property
    def clean(self) -> list[tuple[Tensor, Tensor]]:
        """For each class, the mean and deviation of x_0 for the views of its images."""
        support = self.support
        mean, deviation = self.denoiser.clean_views(support.views)
        members = (support.labels == label for label in range(len(support.classes)))
        return [(mean[rows].flatten(0, 1), deviation[rows].flatten(0, 1)) for rows in members]

    def start_prompts(self) -> Tensor:
        """[C, vectors, D]."""
        prompts = self.denoiser.start_prompts([mean for mean, _ in self.clean])
        return prompts.mean(0).expand_as(prompts) if self.settings.start == "shared" else prompts
