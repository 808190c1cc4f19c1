"""Commands that train and measure."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gcpl_med.data.options import DataOptions
from gcpl_med.startup import import_monai
from gcpl_med_cli import options, summaries
from gcpl_med_cli.app import (
    SOME_UNREADABLE,
    Data,
    Device,
    Exclude,
    GroupColumn,
    ImageColumn,
    LabelColumn,
    Labels,
    Overwrite,
    Protocol,
    RunFolder,
    app,
    results,
)

# Calibration and torch's optimisers would import the last two later, and more slowly.
_FOR_FITTING = "gcpl_med.workflows.training", "sklearn.model_selection", "torch._dynamo"


@app.command()
def train(
    bundle: options.Bundle,
    split: Annotated[Path | None, typer.Option(help="A file from `gcpl-med split`.")] = None,
    shots: Annotated[str | None, typer.Option(help="Labels a class, or all.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="For the split and training. Default: 0.")
    ] = None,
    protocol: Protocol = None,
    data: Data = None,
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: runs/NAME.")] = None,
    method: Annotated[str | None, typer.Option(help="gcpl, compl or discriminative.")] = None,
    sensitivity: options.Sensitivity = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    preset: options.Preset = None,
    device: options.BundleDevice = None,
    set_: options.Set = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a finished run.")] = False,
) -> None:
    """Learn class prompts from a few labelled images."""
    arguments: dict[str, Any] = options.overrides(
        set_,
        split=split,
        shots=shots,
        seed=seed,
        protocol=protocol,
        data=data,
        labels=labels,
        exclude=exclude,
        image_column=image_column,
        label_column=label_column,
        group_column=group_column,
        method=method,
        sensitivity=options.numbers("--sensitivity", sensitivity) or None,
        backbone=backbone,
        weights=weights,
        preset=preset,
        device=device,
        overwrite=overwrite or None,
        out=out,
    )
    import_monai(*_FOR_FITTING, freeze=True)
    from gcpl_med.reports.phrases import probability
    from gcpl_med.workflows import training

    run = training.train(bundle, **arguments)
    results.print(f"Trained {run.model.settings.name}: {run.folder}")
    if point := run.model.operating_point:
        results.print(
            f"For an expected sensitivity of {point.sensitivity:g}, {run.classes[point.label]} "
            f"is chosen from a probability of {probability(point.threshold)}."
        )
    raise typer.Exit(SOME_UNREADABLE if run.manifest.unreadable else 0)


@app.command()
def evaluate(
    run: RunFolder,
    data: Annotated[Path | None, typer.Option(help="New images, or the run's if moved.")] = None,
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    out: Annotated[Path | None, typer.Option(help="Default: RUN/report.")] = None,
    prior: options.Prior = None,
    threshold: options.Threshold = None,
    weights: options.MovedWeights = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score a run and write its report."""
    import_monai("gcpl_med.jobs.evaluate", "gcpl_med.reports.plots", freeze=True)
    from gcpl_med.devices import rank
    from gcpl_med.jobs.evaluate import evaluate as score
    from gcpl_med.workflows.run import load_run

    rule, out = options.rule(prior, threshold), out or run / "report"
    metrics = score(
        load_run(run, device, weights),
        data,
        labels,
        rule,
        out,
        exclude=exclude or (),
        image_column=image_column,
        label_column=label_column,
        group_column=group_column,
        overwrite=overwrite,
    )
    if rank() == 0:
        summaries.show_metrics(metrics, out)
    raise typer.Exit(SOME_UNREADABLE if metrics["unreadable"] else 0)


@app.command()
def benchmark(
    bundle: options.Bundle,
    shots: Annotated[str, typer.Option(help="Labels a class, with commas.")] = "1,4,8,16",
    seeds: Annotated[int, typer.Option(min=1, help="How many splits.")] = 5,
    methods: Annotated[
        str | None, typer.Option(help="With commas. Default: the losses and the quick baselines.")
    ] = None,
    protocol: Protocol = None,
    data: Data = None,
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    out: Annotated[Path | None, typer.Option(help="Default: runs/NAME-benchmark.")] = None,
    backbone: options.Backbone = None,
    weights: Annotated[
        str | None, typer.Option(help="Encoders' hub names or folders, with commas.")
    ] = None,
    clip_weights: Annotated[str | None, typer.Option(help="A CLIP or SigLIP model.")] = None,
    baseline_steps: Annotated[
        int | None, typer.Option(min=1, help="For the baselines that train a network.")
    ] = None,
    preset: options.Preset = None,
    device: options.BundleDevice = None,
    set_: options.Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare the losses and the baselines on shared splits. It resumes where it stopped."""
    import_monai(*_FOR_FITTING, freeze=True)
    from gcpl_med.jobs.benchmark import run_benchmark

    arguments = options.overrides(
        set_,
        protocol=protocol,
        data=data,
        options=DataOptions.of(labels, exclude, image_column, label_column, group_column),
        overwrite=overwrite,
        out=out,
        backbone=backbone,
        weights=options.listed(weights) if weights and not Path(weights).is_dir() else weights,
        clip_weights=clip_weights,
        baseline_steps=baseline_steps,
        preset=preset,
        device=device,
        methods=options.listed(methods) if methods else None,
    )
    comparison = run_benchmark(bundle, options.listed(shots), seeds, **arguments)
    results.print(comparison.markdown())
    raise typer.Exit(SOME_UNREADABLE if any(t["unreadable"] for t in comparison.trials) else 0)
