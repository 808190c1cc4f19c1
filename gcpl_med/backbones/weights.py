"""Find a model's files, in a folder or on the Hugging Face hub, and name their revision."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import snapshot_download
from safetensors import SafetensorError

from gcpl_med.errors import GcplError
from gcpl_med.files import content_hash
from gcpl_med.store import digest, remember


class Weights(NamedTuple):
    folder: Path
    revision: str | None  # the hub's commit
    checksum: str  # of the files, which is the same wherever they came from


def locate(name: str, revision: str | None, patterns: Sequence[str]) -> Weights:
    """The files that match `patterns`, each of which must match one."""
    local = Path(name).is_dir()
    folder = Path(name) if local else _snapshot(name, revision, patterns)
    if missing := _missing(folder, patterns):
        raise GcplError(
            f"The weights {name} have no {', '.join(missing)}. Check that they suit --backbone. "
            "Only safetensors are read, because other formats can run code."
        )
    files = (path for pattern in patterns for path in sorted(folder.glob(pattern)))
    return Weights(folder, None if local else folder.name, digest(*map(_hash, files)))


def _snapshot(name: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """The hub is asked only for what is not on disk."""
    snapshot = partial(snapshot_download, name, revision=revision, allow_patterns=list(patterns))
    with suppress(OSError, ValueError):
        if not _missing(folder := Path(snapshot(local_files_only=True)), patterns):
            return folder
    try:
        return Path(snapshot())
    except Exception as error:  # the hub's HTTP clients share no base class, and change
        cause = (str(error) or type(error).__name__).splitlines()[0].split(". ")[0]
        raise GcplError(
            f"The weights {name!r} are not a folder and could not be downloaded ({cause}). Check "
            "the name and the connection, or download them elsewhere and pass --weights FOLDER."
        ) from error


def _missing(folder: Path, patterns: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(folder.glob(pattern))]


def _hash(path: Path) -> torch.Tensor:
    """A file's SHA-256, kept while the file stays as it is: weights run to gigabytes."""

    def compute(_: list[int]) -> torch.Tensor:
        return torch.tensor([list(bytes.fromhex(content_hash(path)))])

    status = path.stat()
    return remember([digest(str(path.resolve()), status.st_size, status.st_ctime_ns)], compute)[0]


def read_config(folder: Path, name: str) -> dict[str, Any]:
    return json.loads((folder / name).read_bytes())


def load_frozen(kind: Any, folder: Path, device: torch.device, **options: Any) -> Any:
    """A transformers or diffusers model from safetensors, quietly."""
    library = import_module(f"{kind.__module__.partition('.')[0]}.utils.logging")
    library.set_verbosity_error()
    library.disable_progress_bar()
    try:
        model = kind.from_pretrained(folder, **{"use_safetensors": True} | options)
    except (ValueError, OSError, SafetensorError) as error:
        raise GcplError(
            f"The weights in {folder} cannot be loaded: {str(error).splitlines()[0]} Download them "
            "again, or choose other --weights. A model's own code is never run."
        ) from error
    return model.to(device).eval().requires_grad_(False)
