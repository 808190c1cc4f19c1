"""Find a model's files, in a folder or on the Hugging Face hub, and name their revision."""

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
    revision: str  # the hub's commit, or a hash of a folder's files


def locate(name: str, revision: str | None, patterns: Sequence[str]) -> Weights:
    """The files that match `patterns`, each of which must match one. The hub is asked last."""
    if Path(name).is_dir():
        return _in_folder(Path(name), revision, patterns)
    snapshot = partial(snapshot_download, name, revision=revision, allow_patterns=list(patterns))
    with suppress(OSError, ValueError):
        folder = Path(snapshot(local_files_only=True))
        if not _missing(folder, patterns):
            return Weights(folder, folder.name)
    try:
        folder = Path(snapshot())
    except (OSError, ValueError) as error:
        raise GcplError(
            f"The weights {name!r} are not a folder and could not be downloaded "
            f"({str(error).splitlines()[0].split('. ')[0]}). Check the name and the connection, or "
            "download them on another machine and pass --weights FOLDER."
        ) from error
    _require(name, folder, patterns)
    return Weights(folder, folder.name)


def _missing(folder: Path, patterns: Sequence[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(folder.glob(pattern))]


def _require(name: object, folder: Path, patterns: Sequence[str]) -> None:
    if missing := _missing(folder, patterns):
        raise GcplError(
            f"The weights {name} have no {', '.join(missing)}. Check that they suit --backbone. "
            "Only safetensors are read, because other formats can run code."
        )


def _in_folder(folder: Path, revision: str | None, patterns: Sequence[str]) -> Weights:
    _require(folder, folder, patterns)
    found = digest(*(_hash(path) for pattern in patterns for path in sorted(folder.glob(pattern))))
    if revision not in (None, found):
        raise GcplError(
            f"The weights in {folder} are not those that the run was trained with. "
            "Pass the original ones with --weights, or train again."
        )
    return Weights(folder, found)


def _hash(path: Path) -> torch.Tensor:
    """A file's SHA-256, kept while the file stays as it is: weights run to gigabytes."""

    def compute(_: list[int]) -> torch.Tensor:
        return torch.tensor([list(bytes.fromhex(content_hash(path)))])

    status = path.stat()
    return remember([digest(str(path.resolve()), status.st_size, status.st_ctime_ns)], compute)[0]


def load_frozen(kind: Any, folder: Path, device: torch.device, **options: Any) -> Any:
    """A transformers or diffusers model from safetensors, quietly."""
    library = import_module(f"{kind.__module__.partition('.')[0]}.utils.logging")
    library.set_verbosity_error()
    library.disable_progress_bar()
    try:
        model = kind.from_pretrained(folder, use_safetensors=True, **options)
    except (ValueError, OSError, SafetensorError) as error:
        raise GcplError(
            f"The weights in {folder} cannot be loaded: {str(error).splitlines()[0]} Download them "
            "again, or choose other --weights. A model's own code is never run."
        ) from error
    return model.to(device).eval().requires_grad_(False)
