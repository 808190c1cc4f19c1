"""Learn the class prompts."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from monai.utils import CommonKeys as Keys
from torch import Tensor
from torch.optim.lr_scheduler import ConstantLR, CosineAnnealingLR

from gcpl_med.backbones.memory import MemoryLimit, slices
from gcpl_med.devices import add_up, own_share
from gcpl_med.errors import GcplError
from gcpl_med.hashing import digest
from gcpl_med.learning.batches import Batch, Batches
from gcpl_med.learning.losses.base import Target
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.learning.prompts import LearnablePrompts, NoisePredictor
from gcpl_med.progress import progress
from gcpl_med.workflows.handlers import Checkpoint

ADAM_EPSILON = 1e-8


class PromptTrainer(SupervisedTrainer):
    """An epoch is one iteration and one optimiser step.

    Each process takes its share of the batch, in the parts that fit its own memory. The forward
    and loss events fire for each part, and the backward event once the gradient is whole.
    """

    network: LearnablePrompts

    def __init__(
        self,
        task: LearningProblem,
        inferer: Inferer | None = None,
        max_epochs: int | None = None,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        self.problem, self.batches = task, Batches(task)
        steps = self.batches.steps if max_epochs is None else max_epochs
        network = LearnablePrompts(task.denoiser, task.start_prompts())
        optimizer = self._optimizer(network)
        if task.settings.lr_schedule == "cosine":
            self.schedule: Any = CosineAnnealingLR(optimizer, max(steps, 1))
        else:
            self.schedule = ConstantLR(optimizer, factor=1)
        self.checkpoint = Checkpoint(self._identity(steps), self.schedule)
        self.own_rows = torch.tensor(own_share(range(self.batches.size)), dtype=torch.long)
        self.capacity, self.memory = task.denoiser.capacity(), MemoryLimit("training")
        super().__init__(
            device=task.denoiser.device,
            max_epochs=steps,
            train_data_loader=self._remaining_batches(),
            epoch_length=1,
            network=network,
            inferer=inferer or NoisePredictor(),
            loss_function=self.batches.loss,
            optimizer=optimizer,
            decollate=False,
        )
        self.logger.setLevel(logging.CRITICAL)  # it would repeat each error before we word it
        self.add_event_handler(Events.EPOCH_COMPLETED, lambda _: self.schedule.step())
        handlers: list[Any] = [self.checkpoint, *train_handlers]
        for handler in handlers:
            handler.attach(self)

    @property
    def prompts(self) -> Tensor:
        """[C, vectors, D], as far as they are trained."""
        return self.network.prompts.detach().cpu()

    def run(self) -> None:  # type: ignore[override]
        self.checkpoint.restore(self)
        if steps := self.state.max_epochs - self.state.epoch:
            with (
                progress("Learning the classes", steps) as advance,
                self.add_event_handler(Events.EPOCH_COMPLETED, lambda _: advance(1)),
            ):
                super().run()
        if not self.prompts.isfinite().all():
            raise GcplError(
                "Training diverged: its numbers grew without limit. "
                "Lower --set learning_rate, or use precision=fp32."
            )

    def _optimizer(self, network: LearnablePrompts) -> torch.optim.Optimizer:
        settings = self.problem.settings
        # A mean over C classes divides each one's gradient by C; only ε would notice.
        sharing = len(network.prompts) if self.batches.plan.independent_classes else 1
        return torch.optim.AdamW(
            network.parameters(),
            lr=settings.learning_rate,
            weight_decay=settings.weight_decay,
            eps=ADAM_EPSILON / sharing,
        )

    def _identity(self, steps: int) -> str:
        """A hash of all that decides the result."""
        clean = [mean for mean, _ in self.problem.clean]
        classes = self.problem.support.classes
        return digest(self.problem.settings.model_dump(), steps, classes, *clean)

    def _remaining_batches(self) -> Iterator[Batch]:
        for step in count(self.state.epoch - 1):
            yield self.batches[step]

    def _iteration(self, engine: SupervisedTrainer, batch: Batch) -> dict:  # type: ignore[override]
        """MONAI's own step takes a fixed number of parts, and cannot start again."""
        predictions = batch.classes[self.own_rows].numel()
        loss = self.memory.attempt(partial(self._backward, batch), min(predictions, self.capacity))
        prompts = self.network.prompts
        assert prompts.grad is not None
        prompts.grad = add_up(prompts.grad)
        self.state.output[Keys.LOSS] = add_up(loss)
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        self.optimizer.step()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output

    def _backward(self, batch: Batch, at_once: int) -> Tensor:
        """This process's share of the loss and its gradient, from `at_once` predictions a call."""
        self.state.output = {}  # a failed attempt's graph would keep its memory
        prompts = self.network.prompts
        prompts.grad, loss = torch.zeros_like(prompts), prompts.new_zeros(())
        images = max(at_once // batch.classes.shape[1], 1)
        for rows in slices(len(self.own_rows), images):
            part = batch.part(self.own_rows[rows], self.state.device)
            turns = part.classes.split(at_once, 1)
            loss += self._together(part) if len(turns) == 1 else self._in_turns(part, turns)
        return loss

    def _together(self, part: Batch) -> Tensor:
        return self._backward_from_loss(part, self._predict(part, part.classes))

    def _in_turns(self, part: Batch, turns: Sequence[Tensor]) -> Tensor:
        """For an image whose classes do not fit at once, although its loss needs them all.

        Each turn is predicted twice: first for the loss, and then to pass its gradient on.
        """
        # Not under no_grad, where a denoiser would take its precision for scoring.
        predicted = [self._predict(part, classes).detach().requires_grad_() for classes in turns]
        loss = self._backward_from_loss(part, torch.cat(predicted, 1))
        for classes, first in zip(turns, predicted, strict=True):
            self._predict(part, classes).backward(first.grad)
        return loss

    def _predict(self, part: Batch, classes: Tensor) -> Tensor:
        return self.inferer(part.clean, self.network, part.t, part.noise, classes)

    def _backward_from_loss(self, part: Batch, predicted: Tensor) -> Tensor:
        """The part's share of the batch's mean loss."""
        _, _, error_weights = self.problem.denoiser.schedule(part.t)
        target = Target(part.noise, error_weights, part.context)
        self.state.output = {Keys.IMAGE: part.clean, Keys.LABEL: target, Keys.PRED: predicted}
        output = self.state.output
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        output[Keys.LOSS] = self.loss_function(output[Keys.PRED], target).mean()
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        loss = output[Keys.LOSS] * (len(part.t) / self.batches.size)
        loss.backward()
        return loss.detach()
