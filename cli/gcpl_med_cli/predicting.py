"""Commands that use a run on new images."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gcpl_med.data.options import DataOptions
from gcpl_med.errors import GcplError
from gcpl_med.startup import import_monai
from gcpl_med_cli import options, slides
from gcpl_med_cli.app import (
    SOME_UNREADABLE,
    Device,
    Exclude,
    GroupColumn,
    ImageColumn,
    LabelColumn,
    Overwrite,
    RunFolder,
    app,
    results,
)


@app.command()
def predict(
    run: RunFolder,
    paths: Annotated[list[Path], typer.Argument(help="Images or slides, and folders of them.")],
    out: Annotated[
        Path | None,
        typer.Option(help="FILE.csv, or FILE.geojson for a slide. Default: the terminal."),
    ] = None,
    maps: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Map the tissue of each slide into this folder, with a table and a page.",
        ),
    ] = None,
    by: Annotated[
        Literal["image", "patient"],
        typer.Option(help="Give one answer for each image, or for each patient."),
    ] = "image",
    labels: Annotated[
        Path | None, typer.Option(help="For --by patient: a table of images and their patients.")
    ] = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also write heat maps and similar labelled images.")
    ] = False,
    prior: options.Prior = None,
    threshold: options.Threshold = None,
    mpp: Annotated[
        float | None,
        typer.Option(help="The slide's µm a pixel. With --maps, only of slides that state none."),
    ] = None,
    tile_mpp: Annotated[float | None, typer.Option(help="The training tiles' µm a pixel.")] = None,
    weights: options.MovedWeights = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Classify images, or map the tissue of slides."""
    one_map = out is not None and out.suffix.lower() == ".geojson"
    if maps and out:
        raise GcplError("Give --maps DIR or --out, not both. The table of slides goes into DIR.")
    if (maps or one_map) and explain:
        raise GcplError("--explain is for images, not for tissue maps. Leave it out.")
    if (maps or one_map) and by == "patient":
        raise GcplError("--by patient is for images, not for tissue maps. Leave it out.")
    if labels and by != "patient":
        raise GcplError("--labels names the patients for --by patient. To score, use `evaluate`.")
    reading = DataOptions.of(labels, exclude, image_column, label_column, group_column)
    if one_map and (len(paths) > 1 or paths[0].is_dir()):
        raise GcplError("--out FILE.geojson takes one slide. For more, give --maps DIR instead.")
    if not (maps or one_map) and (mpp is not None or tile_mpp is not None):
        raise GcplError("--mpp and --tile-mpp are for slides. Add --maps DIR or --out X.geojson.")
    if out and not one_map and out.suffix.lower() != ".csv":
        raise GcplError(f"--out must end in .csv, or in .geojson for a slide, not {out.name}.")

    import_monai(freeze=True)
    from gcpl_med.devices import rank
    from gcpl_med.workflows.run import load_run

    trained, rule = load_run(run, device, weights), options.rule(prior, threshold)
    if maps:
        from gcpl_med.jobs.map_cohort import cohort_files, map_cohort

        rows = map_cohort(trained, paths, maps, rule, reading.exclude, mpp, tile_mpp, overwrite)
        if rank() == 0:
            slides.show_cohort(rows, trained.model.settings.name, cohort_files(maps))
        raise typer.Exit(SOME_UNREADABLE if any(row.error for row in rows) and rank() == 0 else 0)
    if out and one_map:
        from gcpl_med.jobs.map_slide import map_slide
        from gcpl_med.slides.outputs import map_files

        tissue = map_slide(trained, paths[0], out, rule, mpp, tile_mpp, overwrite)
        if rank() == 0:
            slides.show_shares(tissue, trained.model.settings.name, map_files(out))
        return

    from gcpl_med.jobs.predict import predict_files

    predictions = predict_files(
        trained, paths, out, rule, reading, explain, overwrite, by == "patient"
    )
    raise typer.Exit(SOME_UNREADABLE if predictions.errors and rank() == 0 else 0)


@app.command()
def embed(
    run: RunFolder,
    paths: Annotated[list[Path], typer.Argument(help="Images and folders.")],
    out: Annotated[Path, typer.Option(help="FILE.npz, for `paths` and `embeddings`.")],
    exclude: Exclude = None,
    weights: options.MovedWeights = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Describe each image as a list of numbers, in which similar images lie close together."""
    if out.suffix != ".npz":
        raise GcplError(f"--out must end in .npz, not {out.name}.")
    import_monai(freeze=True)
    from gcpl_med.jobs.embed import embed_files
    from gcpl_med.workflows.run import load_run

    trained = load_run(run, device, weights)
    embedded, unreadable = embed_files(trained, paths, out, exclude or (), overwrite)
    results.print(f"Wrote {out}: {embedded:,} images.")
    raise typer.Exit(SOME_UNREADABLE if unreadable else 0)
