"""Score many images: in batches, across processes, and resuming where a killed job stopped."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch import Tensor

from gcpl_med import store
from gcpl_med.backbones.backbone import Backbone
from gcpl_med.backbones.latents import chunks
from gcpl_med.classifier.decisions import Predictions, Rule
from gcpl_med.classifier.inferer import DiffusionClassifier
from gcpl_med.devices import gather, own_share
from gcpl_med.errors import UnreadableImageError
from gcpl_med.images.transforms import Source
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.progress import progress
from gcpl_med.workflows.model import Model

_CALLS_A_BATCH = 32_000  # at most; so little is lost when a job is killed
_CHEAP_DRAWS = 4  # errors that cost no more are quicker to compute than to look up


class _Remembering(Inferer):
    """Takes a list of latents, and keeps costly errors in the cache."""

    def __init__(
        self, inferer: DiffusionClassifier, backbone: Backbone, network: FixedPrompts
    ) -> None:
        self.inferer, self.key = inferer, None
        if backbone.latents.cached and inferer.settings.draws > _CHEAP_DRAWS:
            state = backbone.denoiser.state_dict().values()
            self.key = store.digest(inferer.settings.model_dump(), network.table.float(), *state)

    def __call__(self, inputs: list[Tensor], network: FixedPrompts) -> list[Tensor]:  # type: ignore[override]
        if not inputs:
            return []
        latents = torch.stack(inputs)
        if self.key is None:
            return list(self.inferer(latents, network))
        keys = [store.digest(self.key, latent) for latent in inputs]
        return store.remember(keys, lambda rows: self.inferer(latents[rows], network))


class Scorer(SupervisedEvaluator):
    """Fills `errors` [N, C] for a sequence of latents. Each process scores its share."""

    def __init__(
        self,
        backbone: Backbone,
        dataset: Any,
        network: FixedPrompts,
        inferer: DiffusionClassifier,
    ) -> None:
        self.dataset, classes = dataset, len(network.table)
        self.errors = torch.full((len(dataset), classes), math.nan)
        size = max(min(_CALLS_A_BATCH // (classes * inferer.settings.draws), 64), 1)
        self.batches = list(chunks(own_share(range(len(dataset))), size))
        super().__init__(
            device=backbone.denoiser.device,
            val_data_loader=self.batches,
            prepare_batch=lambda rows, *_: self.load(rows),
            network=network,
            inferer=_Remembering(inferer, backbone, network),
            decollate=False,
        )
        self.logger.setLevel(logging.CRITICAL)

    def load(self, rows: Sequence[int]) -> tuple[list[Tensor], Sequence[int]]:
        """The latents of a batch, and the rows that they belong to."""
        return [self.dataset[row] for row in rows], rows

    def score(self) -> Tensor:
        def collect() -> None:
            for row, errors in zip(
                self.state.output["label"], self.state.output["pred"], strict=True
            ):
                self.errors[row] = errors
            advance(len(self.state.batch))

        if self.batches:
            with (
                progress("Classifying", sum(map(len, self.batches))) as advance,
                self.add_event_handler(Events.ITERATION_COMPLETED, collect),
            ):
                super().run()
        for errors in gather(self.errors):
            self.errors = torch.where(errors.isnan(), self.errors, errors)
        return self.errors


def score_latents(backbone: Backbone, network: FixedPrompts, latents: Tensor) -> Tensor:
    return Scorer(backbone, latents, network, DiffusionClassifier(backbone.settings)).score()


class Predictor(Scorer):
    """Classifies files or arrays. One that cannot be read costs its own row only."""

    def __init__(
        self,
        model: Model,
        dataset: Sequence[Source],
        rule: Rule | None = None,
        network: FixedPrompts | None = None,
        inferer: DiffusionClassifier | None = None,
        cached: bool = True,
    ) -> None:
        self.model, self.rule = model, rule or Rule()
        self.rule.check(model.classes)
        self.latents = replace(model.backbone.latents, cached=cached)
        self.unfamiliar = torch.zeros(len(dataset), dtype=torch.bool)
        self.unreadable: dict[int, str] = {}
        backbone = replace(model.backbone, latents=self.latents)
        super().__init__(backbone, dataset, network or model.network, inferer or model.inferer)

    def load(self, rows: Sequence[int]) -> tuple[list[Tensor], Sequence[int]]:
        latents = {}
        for row, latent in zip(
            rows, self.latents.each([self.dataset[r] for r in rows]), strict=True
        ):
            if isinstance(latent, UnreadableImageError):
                self.unreadable[row] = latent.reason
            else:
                latents[row] = latent
        if latents:
            looks = self.model.appearance(torch.stack([*latents.values()]))
            self.unfamiliar[list(latents)] = self.model.novelty.unfamiliar(looks)
        return [*latents.values()], [*latents]

    def run(self) -> Predictions:  # type: ignore[override]
        errors = self.score()
        unfamiliar = torch.stack(gather(self.unfamiliar)).any(0)
        unreadable = {row: why for part in gather(self.unreadable) for row, why in part.items()}
        return self.model.decide(errors, unfamiliar, self.rule, unreadable)
