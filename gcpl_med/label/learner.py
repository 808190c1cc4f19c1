"""Encodes the images, retrains the prompts as labels come, and says what it then believes."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from gcpl_med.classifier.inferer import posterior
from gcpl_med.errors import GcplError, UnreadableImageError
from gcpl_med.label.catalogue import Catalogue
from gcpl_med.label.choosing import Coverage, doubt_of
from gcpl_med.label.journal import Journal
from gcpl_med.learning.task import Examples, Task
from gcpl_med.progress import log
from gcpl_med.workflows.fitting import fit_model
from gcpl_med.workflows.model import Model
from gcpl_med.workflows.trainer import PromptTrainer
from gcpl_med.workflows.training_set import Recipe, augmented_views

POOL = 5000  # unlabelled images in play at once; it bounds the memory and the time of a step
QUEUE = 32
ENCODING_SECONDS = 1.0  # between two looks at the labels
REFIT_SHARE, REFIT_LABELS = 0.05, 8
RECALIBRATE = 1.3  # times the labels of the last calibration
EXPLORING_SHOTS = 4  # labels a class, after which one that has not turned up is not waited for


@dataclass(frozen=True)
class Beliefs:
    """One consistent view for any thread. The learner replaces it whole."""

    version: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)  # those that it has taken in
    model: Model | None = None
    support: list[str] = field(default_factory=list)  # the images of the model's support rows
    probabilities: Mapping[str, list[float]] = field(default_factory=dict)  # of model.classes
    queue: list[str] = field(default_factory=list)  # the best images to label next

    def suggestion(self, image: str) -> tuple[str, float] | tuple[None, None]:
        if not self.model or not (shares := self.probabilities.get(image)):
            return None, None
        return self.model.classes[shares.index(max(shares))], max(shares)


class Learner:
    """`start` is a trained model that serves until each of its classes has a label here."""

    def __init__(
        self, recipe: Recipe, catalogue: Catalogue, journal: Journal, start: Model | None = None
    ) -> None:
        self.recipe, self.catalogue, self.journal, self.start = recipe, catalogue, journal, start
        self.backbone = recipe.backbone()
        encoder = self.backbone.latents.encoder
        if start and start.backbone.latents.encoder.identity != encoder.identity:
            raise GcplError("Those settings change the run's encoder. Drop them, or drop --run.")
        self.beliefs = Beliefs(model=start)
        self.latents: dict[str, Tensor] = {}
        self.unreadable: dict[str, str] = {}
        self.waiting = min(len(catalogue.images), POOL)  # images still to encode
        self._views: dict[str, Tensor] = {}
        self._fitted: dict[str, int] = {}  # the rows of the images that the denoiser was fitted to
        self._fitted_labels = self._calibrated_labels = self._believed = 0

    def step(self) -> bool:
        """Do the next few seconds of work. False if there was none."""
        entries, files = self.journal.entries, self.catalogue.images
        pool = islice((i for i in files if i not in entries and i not in self.unreadable), POOL)
        wanted = self._unencoded(pool)
        self.waiting = len(wanted) - self._encode(wanted, ENCODING_SECONDS)
        labels, encoded = self.journal.labels, bool(wanted)
        self._encode(self._unencoded(labels))
        usable = {image: label for image, label in labels.items() if self._ready(image)}
        images = [*usable, *(i for i in self.latents if i not in usable and self._ready(i))]
        if not images:
            return encoded
        refit = self._should_refit(images, len(usable))
        grown = not self.waiting and len(self.latents) > self._believed
        if not (refit or grown or labels != self.beliefs.labels):
            return encoded
        latents = torch.stack([self.latents[image] for image in images])
        examples = self._examples(usable, latents)
        if refit:
            self.backbone = Task.fit(self.backbone, examples).backbone
            self._coverage = Coverage(self.backbone.denoiser.clean(latents)[0])
            self._fitted = {image: row for row, image in enumerate(images)}
            self._fitted_labels = len(usable)
        self._believe(labels, self._train(examples, hurry=refit), images, latents)
        return True

    def latent(self, image: str) -> Tensor:
        if image in self.latents:
            return self.latents[image]
        return self.backbone.latents.stack([self.catalogue.path(image)])[0]

    def _ready(self, image: str) -> bool:
        return image in self.latents and image in self.catalogue.images

    def _unencoded(self, images: Iterable[str]) -> dict[str, Path]:
        files, done = self.catalogue.images, self.latents.keys() | set(self.unreadable)
        return {image: files[image] for image in images if image in files and image not in done}

    def _encode(self, files: dict[str, Path], seconds: float = math.inf) -> int:
        """Whole batches until the time is up. Returns how many images that was."""
        deadline, latents = time.monotonic() + seconds, self.backbone.latents
        results = zip(files, latents.each([*files.values()]), strict=True)
        for done, (image, latent) in enumerate(results, start=1):
            if isinstance(latent, UnreadableImageError):
                self.unreadable[image] = latent.reason
                log.warning(f"{latent}. It is left out.")
            else:
                self.latents[image] = latent
            if done % latents.encoder.batch_size == 0 and time.monotonic() > deadline:
                return done
        return len(files)

    def _should_refit(self, images: list[str], labelled: int) -> bool:
        """Fitting the denoiser is the slow part, so it waits for many more images or labels."""
        new = sum(image not in self._fitted for image in images)
        many_images = new > len(self._fitted) * (1 if self.waiting else REFIT_SHARE)
        return many_images or labelled >= max(2 * self._fitted_labels, REFIT_LABELS)

    def _examples(self, labels: Mapping[str, str], latents: Tensor) -> Examples:
        """`latents` has the labelled images first."""
        unlabelled = latents[len(labels) :][: self.backbone.settings.max_unlabeled]
        if not labels:  # the denoiser needs no label, so any image can stand in
            return Examples([], latents[:1, None], torch.zeros(1), torch.zeros(1), unlabelled[1:])
        views = latents[: len(labels), None]
        if count := augmented_views(self.backbone.settings, self.recipe.augmentation, len(labels)):
            views = torch.cat([views, torch.stack([self._augmented(i, count) for i in labels])], 1)
        given, entries = set(labels.values()), self.journal.entries
        classes = [name for name in self.journal.classes if name in given]
        groups = [((entry := entries.get(image)) and entry.group) or image for image in labels]
        serials = {group: serial for serial, group in enumerate(groups)}
        return Examples(
            classes,
            views,
            torch.tensor([classes.index(label) for label in labels.values()]),
            torch.tensor([serials[group] for group in groups]),
            unlabelled,
        )

    def _augmented(self, image: str, count: int) -> Tensor:
        if len(self._views.get(image, ())) < count:
            path, augmentation = self.catalogue.path(image), self.recipe.augmentation
            try:
                self._views[image] = self.backbone.latents.views([path], augmentation, count)[0]
            except UnreadableImageError:  # the file has gone since it was encoded
                self._views[image] = torch.stack([self.latents[image]] * count)
        return self._views[image][:count]

    def _train(self, examples: Examples, hurry: bool) -> Model | None:
        """Calibration trains once more for each fold, so most models keep the last temperature."""
        needed = self.start.classes if self.start else []
        if len(examples.classes) < 2 or not {*needed} <= {*examples.classes}:
            return self.start
        task, last, count = Task(self.backbone, examples), self.beliefs.model, len(examples.labels)
        due = count >= RECALIBRATE * self._calibrated_labels and not hurry
        if last and self.beliefs.support and not due:
            model = fit_model(PromptTrainer(task.with_settings(folds=0)))
            return replace(model, temperature=last.temperature)
        self._calibrated_labels = count
        return fit_model(PromptTrainer(task))

    def _believe(
        self, labels: Mapping[str, str], model: Model | None, images: list[str], latents: Tensor
    ) -> None:
        support = images[: len(model.support)] if model and model is not self.start else []
        doubt, probabilities = torch.ones(len(self._fitted)), {}
        if model:
            shares = posterior(model.inferer(latents, model.network), model.temperature)
            probabilities = dict(zip(images, shares.tolist(), strict=True))
            # A model that lacks a class is sure and wrong of it, so its doubts are no guide.
            classes = len(self.journal.classes)
            if len(model.classes) == classes or len(labels) >= EXPLORING_SHOTS * classes:
                doubts = dict(zip(images, doubt_of(shares).tolist(), strict=True))
                doubt = torch.tensor([doubts.get(image, 0.0) for image in self._fitted])
        taken = [self._fitted[image] for image in self.journal.entries if image in self._fitted]
        names = list(self._fitted)
        queue = [names[row] for row in self._coverage.choose(taken, doubt, QUEUE)]
        self._believed = len(self.latents)
        self.beliefs = Beliefs(
            self.beliefs.version + 1, labels, model, support, probabilities, queue
        )
