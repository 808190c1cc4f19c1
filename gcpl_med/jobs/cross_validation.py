"""Score a run that has no test side, by fitting it again without each fold of its groups."""

import gc
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from monai.transforms import Compose
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.classifier.calibration import hold_out
from gcpl_med.classifier.decisions import Predictions, Rule, Threshold
from gcpl_med.classifier.operating_point import OperatingPoint
from gcpl_med.data.splits import Item
from gcpl_med.errors import GcplError
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.learning.support import SupportSet
from gcpl_med.progress import track
from gcpl_med.reports.phrases import probability
from gcpl_med.workflows.evaluator import predict
from gcpl_med.workflows.fitting import fit
from gcpl_med.workflows.run import Run
from gcpl_med.workflows.run_files import FORMAT_VERSION
from gcpl_med.workflows.support import encode_images
from gcpl_med.workflows.training_set import SplitFolder

FOLDS = 5


class Fold(NamedTuple):
    rows: Tensor  # of the support set, that were held out
    predictions: Predictions
    operating_point: OperatingPoint | None


def cross_validate(run: Run, data: SplitFolder, rule: Rule) -> tuple[list[Item], Predictions, str]:
    """The items that were held out or are unreadable, their predictions, and a sentence on it."""
    backbone, items = run.model.backbone, data.split.training
    problem, _, unreadable = encode_images(data.training_images(), backbone, Compose())
    readable = [row for row in range(len(items)) if row not in unreadable]
    views = torch.cat([problem.support.views, run.views()[readable]], 1)
    folds = predict_folds(backbone, replace(problem.support, views=views), rule)
    rows = [readable[row] for fold in folds for row in fold.rows.tolist()]

    scope = f"Every label was used for training, so this is {len(folds)}-fold cross-validation."
    scope += " Each image was scored by a model that was trained without its group's labels."
    if run.manifest.format_version < FORMAT_VERSION:
        scope += " The run is from an earlier version, so these models can differ from it."
    if data.split.protocol == "paper":
        scope += " The run was split by image (--protocol paper), but the folds keep groups whole."
    if kept := len(readable) - len(rows):
        scope += f" {kept} more could not be held out, because their class has no other group."
    if run.model.operating_point and not rule.threshold:
        scope += _about_thresholds(folds)
    lost = [items[row] for row in unreadable if row < len(items)]
    parts = [*(fold.predictions for fold in folds), predict(run.model, data.paths(lost), rule)]
    return [items[row] for row in rows] + lost, joined(parts), scope


def predict_folds(backbone: Backbone, support: SupportSet, rule: Rule) -> list[Fold]:
    """Everything is fitted again without each fold, the threshold for a sensitivity too."""
    if not (masks := hold_out(support.labels, support.groups, FOLDS)):
        raise GcplError(
            "The run has no test set, and each class has one image or one group, so nothing can "
            "be held out. Label more images, or give a labelled folder with --data."
        )
    folds = []
    for held in track(masks, "Cross-validating"):
        gc.collect()  # the last fold's latents, which its trainers hold in cycles
        model = fit(LearningProblem(backbone, support.without_groups(support.groups[held])))
        if backbone.settings.sensitivity and not (model.operating_point or rule.threshold):
            raise GcplError(
                "Without one of its folds, the run has too few groups to choose a threshold. "
                "Label more images, or give --threshold, or a labelled folder with --data."
            )
        predictions = predict(model, support.views[held, 0], rule)
        folds.append(Fold(held.nonzero()[:, 0], predictions, model.operating_point))
    return folds


def joined(parts: list[Predictions]) -> Predictions:
    """Only the last part may have unreadable rows."""
    columns: dict[str, Any] = {
        name: torch.cat([getattr(part, name) for part in parts])
        for name in ("probabilities", "labels", "unfamiliar")
    }
    if thresholds := [part.threshold for part in parts if part.threshold]:
        labels, scores, least = zip(*thresholds, strict=True)
        columns["threshold"] = Threshold(labels[0], torch.cat(scores), torch.cat(least))
    before = len(columns["labels"]) - len(parts[-1].labels)
    errors = {before + row: reason for row, reason in parts[-1].errors.items()}
    return replace(parts[0], **columns, errors=errors, inputs=())


def _about_thresholds(folds: list[Fold]) -> str:
    points = [fold.operating_point for fold in folds if fold.operating_point]
    thresholds = [point.threshold for point in points]
    low, high = probability(min(thresholds)), probability(max(thresholds))
    text = f" Each fold chose its own threshold, from {low} to {high}."
    if short := sum(not point.is_promised for point in points):
        text += f" In {short} of them, too few groups were left to promise the sensitivity."
    return text
