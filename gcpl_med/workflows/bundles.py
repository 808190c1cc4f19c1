"""Open a training bundle with checked overrides. MONAI itself accepts a misspelt one silently."""

import logging
import textwrap
import traceback
from collections import UserDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigWorkflow

from gcpl_med.backbones.table import SETTING_NAMES
from gcpl_med.data.cards import NAMES
from gcpl_med.data.options import DataOptions
from gcpl_med.errors import GcplError, unknown
from gcpl_med.files import PACKAGED

BUNDLES = PACKAGED / "bundles"
# These can be set even where a config leaves them out.
DATA_IDS = {f"data::{option.name}" for option in fields(DataOptions)}

# It would say on standard output, where results go, that there is no logging file.
logging.getLogger("monai.bundle.workflows").setLevel(logging.ERROR)


def find_bundle(name: str | Path) -> tuple[Path, dict[str, str]]:
    """The folder of a bundle, and what must be overridden in it.

    `name` is a folder, or NAME or bundles/NAME for a data set. One that has a card and no bundle
    of its own takes that of `custom`.
    """
    path = Path(name)
    if (path / "configs" / "train.yaml").is_file():
        return path, {}
    if path.parent.as_posix() not in (".", "bundles"):
        raise GcplError(f"{path} is not a bundle: it has no configs/train.yaml.")
    if path.name not in NAMES:
        raise unknown("bundle", path.name, NAMES)
    if (BUNDLES / path.name).is_dir():
        return BUNDLES / path.name, {}
    return BUNDLES / "custom", {"name": path.name}


@contextmanager
def _own_errors(folder: Path) -> Iterator[None]:
    """MONAI wraps whatever a component raises; bring out the message that is meant for users."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, GcplError):
            cause = cause.__cause__
        if isinstance(cause, GcplError | OSError):
            raise cause from None
        # Raised by MONAI itself, it is a fault of the config or of a component's arguments.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if isinstance(cause, yaml.YAMLError) or frame.f_globals["__name__"].startswith("monai."):
            reason = textwrap.shorten(str(cause), 300)  # MONAI may append the whole config
            raise GcplError(f"The bundle {folder} cannot be built or run: {reason}") from error
        raise


class Bundle:
    """`overrides` are settings, or ids in the bundle's config."""

    def __init__(self, name: str | Path, overrides: Mapping[str, Any]) -> None:
        self.folder, implied = find_bundle(name)
        files = ["train.yaml", *(["paper.yaml"] if overrides.get("preset") == "paper" else [])]
        with _own_errors(self.folder):
            self.workflow = ConfigWorkflow(
                [str(self.folder / "configs" / file) for file in files], logging_file=False
            )
        parser = self.workflow.parser
        parser["bundle_root"] = self.folder
        _tie_size_to_encoder(parser.get("settings"))
        for key, value in {**implied, **overrides}.items():
            key = key.replace("#", "::")
            if key.removeprefix("settings::") in SETTING_NAMES:
                key = f"settings::{key.removeprefix('settings::')}"
            elif key not in parser and key not in DATA_IDS:
                raise unknown("setting", key, [*SETTING_NAMES, *_ids(parser.config)])
            # Its key is a class's name, which MONAI would read as part of an id.
            is_target = key == "settings::sensitivity" and isinstance(value, dict)
            parser[key] = UserDict(value) if is_target else value

    def get(self, id: str) -> Any:
        """The object that an id of the config stands for."""
        with _own_errors(self.folder):
            return self.workflow.parser.get_parsed_content(id)

    def run(self) -> Any:
        """The result of the config's last `run` step."""
        with _own_errors(self.folder):
            self.workflow.initialize()
            return self.workflow.run()[-1]


def _tie_size_to_encoder(settings: Any) -> None:
    """A bundle that names no weights chose its `feature_size` for the default encoder."""
    if isinstance(settings, dict) and settings.get("feature_size") and "weights" not in settings:
        settings["default_feature_size"] = settings.pop("feature_size")


def _ids(config: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(config, dict | list):
        for key, value in config.items() if isinstance(config, dict) else enumerate(config):
            if not str(key).startswith("_"):
                yield f"{prefix}{key}"
                yield from _ids(value, f"{prefix}{key}::")
