"""A frozen vision model as an Encoder."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gcpl_med import cache
from gcpl_med.backbones.features.int8 import Int8Network, convert
from gcpl_med.backbones.features.latent import Layout, pack
from gcpl_med.backbones.features.network import FeatureNetwork, checked_network
from gcpl_med.backbones.weights import Weights, read_config
from gcpl_med.hashing import digest
from gcpl_med.images.transforms import resize

FILES = ("config.json", "preprocessor_config.json", "model*.safetensors*")
_FORMAT = 2  # raise it when the network gives other values for the same picture


class FeatureEncoder:
    """In int8 it runs on ONNX Runtime's CPU kernels, and in fp32 on torch."""

    batch_size = 64

    def __init__(
        self,
        weights: Weights,
        size: int,
        precision: str,
        device: torch.device,
        depth: int | None = None,
    ) -> None:
        self.depth = depth
        self.folder, self.precision, self.device = weights.folder, precision, device
        config = read_config(self.folder, "config.json")
        patch = config.get("vision_config", config).get("patch_size", 1)
        self.finest = max(round(size / patch), 2)
        self.size = patch * self.finest
        processor = read_config(self.folder, "preprocessor_config.json")
        self.mean = torch.tensor(processor.get("image_mean", 0.0)).view(-1, 1, 1)
        self.std = torch.tensor(processor.get("image_std", 1.0)).view(-1, 1, 1)
        self.identity = digest("features", _FORMAT, weights.checksum, self.size, precision, depth)

    def __getstate__(self) -> dict[str, Any]:
        """For pickling and copying. The model is opened again when it is needed."""
        return {name: value for name, value in vars(self).items() if name != "_network"}

    @cached_property
    def layout(self) -> Layout:
        """Cached, so that work on cached latents never opens the model."""
        key = digest(self.identity, "layout")
        (sizes,) = cache.remember([key], lambda _: torch.tensor([self._load().layout(self.size)]))
        return Layout(*sizes.tolist())

    def prepare(self, picture: Tensor) -> Tensor:
        return (resize(picture, self.size) - self.mean) / self.std

    @torch.no_grad()
    def encode(self, batch: Tensor) -> Tensor:
        statistics, patches = self._network(batch, slice(2))
        return pack(statistics.cpu(), patches.cpu())

    @torch.no_grad()
    def patches(self, pictures: Iterable[Tensor]) -> list[Tensor]:
        """[B, D, h, w] at each depth. They are too large to cache."""
        batch = torch.stack([*map(self.prepare, pictures)])
        return [grid.cpu() for grid in self._network(batch, slice(2, None))]

    def graph(self) -> bytes:
        """The network as an ONNX model, in this precision, for any processor.

        It takes `pixels`, one prepared picture as [1, 3, S, S]. Its first two outputs are the
        statistics and the sketches.
        """
        cached = cache.CachedFile("encoder", self.identity)
        if not (model := cached.read()):
            cached.write(model := convert(self._load(), self.size, self.precision))
        return model

    @cached_property
    def _network(self) -> Callable[[Tensor, slice], Sequence[Tensor]]:
        if self.precision == "int8":
            return Int8Network(self.graph())
        network = self._load().to(self.device)
        return lambda batch, wanted: network(batch.to(self.device))[wanted]

    def _load(self) -> FeatureNetwork:
        return checked_network(self.folder, self.size, self.finest, self.depth)
