"""Find a trained classifier's temperature from its support set alone."""

import math
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.classifier.calibration import fit_temperature, hold_out, temperature_for_confidence
from gcpl_med.classifier.inferer import DiffusionClassifier
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.learning.support import SupportSet
from gcpl_med.progress import log
from gcpl_med.workflows.evaluator import ErrorEvaluator
from gcpl_med.workflows.trainer import PromptTrainer

MAX_SCORED, ERROR_RATE = 256, 0.05  # scoring may be costly, and one temperature needs little of it
ENOUGH = 400  # held-out images, after which the remaining folds are skipped
PARTS = 4  # of the labelled images; with a single fold, one of them is held out
POOL_A_CLASS = 5  # unlabelled images, for their guesses to say anything
TRUST = 0.8  # how much of the guesses' stability is accuracy


class Calibration(NamedTuple):
    temperature: float
    held_out: int | None  # labelled images that it was fitted on; with 0 it is only a guess


class HeldOutErrors:
    """The errors of the labelled images in a mask, when trained without them. Each is kept."""

    def __init__(self, trainer: PromptTrainer) -> None:
        self.trainer = trainer
        self._known: dict[tuple[bool, ...], Tensor] = {}

    def __call__(self, held: Tensor) -> Tensor:
        if (key := tuple(held.tolist())) not in self._known:
            self._known[key] = _held_out_errors(self.trainer, held)
        return self._known[key]


def calibrate(trainer: PromptTrainer, held_out: HeldOutErrors) -> Calibration:
    """From labelled images that were held out, if any can be."""
    problem, labels = trainer.problem, trainer.problem.support.labels
    classes = len(problem.support.classes)
    usual = problem.denoiser.usual_temperature(len(labels) / classes, classes)
    if not (folds := _folds(problem.support, problem.settings.folds)):
        return Calibration(_guess_temperature(trainer, usual), held_out=0)
    if problem.settings.folds == 1:
        log.info(f"To calibrate, training once more with {int(folds[0].sum())} images held out.")
    errors = torch.cat([held_out(held) for held in folds])
    truth = torch.cat([labels[held] for held in folds])
    return Calibration(fit_temperature(errors, truth, len(errors), usual), len(errors))


def _folds(support: SupportSet, count: int) -> list[Tensor]:
    """Masks of whole groups, or of single images where too few groups can be spared."""
    labels, rows = support.labels, torch.arange(len(support.labels))
    parts = max(PARTS, math.ceil(len(labels) / MAX_SCORED)) if count == 1 else count
    for groups in (support.groups, rows) if support.grouped else (rows,):
        folds = hold_out(labels, groups, parts)
        if 2 * sum(int(held.sum()) for held in folds) >= len(labels):
            most_classes = max(folds, key=lambda held: len(labels[held].unique()))
            return [most_classes] if count == 1 else _enough_of(folds)
    return []


def _enough_of(folds: list[Tensor]) -> list[Tensor]:
    """Each costs a training, and more images would hardly move one temperature."""
    before = accumulate((int(held.sum()) for held in folds), initial=0)
    return [held for held, scored in zip(folds, before, strict=False) if scored < ENOUGH]


def _guess_temperature(trainer: PromptTrainer, usual: float | None) -> float:
    """From the unlabelled images, from what is usual, or else from the images trained on."""
    problem, support = trainer.problem, trainer.problem.support
    labels, rows = support.labels, torch.arange(len(support.labels))
    has_pool = len(support.unlabelled) >= POOL_A_CLASS * len(support.classes)
    starts_apart = problem.start_prompts().diff(dim=0).any()  # or its trials could tell nothing
    if problem.settings.folds and has_pool and starts_apart:
        return _by_stability(problem, trainer.prompts)
    if usual:
        return usual
    rows = rows[:: math.ceil(len(rows) / MAX_SCORED)]
    errors = _errors(problem, trainer.prompts, support.views[rows, 0])
    # Images that were trained on prove less, so they count within their own class only.
    return fit_temperature(errors, labels[rows], evidence=labels.bincount()[labels[rows]])


def _held_out_errors(trainer: PromptTrainer, held: Tensor) -> Tensor:
    """The denoiser's use of the labels is fitted again, and so are the prompts."""
    problem = trainer.problem
    fold = PromptTrainer(problem.with_labelled(~held), trainer.inferer, trainer.state.max_epochs)
    fold.run()
    errors = _errors(fold.problem, fold.prompts, problem.support.views[held, 0])
    fold.checkpoint.forget()  # only now, so that a job killed while scoring does not train again
    return errors


def _by_stability(problem: LearningProblem, prompts: Tensor) -> float:
    """With one shot nothing can be held out. Would another from each guessed class agree?"""
    support, classes = problem.support, len(prompts)
    latents, generator = support.latents, torch.Generator().manual_seed(problem.settings.seed)
    errors = _errors(problem, prompts, support.unlabelled)
    guesses, agreement = torch.cat([support.labels, errors.argmin(1)]), []
    for _ in range(problem.settings.folds):
        lots = torch.rand(len(guesses), classes, generator=generator) + F.one_hot(guesses, classes)
        shots = lots.argmax(0)
        pool = ~torch.isin(torch.arange(len(guesses)), shots)
        other = replace(
            support,
            views=latents[shots, None],
            labels=torch.arange(classes),
            unlabelled=latents[pool],
        )
        again = LearningProblem(problem.adapted_backbone, other)
        found = _errors(again, again.start_prompts(), latents).argmin(1)
        agreement.append((found == guesses).float().mean().item())
    chance = 1 / classes
    accuracy = chance + TRUST * (sum(agreement) / len(agreement) - chance)
    return temperature_for_confidence(errors, accuracy)


def _errors(problem: LearningProblem, prompts: Tensor, latents: Tensor) -> Tensor:
    settings = problem.settings
    hurried = settings.model_copy(update={"error_rate": settings.error_rate or ERROR_RATE})
    network = FixedPrompts.of(problem.denoiser, prompts)
    return ErrorEvaluator(latents, network, DiffusionClassifier(hurried)).measure()
