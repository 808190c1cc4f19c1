"""The VAE. Its posterior is cached, so training samples from it without encoding again."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gcpl_med.backbones.memory import MemoryLimit
from gcpl_med.backbones.stable_diffusion.files import load_network
from gcpl_med.backbones.weights import Weights, read_config
from gcpl_med.errors import GcplError
from gcpl_med.hashing import digest
from gcpl_med.images.transforms import resize


class VaeEncoder:
    def __init__(self, weights: Weights, size: int | None, device: torch.device) -> None:
        self.folder, self.device = weights.folder, device
        stride = 2 ** (len(read_config(self.folder, "vae/config.json")["block_out_channels"]) - 1)
        self.stride = stride
        self.size = size or stride * read_config(self.folder, "unet/config.json")["sample_size"]
        if self.size % stride:
            raise GcplError(f"`sd_size` must be a multiple of {stride} for this model, not {size}.")
        self.batch_size = max((4 if device.type == "cuda" else 1) * 512**2 // self.size**2, 1)
        self.identity = digest("vae", weights.checksum, self.size)
        self._encoding, self._decoding = MemoryLimit("encoding"), MemoryLimit("decoding")

    @cached_property
    def vae(self) -> Any:
        from diffusers import AutoencoderKL

        return load_network(
            AutoencoderKL, self.folder, "vae", self.device, torch_dtype=torch.float32
        )

    def prepare(self, picture: Tensor) -> Tensor:
        return resize(picture, self.size) * 2 - 1

    @torch.no_grad()
    def encode(self, batch: Tensor) -> Tensor:
        """[B, 2, 4, h, w]: the posterior's mean and deviation, at the UNet's scale."""
        return self._encoding.by_rows(self._encode, batch, self.batch_size)

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        """[B, 3, S, S] pictures with values from 0 to 1, of [B, 4, h, w] at the UNet's scale."""
        return self._decoding.by_rows(self._decode, latents, self.batch_size)

    def _encode(self, pixels: Tensor) -> Tensor:
        posterior = self.vae.encode(pixels.to(self.device)).latent_dist
        moments = torch.stack([posterior.mean, posterior.std], 1)
        return (moments * self.vae.config.scaling_factor).cpu()

    def _decode(self, latents: Tensor) -> Tensor:
        pixels = self.vae.decode(latents / self.vae.config.scaling_factor).sample
        return (pixels.cpu() / 2 + 0.5).clamp(0, 1)
