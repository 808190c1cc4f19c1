"""Messages and progress bars, both on standard error."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

T = TypeVar("T")

log = logging.getLogger("gcpl_med")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_LONG_JOB, _SAMPLE = 60, 5  # seconds


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        console.print(record.getMessage(), style="yellow" if warning else None)


log.addHandler(_Messages())
log.setLevel(logging.INFO)
log.propagate = False  # some libraries give the root logger a handler, which would repeat us


def _estimator(description: str, total: float) -> Callable[[float], None]:
    """Says once how long a long job will take, from its first seconds after warming up."""
    start, done, told = 0.0, 0.0, False
    began = time.monotonic()

    def advance(amount: float) -> None:
        nonlocal start, done, told, total
        now = time.monotonic()
        if not start and now - began < _LONG_JOB:
            start, total = now, total - amount
        elif not told and amount:
            done += amount
            elapsed = now - (start or began)
            left = elapsed / done * (total - done)
            if told := elapsed > _SAMPLE and left > _LONG_JOB:
                length = f"{left / 3600:.1f} h" if left > 7200 else f"{left / 60:.0f} min"
                log.info(f"{description}: about {length} to go, at {elapsed / done:.3g} s each.")

    return advance


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a bar with the time left, on a terminal. Yields the function that advances it."""
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    shown = console.is_terminal and log.isEnabledFor(logging.INFO)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not shown
    ) as bar:
        task = bar.add_task(description, total=total)
        estimate = _estimator(description, total or 0)

        def advance(amount: float) -> None:
            bar.advance(task, amount)
            estimate(amount)

        yield advance


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate behind a progress bar."""
    with progress(description, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)
