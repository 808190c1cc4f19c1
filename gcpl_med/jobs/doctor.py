"""What this machine has, and the fix for what it lacks. Nothing is contacted."""

import platform
import shutil
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from typing import NamedTuple

from gcpl_med import cache
from gcpl_med.data.cards import NAMES, default_folder
from gcpl_med.disk import check_writable
from gcpl_med.errors import GcplError
from gcpl_med.files import CACHE_FIX, cache_dir

_REQUIRED = {
    "torch": "torch",
    "monai": "monai",
    "pytorch-ignite": "ignite",
    "transformers": "transformers",
    "diffusers": "diffusers",
    "onnxruntime": "onnxruntime",
    "albumentations": "albumentations",
    "pydicom": "pydicom",
    "python-gdcm": "gdcm",
}
_OPTIONAL = {
    "openslide": "For whole slides, install the `slide` extra: pip install '.[slide]' in a clone.",
    "monailabel": "For labelling, run `make label` in a clone, or see `gcpl-med label`.",
}


class Finding(NamedTuple):
    topic: str
    state: str
    fix: str = ""
    fatal: bool = False


def examine() -> list[Finding]:
    findings = list(_libraries())
    if not any(finding.fatal for finding in findings):
        findings += [_device(), *_weights()]
    return [*findings, _cache(), *_data()]


def _libraries() -> Iterator[Finding]:
    yield Finding("gcpl-med", f"{version('gcpl-med')} on Python {platform.python_version()}")
    for package, module in _REQUIRED.items():
        try:
            import_module(module)
            yield Finding(package, version(package))
        except (ImportError, OSError) as error:
            yield Finding(package, str(error), f"pip install --force-reinstall {package}", True)
    for module, fix in _OPTIONAL.items():
        yield Finding(module, "installed") if find_spec(module) else Finding(module, "absent", fix)


def _device() -> Finding:
    import torch

    if torch.cuda.is_available():
        return Finding("device", f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}")
    fix = "The default model needs no more. Stable Diffusion needs a GPU and a CUDA build of torch."
    return Finding("device", f"CPU, {torch.get_num_threads()} threads", fix)


def _weights() -> Iterator[Finding]:
    from huggingface_hub import try_to_load_from_cache

    from gcpl_med.backbones.features.settings import WEIGHTS as FEATURE_WEIGHTS
    from gcpl_med.backbones.stable_diffusion.settings import WEIGHTS as SD_WEIGHTS

    for name, file in (
        (FEATURE_WEIGHTS, "model.safetensors"),
        (SD_WEIGHTS, "unet/diffusion_pytorch_model.safetensors"),
    ):
        if isinstance(try_to_load_from_cache(name, file), str):
            yield Finding(name, "downloaded")
        else:
            fix = f"`train` fetches it when needed. Offline: `hf download {name}`, then --weights."
            yield Finding(name, "not downloaded", fix)


def _cache() -> Finding:
    try:
        check_writable(folder := cache_dir(), CACHE_FIX)
        used, limit, free = cache.size(), cache.size_limit(), shutil.disk_usage(folder).free
    except (GcplError, OSError) as error:
        return Finding("cache", "unusable", str(error), True)
    state = f"{folder}, {used / 1e6:,.0f} MB of at most {limit / 1e6:,.0f}; safe to delete"
    if free < limit - used:
        fix = f"Its disk has only {free / 1e6:,.0f} MB free. Make room, or lower GCPL_MED_CACHE_GB."
        return Finding("cache", state, fix)
    return Finding("cache", state)


def _data() -> Iterator[Finding]:
    for name in sorted(set(NAMES) - {"custom"}):
        if (folder := default_folder(name)).is_dir():
            yield Finding(name, str(folder))
        else:
            yield Finding(name, f"no folder {folder}", f"gcpl-med datasets fetch {name}")
