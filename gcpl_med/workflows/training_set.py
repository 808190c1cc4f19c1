"""From a bundle's choices to encoded training images. Test images are never opened."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from monai.transforms import Compose
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone, open_backbone
from gcpl_med.backbones.latents import Latents
from gcpl_med.data.cards import data_folder, load_card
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
from gcpl_med.errors import GcplError, UnreadableImageError
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.reader import read_image
from gcpl_med.learning.task import Examples, Task
from gcpl_med.progress import log, track
from gcpl_med.settings import Settings, resolve_settings
from gcpl_med.slides.scale import Tile
from gcpl_med.store import digest

_MAX_AUGMENTED = 2048  # views in all: many labels need fewer views each


@dataclass(frozen=True)
class Data:
    split: Split
    folder: Path
    unreadable: dict[str, str] = field(default_factory=dict)  # image -> reason

    def paths(self, items: Sequence[Item]) -> list[Path]:
        return [self.folder / item.image for item in items]


def choose_split(
    dataset: str,
    folder: str | Path | None = None,
    file: str | Path | None = None,
    shots: int | str | None = None,
    seed: int | None = None,
    protocol: str | None = None,
    labels: str | Path | None = None,
) -> Data:
    """The split file given; else splits/NAME.json if no option is given; else a fresh draw."""
    folder = data_folder(dataset, Path(folder) if folder else None)
    chosen = any(option is not None for option in (shots, seed, protocol, labels))
    if file and chosen:
        raise GcplError("Give --split, or --shots, --seed, --protocol and --labels, not both.")
    default = default_file(dataset)
    if file or (not chosen and default.is_file()):
        split = Split.load(path := Path(file or default))
        if dataset not in (split.dataset, "custom"):
            raise GcplError(f"{path} is a split of {split.dataset}, not of {dataset}.")
        log.info(f"Using the split {path}: {_summary(split)}.")
        return Data(split, folder)
    count = default_shots(dataset) if shots is None else parse_shots(str(shots))
    collection = read_dataset(dataset, folder, Path(labels) if labels else None)
    split = draw_split(collection, count, seed or 0, protocol or "grouped")
    log.info(f"Drew a new split: {_summary(split)}.")
    return Data(split, folder, collection.unreadable)


def _summary(split: Split) -> str:
    return f"{split.shots} shots, seed {split.seed}, {split.protocol} protocol"


def encode_readable(latents: Latents, data: Data, items: Sequence[Item]) -> dict[Item, Tensor]:
    """Unreadable images are reported, noted in `data.unreadable`, and left out."""
    readable = {}
    encoded = track(latents.each(data.paths(items)), "Encoding", len(items))
    for item, latent in zip(items, encoded, strict=True):
        if isinstance(latent, UnreadableImageError):
            data.unreadable[item.image] = latent.reason
            log.warning(f"{latent}. It is left out.")
        else:
            readable[item] = latent
    return readable


def unlabelled_pool(split: Split, limit: int) -> list[Item]:
    """A random sample that does not depend on the order of the file."""
    return sorted(split.unlabeled, key=lambda item: digest(item.image))[:limit]


def augmented_views(settings: Settings, augmentation: Compose, labelled: int) -> int:
    """How many views a labelled image gets besides itself."""
    most = settings.views - 1 if augmentation.transforms else 0
    return min(most, max(_MAX_AUGMENTED // labelled, 1))


def encode_examples(
    data: Data, latents: Latents, augmentation: Compose, settings: Settings
) -> tuple[Examples, Data]:
    """The training side's latents, and the data less its unreadable labelled images."""
    split = data.split
    if not any(path.is_file() for path in data.paths(split.training)):
        raise GcplError(
            f"The split's images, such as {split.training[0].image}, are not in {data.folder}. "
            "Give their folder with --data, or draw a new split with --shots."
        )
    support = encode_readable(latents, data, split.training)
    labels, groups = [item.label for item in support], [item.group for item in support]
    if lost := [name for label, name in enumerate(split.classes) if label not in labels]:
        raise GcplError(f"No training image of {', '.join(lost)} can be read. Replace them.")
    pool = encode_readable(latents, data, unlabelled_pool(split, settings.max_unlabeled))
    encoded = torch.stack([*support.values(), *pool.values()])
    views = encoded[: len(labels), None]
    if count := augmented_views(settings, augmentation, len(labels)):
        views = torch.cat([views, latents.views(data.paths([*support]), augmentation, count)], 1)
    examples = Examples(
        split.classes,
        views,
        torch.tensor(labels),
        torch.tensor(groups),
        encoded[len(labels) :],
        torch.tensor([item.group for item in pool], dtype=torch.long),
        grouped=split.protocol == "grouped",
    )
    return examples, replace(data, split=split.model_copy(update={"training": [*support]}))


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
        self.card, self.device = load_card(dataset), pick_device(device)
        self.given, self.augmentation = settings, Compose(augmentation)
        self.preprocessing = Preprocessing.of(preprocessing)
        self.settings = resolve_settings(settings, self.card, self.device)

    def on(self, backbone: str) -> "Recipe":
        """This recipe on a backbone. Another backbone than its own gets its default settings."""
        if backbone == self.settings.backbone:
            return self
        given = self.settings.model_dump(include={"feature_size", "template"}) | {
            "backbone": backbone
        }
        transforms = self.preprocessing.transforms, self.augmentation.transforms
        return Recipe(self.card.name, given, *transforms, self.device)

    @cached_property
    def _opened(self) -> Backbone:
        return open_backbone(self.settings, self.preprocessing, self.device)

    def backbone(self, seed: int = 0) -> Backbone:
        """The split's seed also seeds training, unless the settings have their own."""
        return self._opened.with_settings(seed=self.settings.seed if "seed" in self.given else seed)


class TrainingSet:
    """The latents of a split's training side, and the denoiser fitted to them."""

    def __init__(self, recipe: Recipe, data: Data) -> None:
        backbone = recipe.backbone(data.split.seed)
        examples, self.data = encode_examples(
            data, backbone.latents, recipe.augmentation, backbone.settings
        )
        self.recipe, self.task = recipe, Task.fit(backbone, examples)

    @property
    def tile(self) -> Tile:
        paths, card = self.data.paths(self.data.split.training), self.recipe.card
        sides = {
            side for path in paths[:: len(paths) // 16 + 1] for side in read_image(path).shape[:2]
        }
        pixels = sides.pop() if len(sides) == 1 else None
        # A resized copy of a data set shows the same field with larger pixels.
        known = card.mpp * card.tile / pixels if card.mpp and card.tile and pixels else None
        return Tile(pixels=pixels, mpp=self.task.settings.mpp or known)
