"""The ONNX file beside `predict`. The data sets are in $GCPL_MED_DATA, and runs are kept in OUT.

python benchmarks/portable.py OUT agreement [BUNDLE...]   labels, on test images of several sizes
python benchmarks/portable.py OUT first_answer            the docs' example, with no torch installed
"""

import os
import random
import re
import resource
import shutil
import statistics
import subprocess
import sys
import time
import venv
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from gcpl_med import load_run, train
from gcpl_med.jobs.export import export_onnx

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("GCPL_MED_DATA", "data"))
SMALL = {"shots": 4, "max_unlabeled": 100, "views": 1}
ULTRASOUND = {"data": DATA / "clinics/breast_ultrasound", "sensitivity": "malignant=0.9"}
RUNS = {
    "crc5k": {"shots": 16},  # enough images for the cluster space
    "custom": SMALL | ULTRASOUND | {"shots": 16},
    "lc25000": SMALL,
    "isic2018": SMALL | {"shots": 16},
    "flowers102": SMALL | {"shots": 2},
}
IMAGES = 120  # at most, for a run
SIZES = None, (600, 450), None, (131, 157), None, (900, 1200)  # in turn; None is the file's own
PHOTOGRAPH, PHOTOGRAPHS = (4000, 3000), 3
REPEATS = 5


def preprocessing_of(bundle: str) -> str:
    config = yaml.safe_load((ROOT / "bundles" / bundle / "configs/train.yaml").read_text())
    return str(config["preprocessing"])


def exported(out: Path, bundle: str) -> Path:
    if not (out / bundle).is_dir():
        train(bundle, out / bundle, device="cpu", **RUNS[bundle])
    export_onnx(load_run(out / bundle, "cpu"), out / f"{bundle}.onnx", small_classes=True)
    return out / f"{bundle}.onnx"


def in_several_sizes(paths: list[Path], folder: Path) -> list[Path]:
    folder.mkdir(exist_ok=True)
    files = []
    for number, path in enumerate(paths):
        if size := PHOTOGRAPH if number < PHOTOGRAPHS else SIZES[number % len(SIZES)]:
            picture = Image.open(path).convert("RGB").resize(size, Image.Resampling.BICUBIC)
            picture.save(path := folder / f"{number}.jpg", quality=95)
        files.append(path)
    return files


def compare(out: Path, bundle: str) -> str:
    import onnxruntime  # after gcpl_med, which switches its telemetry off

    file, run = exported(out, bundle), load_run(out / bundle, "cpu")
    data = run.data()
    test = random.Random(0).sample(data.split.test, min(IMAGES, len(data.split.test)))
    files = in_several_sizes(data.paths(test), out / f"{bundle}-pictures")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    rows = [session.run(None, {"image": np.asarray(Image.open(f).convert("RGB"))}) for f in files]
    probabilities, labels, uncertain = map(np.stack, zip(*rows, strict=True))

    expected = run.predict(files)
    sure, same = ~expected.uncertain.numpy(), labels == expected.labels.numpy()
    gaps = np.abs(probabilities - expected.probabilities.numpy()).max(1)
    return (
        f"{bundle} ({'with' if run.model.denoiser.space.clusters else 'no'} clusters, "
        f"{file.stat().st_size / 1e6:.0f} MB): the same label on {same[sure].sum()} of "
        f"{sure.sum()} that are not uncertain, and on {same.sum()} of all {len(files)}; "
        f"the same flag on {(uncertain == expected.uncertain.numpy()).sum()}; probabilities differ "
        f"by {np.median(gaps):.4f} (median) and {gaps.max():.3f} at most. At 12 megapixels: "
        f"{same[:PHOTOGRAPHS].sum()} of {PHOTOGRAPHS}, by {gaps[:PHOTOGRAPHS].max():.3f} at most"
    )


def agreement(out: Path, *bundles: str) -> None:
    every = {preprocessing_of(folder.name) for folder in (ROOT / "bundles").iterdir()}
    assert every == {*map(preprocessing_of, RUNS)}, "A bundle's preprocessing is not among RUNS."
    for bundle in bundles or RUNS:
        print(compare(out, bundle), flush=True)


def first_answer(out: Path) -> None:
    """On the files that `agreement` wrote, from the start of the process to its end."""
    python = out / "clean/bin/python"
    if not python.exists():
        venv.create(out / "clean", with_pip=True)
        install = python, "-m", "pip", "install", "--quiet", "onnxruntime", "numpy", "pillow"
        subprocess.run(install, check=True)
    page = (ROOT / "docs/export.md").read_text("utf-8")
    example = re.findall(r"```python\n(.*?)```", page, re.S)[0]
    (folder := out / "example").mkdir(exist_ok=True)
    for file in [file for bundle in RUNS if (file := out / f"{bundle}.onnx").exists()]:
        shutil.copy(file, folder / "model.onnx")
        pictures = out / f"{file.stem}-pictures"
        for name, number in {"600 x 450": 7, "4000 x 3000": 0}.items():
            shutil.copy(pictures / f"{number}.jpg", folder / "picture.jpg")
            times = [timed([python, "-I", "-c", example], folder) for _ in range(REPEATS)]
            wall, processor = map(statistics.median, zip(*times, strict=True))
            print(f"{file.stem}, {name}: {wall:.2f} s, and {processor:.2f} s of processor time")


def timed(command: list[object], folder: Path) -> tuple[float, float]:
    """Seconds on the clock, and on the processor."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main() -> None:
    jobs = {job.__name__: job for job in (agreement, first_answer)}
    if len(sys.argv) < 3 or sys.argv[2] not in jobs:
        sys.exit(__doc__)
    (out := Path(sys.argv[1]).absolute()).mkdir(parents=True, exist_ok=True)
    jobs[sys.argv[2]](out, *sys.argv[3:])


if __name__ == "__main__":
    main()
