"""An encoder's ONNX model on ONNX Runtime's CPU kernels."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from gcpl_med.errors import GcplError

_ONLY_FATAL_MESSAGES = 4  # the others are raised too, or are of no use to a user


class NoGraphError(GcplError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The encoder cannot be written as ONNX, which int8 and exports need: {reason}. "
            "It can still train and predict with --set precision=fp32."
        )
        self.reason = reason


class Session:
    def __init__(self, model: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _ONLY_FATAL_MESSAGES
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def __call__(self, batch: Tensor, wanted: slice) -> list[Tensor]:
        """Some of the network's outputs."""
        names = [output.name for output in self.session.get_outputs()[wanted]]
        # One image a call: activations are scaled over a whole call, and an image's features
        # must not depend on its neighbours. One image a core is also the fastest.
        images = batch.contiguous().numpy()[:, None]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            rows = pool.map(lambda image: self.session.run(names, {"pixels": image}), images)
            return [torch.from_numpy(np.concatenate(output)) for output in zip(*rows, strict=True)]
