"""Read the files of a run. It may be a colleague's, so it is checked data and runs no code."""

import json
import pickle
from importlib.metadata import version
from pathlib import Path
from typing import Self

import torch
from pydantic import BaseModel, Field, SerializeAsAny, field_validator, model_validator
from torch import Tensor

from gcpl_med.backbones.settings import Settings
from gcpl_med.backbones.table import checked_settings
from gcpl_med.classifier.operating_point import OperatingPoint
from gcpl_med.errors import GcplError
from gcpl_med.images.scale import Tile

FORMAT_VERSION = 3
# Formats 1 and 2 ran every block, and counted all tokens but the first as patches.
EARLIER_READING = {"feature_depth": None, "leading_tokens": 1}
BEFORE_FORMAT_3 = EARLIER_READING | {"left_out_share": 0}
MANIFEST, TENSORS = "run.json", "models/model.pt"
CONFIGS = "configs/inference.json", "configs/metadata.json"
SPLIT, DATA_FOLDER, VIEWS = "split.json", "data.json", "models/views.pt"  # these are not shared
FILES = MANIFEST, TENSORS, *CONFIGS, SPLIT, DATA_FOLDER, VIEWS


class Manifest(BaseModel, extra="forbid", allow_inf_nan=False):
    """The content of run.json."""

    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    gcpl_med_version: str = version("gcpl-med")
    dataset: str
    protocol: str
    classes: list[str] = Field(min_length=2)
    labelled: int
    smallest_class: int | None = None  # its labelled images; format 1 does not say
    unlabelled: int
    unreadable: int
    tile: Tile
    settings: SerializeAsAny[Settings]
    optimiser_steps: int
    preprocessing: list[dict]
    temperature: float = Field(gt=0)
    calibrated_on: int | None = Field(default=None, ge=0)  # held-out images; older runs do not say
    operating_point: OperatingPoint | None = None

    @field_validator("classes")
    @classmethod
    def _named_once(cls, classes: list[str]) -> list[str]:
        if len(set(classes)) < len(classes):
            raise ValueError("a class is named twice")
        return classes

    @model_validator(mode="after")
    def _threshold_has_a_class(self) -> Self:
        if self.operating_point and self.operating_point.label >= len(self.classes):
            raise ValueError("the operating point is for a class that is not there")
        return self


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise GcplError(f"{folder} is not a run: it has no {MANIFEST}. Give the --out of `train`.")
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        if (found := content["format_version"]) > FORMAT_VERSION:
            raise GcplError(f"{folder} has format {found}, which is newer. Upgrade gcpl-med.")
        settings = (BEFORE_FORMAT_3 if found < 3 else {}) | content["settings"]
        return Manifest.model_validate(content | {"settings": checked_settings(settings)})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise damaged(folder / MANIFEST, " ".join(str(error).splitlines()[:3])) from None


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        tensors = dict(torch.load(path, "cpu", weights_only=True))
    except (OSError, RuntimeError, EOFError, TypeError, ValueError, pickle.UnpicklingError):
        raise damaged(path, "it is missing, cut short, or holds more than tensors") from None
    for name, tensor in tensors.items():
        if not _is_plain(tensor):
            raise damaged(path, f"{name} is not a plain tensor of finite numbers")
    return tensors


def _is_plain(tensor: object) -> bool:
    """A view can claim a shape far larger than the file, which would exhaust the memory."""
    return (
        isinstance(tensor, Tensor)
        and tensor.layout == torch.strided
        and tensor.nbytes <= tensor.untyped_storage().nbytes()
        and bool(tensor.isfinite().all())
    )


def damaged(path: Path, cause: object) -> GcplError:
    return GcplError(f"{path} is damaged ({cause}). Copy the run again, or train again.")
