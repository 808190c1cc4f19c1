"""Every method that `benchmark` can run: the baselines, and those that classify by denoising."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Self, cast

import torch
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.backbones.protocols import TextToImage
from gcpl_med.baselines import BASELINES
from gcpl_med.baselines.base import Method, Resources
from gcpl_med.classifier.inferer import DiffusionClassifier, posterior
from gcpl_med.learning.losses import LOSSES
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.learning.support import SupportSet
from gcpl_med.workflows.evaluator import ErrorEvaluator, predict
from gcpl_med.workflows.fitting import fit


class LearnedPrompts(Method):
    """What `train` gives, with some settings changed."""

    calibrated = True

    def __init__(self, resources: Resources, **changes: object) -> None:
        super().__init__(resources)
        self.changes = changes

    @property
    def backbone(self) -> Backbone:
        return self.resources.own.with_settings(**self.changes)

    def fit(self, support: SupportSet) -> Self:
        backbone, latest = self.backbone, self.resources.latest
        key = backbone.loader.encoder.identity, backbone.settings.max_unlabeled
        earlier, denoiser = latest.get(key, (None, backbone.denoiser))
        if earlier is not support:
            denoiser = denoiser.adapt(support.latents, support.views, len(support.classes))
        latest[key] = support, denoiser
        self.model = fit(
            LearningProblem(replace(backbone, denoiser=denoiser, adapted=True), support)
        )
        return self

    def predict_proba(self, latents: Tensor) -> Tensor:
        return predict(self.model, latents).probabilities


class ZeroShotDiffusion(Method):
    """The Diffusion Classifier of Li et al., on the classes' full names."""

    @property
    def backbone(self) -> Backbone:
        return self.resources.named("sd")

    @torch.no_grad()
    def fit(self, support: SupportSet) -> Self:
        denoiser = self.backbone.denoiser
        conditions = cast(TextToImage, denoiser).condition_on_names(self.resources.full_names)
        self.network = FixedPrompts(denoiser, conditions)
        return self

    def predict_proba(self, latents: Tensor) -> Tensor:
        inferer = DiffusionClassifier(self.backbone.settings)
        return posterior(ErrorEvaluator(latents, self.network, inferer).measure())


METHODS: dict[str, Callable[[Resources], Method]] = {
    **{loss: partial(LearnedPrompts, method=loss) for loss in LOSSES},
    "untrained": partial(LearnedPrompts, steps=0),
    "labelled_only": partial(LearnedPrompts, max_unlabeled=0),
    **BASELINES,
    "zero_shot": ZeroShotDiffusion,
}
