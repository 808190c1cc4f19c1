"""The Typer application that command modules add themselves to, and the options they share."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

app = typer.Typer(
    help=(
        "Train a classifier of medical images from a few labelled examples of each class. The "
        "method is based on GCPL (generative class prompt learning). To see it work, try "
        "`gcpl-med demo`. The usual order is label, train, evaluate and predict."
    ),
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
results = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

SOME_UNREADABLE = 1
REFUSED = 2

Data = Annotated[
    Path | None,
    typer.Option(help="The folder of images. Default: $GCPL_MED_DATA/NAME or data/NAME."),
]
Labels = Annotated[
    Path | None,
    typer.Option(help="For your own images: a CSV or xlsx table of their labels and patients."),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GLOB",
        help="Leave out files or folders with such a name, as in '*_crop.png'. May be repeated.",
    ),
]
ImageColumn = Annotated[str | None, typer.Option(help="The table's column of file names.")]
LabelColumn = Annotated[str | None, typer.Option(help="The table's column of labels.")]
GroupColumn = Annotated[str | None, typer.Option(help="The table's column of patients.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace output that this command did not write.")
]
Protocol = Annotated[
    str | None,
    typer.Option(
        help="How the test set is chosen. grouped (default) keeps all of a patient's images "
        "together. paper splits by image, as published, which overstates accuracy."
    ),
]
Device = Annotated[
    str, typer.Option(help="Where to compute: auto, cpu, or a GPU as cuda or cuda:N.")
]
RunFolder = Annotated[
    Path, typer.Argument(metavar="RUN", help="A trained model: the folder that `train` wrote.")
]
