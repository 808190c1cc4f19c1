"""Messages and progress bars, both on standard error."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

T = TypeVar("T")

log = logging.getLogger("gcpl_med")
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Show a bar with the time left, on a terminal. Yields the function that advances it."""
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    shown = console.is_terminal and log.isEnabledFor(logging.INFO)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not shown
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.advance(task, done)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate behind a progress bar."""
    with progress(description, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)
