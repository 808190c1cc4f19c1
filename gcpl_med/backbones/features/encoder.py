"""A transformers image encoder, read at several depths."""

import inspect
import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gcpl_med.backbones.weights import Weights, load_frozen, read_config
from gcpl_med.errors import GcplError
from gcpl_med.files import atomic, cache_dir
from gcpl_med.images.transforms import resize
from gcpl_med.progress import log
from gcpl_med.store import digest

FILES = ("config.json", "preprocessor_config.json", "model*.safetensors*")
DEPTHS = 6


class LayerStatistics(nn.Module):
    """The first token, and the mean and deviation of the others, at evenly spaced depths."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoModel

        super().__init__()
        options = {
            "trust_remote_code": False,
            "attn_implementation": "eager",
            "dtype": torch.float32,
        }
        model = load_frozen(AutoModel, folder, torch.device("cpu"), **options)
        self.model = getattr(model, "vision_model", model)
        resizable = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        layers = self.model(pixels, output_hidden_states=True, **self.options).hidden_states
        depths = {-(-(len(layers) - 1) * step // DEPTHS) for step in range(1, DEPTHS + 1)}
        statistics = []
        for depth in sorted(depths):
            if (layer := layers[depth]).ndim == 4:  # a convolutional map has no class token
                patches = layer.flatten(2).transpose(1, 2)
                summary = patches.amax(1)
            else:
                summary, patches = layer[:, 0], layer[:, 1:]
            statistics += [summary, patches.mean(1), patches.std(1)]
        return torch.cat(statistics, 1)


class FeatureEncoder:
    """In int8 it runs on ONNX Runtime's CPU kernels, and in fp32 on torch."""

    batch_size = 64

    def __init__(self, weights: Weights, size: int, precision: str, device: torch.device) -> None:
        self.folder, self.precision, self.device = weights.folder, precision, device
        config = read_config(self.folder, "config.json")
        patch = config.get("vision_config", config).get("patch_size", 1)
        self.size = patch * max(round(size / patch), 2)
        processor = read_config(self.folder, "preprocessor_config.json")
        self.mean = torch.tensor(processor.get("image_mean", 0.0)).view(-1, 1, 1)
        self.std = torch.tensor(processor.get("image_std", 1.0)).view(-1, 1, 1)
        self.identity = digest("features", weights.checksum, self.size, precision)

    def prepare(self, picture: Tensor) -> Tensor:
        return (resize(picture, self.size) - self.mean) / self.std

    def encode(self, batch: Tensor) -> Tensor:
        if self.precision != "int8":
            with torch.no_grad():
                return self._network(batch.to(self.device)).cpu()
        # One image a call: activations are scaled over a whole call, and an image's features
        # must not depend on its neighbours. One image a core is also the fastest.
        session, pixels = self._session, batch.contiguous().numpy()[:, None]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            rows = pool.map(lambda image: session.run(None, {"pixels": image})[0], pixels)
            return torch.from_numpy(np.concatenate(list(rows)))

    def appearance(self, latents: Tensor) -> Tensor:
        deepest = latents[:, -latents.shape[1] // DEPTHS :]
        return F.normalize(deepest[:, : deepest.shape[1] // 3], dim=1)

    @cached_property
    def _network(self) -> nn.Module:
        return LayerStatistics(self.folder).to(self.device)

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        path = cache_dir() / f"encoder-{self.identity[:16]}.onnx"
        if not path.exists():
            log.info("Converting the encoder to int8; this is done once.")
            self._convert(path)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def _convert(self, path: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        network = LayerStatistics(self.folder)
        example = (torch.zeros(1, 3, self.size, self.size),)
        with warnings.catch_warnings(action="ignore"), atomic(path) as scratch:
            logging.disable(logging.WARNING)
            try:
                torch.onnx.export(network, example, scratch, input_names=["pixels"], dynamo=False)
                # Seven-bit weights: eight overflow on processors without VNNI.
                quantize_dynamic(scratch, scratch, ["MatMul"], per_channel=True, reduce_range=True)
            except (RuntimeError, ValueError) as error:
                raise GcplError(
                    f"This encoder has no int8 form at {self.size} px "
                    f"({str(error).splitlines()[0]}). Try --set precision=fp32 or feature_size=224."
                ) from error
            finally:
                logging.disable(logging.NOTSET)
