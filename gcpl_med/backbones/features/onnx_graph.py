"""A network as an ONNX model, with its products in int8 or fp32."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxruntime.quantization import quantize_dynamic
from onnxscript.rewriter import pattern, rewrite

from gcpl_med.backbones.features.network import FeatureNetwork
from gcpl_med.backbones.features.session import NoGraphError, Session
from gcpl_med.disk import fault_of, scratch_folder
from gcpl_med.files import CACHE_FIX, cache_dir
from gcpl_med.progress import log

OPSET = 23  # the first with Attention
MAX_BYTES = 2**31  # of one ONNX file

_SWAP_HEADS_AND_TOKENS = [0, 2, 1, 3]


def convert(network: FeatureNetwork, size: int, precision: str) -> bytes:
    """The model has only standard operators, and nothing that is particular to this machine."""
    if sum(weight.nbytes for weight in network.parameters()) >= MAX_BYTES:
        raise NoGraphError("its weights are over 2 GiB")
    log.info(f"Converting the encoder to ONNX in {precision}; this is done once.")
    blank = torch.zeros(1, 3, size, size)
    with scratch_folder(cache_dir(), CACHE_FIX) as scratch, _quietly():
        try:
            _write(_export(network, blank), precision, path := scratch / "encoder.onnx")
            Session(content := path.read_bytes())(blank, slice(None))
        except Exception as error:  # a model's own code runs, and the three libraries share no base
            if fault_of(error):
                raise
            raise NoGraphError(f"its conversion failed with {_first_line(error)}") from error
    return content


def _export(network: FeatureNetwork, example: torch.Tensor) -> ir.Model:
    program = torch.export.export(network, (example,), strict=False)
    exported: Any = torch.onnx.export(
        program, input_names=["pixels"], opset_version=OPSET, verbose=False
    )
    rule = pattern.RewriteRule(_attention_by_head, _attention_in_place, _sees_every_token)
    return rewrite(exported.model, [rule])


def _write(model: ir.Model, precision: str, path: Path) -> None:
    products = [*_products_worth_rounding(model.graph)]
    ClearMetadataAndDocStringPass()(model)  # it has stack traces, with local paths
    ir.save(model, path)
    if precision == "int8" and products:
        # Seven-bit weights: eight overflow on processors without VNNI.
        options = {"per_channel": True, "reduce_range": True, "nodes_to_quantize": products}
        quantize_dynamic(path, path, ["MatMul"], **options)


def _products_worth_rounding(graph: ir.Graph) -> Iterator[str | None]:
    """Not those of constants, which are computed once, nor the sketches', which are small."""
    of_the_picture = set(graph.inputs)
    for node in graph:
        if of_the_picture.intersection(node.inputs):
            of_the_picture.update(node.outputs)
            is_the_models_own = "/model: " in node.metadata_props.get("namespace", "")
            if is_the_models_own and node.op_type == "MatMul":
                yield node.name


def _attention_by_head(op: Any, query: Any, key: Any, value: Any) -> Any:
    """As torch writes it, with a copy of each tensor to sort it by head, and one to sort back."""
    by_head = [
        op.Transpose(
            op.Reshape(tokens, pattern.ANY_VALUE),
            perm=_SWAP_HEADS_AND_TOKENS,
            _outputs=[f"{name}_by_head"],
        )
        for name, tokens in {"query": query, "key": key, "value": value}.items()
    ]
    mask = pattern.Var("mask", can_match_none=True)
    mixed = op.Attention(*by_head, mask, _outputs=["mixed"])
    by_token = op.Transpose(mixed, perm=_SWAP_HEADS_AND_TOKENS)
    return op.Reshape(by_token, pattern.ANY_VALUE, _outputs=["result"])


def _sees_every_token(_: Any, mask: ir.Value | None, **found: ir.Value) -> bool:
    """Also that all are [1, tokens, width], which is what the other form takes and gives."""
    shapes = [found[name].shape for name in ("query", "key", "value", "result")]
    if not all(shape and shape.rank() == 3 and shape == shapes[0] for shape in shapes):
        return False
    if mask is None:
        return True
    seen = mask.const_value
    return seen is not None and seen.dtype == ir.DataType.BOOL and bool(seen.numpy().all())


def _attention_in_place(op: Any, query: Any, key: Any, value: Any, mixed: Any, **_: Any) -> Any:
    """The same numbers, without the copies."""
    heads = mixed.shape[1]
    options = mixed.producer().attributes
    return op.Attention(query, key, value, q_num_heads=heads, kv_num_heads=heads, **options)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter prints whole graphs when it fails."""
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _first_line(error: BaseException) -> str:
    """Of the first cause. The exporter wraps it in pages of advice."""
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]
