"""Train and predict with each of several encoders, on one folder of images.

    python benchmarks/encoders.py DATA [--weights A,B] [--shots K] [--set KEY=VALUE]

DATA holds class folders, or images and labels.csv. The time is that of the processor, from file to
probabilities, with nothing from the cache.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from gcpl_med_cli.options import listed, overrides
from sklearn.metrics import balanced_accuracy_score
from tabulate import tabulate

from gcpl_med import train
from gcpl_med.backbones.features.settings import WEIGHTS
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.workflows.evaluator import Predictor

ENCODERS = [
    WEIGHTS,
    "facebook/dinov2-base",
    "google/siglip-base-patch16-224",
    "google/vit-base-patch16-224",
    "microsoft/resnet-50",
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
]
TIMED = 32  # images
HEADINGS = "Encoder", "Balanced accuracy (%)", "Input (px)", "Precision", "ms an image", "Tested"


def measure(weights: str, options: dict[str, Any]) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        run = train("custom", Path(scratch, "run"), weights=weights, seed=0, **options)
        data = run.data()
    files, truth = data.paths(data.split.test), [item.label for item in data.split.test]
    accuracy = 100 * balanced_accuracy_score(truth, run.predict(files).labels)
    size, precision = run.model.backbone.loader.encoder.size, run.model.settings.precision
    return [weights, accuracy, size, precision, milliseconds(run.model, files[:TIMED]), len(files)]


def milliseconds(model: FittedClassifier, files: list[Path]) -> int:
    Predictor(model, files[:1], cached=False).run()  # opens the encoder
    start = time.process_time()
    Predictor(model, files, cached=False).run()
    return round(1000 * (time.process_time() - start) / len(files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--weights", type=listed, default=ENCODERS)
    parser.add_argument("--shots", type=int, default=16)
    parser.add_argument("--set", action="append", default=[], dest="settings")
    given = parser.parse_args()
    table = given.data / "labels.csv"
    options = {"data": given.data, "labels": table if table.is_file() else None}
    options |= {"shots": given.shots, **overrides(given.settings)}
    rows = [measure(weights, options) for weights in given.weights]
    print(tabulate(rows, HEADINGS, "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
