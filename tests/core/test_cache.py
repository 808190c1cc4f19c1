"""The cache mends itself, keeps to its size, and says when the disk refuses."""

import hashlib
import random
import resource
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import safetensors.torch
import torch

from gcpl_med import cache, files
from gcpl_med.cache import CachedFile, keep, recall, remember
from gcpl_med.disk import sweep
from gcpl_med.errors import GcplError
from gcpl_med.files import atomic
from gcpl_med.hashing import digest, seed_of


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GCPL_MED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(numbers, width=500):
    """Ask for rows that hold their own number, and check them."""
    right = torch.tensor(numbers).float()[:, None].expand(-1, width)
    found = remember([str(number) for number in numbers], lambda rows: right[rows].clone())
    assert torch.equal(torch.stack(found), right)


def test_hashes_keep_their_values():
    assert digest(torch.arange(3), "a", {"b": 1})[:16] == "9485e0a605f57948"
    assert seed_of("a", 1) == 500852121


@pytest.mark.parametrize("seed", range(60))
def test_damage_never_gives_a_wrong_tensor(folder, monkeypatch, seed):
    fetch(range(20))
    chance, content = random.Random(seed), bytearray((folder / "tensors.sqlite").read_bytes())
    reach = chance.choice([100, 4096, 5 * 4096, len(content)])  # header, schema, indexes, all
    for _ in range(chance.choice([1, 10, 300])):
        content[chance.randrange(reach)] ^= chance.randrange(1, 256)
    (folder / "tensors.sqlite").write_bytes(content if seed % 6 else content[: reach - 7])
    fetch(range(20))
    assert len(recall([str(number) for number in range(20)])) == 20
    monkeypatch.setenv("GCPL_MED_CACHE_GB", "0.00005")
    fetch(range(20, 40))
    assert cache.size() <= 50_000


def test_a_database_without_checksums_is_dropped(folder):
    folder.mkdir()
    with closing(sqlite3.connect(folder / "tensors.sqlite")) as old, old:
        old.execute("CREATE TABLE tensors (key TEXT PRIMARY KEY, data BLOB)")
        wrong = safetensors.torch.save({"value": torch.zeros(500)})
        old.execute("INSERT INTO tensors VALUES ('1', ?)", [wrong])
    fetch([1])


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b"X" + b[1:]])
def test_a_damaged_file_is_absent(damage):
    file = CachedFile("training", digest("a"))
    assert file.read() is None
    file.write(b"state")
    assert file.read() == b"state"
    file.path.write_bytes(damage(file.path.read_bytes()))
    assert file.read() is None


def test_the_least_recently_used_go_and_give_back_their_room(folder, monkeypatch):
    monkeypatch.setenv("GCPL_MED_CACHE_GB", "0.001")
    used, unused = CachedFile("encoder", digest(1)), CachedFile("encoder", digest(2))
    for file in (used, unused):
        file.write(bytes(100_000))
    (folder / "notes.json").write_text("own")
    for number in range(60):
        fetch([number], 10_000)
        assert recall(["0"]) and used.read()
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 1_000_003
    assert list(recall(["1", "59"])) == ["59"]
    assert unused.read() is None
    assert (folder / "notes.json").exists()


@pytest.mark.parametrize("limit", ["much", "-1", "nan"])
def test_a_bad_limit_is_named(monkeypatch, limit):
    monkeypatch.setenv("GCPL_MED_CACHE_GB", limit)
    with pytest.raises(GcplError, match="GCPL_MED_CACHE_GB"):
        fetch([1])


def test_threads_share_a_cache_that_evicts(monkeypatch):
    monkeypatch.setenv("GCPL_MED_CACHE_GB", "0.0001")
    batches = [random.Random(seed).sample(range(100), 8) for seed in range(100)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(fetch, batches))


WRITER = """
import sys
from pathlib import Path
from gcpl_med.files import atomic

with atomic(Path(sys.argv[1])) as scratch:
    scratch.write_text("half")
    print(flush=True)
    input()
"""


def test_leftovers_go_once_their_job_is_dead(folder):
    command = [sys.executable, "-P", "-c", WRITER, folder / "file"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        sweep(folder)
        assert len(list(folder.rglob("file"))) == 1
        job.kill()
    fetch([1])
    assert [path.name for path in folder.iterdir()] == ["tensors.sqlite"]


@contextmanager
def small_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
def test_a_library_that_runs_out_of_room_is_explained(tmp_path, save):
    refusal = pytest.raises(GcplError, match=r"^Cannot write in .*Make room")
    with refusal, small_disk(), atomic(tmp_path / "a") as scratch:
        save({"a": torch.zeros(10**6)}, scratch)
    assert not list(tmp_path.iterdir())


def test_a_cache_that_runs_out_of_room_says_so_and_keeps_its_entries():
    fetch([1])
    with pytest.raises(GcplError, match=r"full.*GCPL_MED_CACHE"), small_disk():
        keep({"large": torch.zeros(10**6)})
    with pytest.raises(GcplError, match="GCPL_MED_CACHE"), small_disk():
        CachedFile("training", digest(1)).write(bytes(10**7))
    assert list(recall(["1", "large"])) == ["1"]


def test_a_full_disk_anywhere_ends_in_one_line(cli, monkeypatch):
    def fail(**_):
        raise safetensors.SafetensorError("I/O error: No space left on device (os error 28)")

    monkeypatch.setattr("gcpl_med_cli.main.app", fail)
    status, _, err = cli()
    assert (status, err.count("\n"), "the disk is full" in err) == (2, 1, True)


@pytest.mark.parametrize("settled_after", [0, 3600])
def test_a_files_hash_follows_its_content(tmp_path, monkeypatch, settled_after):
    monkeypatch.setattr(files, "_SETTLED_SECONDS", settled_after)
    if settled_after:  # as on a disk whose clock is too coarse to tell
        monkeypatch.setattr(files, "file_state", lambda path: ())
    for content in (b"a", b"bb"):
        (path := tmp_path / "file").write_bytes(content)
        assert files.content_hash(path) == hashlib.sha256(content).hexdigest()
