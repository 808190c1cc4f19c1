"""From a task to a calibrated model."""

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


def fit_model(trainer: PromptTrainer) -> Model:
    """Run the trainer, and fit the temperature and the test for unfamiliar images."""
    trainer.run()
    backbone, examples = trainer.task.backbone, trainer.task.examples
    looks = backbone.latents.encoder.appearance(examples.latents)
    support = looks[: len(examples.labels)].clone()
    temperature = _temperature(trainer)
    trainer.resume.forget()
    return Model(
        backbone, examples.classes, trainer.prompts, temperature, Novelty.fit(looks), support
    )


def _temperature(trainer: PromptTrainer) -> float:
    """From held-out groups, or else held-out images, or else the images that were trained on."""
    task, examples = trainer.task, trainer.task.examples
    labels, folds = examples.labels, task.settings.folds
    for groups in (examples.groups, torch.arange(len(labels))):
        masks = hold_out(labels, groups, folds)
        if 2 * sum(int(held.sum()) for held in masks) >= len(labels):
            errors = torch.cat([_held_out_errors(trainer, held) for held in masks])
            return fit_temperature(errors, torch.cat([labels[held] for held in masks]), True)
    return fit_temperature(_errors(task, trainer.prompts, examples.views[:, 0]), labels, False)


def _held_out_errors(trainer: PromptTrainer, held: Tensor) -> Tensor:
    task = trainer.task
    rest = replace(task, examples=task.examples.subset(~held))
    fold = PromptTrainer(rest, trainer.inferer, trainer.state.max_epochs)
    fold.run()
    fold.resume.forget()
    return _errors(task, fold.prompts, task.examples.views[held, 0])


def _errors(task: Task, prompts: Tensor, latents: Tensor) -> Tensor:
    return score_latents(task.backbone, FixedPrompts.of(task.backbone.denoiser, prompts), latents)
