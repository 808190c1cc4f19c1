"""Join the encoder's own ONNX model and the parts around it into one."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import onnx
import onnx_ir
from onnx import compose
from onnx_ir.passes import common as passes

from gcpl_med.backbones.features.denoiser import FeatureDenoiser
from gcpl_med.backbones.features.onnx_graph import MAX_BYTES
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.errors import GcplError
from gcpl_med.jobs.portable.parts import after_encoder, before_encoder


class Assembly(NamedTuple):
    model: onnx.ModelProto
    joints: list[str]  # its names for the encoder's pixels, statistics and sketches


def assemble(model: FittedClassifier, metadata: Mapping[str, str]) -> Assembly:
    denoiser = model.denoiser
    assert isinstance(denoiser, FeatureDenoiser)
    encoder = onnx.load_from_string(denoiser.encoder.graph())
    del encoder.graph.output[2:]
    before = before_encoder(model.backbone.loader)
    parts = [*before, encoder, after_encoder(model, denoiser)]
    _check_size(parts)
    _make_compatible(parts)
    joints = [value.name for value in (*before[-1].graph.output, *encoder.graph.output)]
    whole = _tidied(reduce(_feed, parts))
    whole.graph.name = whole.producer_name = "gcpl-med"
    whole.producer_version = metadata["gcpl_med_version"]
    onnx.helper.set_model_props(whole, dict(metadata))
    return Assembly(whole, joints)


def _check_size(parts: Sequence[onnx.ModelProto]) -> None:
    if (size := sum(part.ByteSize() for part in parts)) >= MAX_BYTES:
        raise GcplError(
            f"The ONNX file would take {size / 2**30:.1f} GiB, and the format's limit is 2 GiB. "
            "Train with smaller --weights, or use --share."
        )


def _make_compatible(parts: Sequence[onnx.ModelProto]) -> None:
    """One version, and no name twice. The first input and the last outputs keep theirs."""
    version = max(part.ir_version for part in parts)
    for place, part in enumerate(parts):
        part.ir_version = version
        del part.metadata_props[:]
        del part.graph.value_info[:]  # each part has its own "height" and "width"
        compose.add_prefix(
            part,
            f"{place}/",
            rename_inputs=part is not parts[0],
            rename_outputs=part is not parts[-1],
            inplace=True,
        )


def _feed(first: onnx.ModelProto, second: onnx.ModelProto) -> onnx.ModelProto:
    ends = zip(first.graph.output, second.graph.input, strict=True)
    return compose.merge_models(first, second, [(out.name, into.name) for out, into in ends])


def _tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without unused steps, or the exporter's notes, whose stack traces hold local paths."""
    editable = onnx_ir.from_proto(model)
    passes.RemoveUnusedNodesPass()(editable)
    passes.RemoveUnusedOpsetsPass()(editable)
    passes.ClearMetadataAndDocStringPass()(editable)
    for value in (*editable.graph.inputs, *editable.graph.outputs):
        value.metadata_props.clear()
    editable.doc_string = None
    tidy = onnx_ir.to_proto(editable)
    del tidy.graph.value_info[:]
    return tidy
