"""A disk cache of tensors and files, shared by every run and process.

Every entry carries a checksum, and one that fails it counts as absent. Past a size limit, the
entries that were used longest ago are removed.
"""

import heapq
import json
import math
import os
import re
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from gcpl_med.disk import check_writable, explaining_faults, locked, sweep
from gcpl_med.errors import GcplError
from gcpl_med.files import CACHE_FIX, atomic, cache_dir

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")

DEFAULT_GB = 10
_LOW_WATER = 0.9  # of the limit; evicting down to it makes room for many writes at once
_EVICTED_AT_ONCE = 256  # entries; sqlite needs spare room for each step
_ROW_OVERHEAD = 250  # bytes, about
_CHECKSUM_BYTES = 4

_DATABASE = "tensors.sqlite"
_FORMAT = 2  # a database of another format is dropped
# Times are in a table of their own, because updating a row writes all of it.
_SCHEMA = f"""
    PRAGMA auto_vacuum = FULL;
    BEGIN;
    CREATE TABLE tensors (key TEXT PRIMARY KEY, data BLOB);
    CREATE TABLE uses (key TEXT PRIMARY KEY, time REAL, size INTEGER) WITHOUT ROWID;
    PRAGMA user_version = {_FORMAT};
    COMMIT;
"""
_SUFFIXES = {"encoder": ".onnx", "training": ".pt", "copies": ".json"}
# Only these are ever evicted: GCPL_MED_CACHE may name a folder that holds other things.
_OUR_FILES = re.compile(rf"({'|'.join(_SUFFIXES)})[-/][0-9a-f]{{16,64}}\.(onnx|pt|json)")


def recall(keys: Sequence[str]) -> "dict[str, Tensor]":
    """The stored tensors among `keys`."""
    from safetensors.torch import load

    return {key: load(content)["value"] for key, content in _recall_bytes(keys).items()}


def keep(tensors: "dict[str, Tensor]") -> None:
    from safetensors.torch import save

    _keep_bytes({key: save({"value": tensor.contiguous()}) for key, tensor in tensors.items()})


def remember(keys: Sequence[str], compute: "Callable[[list[int]], Tensor]") -> "list[Tensor]":
    """One tensor a key. `compute` gets the positions of those not stored, and returns rows."""
    known = recall(keys)
    if missing := [position for position, key in enumerate(keys) if key not in known]:
        fresh = {
            keys[position]: row for position, row in zip(missing, compute(missing), strict=True)
        }
        keep(fresh)
        known |= fresh
    return [known[key] for key in keys]


def remember_json(key: str, compute: Callable[[], object]) -> Any:
    if not (content := _recall_bytes([key]).get(key)):
        _keep_bytes({key: (content := json.dumps(compute()).encode())})
    return json.loads(content)


@dataclass(frozen=True)
class CachedFile:
    """Bytes that are too many for the database, or that are not a tensor."""

    kind: Literal["encoder", "training", "copies"]
    key: str  # a digest of all that the content depends on

    @property
    def path(self) -> Path:
        return cache_dir() / f"{self.kind}-{self.key[:32]}{_SUFFIXES[self.kind]}"

    def read(self) -> bytes | None:
        """What was written, or None if it is absent or damaged."""
        with suppress(OSError):
            _touch(self.path)
        try:
            return _unseal(self.key, self.path.read_bytes())
        except OSError:
            return None

    def write(self, content: bytes) -> None:
        with atomic(self.path, CACHE_FIX) as scratch:
            scratch.write_bytes(_seal(self.key, content))
            _touch(scratch)
        _transact(_evict)

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)


def size_limit() -> int:
    """In bytes."""
    given = os.environ.get("GCPL_MED_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        if 0 <= (limit := float(given) * 1e9) < math.inf:
            return int(limit)
    raise GcplError(f"GCPL_MED_CACHE_GB must be a number of gigabytes, such as 20, not {given!r}.")


def size() -> int:
    """The bytes that the cache's entries take."""
    database = cache_dir() / _DATABASE
    tensors = database.stat().st_size if database.exists() else 0
    return tensors + sum(file.size for file in _files())


def _recall_bytes(keys: Sequence[str]) -> dict[str, bytes]:
    def read(database: sqlite3.Connection) -> list[tuple[str, bytes | None]]:
        wanted = json.dumps(keys)
        touch = "UPDATE uses SET time = ? WHERE key IN (SELECT value FROM json_each(?))"
        database.execute(touch, [time.time(), wanted])
        query = """SELECT value, CAST(data AS BLOB)
                   FROM json_each(?) CROSS JOIN tensors ON tensors.key = value"""
        rows = database.execute(query, [wanted])
        return [(key, _unseal(key, sealed or b"")) for key, sealed in rows]

    return {key: content for key, content in _transact(read) if content}


def _keep_bytes(contents: dict[str, bytes]) -> None:
    rows = [(key, _seal(key, content)) for key, content in contents.items()]
    uses = [(key, time.time(), len(sealed) + _ROW_OVERHEAD) for key, sealed in rows]

    def write(database: sqlite3.Connection) -> None:
        database.executemany("INSERT OR REPLACE INTO tensors VALUES (?, ?)", rows)
        database.executemany("INSERT OR REPLACE INTO uses VALUES (?, ?, ?)", uses)
        _evict(database)

    _transact(write)


def _seal(key: str, content: bytes) -> bytes:
    return content + _checksum(key, content)


def _unseal(key: str, sealed: bytes) -> bytes | None:
    content, checksum = sealed[:-_CHECKSUM_BYTES], sealed[-_CHECKSUM_BYTES:]
    return content if checksum == _checksum(key, content) else None


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES)


def _touch(path: Path) -> None:
    os.utime(path, (time.time(),) * 2)  # the kernel's own stamp lags behind the database's


def _transact(action: Callable[[sqlite3.Connection], T]) -> T:
    """Run `action` with the cache to itself, on a new database if the present one is damaged."""
    folder = cache_dir()
    path = folder / _DATABASE
    with explaining_faults(folder, CACHE_FIX), locked(folder):
        check_writable(folder, CACHE_FIX)
        sweep(folder)
        try:
            return _run(action, path)
        # A damaged schema can give the last two, as sqlite quotes it or reads a length from it.
        except (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError) as error:
            if _is_sound(error):
                raise
        for damaged in (path.with_name(f"{path.name}-journal"), path):
            damaged.unlink(missing_ok=True)
        return _run(action, path)


def _is_sound(error: Exception) -> bool:
    """Whether the fault lies with the disk or another process, and not with the database."""
    primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return primary_code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY)


def _run(action: Callable[[sqlite3.Connection], T], path: Path) -> T:
    with closing(sqlite3.connect(path, timeout=120)) as database, database:
        database.execute("PRAGMA synchronous = OFF")  # the checksums catch what a power cut does
        if database.execute("PRAGMA user_version").fetchone() != (_FORMAT,):
            if path.stat().st_size:
                raise sqlite3.DatabaseError("another format")
            database.executescript(_SCHEMA)
        return action(database)


class _Use(NamedTuple):
    time: float
    size: int
    entry: str | Path  # a tensor's key, or a file


def _files() -> Iterator[_Use]:
    folder = cache_dir()
    for path in (*folder.iterdir(), *folder.glob("copies/*")):
        if _OUR_FILES.fullmatch(path.relative_to(folder).as_posix()):
            with suppress(FileNotFoundError):
                status = path.stat()
                yield _Use(status.st_mtime, status.st_size, path)


def _evict(database: sqlite3.Connection) -> None:
    database.commit()  # only then does the file have its new size
    if size() <= (limit := size_limit()):
        return
    query = """SELECT CAST(time AS REAL), CAST(size AS INTEGER), key FROM uses
               WHERE time + size NOT NULL ORDER BY time LIMIT ?"""
    while (excess := size() - limit * _LOW_WATER) > 0:
        tensors = map(_Use._make, database.execute(query, [_EVICTED_AT_ONCE]))
        oldest = heapq.nsmallest(_EVICTED_AT_ONCE, [*tensors, *_files()], key=lambda use: use.time)
        if not oldest:
            return
        for use in oldest:
            _remove(use.entry, database)
            if (excess := excess - use.size) <= 0:
                break
        database.commit()


def _remove(entry: str | Path, database: sqlite3.Connection) -> None:
    if isinstance(entry, Path):
        entry.unlink(missing_ok=True)
        return
    database.execute("DELETE FROM tensors WHERE key = ?", [entry])
    if not database.execute("DELETE FROM uses WHERE key = ?", [entry]).rowcount:
        raise sqlite3.DatabaseError("a listed entry cannot be found")
