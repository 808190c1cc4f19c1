"""Where packaged and cached files are, and atomic writes."""

import csv
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

from gcpl_med.disk import OUTPUT_FIX, explaining_faults, scratch_folder

_PACKAGE = Path(__file__).parent
# The folder of bundles/ and datasets/: inside an installed wheel, or the root of a checkout.
PACKAGED = _PACKAGE / "_packaged" if (_PACKAGE / "_packaged").is_dir() else _PACKAGE.parent
CACHE_FIX = "Set GCPL_MED_CACHE to a writable folder with room."
_SETTLED_SECONDS = 3


def cache_dir() -> Path:
    """The cache folder. It is private, because latents are derived from patients' images."""
    folder = Path(os.environ.get("GCPL_MED_CACHE") or Path.home() / ".cache" / "gcpl-med")
    with explaining_faults(folder, CACHE_FIX):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def atomic(path: Path, fix: str = OUTPUT_FIX) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` if the block succeeds.

    `fix` ends the error for a disk that is full or read-only.
    """
    with scratch_folder(path.parent, fix) as scratch:
        yield scratch / path.name
        (scratch / path.name).replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def as_cell(value: object) -> object:
    """Keep text from being run as a formula by a spreadsheet."""
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Stream rows into a UTF-8 table."""
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as out,
    ):
        print_csv(header, rows, out)


def print_csv(
    header: Sequence[str], rows: Iterable[Sequence[object]], out: TextIO | None = None
) -> None:
    writer = csv.writer(out or sys.stdout, lineterminator="\r\n" if out else "\n")
    writer.writerow(map(as_cell, header))
    writer.writerows(map(as_cell, row) for row in rows)


def content_hash(path: Path) -> str:
    """An unchanged file is read once, however often a command asks."""
    status = path.stat()
    # Clocks are coarse: a file that has just changed can change again under the same times.
    if time.time() - max(status.st_mtime, status.st_ctime) < _SETTLED_SECONDS:
        return _hash_now(path)
    return _hash_once(path, file_state(path))


@lru_cache(maxsize=2**14)
def _hash_once(path: Path, state: tuple[int, ...]) -> str:
    return _hash_now(path)


def _hash_now(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_state(path: Path) -> tuple[int, ...]:
    """It changes when the file does, and is empty where there is none."""
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
