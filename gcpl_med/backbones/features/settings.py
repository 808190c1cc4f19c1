"""The settings and defaults of the feature backbone."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from gcpl_med.backbones.features.denoiser import FeatureDenoiser
from gcpl_med.backbones.features.encoder import FILES, FeatureEncoder
from gcpl_med.backbones.features.migration import upgrade_state
from gcpl_med.backbones.protocols import BackboneParts
from gcpl_med.backbones.settings import Settings
from gcpl_med.backbones.weights import locate

WEIGHTS = "facebook/dinov2-small"


class FeatureSettings(Settings, frozen=True):
    usual_baselines = (
        "plain_probe",
        "probe",
        "whitened_probe",
        "ridge",
        "class_mean",
        "propagation",
    )

    feature_size: int = Field(default=154, ge=28, le=1024)
    feature_depth: int | None = Field(default=None, ge=1)
    precision: Literal["int8", "fp32"]

    @classmethod
    def defaults(cls, given: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
        return {
            "method": "discriminative",
            "weights": WEIGHTS,
            "precision": "fp32" if device.type == "cuda" else "int8",
            "views": 6,
            "max_unlabeled": 4000,
            "steps": 60,
            "batch_size": 48,
            "learning_rate": 0.15,
            "lr_schedule": "cosine",
            "weight_decay": 0.0,
            "beta": 3.0,
            "tau": 0.15,
            "rivals": 11,
            "draws": 2,
            "antithetic": True,
            "error_rate": 0.0,
            "folds": 4,
        }

    def open(self, device: torch.device) -> BackboneParts:
        weights = locate(self.weights, self.revision, FILES)
        encoder = FeatureEncoder(
            weights, self.feature_size, self.precision, device, self.feature_depth
        )
        return BackboneParts(weights, encoder, FeatureDenoiser(encoder))

    def upgrade(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return upgrade_state(state)

    @model_validator(mode="after")
    def _needs_no_words(self) -> Self:
        if self.preset:
            raise ValueError("the paper's recipe is for the sd backbone; drop --backbone")
        if self.vectors > 1:
            raise ValueError("several vectors a class need the sd backbone")
        return self
