"""The device to compute on, and the other processes that torchrun may have started."""

import atexit
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from monai.data import partition_dataset
from monai.utils import RankFilter

from gcpl_med.errors import GcplError
from gcpl_med.progress import log

T = TypeVar("T")

# For a slower process. torch's 30 minutes are too few for a share of the scoring on unequal
# cards. If a process dies, torchrun ends the others.
_LONGEST_WAIT = timedelta(days=14)


def pick_device(name: str | torch.device = "auto") -> torch.device:
    """The named device, or CUDA when present. Under torchrun, also joins the other processes."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise GcplError(f"Device {name!r} is not available here. Use --device cpu.") from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        # All that they exchange is small, so it goes through the CPU, whatever the device.
        dist.init_process_group("gloo", timeout=_LONGEST_WAIT)
        atexit.register(dist.destroy_process_group)
        log.addFilter(RankFilter())
    return device


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def own_share(items: Sequence[T]) -> list[T]:
    """This process's part of the work."""
    parts = min(world_size(), len(items))
    return partition_dataset(items, num_partitions=parts)[rank()] if rank() < parts else []


def gather(value: T) -> list[T]:
    """Every process's value, in the order of their ranks."""
    values = [value] * world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def add_up(tensor: torch.Tensor) -> torch.Tensor:
    """The sum of every process's tensor."""
    if world_size() == 1:
        return tensor
    dist.all_reduce(total := tensor.to("cpu", copy=True))
    return total.to(tensor.device)
