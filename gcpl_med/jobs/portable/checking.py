"""Compare a written ONNX file with `predict`, before anyone relies on it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from gcpl_med.backbones.features.denoiser import FeatureDenoiser
from gcpl_med.backbones.features.latent import pack
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.errors import GcplError
from gcpl_med.workflows.evaluator import predict

_SHAPES = (150, 233, 3), (310, 97, 3)  # lying and standing, and neither is the recorded one
_TOLERANCE, _ENCODER_TOLERANCE = 1e-3, 0.1


def check_file(file: Path, joints: Sequence[str], model: FittedClassifier) -> None:
    """Each stage starts from the file's own values, since int8 magnifies a change in a last bit."""
    assert isinstance(model.denoiser, FeatureDenoiser)
    loader, layout = model.backbone.loader, model.denoiser.encoder.layout
    session = _open_showing(file, joints)
    unread = layout.patches_of(model.denoiser.blank_latent()[None])  # by a run with no scores
    for shape in _SHAPES:
        image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        outputs = map(torch.from_numpy, session.run(None, {"image": image}))
        probabilities, label, uncertain, pixels, statistics, *read = outputs
        sketches = read[0] if read else unread

        prepared = loader.encoder.prepare(loader.preprocessing(image))
        _require("preprocessing", _difference(pixels[0], prepared) < _TOLERANCE)
        encoded = layout.statistics_of(loader.encoder.encode(pixels))
        _require("encoder", _difference(statistics, encoded) < _ENCODER_TOLERANCE)
        expected = predict(model, pack(statistics, sketches), cached=False)
        _require(
            "probabilities", _difference(probabilities, expected.probabilities[0]) < _TOLERANCE
        )
        _require("decision", label == expected.labels[0] and uncertain == expected.uncertain[0])


def _open_showing(file: Path, joints: Sequence[str]) -> onnxruntime.InferenceSession:
    """With the joints that it uses as further outputs."""
    model = onnx.load_from_string(file.read_bytes())
    used = {name for node in model.graph.node for name in node.input}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in joints if name in used)
    return onnxruntime.InferenceSession(model.SerializeToString(), None, ["CPUExecutionProvider"])


def _difference(found: Tensor, expected: Tensor) -> Tensor:
    """As a share of what is expected."""
    return (found - expected).norm() / (expected.norm() + 1e-9)


def _require(stage: str, agrees: Tensor) -> None:
    if not agrees:
        raise GcplError(
            f"The ONNX file differs from `predict` in its {stage}, so it was not written. Upgrade "
            "torch, onnxscript and onnxruntime, or use --share."
        )
