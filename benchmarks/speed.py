"""Speed and memory of prediction, with a cold cache and start-up apart.

python benchmarks/speed.py RUN peer          beside plain_probe.py
python benchmarks/speed.py RUN interfaces    the API, the command line and the bundle runner
python benchmarks/speed.py RUN many          5,000 and 50,000 files, killed once and resumed
python benchmarks/speed.py RUN report        the report on 2,000 images, beyond scoring
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gcpl_med import Run, evaluate, load_run
from gcpl_med.files import cache_dir

COMMAND = [sys.executable, "-P", "-m", "gcpl_med_cli"]


def cold(work: Callable[[], object]) -> float:
    """Seconds, with no latent in the cache."""
    (cache_dir() / "tensors.sqlite").unlink(missing_ok=True)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def process(*command: object, limit: float | None = None) -> str:
    """The time and peak memory of a command, which is killed after `limit` seconds."""
    # Through GNU time, because a child's own count of its peak starts from its parent's.
    killer = ["timeout", "--signal=KILL", "--foreground", str(limit)] if limit else []
    measured = ["/usr/bin/time", "--format=%e s, %M kB", *killer, *map(str, command)]
    done = subprocess.run(measured, capture_output=True, text=True, check=not limit)
    return done.stderr.splitlines()[-1]


def sample(run: Run, count: int) -> list[Path]:
    data = run.data()
    return data.paths(random.Random(0).sample(data.split.test, count))


def peer(run: Run, scratch: Path) -> None:
    data, script = run.data(), Path(__file__).with_name("plain_probe.py")
    split = data.split.model_copy(update={"test": random.Random(0).sample(data.split.test, 384)})
    split.save(scratch / "split.json")
    printed = subprocess.check_output([sys.executable, script, scratch / "split.json", data.folder])
    theirs = json.loads(printed)["images_per_second"]
    ours = len(split.test) / cold(lambda: run.predict(data.paths(split.test)))
    print(f"peer {theirs:.1f}, gcpl-med {ours:.1f} images a second: {ours / theirs:.1f} times")


def interfaces(run: Run, scratch: Path) -> None:
    for count in (1, 600):
        (folder := scratch / str(count)).mkdir()
        files = [shutil.copy(path, folder) for path in sample(run, count)]
        runner = [sys.executable, "-P", "-m", "monai.bundle", "run", "--bundle_root", run.folder]
        runner += ["--config_file", run.folder / "configs/inference.json"]
        for name, work in {
            "Python API": lambda files=files: run.predict(files),
            "command line": lambda f=folder: process(
                *COMMAND, "predict", run.folder, f, "--out", f"{f}-command.csv"
            ),
            "bundle runner": lambda r=runner, f=folder: process(
                *r, "--dataset_dir", f, "--output_file", f"{f}-runner.csv"
            ),
        }.items():
            print(f"{name}, {count} images: {cold(work):.2f} s")


def many(run: Run, scratch: Path) -> None:
    """Each file is a tile with its number appended, so that none is in the cache."""
    tiles = [path.read_bytes() for path in sample(run, 500)]
    for count, limits in ((5_000, [None]), (50_000, [60, None])):
        (folder := scratch / str(count)).mkdir()
        for number in range(count):
            (folder / f"{number}.tif").write_bytes(
                tiles[number % 500] + f"{count}/{number}".encode()
            )
        for limit in limits:
            used = process(
                *COMMAND, "predict", run.folder, folder, "--out", scratch / "p.csv", limit=limit
            )
            print(f"{count} files{', killed' if limit else ''}: {used}", flush=True)


def report(run: Run, scratch: Path) -> None:
    shutil.copytree(run.folder, scratch / "run")
    data, run = run.data(), load_run(scratch / "run")
    test = data.split.test + [i.model_copy(update={"label": 0}) for i in data.split.unlabeled]
    data.split.model_copy(update={"test": test[:2000], "unlabeled": []}).save(
        scratch / "run/split.json"
    )
    run.predict(data.paths(test[:2000]))
    start = time.perf_counter()
    images = evaluate(run)["images"]
    print(f"{images} images from cached latents to the report: {time.perf_counter() - start:.1f} s")


def main() -> None:
    jobs = {job.__name__: job for job in (peer, interfaces, many, report)}
    if len(sys.argv) != 3 or sys.argv[2] not in jobs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GCPL_MED_CACHE"] = f"{scratch}/cache"
        run = load_run(sys.argv[1])
        run.predict(sample(run, 1))  # converts and loads the encoder
        jobs[sys.argv[2]](run, Path(scratch))


if __name__ == "__main__":
    main()
