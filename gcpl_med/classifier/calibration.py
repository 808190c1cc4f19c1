"""The temperature that makes probabilities mean what they say, from the support set alone."""

import math
import warnings

import scipy  # which imports the slow `optimize` only at its first use
import torch
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.classifier.inferer import posterior

PRIOR_WEIGHT = 1.0  # in images, for a temperature e times the usual one


def hold_out(labels: Tensor, groups: Tensor, folds: int) -> list[Tensor]:
    """Masks of whole groups to hold out in turn. A group that a class cannot spare stays in."""
    from sklearn.model_selection import StratifiedGroupKFold  # slow; prediction never needs it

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


def fit_temperature(
    errors: Tensor, labels: Tensor, evidence: Tensor | int, usual: float | None = None
) -> float:
    """Minimise the class-balanced Brier score of [N, C] errors.

    Cross-entropy would let a few images with huge errors make all the others underconfident.
    The targets follow Laplace's rule: n successes justify (n + 1) / (n + 2), not certainty.
    `evidence` is that n, for all images or for each. Few images leave it near a `usual` one.
    """
    classes, counts = errors.shape[1], labels.bincount()[labels].double()
    weights = len(labels) / len(labels.unique()) / counts
    doubt = 1 / (torch.as_tensor(evidence).double().view(-1, 1) + 2)
    targets = torch.where(F.one_hot(labels, classes).bool(), 1 - doubt, doubt / (classes - 1))
    scale = errors.double().std(1).mean().item()
    if not scale:  # the prompts are all the same
        return 1.0

    def brier(log_temperature: float) -> float:
        probabilities = posterior(errors, math.exp(log_temperature))
        score = ((probabilities - targets).square().sum(1) * weights).sum().item()
        return score + (PRIOR_WEIGHT * (log_temperature - math.log(usual)) ** 2 if usual else 0)

    # The score is flat towards both ends, so a coarse look first finds the valley.
    coarse = min((math.log(scale) + step for step in range(-5, 5)), key=brier)
    return math.exp(scipy.optimize.minimize_scalar(brier, bounds=(coarse - 1, coarse + 1)).x)


def temperature_for_confidence(errors: Tensor, confidence: float) -> float:
    """The one at which the likeliest class of [N, C] errors has this mean probability."""

    def miss(log_temperature: float) -> float:
        return abs(posterior(errors, math.exp(log_temperature)).amax(1).mean().item() - confidence)

    middle = math.log(errors.std(1).mean().item() or 1)
    return math.exp(scipy.optimize.minimize_scalar(miss, bounds=(middle - 4, middle + 4)).x)
