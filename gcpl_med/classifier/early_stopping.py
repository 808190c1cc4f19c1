"""Spend draws of (t, ε) only on the classes that can still win."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import scipy  # which imports the slow `stats` only at its first use
import torch
from torch import Tensor

FIRST_LOOK, GROWTH = 6, 1.4
FREEDOM = 2 / 3  # degrees of freedom a draw, for a variance from successive differences

# Given a [B, C] mask and a range of draws, the [B, C, draws] errors where the mask is set.
Measure = Callable[[Tensor, range], Tensor]


@dataclass(frozen=True)
class Budget:
    """At most `first_draws` for every class, and `draws` for the best `finalists`."""

    draws: int
    first_draws: int
    finalists: int
    error_rate: float  # 0 spends the whole budget

    def looks(self) -> list[int]:
        """The numbers of draws after which classes may be dropped."""
        looks, draws = {min(self.first_draws, self.draws), self.draws}, float(FIRST_LOOK)
        while self.error_rate and draws < self.draws:
            looks.add(round(draws))
            draws *= GROWTH
        return sorted(looks)

    def quantiles(self) -> Tensor:
        """Evenly spaced, and ordered so that the first stage, and any start, is spread out."""
        first = min(self.first_draws, self.draws)
        early = [int((place + 0.5) * self.draws / first) for place in range(first)]
        late = sorted(set(range(self.draws)) - set(early))
        return (torch.tensor(_spread(early) + _spread(late)) + 0.5) / self.draws


def _spread(values: list[int]) -> list[int]:
    golden = (0.5 + torch.arange(len(values), dtype=torch.float64) * (5**0.5 - 1) / 2) % 1
    return [values[place] for place in golden.argsort().argsort()]


class _Drop(NamedTuple):
    """The classes that left at one look, and how far they then were behind each image's leader."""

    lost: Tensor  # [B, C]
    leader: Tensor  # [B, 1]
    gap: Tensor  # [B, C]


def mean_errors(measure: Measure, images: int, classes: int, budget: Budget) -> Tensor:
    """[B, C] estimates of the mean error over the whole budget. Each image is judged by itself.

    A dropped class scores what its leader finally scores, plus their mean difference.
    """
    errors = torch.zeros(images, classes, budget.draws)
    alive = torch.ones(images, classes, dtype=torch.bool)
    scores = torch.zeros(images, classes)
    drops = []
    for done, count in pairwise([0, *budget.looks()]):
        errors[..., done:count] = measure(alive, range(done, count))
        scores = torch.where(alive, errors[..., :count].mean(2), scores)
        drops.append(_look(errors[..., :count], alive, budget))
        alive &= ~drops[-1].lost
        alive &= alive.sum(1, keepdim=True) > 1  # a class that is left alone has won
        if not alive.any():
            break
    for drop in reversed(drops):
        scores = torch.where(drop.lost, scores.gather(1, drop.leader) + drop.gap, scores)
    return scores


def _look(seen: Tensor, alive: Tensor, budget: Budget) -> _Drop:
    """Decide from the [B, C, draws] errors so far which classes to drop."""
    count = seen.shape[2]
    means = seen.mean(2).masked_fill(~alive, math.inf)
    leader = means.argmin(1, keepdim=True)
    differences = seen - seen.take_along_dim(leader[..., None], 1)
    lost = torch.zeros_like(alive)
    if count == budget.first_draws:
        places = means.argsort(dim=1, stable=True).argsort(1)
        lost |= places >= budget.finalists
    if budget.error_rate and FIRST_LOOK <= count < budget.draws:
        lost |= _surely_behind(differences, budget)
    return _Drop(lost & alive, leader, differences.mean(2))


def _surely_behind(differences: Tensor, budget: Budget) -> Tensor:
    """A one-sided t-test on paired differences from the leader: would it lose over all draws?"""
    count = differences.shape[2]
    rate_a_look = budget.error_rate / (len(budget.looks()) - 1)
    critical = scipy.stats.t.isf(rate_a_look, (count - 1) * FREEDOM)
    # The draws are spread evenly over t, so a smooth trend in t adds no error to their mean.
    # Only the scatter between draws at neighbouring t does.
    in_order_of_t = differences[..., budget.quantiles()[:count].argsort()]
    variance = in_order_of_t.diff().square().mean(2) / 2
    standard_error = (variance * (1 / count - 1 / budget.draws)).sqrt()
    return differences.mean(2) > critical * standard_error
