"""Import MONAI without the libraries that it imports for parts which few programs use.

MONAI imports all of itself, and every optional library that is installed. While it does, the
slowest of those are stand-ins, which import the real thing at first use. So every part of MONAI
still works, and a name that is not listed here costs only time.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# The names that MONAI takes from each module. It only calls them, and only when it is used.
_DEFERRED = {
    "transformers": ["BertConfig", "load_tf_weights_in_bert"],
    "transformers.utils": ["cached_file"],
    "transformers.models.bert.modeling_bert": ["BertEmbeddings", "BertLayer"],
    "sklearn": [],
    "sklearn.metrics": ["silhouette_score"],
    "sklearn.linear_model": ["LogisticRegression"],
    "scipy.signal": ["hilbert", "iirnotch"],
    "scipy.optimize": ["linear_sum_assignment"],
    "matplotlib": [],
    "matplotlib.pyplot": [],
    "pydicom": [],
}


def import_monai(*others: str, freeze: bool = False) -> None:
    """And then `others`, in the same pause of the garbage collector.

    `freeze` hides all objects so far from the collector for good, which also shortens the exit.
    It is for the owner of the process.
    """
    if "monai" in sys.modules:
        return
    with _no_collection():
        import_module("torch")  # first, so that it never meets a stand-in
        with _standing_in():
            import_module("monai")
        for name in others:
            import_module(name)
        if freeze:
            gc.freeze()
        elif not gc.get_freeze_count():  # this makes them old, or they would be scanned twice now
            gc.freeze()
            gc.unfreeze()


@contextmanager
def _no_collection() -> Iterator[None]:
    """Imports make a million objects and next to no garbage."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def _standing_in() -> Iterator[None]:
    stand_ins = {name: _StandIn(name) for name in _DEFERRED if _can_stand_in(name)}
    for name, stand_in in stand_ins.items():
        package, _, module = name.rpartition(".")
        if package in stand_ins:
            setattr(stand_ins[package], module, stand_in)
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            _withdraw(_library(name))


def _can_stand_in(name: str) -> bool:
    """Only a library that loads its parts on demand, as SciPy does, may be half real."""
    library = _library(name)
    is_imported = (library if library in _DEFERRED else name) in sys.modules
    return not is_imported and find_spec(library) is not None


def _library(name: str) -> str:
    return name.partition(".")[0]


def _withdraw(library: str) -> None:
    for name in _DEFERRED:
        if _library(name) == library and type(sys.modules.get(name)) is _StandIn:
            del sys.modules[name]


def _real(name: str) -> ModuleType:
    _withdraw(_library(name))
    return import_module(name)


class _StandIn(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.__spec__, self.__file__ = ModuleSpec(name, None), name

    def __getattr__(self, attribute: str) -> Any:
        """Another library's `from` import asks for `__path__` first, so it gets the real thing."""
        name = self.__name__
        if sys.modules.get(name) is self and attribute in _DEFERRED[name]:
            return lambda *args, **options: getattr(_real(name), attribute)(*args, **options)
        return getattr(_real(name), attribute)
