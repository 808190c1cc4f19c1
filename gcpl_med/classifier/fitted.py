"""A trained and calibrated classifier. `workflows.fitting.fit` makes one."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.backbones.protocols import Denoiser
from gcpl_med.backbones.settings import Settings
from gcpl_med.classifier.decisions import Predictions, Rule, Threshold, choose_labels
from gcpl_med.classifier.inferer import DiffusionClassifier, posterior
from gcpl_med.classifier.novelty import Novelty, distances
from gcpl_med.classifier.operating_point import OperatingPoint
from gcpl_med.learning.prompts import FixedPrompts


@dataclass(frozen=True)
class FittedClassifier:
    backbone: Backbone  # as it was before fitting, so that it can be fitted again
    denoiser: Denoiser
    classes: list[str]
    prompts: Tensor  # [C, vectors, D]
    optimiser_steps: int
    temperature: float
    novelty: Novelty
    support: Tensor = field(repr=False)  # [N, D] appearances of the labelled images
    operating_point: OperatingPoint | None = None
    calibrated_on: int | None = None  # held-out labelled images; None if that is not known

    @property
    def settings(self) -> Settings:
        return self.backbone.settings

    @cached_property
    def network(self) -> FixedPrompts:
        return FixedPrompts.of(self.denoiser, self.prompts)

    @cached_property
    def inferer(self) -> DiffusionClassifier:
        return DiffusionClassifier(self.settings)

    def appearance(self, latents: Tensor) -> Tensor:
        """[B, D] vectors that lie close together for pictures that look alike."""
        return self.denoiser.appearance(latents)

    def nearest_support(self, latent: Tensor, count: int = 4) -> list[int]:
        """The rows of the labelled images that look most like this one."""
        return distances(self.appearance(latent[None]), self.support)[0].argsort()[:count].tolist()

    def decide(
        self, denoising_errors: Tensor, unfamiliar: Tensor, rule: Rule, unreadable: dict[int, str]
    ) -> Predictions:
        """Predictions from [N, C] errors. `unreadable` gives the reason for each row with none."""
        probabilities = posterior(
            denoising_errors, self.temperature, rule.frequencies(self.classes)
        )
        threshold = self._threshold(rule, denoising_errors, probabilities)
        labels = choose_labels(probabilities, threshold)
        labels[list(unreadable)] = -1
        return Predictions(
            classes=self.classes,
            probabilities=probabilities,
            labels=labels,
            unfamiliar=unfamiliar,
            min_confidence=self.settings.min_confidence,
            errors=unreadable,
            threshold=threshold,
        )

    def _threshold(self, rule: Rule, errors: Tensor, probabilities: Tensor) -> Threshold | None:
        if rule.threshold:
            ((name, least),) = rule.threshold.items()
            label = self.classes.index(name)
        elif point := self.operating_point:
            label, least = point.label, point.threshold
            probabilities = posterior(errors, self.temperature)  # a prior would move sensitivity
        else:
            return None
        scores = probabilities[:, label]
        return Threshold(label, scores, torch.full_like(scores, least))
