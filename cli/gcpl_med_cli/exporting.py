"""Commands that take something out of a run."""

from pathlib import Path
from typing import Annotated

import typer

from gcpl_med.errors import GcplError
from gcpl_med.startup import import_monai
from gcpl_med_cli import options
from gcpl_med_cli.app import (
    Device,
    Overwrite,
    RunFolder,
    app,
    results,
)


@app.command()
def export(
    run: RunFolder,
    tokens: Annotated[
        Path | None,
        typer.Option(
            help="A folder for the learned words of a Stable Diffusion run, for diffusers."
        ),
    ] = None,
    share: Annotated[
        Path | None,
        typer.Option(help="A folder for a copy of the run that holds no image or file name."),
    ] = None,
    onnx: Annotated[
        Path | None, typer.Option(help="One file that classifies with ONNX Runtime alone.")
    ] = None,
    small_classes: Annotated[
        bool, typer.Option("--small-classes", help="Share even classes of under five images.")
    ] = False,
    weights: options.MovedWeights = None,
    overwrite: Overwrite = False,
) -> None:
    """Take a trained model elsewhere: as an ONNX file, a copy to share, or learned words."""
    if not (tokens or share or onnx):
        raise GcplError("Say what to export: --tokens DIR, --share DIR or --onnx FILE.")
    import_monai(freeze=True)
    from gcpl_med.jobs.export import export_onnx, export_tokens, share_run
    from gcpl_med.workflows.run import load_run

    trained = load_run(run, "cpu", weights)
    if tokens:
        for token, path in export_tokens(trained, tokens, overwrite).items():
            results.print(f"{token}\t{path}")
    if share:
        share_run(trained, share, overwrite, small_classes)
        results.print(str(share))
    if onnx:
        export_onnx(trained, onnx, overwrite, small_classes)
        results.print(str(onnx))


@app.command()
def sample(
    run: RunFolder,
    out: Annotated[
        Path | None, typer.Option(help="The picture to write. Default: RUN/samples.png.")
    ] = None,
    count: Annotated[int, typer.Option(min=1, max=16, help="Pictures a class.")] = 4,
    seed: Annotated[int, typer.Option(help="Another number draws other pictures.")] = 0,
    weights: options.MovedWeights = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Draw pictures of what a Stable Diffusion run has learned of each class."""
    from gcpl_med.jobs.export import draw_samples
    from gcpl_med.workflows.run import load_run

    out = out or run / "samples.png"
    draw_samples(load_run(run, device, weights), out, count, seed, overwrite)
    results.print(str(out))
