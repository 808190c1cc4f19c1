"""Train a bundle and save the run."""

from pathlib import Path
from typing import Any

import torch

from gcpl_med.devices import gather, rank
from gcpl_med.progress import log
from gcpl_med.workflows.bundles import Bundle
from gcpl_med.workflows.fitting import fit_model
from gcpl_med.workflows.run import Manifest, Run, fingerprint, save_run
from gcpl_med.workflows.trainer import PromptTrainer
from gcpl_med.workflows.training_set import TrainingSet, unlabelled_pool


def train(
    bundle: str | Path,
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    labels: str | Path | None = None,
    split: str | Path | None = None,
    shots: int | str | None = None,
    seed: int | None = None,
    protocol: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
    **overrides: Any,
) -> Run:
    """Train a bundle, by name or folder. `overrides` are settings, or ids in its config."""
    options = {
        "output_dir": out and Path(out),
        "dataset_dir": data and Path(data),
        "data::labels": labels and Path(labels),
        "data::file": split and Path(split),
        "data::shots": shots,
        "data::seed": seed,
        "data::protocol": protocol,
        "device": device,
        "overwrite": overwrite or None,
    }
    given = {key: value for key, value in options.items() if value is not None}
    return Bundle(bundle, {**overrides, **given}).run()


def train_and_save(
    dataset: TrainingSet, trainer: PromptTrainer, folder: str | Path, overwrite: bool = False
) -> Run:
    """The `run` step of every training bundle."""
    split, examples = dataset.data.split, dataset.task.examples
    log.info(
        f"Training {dataset.task.settings.name} on {len(examples.labels):,} labelled and "
        f"{len(examples.unlabelled):,} unlabelled images."
    )
    if dataset.recipe.device.type == "cuda" and dataset.task.settings.backbone != "sd":
        log.info("This GPU can also run Stable Diffusion: --backbone sd, or --preset paper.")
    model = fit_model(trainer, keep_checkpoint=True)
    manifest = Manifest(
        dataset=split.dataset,
        protocol=split.protocol,
        classes=model.classes,
        labelled=len(examples.labels),
        unlabelled=len(examples.unlabelled),
        unreadable=len(dataset.data.unreadable),
        tile=dataset.tile,
        settings=model.settings,
        optimiser_steps=trainer.state.max_epochs,
        preprocessing=model.backbone.latents.preprocessing.steps,
        temperature=model.temperature,
    )
    used = split.training + unlabelled_pool(split, model.settings.max_unlabeled)
    paths = dataset.data.paths([item for item in used if item.image not in dataset.data.unreadable])
    run = Run(Path(folder), manifest, model, torch.tensor(sorted(map(fingerprint, paths))))
    if rank() == 0:
        save_run(run, dataset.data, None if split.test else examples.views[:, 1:], overwrite)
    gather(None)  # no process goes on before the run is there
    trainer.resume.forget()
    return run
