"""Encodes the images, retrains the prompts as labels come, and says what it then believes."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

import torch
from torch import Tensor

from gcpl_med.errors import UnreadableImageError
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
ENCODING_SECONDS = 1.5  # between two looks at the labels
REFIT_SHARE, REFIT_LABELS = 0.05, 8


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
        self.beliefs = Beliefs(model=start)
        self.latents: dict[str, Tensor] = {}
        self.unreadable: dict[str, str] = {}
        self.waiting = min(len(catalogue.images), POOL)  # images still to encode
        self._views: dict[str, Tensor] = {}
        self._fitted: dict[str, int] = {}  # the rows of the images that the denoiser was fitted to
        self._fitted_labels = self._believed = 0

    def step(self) -> bool:
        """Do the next few seconds of work. False if there was none."""
        encoded = self._encode()
        labels = self.journal.labels
        if any(map(self._pending, labels)):  # a label has just come, or a restart found many
            return True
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
        self._believe(labels, examples, images, latents)
        return True

    def latent(self, image: str) -> Tensor:
        if image in self.latents:
            return self.latents[image]
        return self.backbone.latents.stack([self.catalogue.path(image)])[0]

    def _ready(self, image: str) -> bool:
        return image in self.latents and image in self.catalogue.images

    def _pending(self, image: str) -> bool:
        done = image in self.latents or image in self.unreadable
        return not done and image in self.catalogue.images

    def _encode(self) -> bool:
        files, entries = self.catalogue.images, self.journal.entries
        pool = islice((i for i in files if i not in entries and i not in self.unreadable), POOL)
        wanted = [image for image in (*entries, *pool) if image in files and self._pending(image)]
        self.waiting, size = len(wanted), self.backbone.latents.encoder.batch_size
        deadline = time.monotonic() + ENCODING_SECONDS
        results = zip(wanted, self.backbone.latents.each([files[i] for i in wanted]), strict=True)
        for done, (image, latent) in enumerate(results, start=1):
            if isinstance(latent, UnreadableImageError):
                self.unreadable[image] = latent.reason
                log.warning(f"{latent}. It is left out.")
            else:
                self.latents[image] = latent
            self.waiting -= 1
            if done % size == 0 and time.monotonic() > deadline:
                break
        return bool(wanted)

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
                self._views[image] = self.backbone.latents.views(path, augmentation, count)
            except UnreadableImageError:  # the file has gone since it was encoded
                self._views[image] = torch.stack([self.latents[image]] * count)
        return self._views[image][:count]

    def _believe(
        self, labels: Mapping[str, str], examples: Examples, images: list[str], latents: Tensor
    ) -> None:
        model, support = self.start, []
        if len(examples.classes) > 1 and {*(model.classes if model else ())} <= {*examples.classes}:
            model = fit_model(PromptTrainer(Task(self.backbone, examples)))
            support = images[: len(examples.labels)]
        doubt, probabilities = torch.ones(len(self._fitted)), {}
        if model:
            shares = model.classify(latents).probabilities
            probabilities = dict(zip(images, shares.tolist(), strict=True))
            # A model that lacks a class is sure and wrong of it, so its doubts are no guide.
            if len(model.classes) == len(self.journal.classes):
                doubts = dict(zip(images, doubt_of(shares).tolist(), strict=True))
                doubt = torch.tensor([doubts.get(image, 0.0) for image in self._fitted])
        taken = [self._fitted[image] for image in self.journal.entries if image in self._fitted]
        names = list(self._fitted)
        queue = [names[row] for row in self._coverage.choose(taken, doubt, QUEUE)]
        self._believed = len(self.latents)
        self.beliefs = Beliefs(
            self.beliefs.version + 1, labels, model, support, probabilities, queue
        )
