"""Run methods on one split."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.baselines.base import Adaptations, Method, Resources
from gcpl_med.learning.support import SupportSet
from gcpl_med.reports.metrics import area_under_roc, balanced_accuracy, calibration_error
from gcpl_med.workflows.support import encode_images, encode_readable
from gcpl_med.workflows.training_set import Recipe, SplitFolder


class EncodedSplit(NamedTuple):
    support: SupportSet
    test: Tensor
    truth: np.ndarray
    groups: int  # how many the test side has
    unreadable: int


class Trial:
    """Methods that have the same encoder share its latents."""

    def __init__(
        self,
        recipe: Recipe,
        data: SplitFolder,
        clip_weights: str | None,
        baseline_steps: int | None = None,
        latest: Adaptations | None = None,
    ) -> None:
        self.recipe, self.data, self.training = recipe, data, data.training_images()
        self._backbones: dict[str, Backbone] = {}
        known = recipe.card.classes
        self.resources = Resources(
            own=self._backbone(recipe.settings.backbone),
            named=self._backbone,
            full_names=[known.get(name, name.replace("_", " ")) for name in data.split.classes],
            clip_weights=clip_weights,
            device=recipe.device,
            baseline_steps=baseline_steps,
            latest={} if latest is None else latest,
        )
        self._encodings: dict[tuple[str, int], EncodedSplit] = {}

    def run(self, method: Method) -> dict[str, Any]:
        """Fit the method to the training side, and score it on the test side."""
        support, test, truth, groups, unreadable = self._encoded(method.backbone)
        probabilities = method.fit(support).predict_proba(test)
        confidence, labels = probabilities.max(1)
        correct = labels.numpy() == truth
        result = {
            "balanced_accuracy": balanced_accuracy(truth, labels.numpy()),
            "accuracy": float(correct.mean()),
            "auroc": area_under_roc(truth, probabilities.detach().numpy()),
            "test_images": len(truth),
            "test_groups": groups,
            "unlabelled": len(support.unlabelled),
            "unreadable": unreadable,
        }
        if method.calibrated:
            result["ece"] = calibration_error(correct, confidence.numpy())
        return result

    def _backbone(self, name: str) -> Backbone:
        if name not in self._backbones:
            recipe = self.recipe.on(name)
            self._backbones[name] = recipe.backbone_for(self.training, self.data.split.seed)
        return self._backbones[name]

    def _encoded(self, backbone: Backbone) -> EncodedSplit:
        key = backbone.loader.encoder.identity, backbone.settings.max_unlabeled
        if key not in self._encodings:
            problem, _, unreadable = encode_images(
                self.training, backbone, self.recipe.augmentation, for_any_method=True
            )
            items = self.data.split.test
            paths = dict(enumerate(self.data.paths(items)))
            rows, test, lost = encode_readable(backbone.loader, paths)
            self._encodings[key] = EncodedSplit(
                problem.support,
                test,
                np.array([items[row].label for row in rows]),
                len({items[row].group for row in rows}),
                len(self.data.unreadable) + len(unreadable) + len(lost),
            )
        return self._encodings[key]
