"""The settings that every backbone has. docs/settings.md explains each one."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import BaseModel, Field, field_validator, model_validator

from gcpl_med.backbones.loader import LatentLoader
from gcpl_med.backbones.protocols import BackboneParts
from gcpl_med.backbones.weights import Weights
from gcpl_med.images.reader import ImageSource

MAX_DRAWS_A_CLASS = 1_000_000  # 500 times the published recipe's
THRESHOLD_FOLDS = 4


class Settings(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """A backbone is a subclass, which adds its own settings and gives its defaults.

    The upper limits keep a colleague's run from exhausting the machine.
    """

    usual_baselines: ClassVar[tuple[str, ...]] = ()  # what a benchmark runs beside it

    backbone: str
    method: str
    preset: str | None = None
    seed: int = 0

    weights: str
    revision: str | None = None
    checksum: str | None = None

    mpp: float | None = Field(default=None, gt=0)
    views: int = Field(ge=1, le=64)
    max_unlabeled: int = Field(ge=0)
    template: str = Field(default="{}", pattern=r"^[^{}]*\{\}[^{}]*$")
    initializer: str = Field(default="image", pattern=r"\S")
    vectors: int = Field(default=1, ge=1, le=75)
    start: Literal["default", "shared"] = "default"

    steps: int = Field(ge=0)
    batch_size: int = Field(ge=1, le=4096)
    learning_rate: float = Field(gt=0)
    lr_schedule: Literal["constant", "cosine"]
    weight_decay: float = Field(ge=0)
    compl_lambda: float = Field(default=0.005, ge=0)
    compl_classes: int | None = Field(default=None, ge=2)
    beta: float = Field(ge=0)
    tau: float = Field(gt=0)
    rivals: int = Field(ge=1)

    norm: Literal["l2", "l1"] = "l2"
    draws: int = Field(ge=1, le=10_000)
    first_draws: int = Field(default=50, ge=1)
    finalists: int = Field(default=5, ge=1)
    antithetic: bool
    error_rate: float = Field(ge=0, lt=0.5)
    folds: int = Field(ge=0, le=100)
    min_confidence: float = Field(default=0.6, ge=0, le=1)
    sensitivity: dict[str, float] | None = None

    @classmethod
    @abstractmethod
    def defaults(cls, given: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
        """The backbone's values for what is not given. They may depend on a preset or a device."""

    @abstractmethod
    def open(self, device: torch.device) -> BackboneParts:
        """Find the weights, and build the encoder and the unfitted denoiser."""

    def for_classes(self, classes: int) -> dict[str, Any]:
        """Defaults that change together with the number of classes, unless one of them is given."""
        return {}

    def filled_in(self, weights: Weights) -> Self:
        """With what only the weights can say, so that a run stores it."""
        return self.model_copy(update={"revision": weights.revision, "checksum": weights.checksum})

    def precision_fault(self, loader: LatentLoader, images: Sequence[ImageSource]) -> str | None:
        """Why these training images need fp32 and not `precision`, if they do."""
        return None

    def upgrade(self, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Today's state of a denoiser that a run of format 1 stored."""
        return state

    @field_validator("sensitivity", mode="before")
    @classmethod
    def _one_class_and_a_share(cls, given: Any) -> dict[str, float] | None:
        """From {CLASS: S}, or from CLASS=S as a command line gives it."""
        if given is None:
            return None
        with suppress(ValueError, TypeError, AttributeError):
            ((name, share),) = [given.rsplit("=", 1)] if isinstance(given, str) else given.items()
            if 0 < float(share) < 1:
                return {str(name).strip(): float(share)}
        raise ValueError("it takes one class and a share between 0 and 1, such as MEL=0.95")

    @model_validator(mode="before")
    @classmethod
    def _a_threshold_needs_folds(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("sensitivity") and values.get("folds") in (0, 1):
            return values | {"folds": THRESHOLD_FOLDS}
        return values

    @model_validator(mode="after")
    def _training_ends(self) -> Self:
        if self.steps * self.batch_size > MAX_DRAWS_A_CLASS:
            raise ValueError(f"steps times batch_size must be at most {MAX_DRAWS_A_CLASS:,}")
        return self

    @property
    def name(self) -> str:
        return f"{self.backbone}/{self.method}"

    @property
    def weights_name(self) -> str:
        """The weights, without a local path, for what others will see."""
        return Path(self.weights).name if Path(self.weights).is_absolute() else self.weights
