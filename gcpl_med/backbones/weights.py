"""Find a model's files, name their revision, and load them if they fit its network."""

import json
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gcpl_med.backbones import hub
from gcpl_med.cache import remember
from gcpl_med.errors import GcplError
from gcpl_med.files import content_hash
from gcpl_med.hashing import digest

# Checkpoints may have or lack these: no hidden state depends on them, or they are computed.
_UNUSED_PARTS = {"mask_token", "position_ids", "relative_position_index", "num_batches_tracked"}
_HEADS = {"pooler", "head"}


class Weights(NamedTuple):
    folder: Path
    revision: str | None  # the hub's commit
    checksum: str  # of the files, which is the same wherever they came from


class Misfits(NamedTuple):
    """The names of tensors in which a checkpoint differs from its network."""

    missing: Iterable[str]
    reshaped: Iterable[str]
    extra: Iterable[str]


Wanted = str | tuple[str, ...]  # a pattern, or patterns of which the first that matches is taken


def locate(name: str, revision: str | None, wanted: Sequence[Wanted]) -> Weights:
    """The files that match `wanted`, each of which must match one."""
    choices = [(one,) if isinstance(one, str) else one for one in wanted]
    local = Path(name).is_dir()
    folder = Path(name) if local else _snapshot(name, revision, choices)
    if missing := _missing(folder, choices):
        raise GcplError(
            f"The weights {name} have no {', '.join(map(' or '.join, missing))}. Check that they "
            "suit --backbone. Other formats than these are not read, because they can run code."
        )
    files = (path for patterns in choices for path in _first_match(folder, patterns))
    return Weights(folder, None if local else folder.name, digest(*map(_hash, files)))


def _snapshot(name: str, revision: str | None, choices: Sequence[tuple[str, ...]]) -> Path:
    """The hub is asked only for what is not on disk, and for a later choice only at need."""
    folder = hub.downloaded(name, revision, [first for first, *_ in choices])
    if folder and not _missing(folder, choices):
        return folder
    folder = hub.download(name, revision, [first for first, *_ in choices])
    if later := [pattern for _, *others in _missing(folder, choices) for pattern in others]:
        return hub.download(name, revision, later)
    return folder


def _first_match(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def _missing(folder: Path, choices: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    return [patterns for patterns in choices if not _first_match(folder, patterns)]


def _hash(path: Path) -> torch.Tensor:
    """A file's SHA-256, kept while the file stays as it is: weights run to gigabytes."""

    def compute(_: list[int]) -> torch.Tensor:
        return torch.tensor([list(bytes.fromhex(content_hash(path)))])

    status = path.stat()
    return remember([digest(str(path.resolve()), status.st_size, status.st_ctime_ns)], compute)[0]


def read_config(folder: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise unusable(folder, f"{name} cannot be read ({error})") from None


def stock_config(folder: Path) -> dict[str, Any]:
    """config.json, if its model needs no code from its publisher."""
    if "auto_map" in (config := read_config(folder, "config.json")):
        # It would load as the stock class of the same name, without what its own code adds.
        raise GcplError(
            f"The model in {folder} needs its own code (config.json has `auto_map`), and a "
            "model's own code is never run. Choose --weights that need none."
        )
    return config


def load_frozen(
    kind: Any,
    folder: Path,
    device: torch.device,
    *,
    part: str = "",
    heads: bool = False,
    **options: Any,
) -> Any:
    """A transformers or diffusers model from safetensors, quietly, with no weight left random.

    If the model has a submodule named `part`, only that is checked and returned. Its pooler and
    heads are checked only if `heads` says that they will be used.
    """
    stock_config(folder)
    library = import_module(f"{kind.__module__.partition('.')[0]}.utils.logging")
    library.set_verbosity_error()
    library.disable_progress_bar()
    # Shapes that differ are then listed with the rest, and not raised in each library's own way.
    listing = {"output_loading_info": True, "ignore_mismatched_sizes": True}
    try:
        model, report = kind.from_pretrained(
            folder, **{"use_safetensors": True} | listing | options
        )
    except Exception as error:  # a config's values reach constructors that raise anything
        raise unusable(folder, f"{type(error).__name__}: {error}".splitlines()[0]) from error
    prefix = f"{part}." if hasattr(model, part) else ""
    unused = _UNUSED_PARTS if heads else _UNUSED_PARTS | _HEADS
    check_fit(folder, model, _reported_misfits(model, report), prefix, unused)
    return model.get_submodule(prefix.removesuffix(".")).to(device).eval().requires_grad_(False)


def _reported_misfits(model: torch.nn.Module, report: dict[str, Any]) -> Misfits:
    base = f"{getattr(model, 'base_model_prefix', '')}."
    # A head lies outside the network. A tensor inside it that has no place is a dropped layer.
    inside = tuple({f"{key.partition('.')[0]}." for key in model.state_dict()})
    extra = [key.removeprefix(base) for key in report["unexpected_keys"]]
    return Misfits(
        missing=report["missing_keys"],
        reshaped=[key for key, *_ in report["mismatched_keys"]],
        extra=[key for key in extra if key.startswith(inside)],
    )


def check_fit(
    folder: Path,
    model: torch.nn.Module,
    misfits: Misfits,
    prefix: str = "",
    unused: set[str] = _UNUSED_PARTS,
) -> None:
    """Refuse a loaded model for any fault in the tensors that start with `prefix`."""
    faults = {
        "it lacks": misfits.missing,
        "it has another shape for": misfits.reshaped,
        "config.json has no place for": misfits.extra,
        "it has NaN or infinity in": [
            key for key, value in model.named_parameters() if not _is_finite(value)
        ],
    }
    for fault, keys in faults.items():
        inner = (key for key in keys if key.startswith(prefix))
        if used := sorted(key for key in inner if unused.isdisjoint(key.split("."))):
            raise unusable(folder, f"{fault} {len(used):,} of the tensors, such as {used[0]}")


def _is_finite(value: torch.Tensor) -> bool:
    if value.is_meta or not value.numel():
        return True
    return bool(torch.stack(value.detach().aminmax()).isfinite().all())  # one pass, and no copy


def unusable(folder: Path, cause: str) -> GcplError:
    return GcplError(
        f"The weights in {folder} cannot be loaded: {cause.rstrip('.')}. Download them again, or "
        "choose other --weights. A model's own code is never run."
    )
