"""What the losses, the trainer and the classifier need from a backbone."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from gcpl_med.backbones.weights import Weights


class Encoder(Protocol):
    """A frozen map from a picture to the latent that is cached."""

    identity: str  # differs whenever the latents would: weights, input size, precision
    size: int  # the side of its input, in pixels
    batch_size: int

    def prepare(self, picture: Tensor) -> Tensor:
        """Resize and normalise a [3, H, W] picture with values from 0 to 1."""

    def encode(self, batch: Tensor) -> Tensor:
        """[B, 3, S, S] prepared pictures to [B, ...] latents on the CPU."""


class Denoiser(Protocol):
    """A noise predictor that class prompts condition. It is frozen once fitted."""

    @property
    def device(self) -> torch.device: ...

    def blank_latent(self) -> Tensor:
        """Zeros of a latent's shape and type."""

    def trim(self, views: Tensor) -> Tensor:
        """Without the end of the last axis, if fitting never reads that of an augmented view.

        Nor does it read that of an image which the denoiser has been fitted to before.
        """

    def learns_from_views(self, labelled: int, images: int, classes: int) -> bool:
        """Whether augmented views of so many of the images are worth encoding."""

    def adapt(self, latents: Tensor, views: Tensor, classes: int) -> "Denoiser":
        """A denoiser adapted, without labels, to [N, ...] latents and [M, V, ...] views.

        One that is adapted to the same latents already may reuse what the views do not change.
        """

    def fit(self, views: Tensor, labels: Tensor, unlabelled: Tensor) -> "Denoiser":
        """An adapted denoiser fitted to [N, V, ...] views with [N] labels, and [M, ...] more."""

    def state_dict(self) -> dict[str, Tensor]:
        """What prediction needs of all that `adapt` and `fit` found."""

    def with_state(self, state: dict[str, Tensor]) -> "Denoiser": ...

    def capacity(self) -> int:
        """How many predictions fit in memory at once, with or without gradients as now set."""

    def clean(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of x_0, the tensor that is noised."""

    def clean_views(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """The same as [N, v, ...], for the [N, V, ...] views that `fit` was given.

        Prompts learn from them. Views that would teach nothing more may be left out.
        """

    def appearance(self, latents: Tensor) -> Tensor:
        """[B, D] vectors that lie close together for pictures that look alike."""

    def describe(self, latents: Tensor) -> Tensor:
        """[B, D] unit vectors that keep more of a picture than its appearance, once adapted."""

    def locate(
        self, latents: Tensor, pictures: Iterable[Tensor], gap: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """[B, h, w] shares of the places in a picture in `gap`, a value for each element of x_0.

        `pictures` are those of the latents, preprocessed. They are read only if they are needed.
        """

    def usual_temperature(self, shots: float, classes: int) -> float | None:
        """What calibration expects for so many labels a class, if anything is known."""

    def start_prompts(self, clean: Sequence[Tensor]) -> Tensor:
        """[C, vectors, D] prompts, given the x_0 of each class's images."""

    def times(self, quantiles: Tensor) -> Tensor:
        """The t at these quantiles of its distribution."""

    def schedule(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """α, σ and w, where x_t = α x_0 + σ ε, and w weighs the error at t."""

    def condition(self, prompts: Tensor) -> Tensor:
        """All that depends on the prompts alone, one row a class."""

    def predict_noise(self, noisy: Tensor, t: Tensor, conditions: Tensor) -> Tensor:
        """ε_θ as [B, K, ...], for [B, ...] x_t, [B] t and [B, K, ...] rows of `condition`."""


@runtime_checkable
class TextToImage(Protocol):
    """A denoiser whose prompts are words, and which can draw."""

    def condition_on_names(self, names: Sequence[str]) -> Tensor:
        """Like `condition`, with each name written into the template."""

    def draw(self, prompts: Tensor, count: int, seed: int) -> Tensor:
        """[C, count, 3, S, S] pictures with values from 0 to 1."""


class BackboneParts(NamedTuple):
    weights: Weights
    encoder: Encoder
    denoiser: Denoiser


def under(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The part of a state whose names have this prefix, without it."""
    return {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}
