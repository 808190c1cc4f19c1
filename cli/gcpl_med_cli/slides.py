"""The command that cuts tiles from slides, and tissue maps' results on the terminal."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Column, Table

from gcpl_med.progress import log
from gcpl_med.reports.phrases import model_title
from gcpl_med_cli.app import SOME_UNREADABLE, Exclude, Overwrite, app, results

if TYPE_CHECKING:
    from gcpl_med.slides.overview import Row
    from gcpl_med.slides.tissue_map import TissueMap


@app.command()
def tiles(
    slides: Annotated[list[Path], typer.Argument(help="Slides, and folders of them.")],
    mpp: Annotated[float, typer.Option(help="The tiles' µm a pixel. 0.5 is about 20×.")],
    size: Annotated[int, typer.Option(min=16, max=4096, help="The tiles' width in pixels.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the tiles and tiles.csv.")],
    per_slide: Annotated[int, typer.Option(min=1, help="The most tiles from one slide.")] = 200,
    seed: Annotated[int, typer.Option(help="Another number picks other tiles.")] = 0,
    slide_mpp: Annotated[
        float | None, typer.Option(help="µm a pixel of slides that state none.")
    ] = None,
    exclude: Exclude = None,
    overwrite: Overwrite = False,
) -> None:
    """Cut a sample of tissue tiles from slides, to label and to train on."""
    from gcpl_med.jobs.cut_tiles import Sampling, cut_tiles

    sampling = Sampling(mpp, size, per_slide, seed, slide_mpp)
    cutting = cut_tiles(slides, out, sampling, exclude or (), overwrite)
    results.print(f"Wrote {len(cutting.rows):,} tiles and {cutting.table}.")
    folder, table = shlex.quote(str(out)), shlex.quote(str(cutting.table))
    log.info(
        f"Next, label them: gcpl-med label --images {folder} --classes a,b,c\n"
        "Or fill in some of the table's labels, and then: "
        f"gcpl-med train custom --data {folder} --labels {table}"
    )
    raise typer.Exit(SOME_UNREADABLE if cutting.failed else 0)


def show_shares(tissue: "TissueMap", model: str, written: Sequence[Path]) -> None:
    table = _table("Class", "Share of tissue", "mm²", "Tiles", "Uncertain tiles")
    for name, share, mm2, count, uncertain in tissue.shares():
        table.add_row(name, f"{share:.1%}", f"{mm2:.2f}", f"{count:,}", f"{uncertain:,}")
    results.print(f"Mapped by {model_title(model)}.", table, *map(str, written), sep="\n")


def show_cohort(rows: Sequence["Row"], model: str, written: Sequence[Path]) -> None:
    table = _table("Slide", "Largest share", "mm²", "Tiles", "Uncertain tiles")
    for row in rows:
        if summary := row.summary:
            top = max(summary.shares, key=lambda share: share.share)
            largest = f"{top.name} {top.share:.1%}" if top.share else "no tissue"
            counts = f"{summary.tiles:,}", f"{summary.uncertain:,}"
            table.add_row(row.name, largest, f"{summary.tissue_mm2:.2f}", *counts)
        else:
            table.add_row(row.name, "not mapped")
            log.warning(f"{row.path} was not mapped: {row.error}")
    results.print(f"Mapped by {model_title(model)}.", table, *map(str, written), sep="\n")


def _table(first: str, *others: str) -> Table:
    columns = (Column(title, justify="right") for title in others)
    return Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE)
