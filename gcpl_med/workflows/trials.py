"""Every method that `benchmark` can run, on one split."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from gcpl_med.backbones.latents import Latents
from gcpl_med.backbones.protocols import TextToImage
from gcpl_med.baselines import features
from gcpl_med.classifier.inferer import posterior
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.learning.task import Examples, Task
from gcpl_med.reports.metrics import balanced_accuracy, calibration_error
from gcpl_med.settings import METHODS
from gcpl_med.workflows.evaluator import score_latents
from gcpl_med.workflows.fitting import fit_model
from gcpl_med.workflows.trainer import PromptTrainer
from gcpl_med.workflows.training_set import Data, Recipe, encode_examples, encode_readable

if TYPE_CHECKING:
    from gcpl_med.baselines.clip import Clip

ABLATIONS = ("untrained", "labelled_only")
FEATURE_BASELINES = {
    "probe": features.linear_probe,
    "whitened_probe": features.whitened_probe,
    "class_mean": features.class_mean,
    "propagation": features.label_propagation,
}
CLIP_BASELINES = ("clip", "tip_adapter", "tip_adapter_f")
ALL = (*METHODS, *ABLATIONS, *FEATURE_BASELINES, "zero_shot", *CLIP_BASELINES)


@dataclass(frozen=True)
class Encoded:
    examples: Examples
    test: Tensor
    truth: Tensor


class Contenders:
    """The models behind the methods, each opened when first needed."""

    def __init__(self, recipe: Recipe, clip_weights: str | None) -> None:
        self.recipe, self.clip_weights = recipe, clip_weights
        self.features, self.sd = recipe.on("features"), recipe.on("sd")

    @cached_property
    def clip(self) -> "Clip":
        from gcpl_med.baselines import clip

        return clip.Clip(self.clip_weights or clip.WEIGHTS, self.recipe.device)

    def recipe_of(self, method: str) -> Recipe:
        if method in FEATURE_BASELINES or method in CLIP_BASELINES:
            return self.features
        return self.sd if method == "zero_shot" else self.recipe

    def name(self, method: str) -> str:
        backbone = "clip" if method in CLIP_BASELINES else self.recipe_of(method).settings.backbone
        return f"{backbone}/{method}"

    def latents(self, method: str) -> Latents:
        if method in CLIP_BASELINES:
            return Latents(self.recipe.preprocessing, self.clip)
        return self.recipe_of(method).backbone().latents


class Trial:
    def __init__(self, contenders: Contenders, data: Data) -> None:
        self.contenders, self.data = contenders, data
        self._encodings: dict[str, Encoded] = {}

    def run(self, method: str) -> dict[str, float]:
        encoded = self._encoded(method)
        scores = self._method(method)(encoded)
        truth, labels = encoded.truth.numpy(), scores.argmax(1).numpy()
        result = {
            "balanced_accuracy": balanced_accuracy(truth, labels),
            "accuracy": float((labels == truth).mean()),
            "unreadable": len(self.data.unreadable),
        }
        if method in METHODS or method in ABLATIONS:
            result["ece"] = calibration_error(labels == truth, scores.amax(1).numpy())
        return result

    def _method(self, method: str) -> Callable[[Encoded], Tensor]:
        if method in METHODS:
            return partial(self._prompts, self._task.with_settings(method=method))
        if method == "untrained":
            return partial(self._prompts, self._task.with_settings(steps=0))
        if method == "labelled_only":
            examples = self._task.examples.without_unlabelled()
            return partial(self._prompts, Task.fit(self._task.backbone, examples))
        if method in FEATURE_BASELINES:
            return lambda encoded: FEATURE_BASELINES[method](encoded.examples, encoded.test)
        return self._zero_shot if method == "zero_shot" else partial(self._clip, method)

    def _encoded(self, method: str) -> Encoded:
        latents, recipe = self.contenders.latents(method), self.contenders.recipe_of(method)
        if (key := latents.encoder.identity) not in self._encodings:
            unused = {"max_unlabeled": 0} if method in CLIP_BASELINES else {}
            settings = recipe.settings.model_copy(update=unused)
            examples, _ = encode_examples(self.data, latents, recipe.augmentation, settings)
            test = encode_readable(latents, self.data, self.data.split.test)
            truth = torch.tensor([item.label for item in test])
            self._encodings[key] = Encoded(examples, torch.stack([*test.values()]), truth)
        return self._encodings[key]

    @cached_property
    def _task(self) -> Task:
        backbone = self.contenders.recipe.backbone(self.data.split.seed)
        return Task.fit(backbone, self._encoded(METHODS[0]).examples)

    @property
    def _full_names(self) -> list[str]:
        known = self.contenders.recipe.card.classes
        return [known.get(name, name.replace("_", " ")) for name in self.data.split.classes]

    def _prompts(self, task: Task, encoded: Encoded) -> Tensor:
        model = fit_model(PromptTrainer(task))
        errors = score_latents(model.backbone, model.network, encoded.test)
        return posterior(errors, model.temperature)

    @torch.no_grad()
    def _zero_shot(self, encoded: Encoded) -> Tensor:
        """The Diffusion Classifier of Li et al., on the classes' full names."""
        backbone = self.contenders.sd.backbone(self.data.split.seed)
        conditions = cast(TextToImage, backbone.denoiser).condition_on_names(self._full_names)
        return -score_latents(backbone, FixedPrompts(backbone.denoiser, conditions), encoded.test)

    def _clip(self, method: str, encoded: Encoded) -> Tensor:
        from gcpl_med.baselines import clip

        template = self.contenders.recipe.settings.template
        text = self.contenders.clip.encode_text(
            [template.replace("{}", n) for n in self._full_names]
        )
        if method == "clip":
            return clip.zero_shot(encoded.test, text)
        return clip.tip_adapter(encoded.examples, encoded.test, text, method == "tip_adapter_f")
