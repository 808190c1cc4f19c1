"""The denoising error and the three losses. Each loss gives one value an image."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gcpl_med.settings import Settings


def denoising_error(predicted: Tensor, noise: Tensor, weight: Tensor, norm: str = "l2") -> Tensor:
    """e = w · mean((ε − ε_θ)²) as [B, K], for [B, K, ...] ε_θ, [B, ...] ε and [B] w."""
    residual = (predicted - noise[:, None]).flatten(2)
    if norm == "l1":
        return weight[:, None].sqrt() * residual.abs().mean(2)
    return weight[:, None] * residual.square().mean(2)


class Target(NamedTuple):
    """The true noise of B images. Of their [B, K] classes, column 0 is the true one."""

    noise: Tensor  # [B, ...]
    weight: Tensor  # [B]
    others_mean: Tensor  # [B, ...]: see `other_noises`
    others_variance: Tensor  # [B]


def other_noises(noise: Tensor) -> tuple[Tensor, Tensor]:
    """For each image of [R, B, ...] batches, the mean and variance of the other B − 1 noises.

    mean over i≠j of (ε_i − p)² is (mean − p)² + variance, so CoMPL's term needs no B × B table,
    and a batch can be divided between devices.
    """
    others = max(noise.shape[1] - 1, 1)
    mean = (noise.sum(1, keepdim=True) - noise) / others
    square = (noise.square().sum(1, keepdim=True) - noise.square()) / others
    return mean, (square - mean.square()).flatten(2).mean(2)


class GcplLoss(nn.Module):
    """e(x_i, t, ε_i, y_i)."""

    def forward(self, predicted: Tensor, target: Target) -> Tensor:
        return denoising_error(predicted[:, :1], target.noise, target.weight)[:, 0]


class ComplLoss(GcplLoss):
    """gcpl − λ · mean over i≠j of mean((ε_i − ε_θ(x_t^j, t, y_j))²)."""

    def __init__(self, lam: float) -> None:
        super().__init__()
        self.lam = lam

    def forward(self, predicted: Tensor, target: Target) -> Tensor:
        apart = (predicted[:, 0] - target.others_mean).square().flatten(1).mean(1)
        return super().forward(predicted, target) - self.lam * (apart + target.others_variance)


class DiscriminativeLoss(nn.Module):
    """gcpl + β · cross-entropy(−e(x_i, t, ε_i, ·) / τ, y_i)."""

    def __init__(self, beta: float, tau: float) -> None:
        super().__init__()
        self.beta, self.tau = beta, tau

    def forward(self, predicted: Tensor, target: Target) -> Tensor:
        errors = denoising_error(predicted, target.noise, target.weight)
        return errors[:, 0] - self.beta * torch.log_softmax(-errors / self.tau, 1)[:, 0]


def make_loss(settings: Settings) -> nn.Module:
    return {
        "gcpl": GcplLoss(),
        "compl": ComplLoss(settings.compl_lambda),
        "discriminative": DiscriminativeLoss(settings.beta, settings.tau),
    }[settings.method]
