"""torch.compile as an option: whatever goes wrong with it, the work goes on."""

from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from gcpl_med.backbones.memory import is_out_of_memory
from gcpl_med.progress import log

# Blocks of one class share a limit, 8 by default. Each width needs its own graphs: with and
# without gradients, and for a batch of one or of more. Stable Diffusion's layout takes 24.
_MAX_GRAPHS = 256


def can_compile(device: torch.device) -> bool:
    """It takes Triton, and an Ampere GPU or later."""
    has_triton = device.type == "cuda" and find_spec("triton") is not None
    return has_triton and torch.cuda.get_device_capability(device) >= (8, 0)


class Compiler:
    """Compiles blocks as they are first called. After one failure, all run as they are written."""

    def __init__(self) -> None:
        self.failed = False

    def compile(self, blocks: Iterable[nn.Module]) -> None:
        for block in blocks:
            compiled = torch.compile(block.forward, dynamic=True)
            block.forward = partial(self._call, compiled, block.forward)

    def _call(self, compiled: Any, plain: Any, *inputs: Any, **options: Any) -> Any:
        if not self.failed:
            try:
                with (
                    torch._dynamo.config.patch(recompile_limit=_MAX_GRAPHS),
                    # Otherwise the backward pass would compile later, where nothing can fall back.
                    torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
                ):
                    return compiled(*inputs, **options)
            except Exception as error:  # from Dynamo, Triton or gcc; a real fault recurs below
                if is_out_of_memory(error):
                    raise
                self.failed = True
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                log.warning(
                    f"Going on without torch.compile, which failed ({cause}). It needs gcc and "
                    "Python's headers (Python.h). With --set compile=false it is not tried."
                )
        return plain(*inputs, **options)
