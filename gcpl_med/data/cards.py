"""Data set cards: what is known about a set before any of its files is seen."""

import os
from functools import cache
from pathlib import Path

import yaml
from pydantic import BaseModel, Field, field_validator

from gcpl_med.errors import GcplError, unknown
from gcpl_med.files import PACKAGED

CARDS = PACKAGED / "datasets"
NAMES = tuple(sorted(card.stem for card in CARDS.glob("*.yaml")))


class Download(BaseModel, extra="forbid", frozen=True):
    url: str
    size: int | None = None
    sha256: str | None = None

    @property
    def file_name(self) -> str:
        return self.url.rsplit("/", 1)[-1]


class Card(BaseModel, extra="forbid", frozen=True):
    name: str
    title: str
    classes: dict[str, str] = {}  # short name -> full name; empty where the data supplies them
    template: str
    initializer: str
    mpp: float | None = None  # µm a pixel
    tile: int | None = None  # native side in pixels
    images: int | None = None  # in a complete copy
    test_share: float = Field(0.3, gt=0, lt=1)  # where there is no official test part
    grouped_by: str
    licence: str
    credit: str
    downloads: list[Download] = []
    steps: str = ""  # how to get a set that has no direct address

    @field_validator("classes", mode="before")
    @classmethod
    def _names_that_are_full_already(cls, classes: object) -> object:
        return {name: name for name in classes} if isinstance(classes, list) else classes


@cache
def load_card(name: str) -> Card:
    if name not in NAMES:
        raise unknown("data set", name, NAMES)
    return Card(name=name, **yaml.safe_load((CARDS / f"{name}.yaml").read_text(encoding="utf-8")))


def default_folder(name: str) -> Path:
    return Path(os.environ.get("GCPL_MED_DATA") or "data") / load_card(name).name


def data_folder(name: str, data: Path | None) -> Path:
    """The folder given, or else the data set's default one. It must exist."""
    default = default_folder(name)
    folder = data or default
    if not folder.is_dir():
        fetch = "" if name == "custom" else f", or run `gcpl-med datasets fetch {name}`"
        raise GcplError(
            f"There is no folder {folder} for {name}. Give --data DIR or set GCPL_MED_DATA{fetch}."
        )
    return folder
