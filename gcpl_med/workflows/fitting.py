"""From a task to a calibrated model."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from gcpl_med.classifier.calibration import fit_temperature, hold_out
from gcpl_med.classifier.novelty import Novelty
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.learning.task import Task
from gcpl_med.workflows.evaluator import score_latents
from gcpl_med.workflows.model import Model
from gcpl_med.workflows.trainer import PromptTrainer

MAX_SCORED, ERROR_RATE = 256, 0.05  # scoring may be costly, and one temperature needs little of it


def fit_model(trainer: PromptTrainer, keep_checkpoint: bool = False) -> Model:
    """Run the trainer, and fit the temperature and the test for unfamiliar images."""
    trainer.run()
    backbone, examples = trainer.task.backbone, trainer.task.examples
    looks = backbone.latents.encoder.appearance(examples.latents)
    novelty = Novelty.fit(looks, examples.all_groups)
    support = looks[: len(examples.labels)].clone()
    model = Model(
        backbone, examples.classes, trainer.prompts, _temperature(trainer), novelty, support
    )
    if not keep_checkpoint:
        trainer.resume.forget()
    return model


def _temperature(trainer: PromptTrainer) -> float:
    """From held-out groups, or else held-out images, or else the images that were trained on."""
    task, examples = trainer.task, trainer.task.examples
    labels, rows = examples.labels, torch.arange(len(examples.labels))
    for groups in (examples.groups, rows) if examples.grouped else (rows,):
        masks = hold_out(labels, groups, task.settings.folds)
        if 2 * sum(int(held.sum()) for held in masks) >= len(labels):
            errors = torch.cat([_held_out_errors(trainer, held) for held in masks])
            return fit_temperature(errors, torch.cat([labels[held] for held in masks]), len(errors))
    rows = rows[:: math.ceil(len(rows) / MAX_SCORED)]
    errors = _errors(task, trainer.prompts, examples.views[rows, 0])
    # Images that were trained on prove less, so they count within their own class only.
    return fit_temperature(errors, labels[rows], labels.bincount()[labels[rows]])


def _held_out_errors(trainer: PromptTrainer, held: Tensor) -> Tensor:
    task = trainer.task
    rest = replace(task, examples=task.examples.subset(~held))
    fold = PromptTrainer(rest, trainer.inferer, trainer.state.max_epochs)
    fold.run()
    fold.resume.forget()
    return _errors(task, fold.prompts, task.examples.views[held, 0])


def _errors(task: Task, prompts: Tensor, latents: Tensor) -> Tensor:
    backbone = task.backbone.with_settings(error_rate=task.settings.error_rate or ERROR_RATE)
    return score_latents(backbone, FixedPrompts.of(backbone.denoiser, prompts), latents)
