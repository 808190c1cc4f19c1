"""Stable Diffusion as a Denoiser: a class prompt is one or more tokens in a template."""

import gc
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import torch
from diffusers import DDIMScheduler
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.backbones.memory import MemoryLimit
from gcpl_med.backbones.stable_diffusion.compiling import Compiler, can_compile
from gcpl_med.backbones.stable_diffusion.encoder import VaeEncoder
from gcpl_med.backbones.stable_diffusion.settings import StableDiffusionSettings
from gcpl_med.backbones.stable_diffusion.text import TemplateEncoder
from gcpl_med.backbones.stable_diffusion.unet import SharedUNet
from gcpl_med.backbones.weights import read_config
from gcpl_med.errors import GcplError
from gcpl_med.progress import track

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Bytes a latent pixel for one UNet call in fp32, without and with gradients. Version 1.4 keeps
# 360,000 for its backward pass. They are a first guess: parts are halved if memory runs out.
_BYTES_A_PIXEL = {False: 80_000, True: 420_000}
_CPU_BYTES = 2**31
_GUIDANCE, _SAMPLING_STEPS = 7.5, 30


class StableDiffusion:
    def __init__(self, encoder: VaeEncoder, settings: StableDiffusionSettings) -> None:
        self.encoder, self.settings, self.device = encoder, settings, encoder.device
        self.scheduler = DDIMScheduler.from_pretrained(
            encoder.folder / "scheduler", clip_sample=False
        )
        if (kind := self.scheduler.config.prediction_type) not in ("epsilon", "v_prediction"):
            raise GcplError(f"This model predicts {kind!r}; expected epsilon or v_prediction.")
        self.alphas_cumprod = self.scheduler.alphas_cumprod.to(self.device)
        self.text = TemplateEncoder(
            encoder.folder, settings.template, settings.vectors, self.device
        )
        self._unets: dict[torch.dtype, SharedUNet] = {}
        self._compiler = Compiler() if settings.compile and can_compile(self.device) else None
        self._drawing = MemoryLimit("drawing")
        if self.device.type == "cuda":
            torch.set_float32_matmul_precision("high" if settings.tf32 else "highest")
            torch.backends.cudnn.allow_tf32 = settings.tf32

    @property
    def unet(self) -> SharedUNet:
        """The UNet in the precision for training or for scoring, whichever is under way."""
        settings, training = self.settings, torch.is_grad_enabled()
        dtype = _DTYPES[settings.precision if training else settings.scoring_precision]
        if dtype == torch.float16 and self.device.type != "cuda":
            dtype = torch.float32  # CPUs emulate it, many times slower
        if dtype not in self._unets:
            if self._unets:  # there may be no room for both
                self._unets.clear()
                gc.collect()  # a compiled block refers to itself
            self._unets[dtype] = SharedUNet(self.encoder.folder, dtype, self.device, self._compiler)
        return self._unets[dtype]

    def blank_latent(self) -> Tensor:
        channels = read_config(self.encoder.folder, "vae/config.json").get("latent_channels", 4)
        side = self.encoder.size // self.encoder.stride
        return torch.zeros(2, channels, side, side)

    def trim(self, views: Tensor) -> Tensor:
        return views

    def learns_from_views(self, labelled: int, images: int, classes: int) -> bool:
        return True

    def adapt(self, latents: Tensor, views: Tensor, classes: int) -> Self:
        return self  # it comes pretrained

    def fit(self, views: Tensor, labels: Tensor, unlabelled: Tensor) -> Self:
        return self

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def with_state(self, state: dict[str, Tensor]) -> Self:
        return self

    def capacity(self) -> int:
        unet, on_cuda = self.unet, self.device.type == "cuda"
        # Total, not free memory: a resumed run must divide its batches as before.
        weights = sum(parameter.nbytes for parameter in unet.unet.parameters())
        room = torch.cuda.mem_get_info()[1] * 0.7 - weights if on_cuda else _CPU_BYTES
        pixels = (self.encoder.size // self.encoder.stride) ** 2
        each = pixels * _BYTES_A_PIXEL[torch.is_grad_enabled()] * unet.dtype.itemsize / 4
        return max(min(int(room / each), 2**18 // pixels, 256), 1)

    def clean(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        return latents[:, 0], latents[:, 1]

    def clean_views(self, views: Tensor) -> tuple[Tensor, Tensor]:
        mean, deviation = self.clean(views.flatten(0, 1))
        return mean.unflatten(0, views.shape[:2]), deviation.unflatten(0, views.shape[:2])

    def appearance(self, latents: Tensor) -> Tensor:
        """Each channel's level, spread and grain, which do not depend on where things lie."""
        mean = latents[:, 0]
        return torch.cat([mean.mean((2, 3)), mean.std((2, 3)), mean.diff().std((2, 3))], 1)

    def describe(self, latents: Tensor) -> Tensor:
        return F.normalize(self.appearance(latents))

    @torch.no_grad()
    def locate(
        self, latents: Tensor, pictures: Iterable[Tensor], gap: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """x_0 is a picture already."""
        return gap(latents[:, 0].to(self.device)).sum(1).cpu()

    def usual_temperature(self, shots: float, classes: int) -> None:
        return None

    def start_prompts(self, clean: Sequence[Tensor]) -> Tensor:
        return self.text.initial(self.settings.initializer).repeat(len(clean), 1, 1)

    def times(self, quantiles: Tensor) -> Tensor:
        exact = quantiles.cpu().double()  # Apple's GPUs have no float64
        return (exact * len(self.alphas_cumprod)).long().to(quantiles.device)

    def schedule(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        signal = self.alphas_cumprod[t]
        return signal.sqrt(), (1 - signal).sqrt(), torch.ones_like(signal)

    def condition(self, prompts: Tensor) -> Tensor:
        return self.unet.keys_and_values(self.text.with_tokens(prompts))

    def condition_on_names(self, names: Sequence[str]) -> Tensor:
        return self.unet.keys_and_values(self.text.with_names(names))

    def predict_noise(self, noisy: Tensor, t: Tensor, conditions: Tensor) -> Tensor:
        output = self.unet(noisy, t, conditions)
        if self.scheduler.config.prediction_type == "epsilon":
            return output
        alpha, sigma, _ = self.schedule(t.view(-1, 1, 1, 1, 1))
        return alpha * output + sigma * noisy[:, None]

    @torch.no_grad()
    def draw(self, prompts: Tensor, count: int, seed: int) -> Tensor:
        """DDIM with classifier-free guidance. Every class starts from the same noise."""
        shape = count, *self.blank_latent().shape[1:]
        start = torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(self.device)
        empty = self.unet.keys_and_values(self.text.empty())[0]
        self.scheduler.set_timesteps(_SAMPLING_STEPS, self.device)
        rows = []
        for condition in track(self.condition(prompts), "Drawing"):
            x, pair = start, torch.stack([empty, condition])
            for t in self.scheduler.timesteps:
                x = self.scheduler.step(self._guided(x, t, pair), t, x).prev_sample
            rows.append(self.encoder.decode(x))
        return torch.stack(rows)

    def _guided(self, x: Tensor, t: Tensor, pair: Tensor) -> Tensor:
        """The UNet's output at one t, pushed from the first condition towards the second."""
        times, pairs = t.expand(len(x)), pair.expand(len(x), -1, -1, -1)

        def output(rows: slice, columns: slice) -> Tensor:
            return self.unet(x[rows], times[rows], pairs[rows, columns])

        plain, steered = self._drawing.by_tiles(output, len(x), 2, self.capacity()).unbind(1)
        return plain + _GUIDANCE * (steered - plain)
