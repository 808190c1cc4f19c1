"""Every setting of a run, with the defaults of each backbone and of the published recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import BaseModel, Field, ValidationError, model_validator

from gcpl_med.data.cards import Card
from gcpl_med.devices import has_bf16
from gcpl_med.errors import GcplError, unknown

METHODS = ("gcpl", "compl", "discriminative")
SD_WEIGHTS = "CompVis/stable-diffusion-v1-4"


class Settings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The defaults here are those of `features`. docs/settings.md explains each setting."""

    backbone: Literal["features", "sd"] = "features"
    method: Literal["gcpl", "compl", "discriminative"] = "discriminative"
    preset: Literal["paper"] | None = None
    seed: int = 0

    weights: str = "facebook/dinov2-small"
    revision: str | None = None
    checksum: str | None = None
    feature_size: int = Field(default=154, ge=28, le=1024)
    sd_size: int | None = Field(default=None, ge=8, le=2048)
    precision: Literal["int8", "fp32", "bf16"] = "int8"
    scoring_precision: Literal["fp32", "fp16", "bf16"] = "fp32"
    tf32: bool = True
    compile: bool = True

    mpp: float | None = Field(default=None, gt=0)
    views: int = Field(default=6, ge=1, le=64)
    max_unlabeled: int = Field(default=4000, ge=0)
    template: str = Field(default="{}", pattern=r"^[^{}]*\{\}[^{}]*$")
    initializer: str = Field(default="image", pattern=r"\S")
    vectors: int = Field(default=1, ge=1)
    start: Literal["default", "shared"] = "default"

    steps: int = Field(default=60, ge=0)
    batch_size: int = Field(default=48, ge=1)
    learning_rate: float = Field(default=0.15, gt=0)
    lr_schedule: Literal["constant", "cosine"] = "cosine"
    weight_decay: float = Field(default=0.0, ge=0)
    compl_lambda: float = Field(default=0.005, ge=0)
    compl_classes: int | None = Field(default=None, ge=2)
    beta: float = Field(default=3.0, ge=0)
    tau: float = Field(default=0.15, gt=0)
    rivals: int = Field(default=11, ge=1)

    norm: Literal["l2", "l1"] = "l2"
    draws: int = Field(default=2, ge=1, le=10_000)
    first_draws: int = Field(default=50, ge=1)
    finalists: int = Field(default=5, ge=1)
    antithetic: bool = True
    error_rate: float = Field(default=0.0, ge=0, lt=0.5)
    folds: int = Field(default=4, ge=0)
    min_confidence: float = Field(default=0.6, ge=0, le=1)

    @model_validator(mode="after")
    def _suits_the_backbone(self) -> Self:
        if self.precision == ("bf16" if self.backbone == "features" else "int8"):
            raise ValueError(f"{self.backbone} has no precision {self.precision}; use fp32")
        if self.backbone == "features" and self.preset:
            raise ValueError("the paper's recipe is for the sd backbone; drop --backbone")
        if self.backbone == "features" and self.vectors > 1:
            raise ValueError("several vectors a class need the sd backbone")
        return self

    @property
    def name(self) -> str:
        return f"{self.backbone}/{self.method}"

    @property
    def weights_name(self) -> str:
        """The weights, without a local path, for what others will see."""
        return Path(self.weights).name if Path(self.weights).is_absolute() else self.weights


_SD = {
    "backbone": "sd",
    "method": "gcpl",
    "weights": SD_WEIGHTS,
    "scoring_precision": "fp16",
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
    "folds": 0,
}
_PAPER = _SD | {"precision": "fp32", "views": 2, "error_rate": 0.0}


def resolve_settings(given: Mapping[str, Any], card: Card, device: torch.device) -> Settings:
    """Fill in what was not given, from the backbone, the preset, the data set and the device."""
    defaults: dict[str, Any] = {"template": card.template, "initializer": card.initializer}
    if given.get("preset"):
        defaults |= _PAPER
    elif given.get("backbone") == "sd":
        defaults |= _SD | {"precision": "bf16" if has_bf16(device) else "fp32"}
    elif device.type == "cuda":
        defaults["precision"] = "fp32"
    values = {**defaults, **given}
    if (weights := values.get("weights")) and Path(weights).is_dir():
        values["weights"] = str(Path(weights).resolve())
    return checked_settings(values)


def checked_settings(values: Mapping[str, Any]) -> Settings:
    for key in values.keys() - Settings.model_fields.keys():
        raise unknown("setting", key, Settings.model_fields)
    try:
        return Settings(**values)
    except ValidationError as error:
        first = error.errors()[0]
        which = f"{first['loc'][0]}={first['input']!r}" if first["loc"] else "combination"
        reason = first["msg"].removeprefix("Value error, ")
        raise GcplError(f"Invalid setting {which}: {reason}.") from None
