"""From probabilities to labels: a clinic's prior, a threshold on one class, and doubt."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from gcpl_med.classifier.operating_point import log_odds
from gcpl_med.errors import GcplError, unknown
from gcpl_med.files import write_csv
from gcpl_med.outputs import claim_files


@dataclass(frozen=True)
class Rule:
    """`prior` gives class frequencies. The class in `threshold` is chosen from that probability.

    A `threshold` replaces the run's own, and applies to the probability after the prior.
    """

    prior: Mapping[str, float] | None = None
    threshold: Mapping[str, float] | None = None

    def check(self, classes: Sequence[str]) -> None:
        for name in [*(self.prior or ()), *(self.threshold or ())]:
            if name not in classes:
                raise unknown("class", name, classes)
        if self.prior and not all(0 < value < math.inf for value in self.prior.values()):
            raise GcplError("Every class frequency in the prior must be above 0.")
        if self.prior and len(self.prior) < len(classes) and sum(self.prior.values()) >= 1:
            raise GcplError("A prior needs every class, or shares that leave room for the others.")
        if self.threshold and [0 < value < 1 for value in self.threshold.values()] != [True]:
            raise GcplError("The threshold takes one class and a probability, such as MEL=0.2.")

    def frequencies(self, classes: Sequence[str]) -> Tensor | None:
        """Classes that the prior leaves out share the rest equally."""
        if not self.prior:
            return None
        rest = (1 - sum(self.prior.values())) / max(len(classes) - len(self.prior), 1)
        return torch.tensor([self.prior.get(name, rest) for name in classes], dtype=torch.float64)


class Threshold(NamedTuple):
    """One class is chosen where its score is high enough, and nowhere else."""

    label: int
    scores: Tensor  # [N] probabilities of that class
    least: Tensor  # [N]: each fold of a cross-validation has its own


def choose_labels(probabilities: Tensor, threshold: Threshold | None) -> Tensor:
    ranks = probabilities.clone()
    if threshold:
        ranks[:, threshold.label] = torch.where(threshold.scores >= threshold.least, 2.0, -1.0)
    return ranks.argmax(1)


@dataclass(frozen=True)
class Predictions:
    """One row an input. An unreadable input has label -1, NaN probabilities and an error."""

    classes: list[str]
    probabilities: Tensor  # [N, C]
    labels: Tensor  # [N]
    unfamiliar: Tensor  # [N]: unlike anything in training
    min_confidence: float
    errors: dict[int, str]  # row -> why it could not be read
    inputs: Sequence[object] = field(default=(), repr=False)  # such as the files of a folder
    threshold: Threshold | None = None

    @property
    def confidence(self) -> Tensor:
        return self.probabilities.gather(1, self.labels.clamp(min=0)[:, None])[:, 0]

    def ranked(self, row: int) -> list[tuple[str, float]]:
        """Each class with its probability: the label, and then the others from the likeliest."""
        shares, label = self.probabilities[row].tolist(), int(self.labels[row])
        order = sorted(range(len(shares)), key=lambda at: (at != label, -shares[at]))
        return [(self.classes[at], shares[at]) for at in order]

    @property
    def runners_up(self) -> Tensor:
        return self.probabilities.scatter(1, self.labels.clamp(min=0)[:, None], -1).argmax(1)

    @property
    def pairs(self) -> Tensor:
        """[N, 2]: each label and its runner-up."""
        return torch.stack([self.labels, self.runners_up], 1)

    @property
    def log_odds(self) -> Tensor:
        """Of each label against its runner-up."""
        rival = self.probabilities.gather(1, self.runners_up[:, None])[:, 0]
        return self.confidence.log() - rival.clamp(min=torch.finfo(rival.dtype).tiny).log()

    @property
    def near_threshold(self) -> Tensor:
        if not self.threshold:
            return torch.zeros_like(self.unfamiliar)
        return self._is_narrow(log_odds(self.threshold.scores) - log_odds(self.threshold.least))

    @property
    def close_rivals(self) -> Tensor:
        """The class that nearly beat each label, or -1. One with a threshold does not compete."""
        others = self.probabilities.scatter(1, self.labels.clamp(min=0)[:, None], 0)
        if self.threshold:
            others[:, self.threshold.label] = 0
            others[self.labels == self.threshold.label] = 0
        best, rivals = others.max(1)
        return rivals.where(self._is_narrow(self.confidence.log() - best.log()), -1)

    @property
    def uncertain(self) -> Tensor:
        """Near a decision, or unlike the training images."""
        return self.near_threshold | (self.close_rivals >= 0) | self.unfamiliar

    @property
    def why_uncertain(self) -> list[str]:
        """In words, and empty for the others."""
        reasons: list[list[str]] = [[] for _ in range(len(self.labels))]
        for row, rival in enumerate(self.close_rivals.tolist()):
            if rival >= 0:
                reasons[row].append(f"nearly {self.classes[rival]}")
        for row in self.near_threshold.nonzero()[:, 0].tolist():
            reasons[row].append("near the threshold")
        for row in self.unfamiliar.nonzero()[:, 0].tolist():
            reasons[row].append("unlike the training images")
        return ["; ".join(found) for found in reasons]

    def _is_narrow(self, margins: Tensor) -> Tensor:
        """Whether odds this far from a decision are below those of `min_confidence`."""
        return margins.abs().sigmoid() < self.min_confidence

    @property
    def names(self) -> list[str | None]:
        return [self.classes[label] if label >= 0 else None for label in self.labels.tolist()]

    @property
    def header(self) -> list[str]:
        per_class = (f"p_{name}" for name in self.classes)
        return ["path", "label", "confidence", "uncertain", "error", *per_class, "why_uncertain"]

    def rows(self, paths: Sequence[object]) -> Iterator[list[object]]:
        columns = paths, self.names, self.confidence.tolist(), self.why_uncertain
        for row, (path, name, confidence, why) in enumerate(zip(*columns, strict=True)):
            if row in self.errors:
                yield [str(path), "", "", "", self.errors[row], *[""] * len(self.classes), ""]
            else:
                shares = (f"{share:.6f}" for share in self.probabilities[row].tolist())
                uncertain = "true" if why else "false"
                yield [str(path), name, f"{confidence:.6f}", uncertain, "", *shares, why]

    def write_csv(self, file: Path, paths: Sequence[object], overwrite: bool = False) -> None:
        """Without `overwrite`, only an earlier table of images in the same folder is replaced."""
        folders = {Path(str(path)).absolute().parent for path in paths} or {Path.cwd()}
        folder = os.path.commonpath([*folders])
        claim = claim_files([Path(file)], job=["predict", folder], overwrite=overwrite)
        with claim.writing() as scratch:
            write_csv(scratch / Path(file).name, self.header, self.rows(paths))
