"""A frozen vision model as an Encoder."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from gcpl_med import cache
from gcpl_med.backbones.features.latent import Layout, pack
from gcpl_med.backbones.features.model_files import model_input
from gcpl_med.backbones.features.network import FeatureNetwork, Reading, checked_network
from gcpl_med.backbones.features.session import Session
from gcpl_med.backbones.memory import MemoryLimit
from gcpl_med.backbones.weights import Weights
from gcpl_med.hashing import digest
from gcpl_med.images.transforms import resize

_FORMAT = 3  # raise it when the network gives other values for the same picture
_PIXELS_AT_ONCE = 32 * 224**2  # in fp32, where every block's output is held in memory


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
        leading_tokens: int | None = None,
    ) -> None:
        self.folder, self.precision, self.device = weights.folder, precision, device
        expected = model_input(self.folder)
        finest = max(round(size / expected.patch), 2)
        self.size = expected.patch * finest
        self.reading = Reading(self.size, finest, depth, leading_tokens)
        self.mean = torch.tensor(expected.mean).view(3, 1, 1)
        self.std = torch.tensor(expected.std).view(3, 1, 1)
        self.identity = digest("features", _FORMAT, weights.checksum, *self.reading, precision)

    def __getstate__(self) -> dict[str, Any]:
        """For pickling and copying. The model is opened again when it is needed."""
        return {name: value for name, value in vars(self).items() if name != "_network"}

    @cached_property
    def layout(self) -> Layout:
        """Cached, so that work on cached latents never opens the model."""
        key = digest(self.identity, "layout")
        (sizes,) = cache.remember([key], lambda _: torch.tensor([self._load().layout()]))
        return Layout(*sizes.tolist())

    def prepare(self, picture: Tensor) -> Tensor:
        return (resize(picture, self.size) - self.mean) / self.std

    @torch.no_grad()
    def encode(self, batch: Tensor) -> Tensor:
        return pack(*self._network(batch, slice(2)))

    @torch.no_grad()
    def patches(self, pictures: Iterable[Tensor]) -> list[Tensor]:
        """[B, D, h, w] at each depth. They are too large to cache."""
        batch = torch.stack([*map(self.prepare, pictures)])
        return [grid.permute(0, 3, 1, 2) for grid in self._network(batch, slice(2, None))]

    def graph(self) -> bytes:
        """The network as an ONNX model, in this precision, for any processor.

        It takes `pixels`, one prepared picture as [1, 3, S, S]. Its first two outputs are the
        statistics and the sketches.
        """
        cached = cache.CachedFile("encoder", self.identity)
        if not (model := cached.read()):
            from gcpl_med.backbones.features.onnx_graph import convert  # slow to import

            cached.write(model := convert(self._load(), self.size, self.precision))
        return model

    @cached_property
    def _network(self) -> Callable[[Tensor, slice], Sequence[Tensor]]:
        if self.precision == "int8":
            return Session(self.graph())
        network = self._load().to(self.device)

        memory, most = MemoryLimit("encoding"), max(_PIXELS_AT_ONCE // self.size**2, 1)

        def in_parts(batch: Tensor, wanted: slice, size: int) -> list[Tensor]:
            outputs = [network(part.to(self.device))[wanted] for part in batch.split(size)]
            return [torch.cat(output).cpu() for output in zip(*outputs, strict=True)]

        return lambda batch, wanted: memory.attempt(partial(in_parts, batch, wanted), most)

    def _load(self) -> FeatureNetwork:
        return checked_network(self.folder, self.reading)
