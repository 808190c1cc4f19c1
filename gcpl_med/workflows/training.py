"""Train a bundle and save the run."""

from collections import UserString
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gcpl_med.devices import gather, rank
from gcpl_med.progress import log
from gcpl_med.reports.methods import describe_calibration
from gcpl_med.reports.phrases import model_title
from gcpl_med.workflows.bundles import Bundle
from gcpl_med.workflows.fitting import fit
from gcpl_med.workflows.run import Run, describe_run, save_run
from gcpl_med.workflows.trainer import PromptTrainer
from gcpl_med.workflows.training_set import TrainingSet


def train(
    bundle: str | Path,
    out: str | Path | None = None,
    *,
    data: str | Path | None = None,
    labels: str | Path | None = None,
    exclude: Sequence[str] = (),
    image_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split: str | Path | None = None,
    shots: int | str | None = None,
    seed: int | None = None,
    protocol: str | None = None,
    device: str | None = None,
    overwrite: bool = False,
    **overrides: Any,
) -> Run:
    """Train a bundle, by name or folder, and return the run that it saved in `out`.

    The keywords are the options of `gcpl-med train`. `overrides` are settings, or ids in the
    bundle's config.
    """
    # MONAI would evaluate a plain string that begins with $, @ or %.
    options = {
        "output_dir": out and Path(out),
        "dataset_dir": data and Path(data),
        "data::labels": labels and Path(labels),
        "data::exclude": (exclude,) if isinstance(exclude, str) else tuple(exclude) or None,
        "data::image_column": image_column and UserString(image_column),
        "data::label_column": label_column and UserString(label_column),
        "data::group_column": group_column and UserString(group_column),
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
    problem, data = trainer.problem, dataset.data
    support = problem.support
    log.info(
        f"Training {model_title(problem.settings.name)}, "
        f"with {len(support.labels):,} labelled and "
        f"{len(support.unlabelled):,} unlabelled images."
    )
    model = fit(problem, trainer)
    if not model.calibrated_on:
        log.info(describe_calibration(model))
    run = describe_run(Path(folder), model, dataset.used, data.split.dataset, len(data.unreadable))
    if rank() == 0:
        save_run(run, data, support, overwrite)
    gather(None)  # no process goes on before the run is there
    trainer.checkpoint.forget()
    return run
