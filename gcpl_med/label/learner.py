"""Encodes the images, retrains the prompts as labels come, and says what it then believes."""

import time
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from gcpl_med.backbones.loader import chunks
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.data.grouping import group_files, number_groups
from gcpl_med.errors import GcplError, UnreadableImageError
from gcpl_med.label.active_learning import doubt_of
from gcpl_med.label.adaptation import Adaptation, Adapter
from gcpl_med.label.beliefs import Beliefs
from gcpl_med.label.catalogue import Catalogue
from gcpl_med.label.database import LabelDatabase
from gcpl_med.label.patients import Cohort
from gcpl_med.label.resident import ResidentLoader
from gcpl_med.progress import log
from gcpl_med.workflows.evaluator import predict
from gcpl_med.workflows.fitting import fit
from gcpl_med.workflows.support import EncodedImages, TrainingImage, TrainingImages, encode_images
from gcpl_med.workflows.training_set import Recipe

POOL = 1500  # unlabelled images in play at once; it bounds the memory and the time of a step
QUEUE = 32
ENCODED_AT_ONCE = 8  # images; a new label waits for them
ENCODING_SECONDS, IDLE_SECONDS = 1.0, 0.05  # of a step with no new label
RECALIBRATE = 2  # times the labels of the last calibration
EXPLORING_SHOTS = 4  # labels a class, after which one that has not turned up is not waited for


class Calibration(NamedTuple):
    """It trains once more for each fold, so it too serves many models."""

    correction: float  # its temperature over the usual one, which follows the labels and images
    labelled: int  # how many labels there were


class Learner:
    """`start` is a trained model that serves until each of its classes has a label here."""

    def __init__(
        self,
        recipe: Recipe,
        catalogue: Catalogue,
        database: LabelDatabase,
        cohort: Cohort,
        start: FittedClassifier | None = None,
    ) -> None:
        self.recipe, self.catalogue, self.database = recipe, catalogue, database
        self.cohort, self._start = cohort, start
        learnable = (path for image, path in catalogue.images.items() if image not in cohort.test)
        files = [] if start else islice(learnable, POOL)
        pool = TrainingImages([], [TrainingImage(file, None, 0) for file in files])
        backbone = recipe.backbone_for(pool, seed=0)
        self.loader = ResidentLoader(backbone.loader.preprocessing, backbone.loader.encoder)
        self.backbone = replace(backbone, loader=self.loader)
        if start and start.backbone.loader.encoder.identity != self.loader.encoder.identity:
            raise GcplError("Those settings change the run's encoder. Drop them, or drop --run.")
        self.beliefs = Beliefs(classes=database.classes, model=self._given_model())
        self.unreadable: dict[str, str] = {}
        self.waiting = min(len(catalogue.images), POOL)  # images still to encode
        self._adapter = Adapter(self.backbone, recipe.augmentation)
        self._adaptation: Adaptation | None = None  # that of the beliefs
        self._calibration: Calibration | None = None

    @property
    def encoded(self) -> int:
        return len(self.loader.latents)

    def latent(self, image: str) -> Tensor:
        return self.loader.stack([self.catalogue.path(image)])[0]

    def patient(self, image: str) -> str | None:
        record = self.database.records.get(image)
        return self.cohort.patients.get(image) or (record.group if record else None)

    def current_beliefs(self) -> Beliefs:
        """Without a model that still names a class that has been renamed or removed."""
        beliefs = self.beliefs
        if beliefs.model and not {*beliefs.model.classes} <= {*self.database.classes}:
            return replace(beliefs, model=None, training=None, support=[], probabilities={})
        return beliefs

    def is_up_to_date(self) -> bool:
        beliefs = self.beliefs
        return (beliefs.labels, beliefs.classes) == (self.database.labels, self.database.classes)

    def step(self) -> bool:
        """Do the next few seconds of work. False if there was none."""
        was_encoding = self._encode_some_of_the_pool()
        labels, classes, test = self.database.labels, self.database.classes, self.cohort.test
        self._encode(self._unencoded(image for image in labels if image not in test))
        files = {
            i: path for i, path in self.catalogue.images.items() if path in self.loader.latents
        }
        labelled = {image: label for image, label in labels.items() if image in files}
        if not files:
            self.beliefs = Beliefs(self.beliefs.version, labels, classes, self._given_model())
            return was_encoding

        adaptation = self._adapter.latest(files, len(classes), still_encoding=bool(self.waiting))
        has_new_images = not self.waiting and self.encoded > self.beliefs.images
        if adaptation is self._adaptation and not has_new_images and self.is_up_to_date():
            return was_encoding or self._adapter.wait(IDLE_SECONDS)

        beliefs = Beliefs(self.beliefs.version + 1, labels, classes, images=self.encoded)
        given, taught = self._given_model(), {*labelled.values()}
        if len(taught) < 2 or (given and not {*given.classes} <= taught):
            beliefs = replace(beliefs, model=given)
        else:
            model, training = self._train(labelled, files, adaptation)
            beliefs = replace(beliefs, model=model, training=training, support=list(labelled))
        self.beliefs, self._adaptation = self._with_scores(beliefs, files, adaptation), adaptation
        return True

    def _given_model(self) -> FittedClassifier | None:
        """The run's, under the present names. It ends when one of its classes does."""
        if not self._start:
            return None
        names = [*dict.fromkeys(filter(None, map(self.database.successor, self._start.classes)))]
        if len(names) < len(self._start.classes):
            return None
        return self._start if names == self._start.classes else replace(self._start, classes=names)

    def _encode_some_of_the_pool(self) -> bool:
        passed = {*self.database.labels, *self.unreadable, *self.cohort.test}
        pool = islice((image for image in self.catalogue.images if image not in passed), POOL)
        wanted, deadline = self._unencoded(pool), time.monotonic() + ENCODING_SECONDS
        self.waiting = len(wanted)
        for images in chunks(wanted, ENCODED_AT_ONCE):
            self._encode(images)
            self.waiting -= len(images)
            if time.monotonic() > deadline or (self._adaptation and not self.is_up_to_date()):
                break
        return bool(wanted)

    def _unencoded(self, images: Iterable[str]) -> list[str]:
        files = self.catalogue.images
        present = (image for image in images if image in files and image not in self.unreadable)
        return [image for image in present if files[image] not in self.loader.latents]

    def _encode(self, images: Sequence[str]) -> None:
        known = self.catalogue.images
        files = {image: known[image] for image in images if image in known}
        for image, latent in zip(files, self.loader.each([*files.values()]), strict=True):
            if isinstance(latent, UnreadableImageError):
                self.unreadable[image] = latent.reason
                log.warning(f"{latent}. It is left out.")
            else:
                self.loader.latents[files[image]] = latent

    def _train(
        self, labels: Mapping[str, str], files: Mapping[str, Path], adaptation: Adaptation
    ) -> tuple[FittedClassifier, EncodedImages]:
        last = self._calibration
        has_time = not self.waiting and not self._adapter.wait(0)
        due = not last or (has_time and len(labels) >= RECALIBRATE * last.labelled)
        images = self._training_images(labels, files, for_calibration=due)
        training = encode_images(images, adaptation.backbone, self.recipe.augmentation)
        problem, classes = training.problem, len(images.classes)
        usual = problem.denoiser.usual_temperature(len(labels) / classes, classes) or 1
        if last and not due:
            return fit(problem, temperature=usual * last.correction), training
        model = fit(problem)
        self._calibration = Calibration(model.temperature / usual, len(labels))
        return model, training

    def _training_images(
        self, labels: Mapping[str, str], files: Mapping[str, Path], for_calibration: bool
    ) -> TrainingImages:
        """The labelled ones first. Only calibration needs copies to be found."""
        files = {image: files[image] for image in (*labels, *files)}
        keys: dict[str, list[Hashable]]
        keys = {image: [self.patient(image) or files[image]] for image in files}
        if for_calibration:
            copies = group_files([files[i] for i in labels], [self.patient(i) for i in labels])
            for image, copy in zip(labels, copies, strict=True):
                keys[image].append(copy)
        groups = dict(zip(files, number_groups([*keys.values()]), strict=True))
        # A class that is renamed just now is still among the labels, under its old name.
        used = dict.fromkeys(labels.values())
        classes = [name for name in dict.fromkeys([*self.database.classes, *used]) if name in used]
        index = {image: classes.index(label) for image, label in labels.items()}
        images = [TrainingImage(files[image], index.get(image), groups[image]) for image in files]
        return TrainingImages(classes, images)

    def _with_scores(
        self, beliefs: Beliefs, files: Mapping[str, Path], adaptation: Adaptation
    ) -> Beliefs:
        """With each image's probabilities, and the queue that follows from them."""
        model, rows, probabilities, answers = beliefs.model, adaptation.rows, {}, {}
        doubt = torch.ones(len(rows))
        if model:
            resident = replace(model, backbone=replace(model.backbone, loader=self.loader))
            predictions = predict(resident, [*files.values()])
            shares = predictions.probabilities
            answers = dict(zip(files, predictions.labels.tolist(), strict=True))
            probabilities = dict(zip(files, shares.tolist(), strict=True))
            # A model that lacks a class is sure and wrong of it, so its doubts are no guide.
            classes = len(beliefs.classes)
            if len(model.classes) == classes or len(beliefs.labels) >= EXPLORING_SHOTS * classes:
                doubts = dict(zip(files, doubt_of(shares).tolist(), strict=True))
                doubt = torch.tensor([doubts.get(image, 0.0) for image in rows])
        taken = [rows[image] for image in self.database.records if image in rows]
        names = list(rows)
        queue = [names[row] for row in adaptation.coverage.choose(taken, doubt, QUEUE)]
        return replace(beliefs, probabilities=probabilities, answers=answers, queue=queue)
