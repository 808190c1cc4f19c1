"""The settings and defaults of the feature backbone."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from gcpl_med.backbones.features.denoiser import FeatureDenoiser
from gcpl_med.backbones.features.encoder import FeatureEncoder
from gcpl_med.backbones.features.int8_check import int8_fault
from gcpl_med.backbones.features.migration import upgrade_state
from gcpl_med.backbones.features.model_files import LARGEST, SMALLEST, locate_encoder, model_input
from gcpl_med.backbones.loader import LatentLoader
from gcpl_med.backbones.protocols import BackboneParts
from gcpl_med.backbones.settings import Settings
from gcpl_med.backbones.weights import Weights
from gcpl_med.images.reader import ImageSource
from gcpl_med.progress import log

MANY_CLASSES, _CLASS_STEPS = 16, 6000
WEIGHTS = "facebook/dinov2-small"
# By this they are known in a folder too.
_WEIGHTS_CHECKSUM = "109d1235347f54b380038b758da43382bf3a8e4c5bea6b32990b7457f304b32b"


class FeatureSettings(Settings, frozen=True):
    usual_baselines = (
        "plain_probe",
        "probe",
        "whitened_probe",
        "ridge",
        "class_mean",
        "propagation",
    )

    feature_size: int | None = Field(default=None, ge=SMALLEST, le=LARGEST)
    default_feature_size: int = Field(default=154, ge=SMALLEST, le=LARGEST)
    feature_depth: int | None = Field(default=None, ge=1)
    leading_tokens: int | None = Field(default=None, ge=0)
    left_out_share: float = Field(default=1, ge=0, le=1)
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
            "beta": 0.1,
            "tau": 0.15,
            "rivals": 11,
            "draws": 2,
            "antithetic": True,
            "error_rate": 0.0,
            "folds": 4,
        }

    def open(self, device: torch.device) -> BackboneParts:
        weights = locate_encoder(self.weights, self.revision)
        encoder = self._encoder(weights, self.precision, device)
        is_new_choice = not self.checksum and self.feature_size and not self._is_default(weights)
        if is_new_choice and encoder.size != (own := model_input(weights.folder).size):
            log.info(f"feature_size runs the encoder at {encoder.size} px; its own is {own} px.")
        return BackboneParts(weights, encoder, FeatureDenoiser(encoder, self.left_out_share))

    def for_classes(self, classes: int) -> dict[str, Any]:
        """Work grows with the square of the classes, so many get fewer and gentler steps."""
        if classes <= MANY_CLASSES:
            return {}
        batch_size = max(self.batch_size * MANY_CLASSES**2 // classes**2, 1)
        return {
            "batch_size": batch_size,
            "learning_rate": self.learning_rate * batch_size / self.batch_size,
            "steps": min(self.steps, math.ceil(_CLASS_STEPS / classes)),
        }

    def filled_in(self, weights: Weights) -> Self:
        return super().filled_in(weights).model_copy(update={"feature_size": self._size(weights)})

    def precision_fault(self, loader: LatentLoader, images: Sequence[ImageSource]) -> str | None:
        if self.precision == "fp32":
            return None
        weights, cpu = locate_encoder(self.weights, self.revision), torch.device("cpu")
        if self._is_default(weights):  # its accuracy in int8 is measured, in docs/results.md
            images = ()
        rounded, exact = (self._encoder(weights, precision, cpu) for precision in ("int8", "fp32"))
        return int8_fault(rounded, exact, loader, images)

    def upgrade(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return upgrade_state(state)

    def _is_default(self, weights: Weights) -> bool:
        return self.weights == WEIGHTS or weights.checksum == _WEIGHTS_CHECKSUM

    def _size(self, weights: Weights) -> int:
        if self.feature_size:
            return self.feature_size
        if self._is_default(weights):
            return self.default_feature_size
        return min(max(model_input(weights.folder).size, SMALLEST), LARGEST)

    def _encoder(self, weights: Weights, precision: str, device: torch.device) -> FeatureEncoder:
        size, depth = self._size(weights), self.feature_depth
        return FeatureEncoder(weights, size, precision, device, depth, self.leading_tokens)

    @model_validator(mode="after")
    def _needs_no_words(self) -> Self:
        if self.preset:
            raise ValueError("the paper's recipe is for the sd backbone; drop --backbone")
        if self.vectors > 1:
            raise ValueError("several vectors a class need the sd backbone")
        return self
