"""Open a training bundle with checked overrides. MONAI itself accepts a misspelt one silently."""

import logging
import textwrap
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigWorkflow

from gcpl_med.errors import GcplError, unknown
from gcpl_med.files import PACKAGED
from gcpl_med.settings import Settings

BUNDLES = PACKAGED / "bundles"

# It would say on standard output, where results go, that there is no logging file.
logging.getLogger("monai.bundle.workflows").setLevel(logging.ERROR)


def find_bundle(name: str | Path) -> Path:
    """A folder, or NAME or bundles/NAME for a packaged bundle."""
    path, packaged = Path(name), sorted(bundle.name for bundle in BUNDLES.iterdir())
    if (path / "configs" / "train.yaml").is_file():
        return path
    if path.parent.as_posix() not in (".", "bundles"):
        raise GcplError(f"{path} is not a bundle: it has no configs/train.yaml.")
    if path.name not in packaged:
        raise unknown("bundle", path.name, packaged)
    return BUNDLES / path.name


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
    def __init__(self, name: str | Path, overrides: Mapping[str, Any]) -> None:
        self.folder = find_bundle(name)
        files = ["train.yaml", *(["paper.yaml"] if overrides.get("preset") == "paper" else [])]
        with _own_errors(self.folder):
            self.workflow = ConfigWorkflow(
                [str(self.folder / "configs" / file) for file in files], logging_file=False
            )
        parser = self.workflow.parser
        parser["bundle_root"] = self.folder
        for key, value in overrides.items():
            key = key.replace("#", "::")
            if key.removeprefix("settings::") in Settings.model_fields:
                key = f"settings::{key.removeprefix('settings::')}"
            elif key not in parser:
                raise unknown("setting", key, [*Settings.model_fields, *_ids(parser.config)])
            parser[key] = value

    def get(self, id: str) -> Any:
        with _own_errors(self.folder):
            return self.workflow.parser.get_parsed_content(id)

    def run(self) -> Any:
        with _own_errors(self.folder):
            self.workflow.initialize()
            return self.workflow.run()[-1]


def _ids(config: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(config, dict | list):
        for key, value in config.items() if isinstance(config, dict) else enumerate(config):
            if not str(key).startswith("_"):
                yield f"{prefix}{key}"
                yield from _ids(value, f"{prefix}{key}::")
