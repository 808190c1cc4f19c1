"""The settings and defaults of the Stable Diffusion backbone, and the published recipe."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import Field

from gcpl_med.backbones.protocols import BackboneParts
from gcpl_med.backbones.settings import Settings
from gcpl_med.backbones.stable_diffusion.files import locate_pipeline
from gcpl_med.devices import gather, has_bf16

WEIGHTS = "CompVis/stable-diffusion-v1-4"
_PAPER = {"precision": "fp32", "views": 2, "error_rate": 0.0, "folds": 0}


class StableDiffusionSettings(Settings, frozen=True):
    usual_baselines = ("zero_shot",)

    preset: Literal["paper"] | None = None
    sd_size: int | None = Field(default=None, ge=8, le=2048)
    precision: Literal["fp32", "bf16"]
    scoring_precision: Literal["fp32", "fp16", "bf16"] = "fp16"
    tf32: bool = True
    compile: bool = True

    @classmethod
    def defaults(cls, given: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
        every_card_has_bf16 = all(gather(has_bf16(device)))  # a run has one precision
        ours = {
            "method": "gcpl",
            "weights": WEIGHTS,
            "precision": "bf16" if every_card_has_bf16 else "fp32",
            "views": 4,
            "max_unlabeled": 0,
            "steps": 500,
            "batch_size": 4,
            "learning_rate": 2e-3,
            "lr_schedule": "constant",
            "weight_decay": 0.01,
            "compl_classes": 4,
            "beta": 0.01,
            "tau": 0.003,
            "rivals": 3,
            "draws": 500,
            "antithetic": False,
            "error_rate": 0.05,
            "folds": 1,  # each fold costs as much as the training itself
        }
        return ours | _PAPER if given.get("preset") else ours

    def open(self, device: torch.device) -> BackboneParts:
        weights = locate_pipeline(self.weights, self.revision)

        # Importing diffusers takes seconds, which other backbones and a refusal need not wait for.
        from gcpl_med.backbones.stable_diffusion.denoiser import StableDiffusion
        from gcpl_med.backbones.stable_diffusion.encoder import VaeEncoder

        encoder = VaeEncoder(weights, self.sd_size, device)
        return BackboneParts(weights, encoder, StableDiffusion(encoder, self))
