"""From labelled and unlabelled images to their support set."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from monai.transforms import Compose
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.backbones.loader import LatentLoader, stack_rows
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


class Readable(NamedTuple):
    rows: list[int]
    latents: Tensor  # one for each of `rows`
    unreadable: dict[int, str]  # the reason for each other row


def encode_readable(
    loader: LatentLoader,
    images: Mapping[int, ImageSource],
    summary: Callable[[Tensor], Tensor] = lambda latent: latent,
) -> Readable:
    """An image that cannot be read is reported. Only the `summary` of each latent is kept."""
    rows, unreadable = [], {}

    def readable() -> Iterator[Tensor]:
        results = track(loader.each([*images.values()]), "Measuring images", len(images))
        for row, result in zip(images, results, strict=True):
            if isinstance(result, UnreadableImageError):
                unreadable[row] = result.reason
                log.warning(f"{result}. It is left out.")
            else:
                rows.append(row)
                yield summary(result)

    latents = stack_rows(readable(), len(images))
    return Readable(rows, latents[: len(rows)], unreadable)


class EncodedImages(NamedTuple):
    problem: LearningProblem
    used: TrainingImages  # those in the support set, in its order
    unreadable: dict[int, str]  # the reason for each row of the given images that cannot be read


def encode_images(
    training: TrainingImages,
    backbone: Backbone,
    augmentation: Compose,
    for_any_method: bool = False,
) -> EncodedImages:
    """Encode the images, and seeded views of the labelled ones, as the problem for `fit`.

    Views that the denoiser would not learn from are made only `for_any_method`.
    """
    rows = training.rows(backbone.settings.max_unlabeled)
    sources = {row: training.images[row].source for row in rows}
    rows, latents, unreadable = encode_readable(backbone.loader, sources)
    readable = [training.images[row] for row in rows]
    labelled = [image for image in readable if image.label is not None]
    labels = [image.label for image in labelled]
    if lost := [name for label, name in enumerate(training.classes) if label not in labels]:
        raise GcplError(f"No training image of {', '.join(lost)} can be read. Replace them.")

    count, classes = len(labelled), len(training.classes)
    views = latents[:count, None]
    has_use = for_any_method or backbone.denoiser.learns_from_views(count, len(readable), classes)
    most = backbone.settings.views - 1 if has_use and augmentation.transforms and labelled else 0
    if more := min(most, max(_MAX_AUGMENTED // max(count, 1), 1)):
        augmented = backbone.loader.views([image.source for image in labelled], augmentation, more)
        views = torch.cat([views, augmented], 1)
    groups = torch.tensor([image.group for image in readable])
    support = SupportSet(
        classes=training.classes,
        views=views,
        labels=torch.tensor(labels, dtype=torch.long),
        groups=groups[:count],
        unlabelled=latents[count:],
        unlabelled_groups=groups[count:],
        grouped=training.grouped,
    )
    used = replace(training, images=readable)
    return EncodedImages(LearningProblem(backbone, support), used, unreadable)
