"""Figures in words, for both the page and the terminal."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

MIN_GROUPS = 10  # with fewer, even a perfect score leaves a sensitivity of two in three possible
ONLY_BY_IMAGE = "The threshold's sensitivity is promised for single images, not for their mean."
_MODEL_TITLES = {
    "features/discriminative": "GCPL on image features",
    "features/gcpl": "GCPL on image features (the paper's loss)",
    "features/compl": "CoMPL on image features",
    "sd/gcpl": "GCPL on Stable Diffusion",
    "sd/compl": "CoMPL on Stable Diffusion",
    "sd/discriminative": "GCPL on Stable Diffusion (gcpl-med's own loss)",
}


def model_title(code: str) -> str:
    """A stored `backbone/method` in words. One that has no title keeps its code."""
    return _MODEL_TITLES.get(code, code)


def labels_a_class(shots: int | str) -> str:
    """The value of --shots in words."""
    if isinstance(shots, str):
        return "every labelled image"
    return f"{counted(shots, 'labelled image')} a class"


def how_split(protocol: str) -> str:
    return "split by image, as in the paper" if protocol == "paper" else "groups kept whole"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def decimal(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def probability(value: float) -> str:
    """With three digits of its distance from 0 or 1, so that no threshold reads as either."""
    if not 0.9 < value < 1:
        return f"{value:.3g}"
    return f"{value:.{2 - math.floor(math.log10(1 - value))}f}".rstrip("0")


def span(interval: Sequence[float] | None, in_percent: bool = True) -> str:
    ends = (f"{100 * end:.1f}" if in_percent else decimal(end) for end in interval or ())
    return " to ".join(ends)


def with_interval(share: float | None, interval: Sequence[float] | None) -> str:
    return f"{percent(share)} ({span(interval)})" if interval else percent(share)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def doubtful_odds(min_confidence: float) -> str:
    """The factor by which odds must clear a decision, so as not to be uncertain."""
    return f"{max(min_confidence / (1 - min_confidence), 1):.3g}" if min_confidence < 1 else "∞"


def headline_figures(figures: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """(name, value, remark), the most telling first."""

    def row(name: str, key: str, *remarks: str, in_percent: bool = True) -> tuple[str, str, str]:
        ends = span(figures["intervals"].get(key), in_percent)
        value = (percent if in_percent else decimal)(figures[key])
        return name, value, "; ".join([f"95% interval {ends}", *remarks] if ends else remarks)

    majority, certain = percent(figures["majority_rate"]), percent(figures["accuracy_when_certain"])
    return [
        row("Balanced accuracy", "balanced_accuracy", "the mean sensitivity of the classes"),
        row("Accuracy", "accuracy", f"the commonest class alone gives {majority}"),
        row("Macro F1", "macro_f1", "combines sensitivity and positive predictive value"),
        row("AUROC", "auroc", "area under the ROC curve, mean of the classes", in_percent=False),
        row(
            "Calibration error", "ece", "mean gap between confidence and accuracy", in_percent=False
        ),
        row("Marked uncertain", "uncertain", f"accuracy on the rest is {certain}"),
    ]


def too_small(figures: Mapping[str, Any]) -> str:
    """A warning that names the classes with too few groups, or nothing."""
    if not (names := figures["too_small"]):
        return ""
    every = len(names) == len(figures["classes"]) > MIN_GROUPS
    sizes = (f"{name} ({figures['classes'][name]['groups']})" for name in names)
    listed = "every class" if every else ", ".join(sizes)
    return f"Too small to judge, with fewer than {MIN_GROUPS} groups scored: {listed}."


def pooling(metrics: Mapping[str, Any]) -> str:
    pooled = metrics["by_group"]
    text = f"Each {metrics['unit']} gets one decision, from {pooled['pooling']}."
    text += f" Scored: {pooled['groups']:,}."
    if metrics["operating_point"]:
        text += f" {ONLY_BY_IMAGE}"
    if pooled["mixed"]:
        text += f" Left out, as their images have different labels: {pooled['mixed']:,}."
    return text
