"""A trained classifier in memory."""

from dataclasses import dataclass, field
from functools import cached_property

from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.classifier.decisions import Predictions, Rule
from gcpl_med.classifier.heat_map import heat_map
from gcpl_med.classifier.inferer import DiffusionClassifier, posterior
from gcpl_med.classifier.novelty import Novelty, distances
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.settings import Settings


@dataclass(frozen=True)
class Model:
    backbone: Backbone
    classes: list[str]
    prompts: Tensor  # [C, vectors, D]
    temperature: float
    novelty: Novelty
    support: Tensor = field(repr=False)  # [N, D] appearances of the labelled images

    @property
    def settings(self) -> Settings:
        return self.backbone.settings

    @cached_property
    def network(self) -> FixedPrompts:
        return FixedPrompts.of(self.backbone.denoiser, self.prompts)

    @cached_property
    def inferer(self) -> DiffusionClassifier:
        return DiffusionClassifier(self.settings)

    def appearance(self, latents: Tensor) -> Tensor:
        return self.backbone.latents.encoder.appearance(latents)

    def classify(self, latents: Tensor, rule: Rule | None = None) -> Predictions:
        """For latents that are in memory. Files go through `Predictor`."""
        unfamiliar = self.novelty.unfamiliar(self.appearance(latents))
        return self.decide(self.inferer(latents, self.network), unfamiliar, rule)

    def heat_map(self, picture: Tensor, favoured: int, rival: int) -> Tensor:
        """Log-odds of `favoured` against `rival` on a grid over a preprocessed picture."""
        parts = self.backbone.latents, self.network, self.inferer
        return heat_map(picture, favoured, rival, *parts) / self.temperature

    def nearest_support(self, latent: Tensor, count: int = 4) -> list[int]:
        """The rows of the labelled images that look most like this one."""
        return distances(self.appearance(latent[None]), self.support)[0].argsort()[:count].tolist()

    def decide(
        self,
        errors: Tensor,
        unfamiliar: Tensor,
        rule: Rule | None = None,
        unreadable: dict[int, str] | None = None,
    ) -> Predictions:
        rule, unreadable = rule or Rule(), unreadable or {}
        probabilities = posterior(errors, self.temperature, rule.frequencies(self.classes))
        labels = rule.labels(probabilities, self.classes)
        labels[list(unreadable)] = -1
        least = self.settings.min_confidence
        return Predictions(self.classes, probabilities, labels, unfamiliar, least, unreadable)
