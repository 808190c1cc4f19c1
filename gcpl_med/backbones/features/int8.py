"""A network in int8, on ONNX Runtime's CPU kernels."""

import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gcpl_med.disk import fault_of, scratch_folder
from gcpl_med.errors import GcplError
from gcpl_med.files import CACHE_FIX, cache_dir
from gcpl_med.progress import log


class Int8Network:
    def __init__(self, model: bytes) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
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


def convert(network: nn.Module, size: int, precision: str) -> bytes:
    from onnxruntime.quantization import quantize_dynamic

    log.info(f"Converting the encoder to ONNX in {precision}; this is done once.")
    example = (torch.zeros(1, 3, size, size),)
    with (
        warnings.catch_warnings(action="ignore"),
        scratch_folder(cache_dir(), CACHE_FIX) as scratch,
    ):
        path = str(scratch / "encoder.onnx")
        logging.disable(logging.WARNING)
        try:
            torch.onnx.export(network, example, path, input_names=["pixels"], dynamo=False)
            if precision == "int8":
                # Seven-bit weights: eight overflow on processors without VNNI.
                quantize_dynamic(path, path, ["MatMul"], per_channel=True, reduce_range=True)
        except (RuntimeError, ValueError) as error:
            if fault_of(error):
                raise
            raise GcplError(
                f"This encoder has no int8 form at {size} px ({str(error).splitlines()[0]}). "
                "Try --set precision=fp32 or feature_size=224."
            ) from error
        finally:
            logging.disable(logging.NOTSET)
        return Path(path).read_bytes()
