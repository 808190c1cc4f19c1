"""From a bundle's choices to a problem to learn. Test images are never opened."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from monai.transforms import Compose

from gcpl_med.backbones.backbone import Backbone, open_backbone
from gcpl_med.backbones.table import resolve_settings
from gcpl_med.data.cards import data_folder, load_card
from gcpl_med.data.options import DataOptions
from gcpl_med.data.splits import (
    Item,
    Split,
    default_file,
    default_shots,
    draw_split,
    parse_shots,
    read_dataset,
)
from gcpl_med.devices import pick_device
from gcpl_med.errors import GcplError
from gcpl_med.hashing import digest
from gcpl_med.images.augmentation import is_scale_free
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.reader import ImageSource
from gcpl_med.learning.losses import make_loss
from gcpl_med.progress import log
from gcpl_med.reports.phrases import how_split, labels_a_class
from gcpl_med.workflows.support import EncodedImages, TrainingImage, TrainingImages, encode_images
from gcpl_med.workflows.thresholding import check_enough_positives


@dataclass(frozen=True)
class SplitFolder:
    """A split, and the folder that its images are in."""

    split: Split
    folder: Path
    unreadable: dict[str, str] = field(default_factory=dict)  # image -> reason

    def paths(self, items: Sequence[Item]) -> list[Path]:
        return [self.folder / item.image for item in items]

    def labelled_files(self) -> list[tuple[str, Path]]:
        """The class and the file of each labelled training image."""
        classes = self.split.classes
        return [(classes[i.label or 0], self.folder / i.image) for i in self.split.training]

    @cached_property
    def training_side(self) -> list[Item]:
        """The labelled items, then the others in a random order that the file's does not change."""
        pool = sorted(self.split.unlabeled, key=lambda item: digest(item.image))
        return self.split.training + pool

    def training_images(self) -> TrainingImages:
        split = self.split
        if not any(path.is_file() for path in self.paths(split.training)):
            raise GcplError(
                f"The split's images, such as {split.training[0].image}, are not in {self.folder}. "
                "Give their folder with --data, or draw a new split with --shots."
            )
        images = [
            TrainingImage(self.folder / item.image, item.label, item.group)
            for item in self.training_side
        ]
        return TrainingImages(split.classes, images, grouped=split.protocol == "grouped")

    def without_unreadable(self, reasons: Mapping[int, str]) -> "SplitFolder":
        """`reasons` are by row of `training_side`. Such an image is no longer a labelled one."""
        unreadable = {self.training_side[row].image: reason for row, reason in reasons.items()}
        training = [item for item in self.split.training if item.image not in unreadable]
        split = self.split.model_copy(update={"training": training})
        return SplitFolder(split, self.folder, self.unreadable | unreadable)


def choose_split(
    dataset: str,
    folder: str | Path | None = None,
    file: str | Path | None = None,
    shots: int | str | None = None,
    seed: int | None = None,
    protocol: str | None = None,
    **reading: Any,
) -> SplitFolder:
    """The split file given; else splits/NAME.json if no option is given; else a fresh draw.

    `reading` holds the fields of `DataOptions`.
    """
    folder = data_folder(dataset, Path(folder) if folder else None)
    options = DataOptions.of(**reading)
    chosen = (shots, seed, protocol, options) != (None, None, None, DataOptions())
    if file and chosen:
        raise GcplError("Give --split, or options that draw a split, such as --shots, not both.")
    if file or (not chosen and default_file(dataset).is_file()):
        return SplitFolder(_stored_split(dataset, folder, Path(file) if file else None), folder)
    count = default_shots(dataset) if shots is None else parse_shots(str(shots))
    collection = read_dataset(dataset, folder, options)
    split = draw_split(collection, count, seed or 0, protocol or "grouped")
    log.info(f"Drew a new split: {_summary(split)}.")
    return SplitFolder(split, folder, collection.unreadable)


def _stored_split(dataset: str, folder: Path, named: Path | None) -> Split:
    """A file that the user named may be a subset on purpose. One that was only found may not."""
    split = Split.load(path := named or default_file(dataset))
    if dataset not in (split.dataset, "custom"):
        raise GcplError(f"{path} is a split of {split.dataset}, not of {dataset}.")
    if (split.origin or not named) and (mismatch := split.mismatch(folder)):
        if not named:
            raise GcplError(
                f"{path} does not describe {folder}: {mismatch}. Run `gcpl-med split` again, "
                "draw a new split with --shots, or insist on this one with --split."
            )
        log.warning(f"{path} may not describe {folder}: {mismatch}.")
    log.info(f"Using the split {path}: {_summary(split)}.")
    return split


def _summary(split: Split) -> str:
    return f"{labels_a_class(split.shots)}, seed {split.seed}, {how_split(split.protocol)}"


class Recipe:
    """A bundle's settings and transforms, checked before any image is read."""

    def __init__(
        self,
        dataset: str,
        settings: Mapping[str, Any],
        preprocessing: Sequence[object],
        augmentation: Sequence[Any],
        device: str | torch.device = "auto",
    ) -> None:
        self.card = load_card(dataset)
        self.device = pick_device(device)
        self.given = settings
        self.preprocessing = Preprocessing.of(preprocessing)
        self.augmentation = Compose(augmentation)
        words = {"template": self.card.template, "initializer": self.card.initializer}
        self.settings = resolve_settings({**words, **settings}, self.device)
        make_loss(self.settings)  # refuses an unknown method
        self._others: dict[str, Recipe] = {}

    @cached_property
    def backbone(self) -> Backbone:
        return open_backbone(self.settings, self.preprocessing, self.device)

    def on(self, backbone: str) -> "Recipe":
        """This recipe on a backbone. Another backbone than its own gets its default settings."""
        if backbone == self.settings.backbone:
            return self
        if backbone in self._others:
            return self._others[backbone]
        own = type(self.settings).model_fields.keys() - {"template"}
        given = {name: value for name, value in self.given.items() if name not in own}
        transforms = self.preprocessing.transforms, self.augmentation.transforms
        other = Recipe(self.card.name, {**given, "backbone": backbone}, *transforms, self.device)
        return self._others.setdefault(backbone, other)

    def backbone_for(self, training: TrainingImages, seed: int) -> Backbone:
        """With what is chosen from the training images, and `seed` unless the settings have one.

        That is one scale for the deep pictures here, a precision that suits them, and an amount
        of training that suits the number of classes.
        """
        sources = [
            training.images[row].source for row in training.rows(self.settings.max_unlabeled)
        ]
        backbone = self._reading(sources)
        scaled = self.settings.for_classes(len(training.classes))
        if scaled.keys().isdisjoint(self.given):
            backbone = backbone.with_settings(**scaled)
        return backbone.with_settings(seed=self.settings.seed if "seed" in self.given else seed)

    def _reading(self, sources: Sequence[ImageSource]) -> Backbone:
        settings, loader = self.backbone.settings, self.backbone.loader
        side = loader.encoder.size if is_scale_free(self.augmentation) else None
        loader = replace(loader, preprocessing=self.preprocessing.fitted_to(sources, side))
        if "precision" not in self.given and (fault := settings.precision_fault(loader, sources)):
            log.warning(f"Using full precision (fp32), which is slower: {fault}.")
            exact = settings.model_copy(update={"precision": "fp32"})
            return open_backbone(exact, loader.preprocessing, self.device)
        return replace(self.backbone, loader=loader)

    def encode(self, training: TrainingImages, seed: int) -> EncodedImages:
        """The problem for `fit`, and which images went into it."""
        check_enough_positives(training, self.settings)
        encoded = encode_images(training, self.backbone_for(training, seed), self.augmentation)
        check_enough_positives(encoded.used, self.settings)  # some may have been unreadable
        return encoded


class TrainingSet:
    """The problem that a split's training side poses."""

    def __init__(self, recipe: Recipe, data: SplitFolder) -> None:
        self.task, self.used, unreadable = recipe.encode(data.training_images(), data.split.seed)
        self.data = data.without_unreadable(unreadable)
