"""What early stopping saves and changes, against the full published budget.

    python benchmarks/early_stopping.py RUN [--each N]

RUN is a Stable Diffusion run with a test side. Both budgets are spent on the same draws.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch

from gcpl_med import load_run
from gcpl_med.classifier.inferer import DiffusionClassifier, posterior
from gcpl_med.reports.metrics import balanced_accuracy, calibration_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--each", type=int, default=50, help="test images a class")
    arguments = parser.parse_args()
    run = load_run(arguments.run)
    data, model = run.data(), run.model
    random.Random(0).shuffle(test := data.split.test)
    by_class = ([item for item in test if item.label == label] for label in range(len(run.classes)))
    items = [item for members in by_class for item in members[: arguments.each]]
    latents, truth = (
        model.backbone.loader.stack(data.paths(items)),
        np.array([i.label for i in items]),
    )

    full = None
    for rate in (0.0, model.settings.error_rate):
        inferer = DiffusionClassifier(model.settings.model_copy(update={"error_rate": rate}))
        errors = torch.cat([inferer(part, model.network) for part in latents.split(16)])
        confidence, labels = (x.numpy() for x in posterior(errors, model.temperature).max(1))
        full = labels if full is None else full
        print(
            f"error rate {rate}: {inferer.calls / len(items):.0f} UNet calls an image, balanced "
            f"accuracy {balanced_accuracy(truth, labels):.1%}, {np.mean(labels != full):.2%} of "
            f"{len(items)} labels differ from the full budget's; mean confidence "
            f"{confidence.mean():.1%}, calibration error "
            f"{calibration_error(labels == truth, confidence):.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
