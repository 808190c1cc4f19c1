"""From labelled and unlabelled images to their support set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import torch
from monai.transforms import Compose
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.backbones.loader import LatentLoader
from gcpl_med.errors import GcplError, UnreadableImageError
from gcpl_med.images.reader import ImageSource
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.learning.support import SupportSet
from gcpl_med.progress import log, track

_MAX_AUGMENTED = 2048  # views in all: many labels need fewer views each


class TrainingImage(NamedTuple):
    source: ImageSource
    label: int | None  # an index into the classes
    group: int


@dataclass(frozen=True)
class TrainingImages:
    classes: list[str]
    images: Sequence[TrainingImage]  # of the unlabelled ones, the first `max_unlabeled` are used
    grouped: bool = True  # whether calibration holds a group out whole

    def rows(self, max_unlabelled: int) -> list[int]:
        """The images to learn from, the labelled ones first."""
        labelled = [row for row, image in enumerate(self.images) if image.label is not None]
        unlabelled = [row for row, image in enumerate(self.images) if image.label is None]
        return labelled + unlabelled[:max_unlabelled]


def encode_readable(
    loader: LatentLoader,
    images: Mapping[int, ImageSource],
    summary: Callable[[Tensor], Tensor] | None = None,
) -> tuple[dict[int, Tensor], dict[int, str]]:
    """The latent of each readable image, and the reason for each other one, which is reported.

    With `summary`, only that is kept of each latent.
    """
    latents, unreadable = {}, {}
    results = track(loader.each([*images.values()]), "Measuring images", len(images))
    for row, result in zip(images, results, strict=True):
        if isinstance(result, UnreadableImageError):
            unreadable[row] = result.reason
            log.warning(f"{result}. It is left out.")
        else:
            latents[row] = summary(result) if summary else result
    return latents, unreadable


class EncodedImages(NamedTuple):
    problem: LearningProblem
    used: TrainingImages  # those in the support set, in its order
    unreadable: dict[int, str]  # the reason for each row of the given images that cannot be read


def encode_images(
    training: TrainingImages, backbone: Backbone, augmentation: Compose
) -> EncodedImages:
    """Encode the images, and seeded views of the labelled ones, as the problem for `fit`."""
    rows = training.rows(backbone.settings.max_unlabeled)
    sources = {row: training.images[row].source for row in rows}
    latents, unreadable = encode_readable(backbone.loader, sources)
    readable = [training.images[row] for row in latents]
    labelled = [image for image in readable if image.label is not None]
    labels = [image.label for image in labelled]
    if lost := [name for label, name in enumerate(training.classes) if label not in labels]:
        raise GcplError(f"No training image of {', '.join(lost)} can be read. Replace them.")

    count = len(labelled)
    most = backbone.settings.views - 1 if augmentation.transforms and labelled else 0
    more = min(most, max(_MAX_AUGMENTED // max(count, 1), 1))
    # Latents can fill gigabytes, so each moves straight to its place.
    first = next(iter(latents.values()))
    views = first.new_empty(count, 1 + more, *first.shape)
    unlabelled = first.new_empty(len(readable) - count, *first.shape)
    for row, place in zip([*latents], chain(views[:, 0], unlabelled), strict=True):
        place.copy_(latents.pop(row))
    if more:
        labelled_sources = [image.source for image in labelled]
        views[:, 1:] = backbone.loader.views(labelled_sources, augmentation, more)
    groups = torch.tensor([image.group for image in readable])
    support = SupportSet(
        classes=training.classes,
        views=views,
        labels=torch.tensor(labels, dtype=torch.long),
        groups=groups[:count],
        unlabelled=unlabelled,
        unlabelled_groups=groups[count:],
        grouped=training.grouped,
    )
    used = replace(training, images=readable)
    return EncodedImages(LearningProblem(backbone, support), used, unreadable)
