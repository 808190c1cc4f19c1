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
    shots: Annotated[
        str | None,
        typer.Option(
            metavar="K|all",
            help="How many labelled images of each class to learn from. With a number, "
            "some images are set aside as a test set. Default: 16, or all for custom.",
        ),
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(help="Another number gives another random split and training. Default: 0."),
    ] = None,
    protocol: Protocol = None,
    data: Data = None,
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for the trained model, called a run. Default: runs/NAME."),
    ] = None,
    method: Annotated[
        str | None,
        typer.Option(
            help="The loss, which is what training aims at. gcpl and compl are the paper's. "
            "discriminative is gcpl-med's own, and the default on image features."
        ),
    ] = None,
    sensitivity: options.Sensitivity = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    preset: options.Preset = None,
    device: options.BundleDevice = None,
    set_: options.Set = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a finished run.")] = False,
) -> None:
    """Train a model from a few labelled images of each class."""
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
    from gcpl_med.reports.phrases import model_title, probability
    from gcpl_med.workflows import training

    run = training.train(bundle, **arguments)
    results.print(f"Trained {model_title(run.model.settings.name)}: {run.folder}")
    if point := run.model.operating_point:
        results.print(
            f"For an expected sensitivity of {point.sensitivity:g}, {run.classes[point.label]} "
            f"is chosen from a probability of {probability(point.threshold)}."
        )
    raise typer.Exit(SOME_UNREADABLE if run.manifest.unreadable else 0)


@app.command()
def evaluate(
    run: RunFolder,
    data: Annotated[
        Path | None,
        typer.Option(
            help="A folder of new labelled images to score, or the run's own if they have moved."
        ),
    ] = None,
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    out: Annotated[
        Path | None, typer.Option(help="The report's folder. Default: RUN/report.")
    ] = None,
    prior: options.Prior = None,
    threshold: options.Threshold = None,
    weights: options.MovedWeights = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Measure how well a trained model does, and write its report."""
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
    shots: Annotated[
        str, typer.Option(help="The numbers of labelled images a class to try, with commas.")
    ] = "1,4,8,16",
    seeds: Annotated[int, typer.Option(min=1, help="How many random splits to average over.")] = 5,
    methods: Annotated[
        str | None,
        typer.Option(
            help="The methods to compare, with commas. Default: ours with each loss, and the "
            "quick standard methods."
        ),
    ] = None,
    protocol: Protocol = None,
    data: Data = None,
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the tables. Default: runs/NAME-benchmark.")
    ] = None,
    backbone: options.Backbone = None,
    weights: Annotated[
        str | None,
        typer.Option(
            help="Pretrained networks to compare: Hugging Face names or folders, with commas."
        ),
    ] = None,
    clip_weights: Annotated[
        str | None, typer.Option(help="The CLIP or SigLIP model, for the methods that use one.")
    ] = None,
    baseline_steps: Annotated[
        int | None,
        typer.Option(min=1, help="Training steps of the other methods that train a network."),
    ] = None,
    preset: options.Preset = None,
    device: options.BundleDevice = None,
    set_: options.Set = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare GCPL with other methods on the same images. It resumes where it stopped."""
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
