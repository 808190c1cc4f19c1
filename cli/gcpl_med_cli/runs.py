"""Commands that make and use a run."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gcpl_med.errors import GcplError
from gcpl_med_cli import options, summaries
from gcpl_med_cli.app import (
    SOME_UNREADABLE,
    Data,
    Device,
    Labels,
    Protocol,
    RunFolder,
    app,
    results,
)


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
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: runs/NAME.")] = None,
    method: Annotated[str | None, typer.Option(help="gcpl, compl or discriminative.")] = None,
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
        method=method,
        backbone=backbone,
        weights=weights,
        preset=preset,
        device=device,
        overwrite=overwrite or None,
        out=out,
    )
    from gcpl_med.workflows import training

    run = training.train(bundle, **arguments)
    results.print(f"Trained {run.model.settings.name}: {run.folder}")
    raise typer.Exit(SOME_UNREADABLE if run.manifest.unreadable else 0)


@app.command()
def evaluate(
    run: RunFolder,
    data: Annotated[Path | None, typer.Option(help="Another site's labelled folder.")] = None,
    labels: Labels = None,
    out: Annotated[Path | None, typer.Option(help="Default: RUN/report.")] = None,
    prior: options.Prior = None,
    threshold: options.Threshold = None,
    weights: options.MovedWeights = None,
    device: Device = "auto",
) -> None:
    """Score a run and write its report."""
    from gcpl_med.devices import rank
    from gcpl_med.workflows import evaluation
    from gcpl_med.workflows.run import load_run

    rule, out = options.rule(prior, threshold), out or run / "report"
    metrics = evaluation.evaluate(load_run(run, device, weights), data, labels, rule, out)
    if rank() == 0:
        summaries.show_metrics(metrics, out)
    raise typer.Exit(SOME_UNREADABLE if metrics["unreadable"] else 0)


@app.command()
def predict(
    run: RunFolder,
    paths: Annotated[list[Path], typer.Argument(help="Images and folders, or one slide.")],
    out: Annotated[
        Path | None, typer.Option(help="FILE.csv, or FILE.geojson for a slide. Default: print.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also write heat maps and similar labelled images.")
    ] = False,
    prior: options.Prior = None,
    threshold: options.Threshold = None,
    mpp: Annotated[float | None, typer.Option(help="The slide's µm a pixel.")] = None,
    tile_mpp: Annotated[float | None, typer.Option(help="The training tiles' µm a pixel.")] = None,
    weights: options.MovedWeights = None,
    device: Device = "auto",
) -> None:
    """Classify images, or map the tissue of a slide."""
    as_map = out is not None and out.suffix.lower() == ".geojson"
    if as_map and (len(paths) > 1 or explain):
        raise GcplError("A tissue map takes one slide at a time, and no --explain.")
    if not as_map and (mpp is not None or tile_mpp is not None):
        raise GcplError("--mpp and --tile-mpp are for slides. Add --out FILE.geojson.")
    if out and not as_map and out.suffix.lower() != ".csv":
        raise GcplError(f"--out must end in .csv, or in .geojson for a slide, not {out.name}.")

    from gcpl_med.devices import rank
    from gcpl_med.files import print_csv
    from gcpl_med.progress import log
    from gcpl_med.workflows.run import list_inputs, load_run

    if not (files := list_inputs(paths)):
        raise GcplError(f"There is no image in {', '.join(map(str, paths))}. Check the path.")
    trained, rule = load_run(run, device, weights), options.rule(prior, threshold)
    if out and as_map:
        from gcpl_med.slides.outputs import write_map
        from gcpl_med.slides.reader import open_slide
        from gcpl_med.slides.tissue_map import map_tissue

        slide = open_slide(paths[0], mpp)
        tissue = map_tissue(trained.model, slide, trained.manifest.tile.at(tile_mpp), rule)
        if rank() == 0:
            summaries.show_shares(tissue, trained.model.settings.name, write_map(tissue, out))
        return

    predictions = trained.predict(files, rule)
    if rank() > 0:
        return
    if out:
        predictions.write_csv(out, files)
    else:
        print_csv(predictions.header, predictions.rows(files))
    log.info(
        f"{trained.model.settings.name} classified {len(files) - len(predictions.errors):,} "
        f"images; {int(predictions.uncertain.sum()):,} are uncertain."
    )
    if explain:
        from gcpl_med.reports.explanations import write_explanations

        folder = Path(f"{(out or Path('predictions')).with_suffix('')}-explained")
        log.info(f"Explanations: {write_explanations(trained, files, predictions, folder)}")
    if predictions.errors:
        row, reason = next(iter(predictions.errors.items()))
        log.warning(
            f"{len(predictions.errors):,} could not be read, such as {files[row]}: {reason}"
        )
        raise typer.Exit(SOME_UNREADABLE)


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
    out: Annotated[Path | None, typer.Option(help="Default: runs/NAME-benchmark.")] = None,
    backbone: options.Backbone = None,
    weights: options.Weights = None,
    clip_weights: Annotated[str | None, typer.Option(help="For the CLIP baselines.")] = None,
    preset: options.Preset = None,
    device: options.BundleDevice = None,
    set_: options.Set = None,
) -> None:
    """Compare the losses and the baselines on shared splits. It resumes where it stopped."""
    from gcpl_med.workflows.benchmark import run_benchmark

    arguments = options.overrides(
        set_,
        protocol=protocol,
        data=data,
        labels=labels,
        out=out,
        backbone=backbone,
        weights=weights,
        clip_weights=clip_weights,
        preset=preset,
        device=device,
        methods=options.listed(methods) if methods else None,
    )
    comparison = run_benchmark(bundle, options.listed(shots), seeds, **arguments)
    results.print(comparison.markdown())
    raise typer.Exit(SOME_UNREADABLE if any(t["unreadable"] for t in comparison.trials) else 0)


@app.command()
def export(
    run: RunFolder,
    tokens: Annotated[Path | None, typer.Option(help="For load_textual_inversion.")] = None,
    share: Annotated[Path | None, typer.Option(help="A run without file names.")] = None,
    weights: options.MovedWeights = None,
) -> None:
    """Write a run's tokens for diffusers, or a copy to share."""
    if not tokens and not share:
        raise GcplError("Say what to export: --tokens DIR or --share DIR.")
    from gcpl_med.workflows.run import load_run, share_run
    from gcpl_med.workflows.tokens import export_tokens

    trained = load_run(run, "cpu", weights)
    if tokens:
        for token, path in export_tokens(trained.model, tokens).items():
            results.print(f"{token}\t{path}")
    if share:
        share_run(trained, share)
        results.print(str(share))


@app.command()
def sample(
    run: RunFolder,
    out: Annotated[Path | None, typer.Option(help="Default: RUN/samples.png.")] = None,
    count: Annotated[int, typer.Option(min=1, max=16, help="Pictures a class.")] = 4,
    seed: int = 0,
    weights: options.MovedWeights = None,
    device: Device = "auto",
) -> None:
    """Draw what each class prompt of a Stable Diffusion run has learned."""
    from gcpl_med.workflows.run import load_run
    from gcpl_med.workflows.tokens import draw_samples

    out = out or run / "samples.png"
    draw_samples(load_run(run, device, weights).model, out, count, seed)
    results.print(str(out))
