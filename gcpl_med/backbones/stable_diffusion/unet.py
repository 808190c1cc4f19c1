"""diffusers' UNet, rewired so that K classes share the work that does not depend on the class."""

from pathlib import Path
from typing import Any

import torch
from diffusers import UNet2DConditionModel
from diffusers.models.attention import BasicTransformerBlock
from torch import Tensor, nn

from gcpl_med.backbones.stable_diffusion.compiling import Compiler
from gcpl_med.backbones.stable_diffusion.files import load_network


class _Once(nn.Module):
    """Runs a layer on one of every `repeats` equal rows."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer, self.repeats = layer, 1

    def forward(self, *inputs: Tensor, **options: Any) -> Tensor:
        output = self.layer(*(x[:: self.repeats] for x in inputs), **options)
        return output if self.repeats == 1 else output.repeat_interleave(self.repeats, 0)


class _Columns(nn.Module):
    """Stands in for a key or value projection, whose result comes with the condition."""

    columns: Tensor

    def __init__(self, columns: Tensor) -> None:
        super().__init__()
        self.register_buffer("columns", columns)  # not two integers, which would be compiled in

    def forward(self, keys_and_values: Tensor) -> Tensor:
        return keys_and_values.index_select(-1, self.columns)


class SharedUNet:
    """Each class's keys and values are computed once, and each image's stem once."""

    def __init__(
        self, folder: Path, dtype: torch.dtype, device: torch.device, compiler: Compiler | None
    ) -> None:
        self.dtype = dtype
        self.unet = load_network(UNet2DConditionModel, folder, "unet", device, torch_dtype=dtype)
        self.unet.to(memory_format=torch.channels_last)
        blocks: list[Any] = [m for m in self.unet.modules() if isinstance(m, BasicTransformerBlock)]

        weights: list[Tensor] = []
        for block in blocks:
            for name in ("to_k", "to_v"):
                start, weight = sum(map(len, weights)), getattr(block.attn2, name).weight
                columns = torch.arange(start, start + len(weight), device=device)
                setattr(block.attn2, name, _Columns(columns))
                weights.append(weight)
        self.projection = torch.cat(weights)

        resnets = self.unet.down_blocks[0].resnets
        resnets[0], blocks[0].attn1 = self.stem = _Once(resnets[0]), _Once(blocks[0].attn1)
        if compiler:
            # The repeated blocks compile in seconds, where the whole UNet takes minutes.
            compiler.compile(blocks[1:])

    def keys_and_values(self, text: Tensor) -> Tensor:
        return text.to(self.dtype) @ self.projection.T

    def __call__(self, noisy: Tensor, t: Tensor, keys_and_values: Tensor) -> Tensor:
        """The UNet's output in fp32, [B, K, ...], under [B, K, length, width] conditions."""
        batch, classes = keys_and_values.shape[:2]
        for layer in self.stem:
            layer.repeats = classes
        sample = noisy.to(self.dtype).repeat_interleave(classes, 0)
        sample = sample.contiguous(memory_format=torch.channels_last)
        output = self.unet(sample, t.repeat_interleave(classes), keys_and_values.flatten(0, 1))
        return output.sample.float().unflatten(0, (batch, classes))
