"""What `predict` does before and after the encoder, as ONNX models."""

from functools import partial

import onnx
import torch
from torch import Tensor

from gcpl_med.backbones.features.denoiser import FeatureDenoiser
from gcpl_med.backbones.features.description import all_present
from gcpl_med.backbones.loader import LatentLoader
from gcpl_med.classifier.decisions import Rule
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.errors import GcplError
from gcpl_med.jobs.portable.any_size import Step, for_any_size
from gcpl_med.jobs.portable.tracing import trace

OUTPUTS = "probabilities", "label", "uncertain"
_HEIGHT, _WIDTH = 45, 61  # of the examples; unequal, or the exporter would take them for one length


def before_encoder(loader: LatentLoader) -> list[onnx.ModelProto]:
    """From `image` to the encoder's input.

    Each step is recorded by itself, so that none relies on the size that an earlier one left of
    the example.
    """
    image = torch.zeros(_HEIGHT, _WIDTH, 3, dtype=torch.uint8)
    reading = trace(_as_picture, {"image": image}, ["picture"], {0: "height", 1: "width"})
    transforms = [trace_transform(step) for step in loader.preprocessing.transforms[1:]]
    preparing = _trace_step(lambda picture: loader.encoder.prepare(picture)[None])
    return [reading, *transforms, preparing]


def trace_transform(transform: Step) -> onnx.ModelProto:
    try:
        return _trace_step(for_any_size(transform))
    except (torch.onnx.OnnxExporterError, RuntimeError, ValueError) as error:
        raise GcplError(
            f"The preprocessing step {type(transform).__name__} has no ONNX form with these "
            "options. Train without it, or use --share."
        ) from error


def after_encoder(model: FittedClassifier, denoiser: FeatureDenoiser) -> onnx.ModelProto:
    """From the encoder's statistics and sketches to the OUTPUTS."""
    layout, blank = denoiser.encoder.layout, denoiser.blank_latent()[None]
    examples = {"statistics": layout.statistics_of(blank), "sketches": layout.patches_of(blank)}
    plain = {name: example.clone() for name, example in examples.items()}
    return trace(partial(_answer, model, denoiser), plain, OUTPUTS)


def _as_picture(image: Tensor) -> Tensor:
    return image.permute(2, 0, 1) / 255


def _trace_step(step: Step) -> onnx.ModelProto:
    example = {"picture": torch.zeros(3, _HEIGHT, _WIDTH)}
    return trace(step, example, ["result"], {1: "height", 2: "width"})


def _answer(
    model: FittedClassifier, denoiser: FeatureDenoiser, statistics: Tensor, sketches: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    described = denoiser.space.description(statistics, sketches, all_present(sketches))
    errors = _mean_errors(model, denoiser.space(statistics, described))
    unfamiliar = model.novelty.unfamiliar(denoiser.appearance_of(statistics))
    predictions = model.decide(errors, unfamiliar, Rule(), {})
    return predictions.probabilities[0].float(), predictions.labels[0], predictions.uncertain[0]


def _mean_errors(model: FittedClassifier, clean: Tensor) -> Tensor:
    """[1, C] over all the draws, for one [1, d] x_0."""
    draws = torch.arange(model.settings.draws)
    classes = torch.arange(len(model.classes)).expand(len(draws), -1)
    errors = model.inferer.errors(model.network, clean.expand(len(draws), -1), draws, classes)
    return errors.mean(0, keepdim=True)
