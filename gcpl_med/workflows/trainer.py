"""Learn the class prompts."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from monai.inferers import Inferer
from torch import Tensor

from gcpl_med.devices import own_share, world_size
from gcpl_med.errors import GcplError
from gcpl_med.learning.batches import Batch, Batches
from gcpl_med.learning.losses import Target, make_loss
from gcpl_med.learning.prompts import LearnablePrompts, NoisePredictor
from gcpl_med.learning.task import Task
from gcpl_med.progress import progress
from gcpl_med.store import digest
from gcpl_med.workflows.handlers import Resume, ShareGradients

ADAM_EPSILON = 1e-8


class PromptTrainer(SupervisedTrainer):
    """An epoch is one optimiser step, and its iterations are the parts that fit in memory."""

    network: LearnablePrompts

    def __init__(
        self,
        task: Task,
        inferer: Inferer | None = None,
        max_epochs: int | None = None,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        self.task, self.batches, self.loss = task, Batches(task), make_loss(task.settings)
        settings, denoiser = task.settings, task.backbone.denoiser
        steps = self.batches.steps if max_epochs is None else max_epochs
        network = LearnablePrompts(denoiser, task.start_prompts())
        images_a_part = max(denoiser.capacity() // (1 + self.batches.rivals), 1)
        parts = math.ceil(self.batches.size / (images_a_part * world_size()))
        examples = task.examples
        data = examples.classes, examples.views, examples.labels, *denoiser.state_dict().values()
        self.resume = Resume(digest(settings.model_dump(), steps, *data))
        super().__init__(
            device=denoiser.device,
            max_epochs=steps,
            train_data_loader=self._parts(),
            epoch_length=parts,
            accumulation_steps=parts,
            prepare_batch=self._prepare,
            network=network,
            inferer=inferer or NoisePredictor(),
            loss_function=lambda predicted, target: self.loss(predicted, target[0]) * target[1],
            optimizer=torch.optim.AdamW(
                network.parameters(),
                lr=settings.learning_rate,
                weight_decay=settings.weight_decay,
                # A mean over C classes divides each one's gradient by C; only ε would notice.
                eps=ADAM_EPSILON / (len(examples.classes) if settings.method == "gcpl" else 1),
            ),
            train_handlers=[ShareGradients(), self.resume, *train_handlers],
            decollate=False,
        )
        self.logger.setLevel(logging.CRITICAL)  # it would repeat each error before we word it
        if settings.lr_schedule == "cosine":
            self.add_event_handler(Events.EPOCH_STARTED, self._anneal)

    @property
    def prompts(self) -> Tensor:
        return self.network.prompts.detach().cpu()

    def run(self) -> None:  # type: ignore[override]
        self.resume.restore(self)
        if steps := self.state.max_epochs - self.state.epoch:
            with (
                progress("Learning prompts", steps) as advance,
                self.add_event_handler(Events.EPOCH_COMPLETED, lambda _: advance(1)),
            ):
                super().run()
        if not self.prompts.isfinite().all():
            raise GcplError("Training diverged. Lower --set learning_rate, or use precision=fp32.")

    def _parts(self) -> Iterator[tuple[Batch, float]]:
        """This process's parts of each batch, with the factor that makes their means add up."""
        parts = self.accumulation_steps * world_size()
        for step in count(self.state.epoch - 1):
            batch = self.batches[step]
            for rows in own_share(torch.arange(self.batches.size).tensor_split(parts)):
                share = len(rows) * parts / self.batches.size
                # A process with nothing to do still takes part in the averaging, with weight 0.
                yield Batch(*(field[rows if share else [0]] for field in batch)), share

    def _prepare(self, part: tuple[Batch, float], device: torch.device, *_: Any) -> tuple[Any, ...]:
        batch = Batch(*(field.to(device) for field in part[0]))
        weight = self.network.denoiser.schedule(batch.t)[2]
        target = Target(batch.noise, weight, batch.others_mean, batch.others_variance)
        return batch.clean, (target, part[1]), (batch.t, batch.noise, batch.classes), {}

    def _anneal(self) -> None:
        done = (self.state.epoch - 1) / self.state.max_epochs
        rate = self.task.settings.learning_rate * (1 + math.cos(math.pi * done)) / 2
        self.optimizer.param_groups[0]["lr"] = rate
