"""A device that is not there: CPU data behind another name, with the rules of a real one.

As on CUDA, an operation may not mix devices. As on Apple's GPUs, there is no float64. It cannot
be unregistered, so it needs a process of its own.
"""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
aten = torch.ops.aten
INDEXING = (
    aten.index.Tensor,
    aten.index_put.default,
    aten.index_put_.default,
    aten._index_put_impl_.default,
)


class DeviceMistake(Exception):
    """Not a RuntimeError, which some callers would catch."""


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise DeviceMistake("the device has no float64")
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{NAME}:0")
        tensor.on_cpu = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def tolist(self):
        return self.on_cpu.tolist()


class Rules(TorchDispatchMode):
    operations = 0  # on the device

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _run(operation, args, kwargs):
    target = kwargs.get("device")
    to_device = target is not None and target.type == NAME
    has_device = any(isinstance(x, OnDevice) for x in tree_leaves((args, kwargs)))
    if not (to_device or has_device):
        return operation(*args, **kwargs)
    Rules.operations += 1
    if has_device and _mixes_devices(operation, args, kwargs):
        raise DeviceMistake(f"{operation} mixes the CPU and the device")
    plain_args, options = tree_map_only(OnDevice, lambda x: x.on_cpu, (args, kwargs))
    result = operation(*plain_args, **options | ({"device": "cpu"} if to_device else {}))
    if torch.Tag.inplace_view in operation.tags:  # such as squeeze_, which must reshape the wrapper
        return return_and_correct_aliasing(operation, args, kwargs, args[0])
    if operation._schema.is_mutable and result is not None and torch.is_tensor(args[0]):
        return args[0]
    if target is not None and not to_device:
        return result
    return tree_map_only(torch.Tensor, OnDevice, result)


def _mixes_devices(operation, args, kwargs):
    """Copies may, and so may single numbers and the indices into a tensor on the device."""
    if operation is aten.copy_.default:
        return False
    if operation in INDEXING:
        if not isinstance(args[0], OnDevice):
            return True
        args = args[2:]
    tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x)]
    return any(x.ndim and not isinstance(x, OnDevice) for x in tensors)


@contextmanager
def stand_in_device():
    _setup_privateuseone_for_python_backend(NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
    library = torch.library.Library("aten", "IMPL")

    # torch.tensor(..., device=...) goes round the mode.
    def empty(size, stride, dtype=None, **_):
        return OnDevice(torch.empty_strided(size, stride, dtype=dtype))

    library.impl("empty_strided", empty, "PrivateUse1")
    library.impl("_copy_from", lambda x, to, *_: (to.on_cpu.copy_(x), to)[1], "PrivateUse1")
    with Rules():
        yield torch.device(NAME, 0)
