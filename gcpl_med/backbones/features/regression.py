"""From descriptions to one score a class: ridge regression that learns from its own guesses too.

Guesses that are held to equal shares gain most from a pool whose classes are even, and lose much
on one where they are not. So the pool is guessed twice, boldly and cautiously, and the further it
leans towards one class, the more the cautious guesses count.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

LABELLED_NOISE, GUESSED_NOISE = 0.02, 1.0  # how little a label, and a guess, is trusted
CONFIDENCE = 3.5  # of a guess: its logits for each standard deviation of the scores
CAUTIOUS_ROUNDS, CAUTION = 8, 0.5  # at full strength, a common class would swallow the others
HALF_TRUSTED = 3  # labels a class, at which cautious guesses count as much as the labels alone
BOLD_ROUNDS, CHAINS, JITTER = 24, 8, 1.5  # the jitter is in logits
MAX_COLUMNS = 32  # of chains times classes, so that many classes are not slow
EVEN, UNEVEN = 0.25, 0.5  # of a pool's lean
HALF_KNOWN = 3  # other labels in the largest class, at which left-out scores count half
LEAST_LEAD = 0.15  # of a class over the others in its own score, so that no two change places
FOREIGN = 3.0  # deviations below the labelled images' likeness to each other


class Regression(NamedTuple):
    coefficients: Tensor  # [N, C] weights of the images
    left_out: Tensor  # [known, C]: each labelled image's scores, had its label not been given
    unevenness: float = 0  # of the pool, from 0 to 1

    def towards(self, other: "Regression", share: float) -> "Regression":
        coefficients = self.coefficients.lerp(other.coefficients, share)
        return Regression(coefficients, self.left_out.lerp(other.left_out, share))


def regress(gram: Tensor, labels: Tensor, classes: int) -> Regression:
    """From the images' [N, N] inner products. The labelled ones are first."""
    rows = _belonging(gram, len(labels)).nonzero()[:, 0]
    found = _regress(gram[rows[:, None], rows], labels, classes)
    coefficients = torch.zeros(len(gram), classes).index_copy(0, rows, found.coefficients)
    return found._replace(coefficients=coefficients)


def practice_scores(left_out: Tensor, labels: Tensor, most_trust: float = 1) -> Tensor:
    """What prompts learn from: [known, C] scores like those of new images of these classes.

    A labelled image's own scores are just its target. Left out, it shows which classes are weak,
    which are mistaken for each other, and how far the scores lean towards those with most labels.
    """
    classes = left_out.shape[1]
    counts = labels.bincount(minlength=classes)
    trust = most_trust * (1 - 1 / (1 + ((counts.max() - 1) / HALF_KNOWN) ** 2))
    means = torch.zeros(classes, classes).index_add_(0, labels, left_out) / counts[:, None]
    lead = (means.diagonal() - means.mean(0)) / (1 - 1 / classes)  # as a share of the target's
    filling = (LEAST_LEAD - trust * lead).clamp(min=1 - trust)
    return trust * left_out + filling[labels, None] * _targets(labels, classes)


def _belonging(gram: Tensor, known: int) -> Tensor:
    """[N] mask. Images of something else would fill a class's share and push its own out."""
    likeness = gram[:, :known].mean(1)
    likeness[:known] = (known * likeness[:known] - gram.diagonal()[:known]) / max(known - 1, 1)
    deviation, mean = torch.std_mean(likeness[:known], correction=0)
    # A few labels say little about the spread, so the pool's typical images have a say too.
    typical = 1.5 * (likeness - likeness.median()).abs().median()
    belongs = likeness >= mean - FOREIGN * deviation.clamp(min=typical)
    belongs[:known] = True
    return belongs


def _regress(gram: Tensor, labels: Tensor, classes: int) -> Regression:
    """Every class weighs the same among the labels."""
    known = len(labels)
    kernel = gram.add_(1)  # the 1 is the intercept
    targets = _targets(labels, classes)
    counts = labels.bincount(minlength=classes).float()
    kernel.diagonal()[:known] += LABELLED_NOISE * counts[labels] / counts.mean()
    kernel.diagonal()[known:] += GUESSED_NOISE
    alone = _Ridge(kernel[:known, :known], targets).fit(targets[:0])
    scores = kernel[known:, :known] @ alone.coefficients
    alone = alone._replace(coefficients=F.pad(alone.coefficients, (0, 0, 0, len(scores))))
    if len(scores) < classes:  # too few to have shares
        return alone

    pool = _Ridge(kernel, targets)
    guesses = _cautious_guesses(pool, scores)
    cautious = alone.towards(pool.fit(guesses), known / (known + HALF_TRUSTED * classes))
    lean = (_lean(scores) + _lean(pool.scores(guesses))) / 2
    unevenness = min(max(lean - EVEN, 0) / (UNEVEN - EVEN), 1)
    bold = pool.fit(_bold_guesses(pool, scores))
    return bold.towards(cautious, unevenness)._replace(unevenness=unevenness)


def _targets(labels: Tensor, classes: int) -> Tensor:
    return torch.eye(classes)[labels] - 1 / classes


class _Ridge:
    """The regression on labels and guesses. It is inverted once, so a round is one product.

    Guesses are [..., unlabelled, C], and add up to 0 like the [known, C] targets.
    """

    def __init__(self, kernel: Tensor, targets: Tensor) -> None:
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        self.targets = targets

    def fit(self, guesses: Tensor) -> Regression:
        coefficients, left_out = self._solve(guesses)
        return Regression(coefficients, left_out[: len(self.targets)])

    def scores(self, guesses: Tensor) -> Tensor:
        """Of the unlabelled images. An image's last guess must not confirm itself."""
        return self._solve(guesses)[1][..., len(self.targets) :, :]

    def _solve(self, guesses: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients, and the leave-one-out scores in closed form."""
        targets = torch.cat([self.targets.expand(*guesses.shape[:-2], -1, -1), guesses], -2)
        coefficients = (targets.mT.contiguous() @ self.inverse).mT  # one product for all chains
        return coefficients, targets - coefficients / self.inverse.diagonal()[:, None]


def _cautious_guesses(pool: _Ridge, scores: Tensor) -> Tensor:
    """Assume nothing about the classes' shares."""
    for _ in range(CAUTIOUS_ROUNDS):
        guesses = CAUTION * (_logits(scores).softmax(1) - 1 / scores.shape[1])
        scores = pool.scores(guesses)
    return guesses


def _bold_guesses(pool: _Ridge, scores: Tensor) -> Tensor:
    """Assume equal shares. Jittered chains are averaged, since one alone sticks to its mistakes."""
    classes, generator = scores.shape[1], torch.Generator().manual_seed(0)
    chains = min(CHAINS, max(MAX_COLUMNS // classes, 1))
    scores, rounds = scores.expand(chains, -1, -1), []
    for _ in range(BOLD_ROUNDS):
        logits = _logits(scores) + JITTER * torch.randn(scores.shape, generator=generator)
        rounds.append(_evened(logits.softmax(2)) - 1 / classes)
        scores = pool.scores(rounds[-1])
    return torch.cat(rounds[BOLD_ROUNDS // 2 :]).mean(0)


def _logits(scores: Tensor) -> Tensor:
    return CONFIDENCE * scores / (scores.std() + 1e-9)


def _evened(probabilities: Tensor) -> Tensor:
    """[chains, unlabelled, C], with nearly equal shares for the classes (Sinkhorn)."""
    for _ in range(4):
        shares = probabilities.mean(1, keepdim=True)
        probabilities = F.normalize(probabilities / (shares + 1e-9), p=1, dim=2)
    return probabilities


def _lean(scores: Tensor) -> float:
    """How far the pool's mean is towards any one class, in deviations of that class's score."""
    return (scores.mean(0) / (scores.std(0) + 1e-9)).max().item()
