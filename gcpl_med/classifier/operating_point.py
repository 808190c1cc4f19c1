"""The threshold at which one class is found with a chosen sensitivity."""

import math

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor

_LOWEST, _HIGHEST = 1e-300, 1 - 1e-12  # probabilities whose log-odds are finite


class OperatingPoint(BaseModel, extra="forbid", frozen=True):
    """`threshold` is a probability with all classes equally likely, so no prior moves it."""

    label: int = Field(ge=0)
    sensitivity: float = Field(gt=0, lt=1)
    threshold: float = Field(gt=0, lt=1)
    groups: int = Field(ge=1)  # held-out groups of the class that it was chosen on

    @property
    def is_promised(self) -> bool:
        return self.groups >= groups_needed(self.sensitivity)


def groups_needed(sensitivity: float) -> int:
    """A new group scores below all of n others once in n + 1 times, whatever the classifier."""
    return max(math.ceil(round(sensitivity / (1 - sensitivity), 6)), 1)


def log_odds(probabilities: Tensor) -> Tensor:
    # As tensors, because the ONNX exporter rounds a Python number to fp32.
    lowest, highest = (torch.tensor(x, dtype=torch.float64) for x in (_LOWEST, _HIGHEST))
    return probabilities.double().clamp(lowest, highest).logit()


def choose_threshold(scores: Tensor, groups: Tensor, sensitivity: float) -> float:
    """From the [N] held-out probabilities of a class's own images.

    This is conformal risk control: each group weighs 1, and the group to come counts as missed.
    With too few groups, it is the lowest score.
    """
    _, members, sizes = groups.unique(return_inverse=True, return_counts=True)
    order = scores.argsort()
    weights = 1 / sizes[members][order].double()
    missed_below = weights.cumsum(0) - weights
    may_miss = (1 - sensitivity) * (len(sizes) + 1) - 1
    threshold = np.interp(may_miss, missed_below, log_odds(scores[order]))
    return 1 / (1 + math.exp(-threshold))
