"""The temperature that makes probabilities mean what they say, from the support set alone."""

import math
import warnings

import torch
from scipy.optimize import minimize_scalar
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor
from torch.nn import functional as F


def hold_out(labels: Tensor, groups: Tensor, folds: int) -> list[Tensor]:
    """Masks of whole groups to hold out in turn. A group that a class cannot spare stays in."""
    folds = min(folds, len(groups.unique()), int(labels.bincount().max()))
    if folds < 2:
        return []
    with warnings.catch_warnings(action="ignore"):  # that some class is smaller than `folds`
        parts = list(StratifiedGroupKFold(folds).split(labels, labels, groups))
    masks = []
    for _, rows in parts:
        held = torch.isin(groups, groups[rows])
        lost = ~torch.isin(labels, labels[~held])
        masks.append(held & ~torch.isin(groups, groups[lost]))
    return [held for held in masks if held.any()]


def fit_temperature(errors: Tensor, labels: Tensor, evidence: Tensor | int) -> float:
    """Minimise the class-balanced cross-entropy of [N, C] errors.

    The targets follow Laplace's rule: n successes justify (n + 1) / (n + 2), not certainty.
    `evidence` is that n, for all images or for each.
    """
    classes, counts = errors.shape[1], labels.bincount()[labels].double()
    doubt = 1 / (torch.as_tensor(evidence).double().view(-1, 1) + 2)
    targets = torch.where(F.one_hot(labels, classes).bool(), 1 - doubt, doubt / (classes - 1))
    scale = errors.double().std(1).mean().item()
    if not scale:  # the prompts are all the same
        return 1.0

    def loss(log_temperature: float) -> float:
        logits = -errors.double() / (scale * math.exp(log_temperature))
        return (F.cross_entropy(logits, targets, reduction="none") / counts).sum().item()

    return scale * math.exp(minimize_scalar(loss, bounds=(-5, 5), method="bounded").x)
