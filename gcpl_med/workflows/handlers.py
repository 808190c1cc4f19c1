"""Handlers for MONAI's engines."""

import io
import time

import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from torch.optim.lr_scheduler import LRScheduler

from gcpl_med.cache import CachedFile
from gcpl_med.devices import gather, rank
from gcpl_med.progress import log


class Checkpoint:
    """Keeps the state of a long training in the cache, under a hash of all that defines it."""

    SECONDS = 5.0

    def __init__(self, key: str, schedule: LRScheduler) -> None:
        self.file, self.schedule = CachedFile("training", key), schedule
        self.saved = time.monotonic()

    def restore(self, trainer: SupervisedTrainer) -> None:
        if content := gather(self.file.read() if rank() == 0 else None)[0]:
            state = torch.load(io.BytesIO(content), "cpu", weights_only=True)
            trainer.network.load_state_dict(state["network"])
            trainer.optimizer.load_state_dict(state["optimizer"])
            self.schedule.load_state_dict(state["schedule"])
            trainer.state.epoch = trainer.state.iteration = state["step"]
            log.info(f"Resuming at step {state['step']} of {trainer.state.max_epochs}.")

    def attach(self, trainer: SupervisedTrainer) -> None:
        if rank() == 0:
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def forget(self) -> None:
        self.file.forget()

    def _save(self, trainer: SupervisedTrainer) -> None:
        if time.monotonic() - self.saved >= self.SECONDS:
            state = {
                "network": trainer.network.state_dict(),
                "optimizer": trainer.optimizer.state_dict(),
                "schedule": self.schedule.state_dict(),
                "step": trainer.state.epoch,
            }
            torch.save(state, content := io.BytesIO())
            self.file.write(content.getvalue())
            self.saved = time.monotonic()
