"""A paragraph on how a run was made and measured, to paste into a paper."""

from collections.abc import Mapping
from typing import Any

from gcpl_med.backbones.settings import Settings
from gcpl_med.classifier.decisions import Rule
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.reports.phrases import counted, model_title, probability

_ADAPTATIONS = {
    "features": (
        " In place of that paper's Stable Diffusion, it uses a Gaussian diffusion model on the "
        "features that a frozen image encoder measures."
    ),
}
_LOSSES = {
    "gcpl": "the paper's GCPL loss",
    "compl": "the paper's CoMPL loss",
    "discriminative": "gcpl-med's own discriminative loss, which is not the paper's",
}


def describe_model(settings: Settings) -> str:
    """What follows "Images were classified by"."""
    return f"{model_title(settings.name)}, using the frozen weights {settings.weights_name}"


def describe_method(backbone: str, method: str) -> str:
    """Sentences on what is the paper's, and what is not."""
    return (
        "The method is based on generative class prompt learning (GCPL; Chattopadhyay et al., "
        f"BMVC 2024).{_ADAPTATIONS.get(backbone, '')} "
        f"It was trained with {_LOSSES.get(method, f'the loss {method}')}."
    )


def describe_calibration(model: FittedClassifier) -> str:
    """A sentence on the temperature, or nothing for a run that does not say."""
    if model.calibrated_on:
        images = counted(model.calibrated_on, "held-out training image")
        return f"The run's probabilities were calibrated by temperature scaling, on {images}."
    if model.calibrated_on == 0 or not model.settings.folds:
        return "The run's probabilities are not calibrated, as no labelled image was held out."
    return ""


def describe_threshold(model: FittedClassifier, rule: Rule) -> str:
    """Sentences on the threshold in use, or nothing."""
    point = model.operating_point
    for name, least in (rule.threshold or {}).items():
        instead = ", in place of the run's own threshold" if point else ""
        return f"The class {name} was chosen from a probability of {least:g}{instead}."
    if not point:
        return ""
    groups = counted(point.groups, "held-out training group")
    before = ", before adjusting to the class frequencies" if rule.prior else ""
    return (
        f"The class {model.classes[point.label]} was chosen from a probability of "
        f"{probability(point.threshold)}{before}. That threshold was set for an expected "
        f"sensitivity of {point.sensitivity:g}, on {groups} of the class."
    )


def methods_paragraph(metrics: Mapping[str, Any]) -> str:
    sentences = [
        f"Images were classified by {metrics['description']}, with gcpl-med {metrics['version']}.",
        describe_method(metrics["backbone"], metrics["method"]),
        f"It learned {len(metrics['classes'])} classes from {metrics['labelled']:,} labelled and "
        f"{metrics['unlabelled']:,} unlabelled images (seed {metrics['seed']}).",
        f"We scored {counted(metrics['images'], 'image')} in "
        f"{counted(metrics['groups'], 'group')}.",
        metrics["scope"],
    ]
    if metrics["calibration"]:
        sentences.append(metrics["calibration"])
    if prior := metrics["prior"]:
        frequencies = ", ".join(f"{name} {value:g}" for name, value in prior.items())
        sentences.append(f"Probabilities were adjusted to the class frequencies {frequencies}.")
    if metrics["decision"]:
        sentences.append(metrics["decision"])
    if pooled := metrics["by_group"]:
        sentences.append(f"Each {metrics['unit']} was also scored, on {pooled['pooling']}.")
    sentences.append(
        "The 95% intervals are Clopper-Pearson intervals on an effective sample size that allows "
        "for correlation within groups; those of means over classes combine the classes' intervals."
    )
    return " ".join(sentences)
