"""The batch of each optimiser step. It follows from the seed and the step's number alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from gcpl_med.learning.losses import other_noises
from gcpl_med.learning.task import Task
from gcpl_med.store import seed_of


class Batch(NamedTuple):
    clean: Tensor  # [B, ...]
    t: Tensor  # [B]
    noise: Tensor  # [B, ...]
    classes: Tensor  # [B, K], the true class first
    others_mean: Tensor
    others_variance: Tensor


class Batches:
    """A step is some rounds, and a round holds one image of each of its classes.

    Every class is in every step, and draws from a random stream of its own. So under `gcpl` it
    learns exactly what it would learn alone. Only `compl_classes` makes a step one round of a few.
    """

    def __init__(self, task: Task) -> None:
        self.task, settings, count = task, task.settings, len(task.examples.classes)
        self.rounds, self.classes_a_round = settings.batch_size, count
        if settings.method == "compl" and settings.compl_classes:
            self.rounds, self.classes_a_round = 1, min(settings.compl_classes, count)
        self.size = self.rounds * self.classes_a_round
        self.steps = settings.steps * settings.batch_size * count // self.size
        self.rivals = min(settings.rivals, count - 1) if settings.method == "discriminative" else 0
        self._hardness = self._rank_rivals()

    def __getitem__(self, step: int) -> Batch:
        generator, count = self._generator(step), len(self.task.examples.classes)
        classes = torch.randperm(count, generator=generator)[: self.classes_a_round].sort().values
        drawn = [self._draw(step, label) for label in classes.tolist()]
        clean, quantiles, noise = (torch.stack(part, 1) for part in zip(*drawn, strict=True))
        if self.task.settings.method == "compl":  # one t a batch, and a round is its batch
            quantiles = quantiles[:, :1].expand_as(quantiles)
        labels = classes.repeat(self.rounds)[:, None]
        if self.rivals:
            rivals = self._hardness[labels[:, 0]].multinomial(self.rivals, generator=generator)
            labels = torch.cat([labels, rivals], 1)
        t = self.task.backbone.denoiser.times(quantiles.flatten())
        others = (moment.flatten(0, 1) for moment in other_noises(noise))
        return Batch(clean.flatten(0, 1), t, noise.flatten(0, 1), labels, *others)

    def _draw(self, step: int, label: int) -> tuple[Tensor, Tensor, Tensor]:
        generator = self._generator(step, self.task.examples.classes[label])
        mean, deviation = self.task.clean[label]
        rows = torch.randperm(len(mean), generator=generator)[torch.arange(self.rounds) % len(mean)]
        posterior, noise = torch.randn(2, self.rounds, *mean.shape[1:], generator=generator)
        quantiles = torch.rand(self.rounds, generator=generator)
        return mean[rows] + deviation[rows] * posterior, quantiles, noise

    def _generator(self, *key: object) -> torch.Generator:
        return torch.Generator().manual_seed(seed_of(self.task.settings.seed, *key))

    def _rank_rivals(self) -> Tensor:
        """[C, C] odds of being drawn as a rival: 1 / n for the nth most similar class."""
        examples = self.task.examples
        looks = self.task.backbone.latents.encoder.appearance(examples.views[:, 0])
        centres = torch.stack(
            [looks[examples.labels == c].mean(0) for c in examples.labels.unique()]
        )
        places = torch.cdist(centres, centres).fill_diagonal_(-1).argsort(1).argsort(1)
        return (1 / places).fill_diagonal_(0)
