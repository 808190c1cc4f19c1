"""Handlers for MONAI's engines."""

import time

import torch
import torch.distributed as dist
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer

from gcpl_med.devices import gather, rank, world_size
from gcpl_med.files import atomic, cache_dir
from gcpl_med.progress import log


class ShareGradients:
    """Averages the gradients of all processes before each optimiser step."""

    def attach(self, trainer: SupervisedTrainer) -> None:
        if world_size() > 1:
            trainer.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self)

    def __call__(self, trainer: SupervisedTrainer) -> None:
        if trainer.state.iteration % trainer.accumulation_steps == 0:
            for parameter in trainer.network.parameters():
                assert parameter.grad is not None
                dist.all_reduce(parameter.grad.div_(world_size()))


class Resume:
    """Keeps the state of a long training in the cache, under a hash of all that defines it."""

    SECONDS = 5.0

    def __init__(self, fingerprint: str) -> None:
        self.path = cache_dir() / f"training-{fingerprint[:32]}.pt"
        self.saved = time.monotonic()

    def restore(self, trainer: SupervisedTrainer) -> None:
        mine = rank() == 0 and self.path.exists()
        state = gather(torch.load(self.path, "cpu", weights_only=True) if mine else None)[0]
        if state:
            trainer.network.load_state_dict(state["network"])
            trainer.optimizer.load_state_dict(state["optimizer"])
            trainer.state.epoch = state["step"]
            trainer.state.iteration = state["step"] * trainer.accumulation_steps
            log.info(f"Resuming at step {state['step']} of {trainer.state.max_epochs}.")

    def attach(self, trainer: SupervisedTrainer) -> None:
        if rank() == 0:
            trainer.add_event_handler(Events.EPOCH_COMPLETED, self._save)

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)

    def _save(self, trainer: SupervisedTrainer) -> None:
        if time.monotonic() - self.saved >= self.SECONDS:
            network, optimizer = trainer.network.state_dict(), trainer.optimizer.state_dict()
            with atomic(self.path) as scratch:
                state = {"network": network, "optimizer": optimizer, "step": trainer.state.epoch}
                torch.save(state, scratch)
            self.saved = time.monotonic()
