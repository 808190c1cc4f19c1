"""Start-up, large photographs and a busy machine, in processor time.

python benchmarks/laptop.py start-up      each command on ten cached images
python benchmarks/laptop.py photographs   `train` on 24 photographs of 24 megapixels, and again
python benchmarks/laptop.py busy          a cached `train` on two threads, beside a busy program

They need crc5k and isic2018 in $GCPL_MED_DATA. Each --python is another install to measure in turn.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

DATA = Path(os.environ.get("GCPL_MED_DATA", "data")).resolve()
CACHE = Path(os.environ.get("GCPL_MED_CACHE") or Path.home() / ".cache/gcpl-med")
BUNDLES = Path(__file__).parents[1].resolve() / "bundles"
COMMAND = ("-m", "gcpl_med_cli")
PHOTOGRAPHS, WIDTH, HEIGHT = 24, 6000, 4000

TRAIN_PHOTOGRAPHS = """
import sys, time, gcpl_med
from PIL.ImageFile import ImageFile

gcpl_med.train("custom", "warm-up", data="tiles", overwrite=True).predict(sys.argv[1])
decoded, prepare = [], ImageFile.load_prepare
ImageFile.load_prepare = lambda image: (decoded.append(image.format), prepare(image))
start = time.process_time()
gcpl_med.train("custom", "run", data="photographs", overwrite=True)
print(time.process_time() - start, len(decoded))
"""


class Used(NamedTuple):
    seconds: float  # of processor time
    waited: float
    megabytes: int
    printed: str


class Install:
    """One Python, with a cache of its own that holds only the converted encoders."""

    def __init__(self, python: str) -> None:
        self.python, self.cache = python, tempfile.mkdtemp(dir=Path.cwd())
        for encoder in CACHE.glob("encoder-*"):
            shutil.copy(encoder, self.cache)

    def run(self, *arguments: object, **variables: str) -> Used:
        command = [self.python, "-P", *map(str, arguments)]
        environment = os.environ | {"GCPL_MED_CACHE": self.cache} | variables
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as messages:
            start = time.monotonic()
            child = subprocess.Popen(command, env=environment, stdout=out, stderr=messages)
            _, child.returncode, used = os.wait4(child.pid, 0)
            for file in (out, messages):
                file.seek(0)
            if child.returncode:
                sys.exit(messages.read())
            seconds, waited = used.ru_utime + used.ru_stime, time.monotonic() - start
            return Used(seconds, waited, used.ru_maxrss // 1000, out.read())


def copy_tiles(count: int) -> None:
    """Two class folders."""
    for source in sorted((DATA / "crc5k").glob("*/0*"))[:2]:
        (folder := Path("tiles", source.name)).mkdir(parents=True)
        for tile in sorted(source.glob("*.tif"))[: count // 2]:
            shutil.copy(tile, folder)


def small_jobs(run: str) -> dict[str, tuple[str, ...]]:
    return {
        "train": (*COMMAND, "train", "custom", "--data", "tiles", "--out", run, "--overwrite"),
        "predict": (*COMMAND, "predict", run, "tiles"),
        "evaluate": (*COMMAND, "evaluate", run),
        "embed": (*COMMAND, "embed", run, "tiles", "--out", f"{run}.npz"),
        "Python API": ("-c", f"import gcpl_med; gcpl_med.load_run('{run}').predict('tiles')"),
    }


def start_up(installs: list[Install], options: argparse.Namespace) -> None:
    """Each install has its own run, since an older one cannot open a newer one's."""
    copy_tiles(10)
    jobs = {install: small_jobs(f"run-{number}") for number, install in enumerate(installs)}
    for install in installs:
        install.run(*jobs[install]["train"])
    for name in jobs[installs[0]]:
        rounds = [[one.run(*jobs[one][name]).seconds for one in installs] for _ in range(2)]
        print(f"{name}:", ", ".join(f"{seconds:.2f} s" for seconds in np.min(rounds, 0)))


def make_photographs(suffix: str) -> list[Path]:
    """Skin lesions, enlarged, with a sensor's grain."""
    grain = np.random.default_rng(0).integers(0, 17, (HEIGHT, WIDTH, 1), dtype=np.uint8)
    lesions = sorted((DATA / "isic2018").glob("*Input/*.jpg"))[:PHOTOGRAPHS]
    files = [Path(f"photographs/{'ab'[i % 2]}/{i}.{suffix}") for i in range(PHOTOGRAPHS)]
    for lesion, file in zip(lesions, files, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        darker = Image.open(lesion).point(lambda level: level * 238 // 255)
        enlarged = np.asarray(darker.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))
        Image.fromarray(enlarged + grain).save(file, quality=92, compress_level=1)
    return files


def photographs(installs: list[Install], options: argparse.Namespace) -> None:
    copy_tiles(10)
    files = make_photographs(options.format)
    start = time.process_time()
    for file in files[::4]:
        np.asarray(Image.open(file))
    decoding = (time.process_time() - start) / len(files[::4])
    print(f"Pillow, from a file to an array: {decoding:.3f} s an image")
    for turn in ("first", "repeat"):
        for install in installs:
            # A picture that is not in the cache makes the warm-up load the encoder.
            Image.effect_noise((64, 64), 30).save("new.png")
            used = install.run("-c", TRAIN_PHOTOGRAPHS, "new.png")
            seconds, decoded = used.printed.split()
            each = float(seconds) / PHOTOGRAPHS
            print(
                f"{turn}: {each:.3f} s an image, {each / decoding:.2f} times their decoding, "
                f"{used.megabytes} MB, {decoded} decodes"
            )


@contextmanager
def one_busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            yield
        finally:
            other.kill()


def busy(installs: list[Install], options: argparse.Namespace) -> None:
    if hasattr(os, "sched_setaffinity"):  # so that no core is spare
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    data, bundle, pool = DATA / "crc5k", BUNDLES / "crc5k", options.unlabelled
    command = *COMMAND, "train", "crc5k", "--data", data, "--shots", 8, "--protocol", "paper"
    command += "--set", f"max_unlabeled={pool}", "--set", "views=2", "--out", "run", "--overwrite"
    runner = "-m", "monai.bundle", "run", "--config_file", bundle / "configs/train.yaml"
    runner += "--dataset_dir", data, "--data::shots", 8, "--data::protocol", "paper"
    runner += "--settings::max_unlabeled", pool, "--settings::views", 2
    runner += "--output_dir", "run", "--overwrite", True
    script = (
        f"import torch, gcpl_med; gcpl_med.train('crc5k', 'run', data={str(data)!r}, shots=8, "
        f"protocol='paper', max_unlabeled={pool}, views=2, overwrite=True)"
    )
    jobs = {"command line": command, "API, torch first": ("-c", script), "bundle runner": runner}
    for install in installs:
        install.run(*command)
        for name, job in jobs.items():
            quiet = install.run(*job, OMP_NUM_THREADS=options.quiet_threads)
            with one_busy_core():
                loaded = install.run(*job, OMP_NUM_THREADS="2")
            print(
                f"{name}: quiet {quiet.seconds:.1f} s ({quiet.waited:.1f} by the clock), busy "
                f"{loaded.seconds:.1f} s ({loaded.waited:.1f}): "
                f"{loaded.seconds / quiet.seconds:.2f} times"
            )


def main() -> None:
    jobs = {"start-up": start_up, "photographs": photographs, "busy": busy}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--python", action="append", type=os.path.abspath)
    parser.add_argument("--format", default="jpg", help="of the photographs")
    parser.add_argument("--unlabelled", type=int, default=150, help="for busy; 600 adds clusters")
    parser.add_argument("--quiet-threads", default="2", help="1 on a machine that is never quiet")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        installs = [*map(Install, options.python or [sys.executable])]
        jobs[options.job](installs, options)


if __name__ == "__main__":
    main()
