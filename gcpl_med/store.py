"""A disk cache of tensors, shared by every run and process."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import safetensors.torch
from torch import Tensor

from gcpl_med.errors import GcplError
from gcpl_med.files import cache_dir


def digest(*parts: object) -> str:
    """A hash of tensors and JSON values that is the same in every process."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            total.update(part.detach().cpu().contiguous().numpy().data)
            part = tuple(part.shape)
        total.update(json.dumps(part, sort_keys=True).encode())
    return total.hexdigest()


def seed_of(*parts: object) -> int:
    return int(digest(*parts)[:8], 16)


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = cache_dir() / "tensors.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=120)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS tensors (key TEXT PRIMARY KEY, data BLOB)")
            yield database
    except sqlite3.DatabaseError as error:
        raise GcplError(f"The cache {path} failed: {error}. It is safe to delete.") from error


def recall(keys: Sequence[str]) -> dict[str, Tensor]:
    """The stored tensors among `keys`."""
    query = "SELECT key, data FROM tensors WHERE key IN (SELECT value FROM json_each(?))"
    with _database() as database:
        rows = database.execute(query, [json.dumps(keys)])
        return {key: safetensors.torch.load(data)["value"] for key, data in rows}


def keep(tensors: dict[str, Tensor]) -> None:
    rows = [(key, safetensors.torch.save({"value": t.contiguous()})) for key, t in tensors.items()]
    with _database() as database:
        database.executemany("INSERT OR REPLACE INTO tensors VALUES (?, ?)", rows)


def remember(keys: Sequence[str], compute: Callable[[list[int]], Tensor]) -> list[Tensor]:
    """One tensor a key. `compute` gets the positions of those not stored, and returns rows."""
    known = recall(keys)
    if missing := [position for position, key in enumerate(keys) if key not in known]:
        fresh = {
            keys[position]: row for position, row in zip(missing, compute(missing), strict=True)
        }
        keep(fresh)
        known |= fresh
    return [known[key] for key in keys]
