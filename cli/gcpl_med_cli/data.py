"""The commands about data: datasets, split and audit."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from gcpl_med.data.options import DataOptions
from gcpl_med.errors import GcplError
from gcpl_med.progress import log
from gcpl_med.reports.phrases import how_split
from gcpl_med_cli.app import (
    SOME_UNREADABLE,
    Data,
    Exclude,
    GroupColumn,
    ImageColumn,
    LabelColumn,
    Labels,
    Overwrite,
    Protocol,
    app,
    results,
)

datasets = typer.Typer(help="See and download the known data sets.", no_args_is_help=True)
app.add_typer(datasets, name="datasets")


@datasets.command("list")
def list_datasets() -> None:
    """Show the known data sets, and how much of each is on disk."""
    from gcpl_med.data.cards import NAMES, default_folder, load_card
    from gcpl_med.images.find import image_names

    table = Table(box=None, pad_edge=False)
    table.add_column("Name", no_wrap=True)
    table.add_column("Images on disk", no_wrap=True)
    table.add_column("Data set")
    for name in NAMES:
        card, folder = load_card(name), default_folder(name)
        found = len(image_names(folder)) if folder.is_dir() else 0
        complete = f" of {card.images:,}" if card.images else ""
        table.add_row(name, f"{found:,}{complete}" if found else "none", card.title)
    results.print(table)
    log.info("Looked in %s. Set GCPL_MED_DATA to look elsewhere.", folder.parent.absolute())


@datasets.command("fetch")
def fetch_dataset(name: Annotated[str, typer.Argument(metavar="NAME")], data: Data = None) -> None:
    """Download a data set from its own source, or print the steps where that is done by hand."""
    from gcpl_med.data.cards import default_folder, load_card
    from gcpl_med.data.fetch import fetch
    from gcpl_med.data.fractals import generate

    card, folder = load_card(name), data or default_folder(name)
    results.print(f"{card.title}\nLicence: {card.licence}\nCredit: {card.credit}\nFolder: {folder}")
    if card.steps:
        results.print(f"There is no direct download.\n{card.steps.rstrip()}")
        return
    if name == "fractals_generated":
        generate(folder)
    else:
        fetch(card, folder)
    results.print(f"{name} is ready.")


@app.command()
def split(
    dataset: Annotated[str, typer.Option(help="A name from `gcpl-med datasets list`.")],
    shots: Annotated[
        str | None,
        typer.Option(
            metavar="K|all",
            help="How many labelled images of each class to learn from. Default: 16, or all "
            "for custom.",
        ),
    ] = None,
    data: Data = None,
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    seed: Annotated[int, typer.Option(help="Another number gives another random split.")] = 0,
    protocol: Protocol = None,
    out: Annotated[
        Path | None, typer.Option(help="The file to write. Default: splits/NAME.json.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Divide images into a training set and a test set, and choose the labels to learn from."""
    from gcpl_med.data.cards import data_folder
    from gcpl_med.data.splits import (
        check_options,
        default_file,
        default_shots,
        draw_split,
        parse_shots,
        read_dataset,
    )
    from gcpl_med.outputs import claim_files

    count = parse_shots(shots) if shots else default_shots(dataset)
    protocol = protocol or "grouped"
    check_options(count, protocol)
    options = DataOptions.of(labels, exclude, image_column, label_column, group_column)
    folder, out = data_folder(dataset, data), out or default_file(dataset)
    job = ["split", dataset, folder]
    claim = claim_files([out], job=job, inputs=[folder, labels], overwrite=overwrite)
    collection = read_dataset(dataset, folder, options)
    drawn = draw_split(collection, count, seed, protocol)
    with claim.writing() as scratch:
        drawn.save(scratch / out.name)

    table = Table(
        "Class", "Labelled for training", "Test images", "Test groups", box=None, pad_edge=False
    )
    for label, name in enumerate(drawn.classes):
        trained = sum(item.label == label for item in drawn.training)
        groups = [item.group for item in drawn.test if item.label == label]
        table.add_row(name, *map(str, (trained, len(groups), len(set(groups)))))
    results.print(table)
    results.print(
        f"Wrote {out}: {len(drawn.training):,} labelled and {len(drawn.unlabeled):,} unlabelled "
        f"training images, and {len(drawn.test):,} test images ({how_split(protocol)}, "
        f"seed {seed})."
    )
    if protocol == "paper":
        log.warning(
            "This split is by image, so one patient or picture may be in both the training set "
            "and the test set."
        )
    if collection.unreadable:
        raise typer.Exit(SOME_UNREADABLE)


@app.command()
def audit(
    data: Annotated[Path, typer.Option(help="The folder of images.")],
    out: Annotated[
        Path, typer.Option(help="The CSV of every image. A page of the conflicts goes beside it.")
    ] = Path("audit.csv"),
    split: Annotated[
        Path | None,
        typer.Option(
            help="A file from `gcpl-med split`. Also count test images with a copy in training."
        ),
    ] = None,
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            help="Read labels in this data set's layout. Default: the split's, or custom."
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find copies of one picture: exact, re-encoded, flipped, rotated, resized or cropped."""
    from gcpl_med.data.cards import NAMES
    from gcpl_med.data.splits import Split
    from gcpl_med.jobs.audit import audit_folder
    from gcpl_med.outputs import claim_files

    page = out.with_suffix(".html")
    if page == out:
        raise GcplError(f"--out names the table, so it should end in .csv, not {out.suffix}.")
    options, inputs = (
        DataOptions.of(labels, exclude, image_column, label_column, group_column),
        [data, labels, split],
    )
    claim = claim_files([out, page], job=["audit", data], inputs=inputs, overwrite=overwrite)
    drawn = Split.load(split) if split else None
    layout = dataset or (drawn.dataset if drawn and drawn.dataset in NAMES else "custom")
    found = audit_folder(data, layout, options, drawn)
    with claim.writing() as scratch:
        found.save_table(scratch / out.name)
        found.save_page(scratch / page.name)
    results.print(*found.findings(), f"Wrote {out} and {page}.", sep="\n")
    if found.copies.unreadable:
        raise typer.Exit(SOME_UNREADABLE)
