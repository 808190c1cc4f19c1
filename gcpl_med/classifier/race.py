"""Spend draws of (t, ε) only on the classes that can still win."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy import stats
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


def race(measure: Measure, images: int, classes: int, budget: Budget) -> Tensor:
    """Mean errors [B, C]. Each image is raced by itself.

    A class is dropped when a one-sided t-test on its paired differences from the leader shows that
    it would lose over the whole budget. The error rate is divided among the looks. A dropped class
    scores what its leader finally scores, plus their mean difference.
    """
    looks, quantiles, rows = budget.looks(), budget.quantiles(), torch.arange(images)
    errors = torch.zeros(images, classes, budget.draws)
    alive = torch.ones(images, classes, dtype=torch.bool)
    scores, drops, done = torch.zeros(images, classes), [], 0
    for count in looks:
        errors[..., done:count] = measure(alive, range(done, count))
        seen, done = errors[..., :count], count
        means = seen.mean(2).masked_fill(~alive, math.inf)
        scores = torch.where(alive, means, scores)
        leader = means.argmin(1)
        differences = seen - seen[rows, leader][:, None]
        gap = differences.mean(2)

        lost = torch.zeros_like(alive)
        if count == budget.first_draws:
            lost |= means.argsort(dim=1, stable=True).argsort(1) >= budget.finalists
        if budget.error_rate and FIRST_LOOK <= count < budget.draws:
            critical = stats.t.isf(budget.error_rate / (len(looks) - 1), (count - 1) * FREEDOM)
            # The draws are spread evenly over t, so a smooth trend in t adds no error to their
            # mean. Only the scatter between draws at neighbouring t does.
            steps = differences[..., quantiles[:count].argsort()].diff()
            standard_error = (steps.square().mean(2) / 2 * (1 / count - 1 / budget.draws)).sqrt()
            lost |= gap > critical * standard_error
        drops.append((lost & alive, leader, gap))
        alive &= ~lost
        alive &= alive.sum(1, keepdim=True) > 1
        if not alive.any():
            break
    for lost, leader, gap in reversed(drops):
        scores = torch.where(lost, scores[rows, leader][:, None] + gap, scores)
    return scores
