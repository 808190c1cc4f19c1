"""The entry point: refusals end in one message, without a traceback."""

import sys

from gcpl_med.errors import GcplError
from gcpl_med.progress import console
from gcpl_med_cli import data, first_steps, label, runs  # noqa: F401  (they add their commands)
from gcpl_med_cli.app import REFUSED, app


def main() -> None:
    # A name that the terminal cannot show must not end a finished job.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="gcpl-med")
    except (GcplError, OSError) as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(REFUSED)
