"""The command that starts MONAI Label."""

import os
import shlex
import socket
import sys
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Annotated

import typer

from gcpl_med.data.options import DataOptions
from gcpl_med.errors import GcplError
from gcpl_med.progress import log
from gcpl_med_cli import options
from gcpl_med_cli.app import Exclude, GroupColumn, ImageColumn, LabelColumn, Labels, app, results

MONAI_LABEL = "0.8.5"
LOOPBACK = ("127.0.0.1", "::1")


@app.command()
def label(
    images: Annotated[Path, typer.Option(help="The folder to label. It is only read.")],
    classes: Annotated[str, typer.Option(help="The class names, with commas.")] = "",
    labels: Labels = None,
    exclude: Exclude = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    group_column: GroupColumn = None,
    run: Annotated[
        Path | None,
        typer.Option(help="A trained model to start from: the folder that `train` wrote."),
    ] = None,
    store: Annotated[
        Path | None, typer.Option(help="Where labels are kept. Default: your user data folder.")
    ] = None,
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="The port of the page's address. 0 takes a free one."),
    ] = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    mpp: Annotated[float | None, typer.Option(help="µm a pixel of slides that state none.")] = None,
    tile_mpp: Annotated[float | None, typer.Option(help="The labelled tiles' µm a pixel.")] = None,
    weights: options.Weights = None,
    device: options.BundleDevice = None,
    set_: options.Set = None,
) -> None:
    """Label a folder in the browser or QuPath, with a model that learns as you go."""
    settings = options.overrides(set_, mpp=tile_mpp, weights=weights, device=device)
    reading = DataOptions.of(labels, exclude, image_column, label_column, group_column)
    _check_installed()
    with _listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if address not in LOOPBACK:
            log.warning("Other machines can connect, with this address. Traffic is not encrypted.")
        log.info("Starting MONAI Label.")

        from gcpl_med.label.guard import prefix_of, stored_token
        from gcpl_med.label.project import Project
        from gcpl_med.label.regions import Slides
        from gcpl_med.label.server import serve
        from gcpl_med.workflows.run import load_run

        start = load_run(run, device or "auto", weights) if run else None
        project = Project(images, options.listed(classes), store, start, settings, reading)
        token = os.environ.get("GCPL_MED_TOKEN") or stored_token(project.store)
        log.info(
            f"{len(project.catalogue.images):,} images, {project.counts().total():,} labelled. "
            f"Labels are kept in {project.store}\n"
            "Open this address, which is also the key to the images. Ctrl+C stops the server."
        )
        url = _origin(address, port) + prefix_of(token)
        serve(Slides(project, mpp), listener, token, lambda: results.print(url))


def _check_installed() -> None:
    """MONAI Label's own requirements are 8 GB and conflict with ours, so it is not in the extra."""
    extra = [r.partition(";")[0] for r in requires("gcpl-med") or () if r.endswith("'label'")]
    pip = [sys.executable, "-m", "pip", "install"]
    stock = shlex.join([*pip, "--no-deps", f"monailabel=={MONAI_LABEL}"])
    fix = f"Install it with:\n{shlex.join([*pip, *extra])} && {stock}"
    try:
        for requirement in extra:
            version(requirement.partition(">")[0].partition("[")[0].strip())
        found = version("monailabel")
    except PackageNotFoundError as error:
        raise GcplError(
            f"Labelling needs MONAI Label, and {error.name} is missing. {fix}"
        ) from None
    if found != MONAI_LABEL:
        raise GcplError(f"Labelling needs MONAI Label {MONAI_LABEL}, not {found}. {fix}")


def _listen(host: str, port: int) -> socket.socket:
    """Before the slow imports, so that a taken port is refused at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise GcplError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
    return listener


def _origin(address: str, port: int) -> str:
    if address in ("0.0.0.0", "::"):
        address = socket.gethostname()
    host = f"[{address}]" if ":" in address else address
    return f"http://{host}:{port}"
