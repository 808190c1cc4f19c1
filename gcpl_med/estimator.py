"""The classifier as a scikit-learn estimator over images."""

import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from gcpl_med.backbones.loader import chunks
from gcpl_med.backbones.table import SETTING_NAMES
from gcpl_med.classifier.decisions import Predictions
from gcpl_med.data.grouping import group_files, number_groups
from gcpl_med.data.splits import Item, Split
from gcpl_med.errors import GcplError, UnreadableImageError
from gcpl_med.images.inputs import Images, as_sources
from gcpl_med.images.reader import ImageSource
from gcpl_med.workflows.bundles import Bundle
from gcpl_med.workflows.evaluator import predict
from gcpl_med.workflows.fitting import fit
from gcpl_med.workflows.run import Run, describe_run, save_run
from gcpl_med.workflows.support import TrainingImage, TrainingImages
from gcpl_med.workflows.training_set import SplitFolder

_EMBEDDED_AT_ONCE = 256


class Classifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Few-shot image classification, with the same `fit` and predictions as `gcpl-med train`.

    Images are paths, PIL images, or grey or colour arrays.

    Args:
        bundle: the name or folder of the bundle whose transforms and settings are used.
        device: auto, cpu, cuda or cuda:N.
        settings: any of docs/settings.md, such as `method="gcpl"`. Each is a parameter.

    Attributes:
        classes_: the sorted labels, which are the columns of `predict_proba`.
    """

    def __init__(
        self, bundle: str | Path = "custom", device: str = "auto", **settings: Any
    ) -> None:
        self.bundle = bundle
        self.device = device
        for name, value in settings.items():
            setattr(self, name, value)
        self._setting_names = list(settings)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        settings = {name: getattr(self, name) for name in self._setting_names}
        return super().get_params(deep) | settings

    def set_params(self, **params: Any) -> Self:
        for name in (params.keys() & SETTING_NAMES) - {*self._setting_names}:
            setattr(self, name, params[name])
            self._setting_names.append(name)
        return super().set_params(**params)

    def fit(
        self, images: Images, labels: Iterable[Any], groups: Iterable[Hashable] | None = None
    ) -> Self:
        """Learn from images. One that cannot be read is reported and left out.

        Args:
            images: labelled and unlabelled ones, in any order.
            labels: one for each image; None or NaN for an unlabelled one.
            groups: the patient or slide of each image, which calibration then holds out whole.
                Files are also grouped by their DICOM patient, and with their copies.
        """
        sources, labels = as_sources(images), list(labels)
        given = [None] * len(sources) if groups is None else list(groups)
        for name, values in (("labels", labels), ("groups", given)):
            if len(values) != len(sources):
                raise GcplError(f"There are {len(sources)} images but {len(values)} {name}.")
        classes = np.unique([label for label in labels if _is_given(label)])
        if len(classes) < 2:
            raise GcplError(f"Two or more classes are needed; found {len(classes)}.")

        index = {label: at for at, label in enumerate(classes.tolist())}
        serials = _group(sources, [group if _is_given(group) else None for group in given])
        rows = [*map(TrainingImage, sources, map(index.get, labels), serials)]
        training = TrainingImages([*map(str, classes)], _unlabelled_shuffled(rows))
        settings = self.get_params()
        recipe = Bundle(settings.pop("bundle"), settings).get("recipe")
        self._encoded = recipe.encode(training, seed=0)
        self.model_ = fit(self._encoded.problem)
        self.classes_ = classes
        return self

    def predict_proba(self, images: Images) -> np.ndarray:
        """[N, classes] probabilities. An unreadable image raises a `GcplError`."""
        return self._predictions(images).probabilities.numpy()

    def predict(self, images: Images) -> np.ndarray:
        """One of `classes_` for each image: the likeliest, or as the `sensitivity` setting asks."""
        labels = self._predictions(images).labels.numpy()
        return self.classes_[labels]

    def _predictions(self, images: Images) -> Predictions:
        check_is_fitted(self)
        sources = as_sources(images)
        predictions = predict(self.model_, sources)
        for row, reason in predictions.errors.items():
            name = sources[row] if isinstance(sources[row], Path) else f"image {row}"
            raise UnreadableImageError(name, reason)
        return predictions

    def transform(self, images: Images) -> np.ndarray:
        """[N, D] embeddings, as `gcpl-med embed` writes them."""
        check_is_fitted(self)
        parts = chunks(as_sources(images), _EMBEDDED_AT_ONCE)
        latents = map(self.model_.backbone.loader.stack, parts)
        return torch.cat([*map(self.model_.appearance, latents)]).numpy()

    def score(self, images: Images, labels: Iterable[Any], sample_weight: Any = None) -> float:
        """The accuracy on those of the images that have a label."""
        sources, labels = as_sources(images), list(labels)
        rows = [row for row, label in enumerate(labels) if _is_given(label)]
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        predicted = self.predict([sources[row] for row in rows])
        return accuracy_score([labels[row] for row in rows], predicted, sample_weight=weights)

    def save(self, folder: str | Path, overwrite: bool = False) -> Run:
        """Write an ordinary run. If every image was a file, `evaluate` can cross-validate it."""
        check_is_fitted(self)
        problem, used, unreadable = self._encoded
        run = describe_run(Path(folder), self.model_, used, unreadable=len(unreadable))
        save_run(run, _as_split(used), problem.support, overwrite)
        return run


def _is_given(value: object) -> bool:
    return value is not None and str(value) not in ("nan", "<NA>")


def _group(sources: Sequence[ImageSource], given: list[Hashable | None]) -> list[int]:
    if len(files := [source for source in sources if isinstance(source, Path)]) == len(sources):
        return group_files(files, given)
    return number_groups([() if group is None else (group,) for group in given])


def _unlabelled_shuffled(images: list[TrainingImage]) -> list[TrainingImage]:
    """So that `max_unlabeled` takes a fair sample of a sorted list."""
    pool = [image for image in images if image.label is None]
    order = np.random.default_rng(0).permutation(len(pool))
    return [image for image in images if image.label is not None] + [pool[at] for at in order]


def _as_split(used: TrainingImages) -> SplitFolder | None:
    paths = [Path(os.path.abspath(i.source)) for i in used.images if isinstance(i.source, Path)]  # noqa: PTH100
    if len(set(paths)) < len(used.images):
        return None
    folder = Path(os.path.commonpath(paths))
    items = [
        Item(image=path.relative_to(folder).as_posix(), label=image.label, group=image.group)
        for path, image in zip(paths, used.images, strict=True)
    ]
    return SplitFolder(Split.of_all(used.classes, items), folder)
