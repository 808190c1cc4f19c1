"""Record tensor code as an ONNX model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn

from gcpl_med.backbones.features.onnx_graph import OPSET, quietly


class _Calling(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, inputs: list[Tensor]) -> Any:
        return self.function(*inputs)


def trace(
    function: Callable[..., Any],
    examples: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[int, str] | None = None,
) -> onnx.ModelProto:
    """`examples` names the inputs. Their `free_axes` may have any length."""
    inputs = [*examples.values()]
    with torch.no_grad(), quietly():
        function(*inputs)  # what it caches must hold real tensors, not the exporter's
        program = torch.onnx.export(
            _Calling(function).eval(),
            (inputs,),
            input_names=[*examples],
            output_names=outputs,
            dynamic_shapes=([free_axes] * len(inputs),) if free_axes else None,
            opset_version=OPSET,
            optimize=False,  # its rewriting takes the 1e-9 that guards a division for zero
            verbose=False,
        )
        assert program
        optimizer.fold_constants(program.model)
        optimizer.remove_unused_nodes(program.model)
    return program.model_proto
