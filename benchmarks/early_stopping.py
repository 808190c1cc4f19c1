"""What early stopping saves and changes, against the full published budget.

    python benchmarks/early_stopping.py RUN [--images N]

RUN is a Stable Diffusion run with a test side. Both budgets are spent on the same draws.
"""

import argparse
from pathlib import Path

import numpy as np

from gcpl_med import load_run
from gcpl_med.classifier.inferer import DiffusionClassifier
from gcpl_med.reports.metrics import balanced_accuracy
from gcpl_med.store import digest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--images", type=int, default=400)
    arguments = parser.parse_args()
    run = load_run(arguments.run)
    data, model = run.data(), run.model
    items = sorted(data.split.test, key=lambda item: digest(item.image))[: arguments.images]
    latents, truth = (
        model.backbone.latents.stack(data.paths(items)),
        np.array([i.label for i in items]),
    )

    full = None
    for rate in (0.0, model.settings.error_rate):
        inferer = DiffusionClassifier(model.settings.model_copy(update={"error_rate": rate}))
        labels = np.concatenate(
            [inferer(part, model.network).argmin(1) for part in latents.split(16)]
        )
        full = labels if full is None else full
        print(
            f"error rate {rate}: {inferer.calls / len(items):.0f} UNet calls an image, balanced "
            f"accuracy {balanced_accuracy(truth, labels):.1%}, {np.mean(labels != full):.2%} of "
            f"{len(items)} labels differ from the full budget's",
            flush=True,
        )


if __name__ == "__main__":
    main()
