"""The exact denoiser for classes that are round Gaussians in a space fitted to the images."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.backbones.features.cluster_space import (
    ClusterSpace,
    fit_cluster_space,
    suits_clusters,
)
from gcpl_med.backbones.features.description import AT_ONCE, all_present
from gcpl_med.backbones.features.encoder import FeatureEncoder
from gcpl_med.backbones.features.network import statistics_shift
from gcpl_med.backbones.features.space import FeatureSpace
from gcpl_med.backbones.features.training_side import TrainingSide, describe

CLASS_VARIANCE = 0.25  # of each coordinate about its class's prompt
T_RANGE = 0.7, 0.98  # little noise would let the denoiser ignore the prompt
MAX_VIEWED = 2048  # labelled images; views of more double the work, and gain nothing
_NUMBERS_AT_ONCE = 2**20  # more would only fall out of the processor's cache


@dataclass(frozen=True)
class FeatureDenoiser:
    """A prompt is the centre of its class. The work is too small to gain from a GPU."""

    encoder: FeatureEncoder
    left_out_share: float  # the setting
    training_side: TrainingSide | None = None  # from `adapt` until it is stored
    clusters: ClusterSpace | None = None  # likewise
    practice: Tensor | None = None  # likewise, from `fit`
    fitted: FeatureSpace | None = None
    looks: tuple[int, ...] = ()  # the start and the end of the statistics that are the appearance

    device = torch.device("cpu")

    @property
    def space(self) -> FeatureSpace:
        assert self.fitted, "The denoiser has not been fitted."
        return self.fitted

    def blank_latent(self) -> Tensor:
        return torch.zeros(self.encoder.layout.bytes, dtype=torch.uint8)

    def trim(self, views: Tensor) -> Tensor:
        return views[..., : self.encoder.layout.statistics_bytes]

    def learns_from_views(self, labelled: int, images: int, classes: int) -> bool:
        if labelled > MAX_VIEWED:
            return False
        return bool(self.clusters) if self.training_side else suits_clusters(images, classes)

    def adapt(self, latents: Tensor, views: Tensor, classes: int) -> "FeatureDenoiser":
        layout, side = self.encoder.layout, self.training_side
        if not side or not side.is_of(latents):
            side = TrainingSide(layout, latents)
        clusters = None
        if suits_clusters(len(latents), classes):
            clusters = fit_cluster_space(*map(layout.statistics_of, (latents, views)))
        return FeatureDenoiser(
            self.encoder, self.left_out_share, side, clusters, looks=layout.last_patch_mean
        )

    def fit(self, views: Tensor, labels: Tensor, unlabelled: Tensor) -> "FeatureDenoiser":
        assert self.training_side, "The denoiser has not been adapted."
        fitted, practice = self.training_side.fit(
            views, labels, unlabelled, self.clusters, self.left_out_share
        )
        side = self.training_side if len(fitted.bias) else None  # only scores use its descriptions
        return replace(self, training_side=side, fitted=fitted, practice=practice)

    def state_dict(self) -> dict[str, Tensor]:
        return self.space.state_dict() | {"looks": torch.tensor(self.looks)}

    def with_state(self, state: dict[str, Tensor]) -> "FeatureDenoiser":
        space, looks = FeatureSpace.from_state(state), tuple(state["looks"].tolist())
        return FeatureDenoiser(self.encoder, self.left_out_share, fitted=space, looks=looks)

    def capacity(self) -> int:
        clusters = self.space.clusters
        width = len(self.space.bias) + (clusters.width if clusters else 0)
        return max(_NUMBERS_AT_ONCE // width, 1)

    def clean(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        statistics_of = self.encoder.layout.statistics_of
        parts = latents.split(AT_ONCE)
        points = torch.cat([self.space(statistics_of(p), self.describe(p)) for p in parts])
        return points, torch.zeros_like(points)

    def clean_views(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """A view has its own place among the clusters, and the practice scores of its image."""
        assert self.practice is not None, "The denoiser has not been fitted."
        used = views if self.space.clusters else views[:, :1]
        statistics = self.encoder.layout.statistics_of(used).unbind(1)
        points = torch.stack([self.space.with_scores(s, self.practice) for s in statistics], 1)
        return points, torch.zeros_like(points)

    def appearance(self, latents: Tensor) -> Tensor:
        return self.appearance_of(self.encoder.layout.statistics_of(latents))

    def appearance_of(self, statistics: Tensor) -> Tensor:
        return F.normalize(statistics[:, slice(*self.looks)])

    def describe(self, latents: Tensor) -> Tensor:
        if self.training_side:
            return self.training_side.describe(latents)
        return describe(self.space.description, self.encoder.layout, latents)

    @torch.enable_grad()
    def locate(
        self, latents: Tensor, pictures: Iterable[Tensor], gap: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The gap is linear in x_0, and x_0 in the presence of each patch."""
        layout = self.encoder.layout
        statistics, patches = layout.statistics_of(latents), layout.patches_of(latents)
        presence = all_present(patches).requires_grad_()
        whole = presence.mean(1, keepdim=True)
        if self.space.clusters:  # the statistics then decide, so it is worth a second encoding
            excess = (presence - whole).view(-1, 1, layout.side, layout.side)
            statistics = statistics + statistics_shift(self.encoder.patches(pictures), excess)
        described = self.space.description(statistics, patches, presence)
        points = self.space(statistics, described, whole)
        (cells,) = torch.autograd.grad(gap(points).sum(), presence)
        return cells.unflatten(1, (layout.side, layout.side))

    def usual_temperature(self, shots: float, classes: int) -> float:
        """x_0 has one scale for all data, so what suits one data set is near what suits another."""
        clarity = float(self.space.clusters.clarity) if self.space.clusters else 0
        bits = math.log2(classes)  # it takes more to stand out among many classes
        return min(2 / bits, 1) / math.sqrt(shots) * 0.7**clarity

    def start_prompts(self, clean: Sequence[Tensor]) -> Tensor:
        return torch.stack([points.mean(0, keepdim=True) for points in clean])

    def times(self, quantiles: Tensor) -> Tensor:
        first, last = T_RANGE
        return first + (last - first) * quantiles

    def schedule(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A cosine schedule. With w = 1/SNR the error is that of the predicted x_0."""
        alpha, sigma = (t * math.pi / 2).cos(), (t * math.pi / 2).sin()
        return alpha, sigma, (sigma / alpha).square()

    def condition(self, prompts: Tensor) -> Tensor:
        return prompts[:, 0]

    def predict_noise(self, noisy: Tensor, t: Tensor, conditions: Tensor) -> Tensor:
        """E[ε | x_t, c] = σ (x_t − α μ_c) / (α² s² + σ²)."""
        alpha, sigma, _ = self.schedule(t.view(-1, 1, 1))
        gain = sigma / (alpha.square() * CLASS_VARIANCE + sigma.square())
        return torch.addcmul(gain * noisy[:, None], -gain * alpha, conditions)
