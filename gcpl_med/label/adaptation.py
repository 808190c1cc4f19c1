"""The slow part of fitting. It needs no label, so it serves many models and delays none."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from monai.transforms import Compose
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.label.active_learning import Coverage

NEW_SHARE = 0.05  # of the images, for which adapting again is worth its time
VIEWED = 16  # images whose augmented views show what does not matter


class Adaptation(NamedTuple):
    backbone: Backbone
    rows: dict[str, int]  # of the images in `coverage`
    coverage: Coverage
    classes: int

    def is_outgrown(self, images: Collection[str], classes: int, still_encoding: bool) -> bool:
        if classes != self.classes:
            return True
        new = sum(image not in self.rows for image in images)
        return new > len(self.rows) * (1 if still_encoding else NEW_SHARE)


class Adapter:
    """Each adaptation after the first is made on a thread of its own, while the last one serves."""

    def __init__(self, backbone: Backbone, augmentation: Compose) -> None:
        self.backbone = backbone
        self._augmentation = deepcopy(augmentation)  # its random state is not for two threads
        self._thread = ThreadPoolExecutor(1, "adapter")
        self._latest: Adaptation | None = None
        self._next: Future[Adaptation] | None = None

    def latest(self, files: Mapping[str, Path], classes: int, still_encoding: bool) -> Adaptation:
        """Begins another if these images or classes have outgrown it."""
        if self._next and self._next.done():
            finished, self._next = self._next, None
            self._latest = finished.result()
        if not self._latest:
            self._latest = self._adapt(files, classes)
        elif not self._next and self._latest.is_outgrown(files, classes, still_encoding):
            self._next = self._thread.submit(self._adapt, files, classes)
        return self._latest

    def wait(self, seconds: float) -> bool:
        """False, at once, if no adaptation is on its way."""
        if self._next:
            wait([self._next], seconds)
        return self._next is not None

    def _adapt(self, files: Mapping[str, Path], classes: int) -> Adaptation:
        paths = list(files.values())
        latents = self.backbone.loader.stack(paths)
        views = self._views(paths, latents, classes)
        denoiser = self.backbone.denoiser.adapt(latents, views, classes)
        backbone = replace(self.backbone, denoiser=denoiser, adapted=True)
        rows = {image: row for row, image in enumerate(files)}
        return Adaptation(backbone, rows, Coverage(denoiser.describe(latents)), classes)

    def _views(self, paths: list[Path], latents: Tensor, classes: int) -> Tensor:
        """Of a few images."""
        plain, more = latents[:VIEWED, None], self.backbone.settings.views - 1
        has_use = self.backbone.denoiser.learns_from_views(len(plain), len(paths), classes)
        if not (has_use and more and self._augmentation.transforms):
            return plain
        augmented = self.backbone.loader.views(paths[:VIEWED], self._augmentation, more)
        return torch.cat([plain, augmented], 1)
