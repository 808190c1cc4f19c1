"""The diffusion classifier: p(c | x) ∝ p(c) · exp(−E[e(x, t, ε, c)] / temperature)."""

from collections.abc import Iterator
from functools import partial

import torch
from monai.inferers import Inferer
from torch import Tensor

from gcpl_med.backbones.memory import MemoryLimit
from gcpl_med.backbones.settings import Settings
from gcpl_med.classifier.early_stopping import Budget, mean_errors
from gcpl_med.errors import GcplError
from gcpl_med.hashing import seed_of
from gcpl_med.learning.losses.base import denoising_error
from gcpl_med.learning.prompts import FixedPrompts


def posterior(errors: Tensor, temperature: float = 1.0, prior: Tensor | None = None) -> Tensor:
    """[B, C] probabilities. The paper's have temperature 1 and a uniform prior."""
    logits = -errors.double() / temperature
    return torch.softmax(logits if prior is None else logits + prior.log(), 1)


class DiffusionClassifier(Inferer):
    """Mean denoising errors. All images and classes meet the same draws of t and ε."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.budget = Budget(
            settings.draws, settings.first_draws, settings.finalists, settings.error_rate
        )
        self.calls = 0  # noise predictions so far
        self._memory = MemoryLimit("scoring")
        self._draws: tuple[Tensor, Tensor] | None = None

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: FixedPrompts) -> Tensor:  # type: ignore[override]
        """[B, ...] latents to [B, C] errors."""
        clean = network.denoiser.clean(inputs)[0].to(network.denoiser.device)
        measure = partial(self.measure, network, clean)
        errors = mean_errors(measure, len(clean), len(network.table), self.budget)
        if not errors.isfinite().all():
            raise GcplError("The errors overflowed. Train with --set scoring_precision=fp32.")
        return errors

    def draws(self, clean: Tensor) -> tuple[Tensor, Tensor]:
        """The quantiles of t, and the noises."""
        if self._draws is None:
            generator = torch.Generator().manual_seed(seed_of(self.settings.seed, "scoring"))
            quantiles = self.budget.quantiles()
            noise = torch.randn(len(quantiles), *clean.shape[1:], generator=generator)
            if self.settings.antithetic:  # ε and −ε at one t: for a linear denoiser, ε drops out
                pairs = len(quantiles) // 2
                noise[1::2], quantiles[1::2] = -noise[::2][:pairs], quantiles[::2][:pairs].clone()
            self._draws = quantiles.to(clean.device), noise.to(clean.device)
        return self._draws

    def measure(self, network: FixedPrompts, clean: Tensor, alive: Tensor, draws: range) -> Tensor:
        """[B, C, draws] errors, where the [B, C] mask is set."""
        denoiser = network.denoiser
        quantiles, noises = self.draws(clean)
        errors = clean.new_zeros(*alive.shape, len(draws))
        for images, draw, classes in _calls(
            alive.to(clean.device), len(draws), denoiser.capacity()
        ):
            t = denoiser.times(quantiles[draws.start + draw])
            noise = noises[draws.start + draw]
            _, _, weight = denoiser.schedule(t)
            predicted = self.predict_noise(network, clean[images], t, noise, classes)
            measured = denoising_error(predicted, noise, weight, self.settings.norm)
            errors[images[:, None], classes, draw[:, None]] = measured
            self.calls += classes.numel()
        return errors.cpu()

    def predict_noise(
        self, network: FixedPrompts, clean: Tensor, t: Tensor, noise: Tensor, classes: Tensor
    ) -> Tensor:
        """What the network gives for [B, K] classes, from parts that fit in memory."""

        def predict(rows: slice, columns: slice) -> Tensor:
            return network(clean[rows], t[rows], noise[rows], classes[rows, columns])

        height, width = classes.shape
        return self._memory.by_tiles(predict, height, width, network.denoiser.capacity())


def _calls(alive: Tensor, draws: int, capacity: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Cut the work into about `capacity` predictions: [n] images, [n] draws, [n, K] classes."""
    counts = alive.sum(1)
    # Images with equally many classes left make a rectangular batch.
    for count in counts[counts > 0].unique().tolist():
        images = (counts == count).nonzero()[:, 0]
        classes_left = alive[images].nonzero()[:, 1].view(-1, count)
        pairs = torch.arange(len(images) * draws, device=alive.device)
        for part in pairs.split(max(capacity // count, 1)):
            rows, draw = part // draws, part % draws
            yield images[rows], draw, classes_left[rows]
