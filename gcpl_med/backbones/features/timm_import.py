"""Import timm with or without torchvision.

timm imports torchvision for its data loaders, and its networks need none of it. A torchvision must
match the build of torch exactly, and one that does not also breaks transformers.
"""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gcpl_med.errors import GcplError

INSTALL = "pip install --no-deps timm"

_PARTS = "datasets", "ops", "ops.misc", "transforms", "transforms.functional"
_STOOD_IN_FOR = "torchvision", *(f"torchvision.{part}" for part in _PARTS)


class _StandIn(type):
    """Serves as a module, a base class or a constant, and so does each of its attributes."""

    def __getattr__(cls, name: str) -> "_StandIn":
        if name.startswith("_"):
            raise AttributeError(name)
        return _StandIn(name, (), {})


def import_timm() -> Any:
    if not find_spec("timm"):
        raise GcplError(f"These weights are a timm model. Install timm with `{INSTALL}`.")
    absent = () if find_spec("torchvision") else _STOOD_IN_FOR
    stand_ins: dict[str, Any] = {name: _StandIn(name, (), {}) for name in absent}
    sys.modules.update(stand_ins)
    try:
        return import_module("timm")
    except (ImportError, RuntimeError) as error:
        raise GcplError(
            f"timm cannot be imported ({error}). Install the torchvision that is made for your "
            "torch, or remove one that is not."
        ) from error
    finally:
        for name in stand_ins:  # other libraries must not take them for the real one
            del sys.modules[name]
