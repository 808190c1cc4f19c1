"""The entry point: messages to standard error, and refusals without a traceback."""

import logging
import sys

from gcpl_med.errors import GcplError
from gcpl_med.progress import console, log
from gcpl_med_cli.app import REFUSED, app


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        console.print(record.getMessage(), style="yellow" if warning else None)


def main() -> None:
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    try:
        app(prog_name="gcpl-med")
    except (GcplError, OSError) as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(REFUSED)
