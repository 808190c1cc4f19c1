"""Work on a device in parts, and halve them whenever its memory runs out."""

import gc
import sys
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from gcpl_med.errors import GcplError
from gcpl_med.progress import log

T = TypeVar("T")

# CUDA's allocator has an error of its own. Other devices and CUDA's libraries raise plain ones.
_SYMPTOMS = "out of memory", "can't allocate memory", "_STATUS_ALLOC_FAILED"


def is_out_of_memory(error: Exception) -> bool:
    has_symptom = isinstance(error, RuntimeError) and any(s in str(error) for s in _SYMPTOMS)
    return has_symptom or isinstance(error, torch.OutOfMemoryError)


def no_room(task: str) -> GcplError:
    return GcplError(
        f"The device has too little free memory for {task}. Close other programs that use it, "
        "choose another --device, or train with a smaller `sd_size` or `feature_size`."
    )


def slices(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


class MemoryLimit:
    """How many items of one task may be on the device at once, as learned from its failures."""

    def __init__(self, task: str) -> None:
        self.task, self.most = task, sys.maxsize

    def attempt(self, work: Callable[[int], T], size: int) -> T:
        """Call `work` with at most `size`, and again with half as long as memory runs out."""
        while True:
            size = min(size, self.most)
            try:
                return work(size)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    raise no_room(f"{self.task}, even one image at a time") from error
            gc.collect()  # only here, since the error held on to the failed attempt's tensors
            self.most = size // 2
            log.info(f"Memory ran out in {self.task}. Going on with {self.most} at a time.")

    def by_rows(self, work: Callable[[Tensor], Tensor], batch: Tensor, size: int) -> Tensor:
        """`work(batch)`, from parts of at most `size` rows."""

        def in_parts(size: int) -> Tensor:
            return torch.cat([work(part) for part in batch.split(size)])

        return self.attempt(in_parts, min(size, len(batch)))

    def by_tiles(
        self, work: Callable[[slice, slice], Tensor], height: int, width: int, size: int
    ) -> Tensor:
        """[height, width, ...] from `work(rows, columns)`, on at most `size` cells at once."""

        def in_parts(size: int) -> Tensor:
            bands = [
                torch.cat([work(rows, columns) for columns in slices(width, size)], 1)
                for rows in slices(height, max(size // width, 1))
            ]
            return torch.cat(bands)

        return self.attempt(in_parts, min(size, height * width))
