"""Few-shot medical image classification with class prompts for a frozen diffusion model."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gcpl_med.threads import shorten_waits

# These libraries contact their makers unless told not to before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["USE_HUB_KERNELS"] = "NO"  # on a GPU, transformers may download code and run it
shorten_waits()

_API = {
    "Classifier": "estimator",
    "train": "workflows.training",
    "load_run": "workflows.run",
    "Run": "workflows.run",
    "evaluate": "jobs.evaluate",
    "Predictions": "classifier.decisions",
    "Rule": "classifier.decisions",
    "GcplError": "errors",
}
__all__ = ["Classifier", "GcplError", "Predictions", "Rule", "Run", "evaluate", "load_run", "train"]

if TYPE_CHECKING:
    from gcpl_med.classifier.decisions import Predictions, Rule
    from gcpl_med.errors import GcplError
    from gcpl_med.estimator import Classifier
    from gcpl_med.jobs.evaluate import evaluate
    from gcpl_med.workflows.run import Run, load_run
    from gcpl_med.workflows.training import train


def __getattr__(name: str) -> Any:
    """Import on first use: torch and MONAI take seconds, which `--help` must not wait for."""
    if name not in _API:
        raise AttributeError(f"module 'gcpl_med' has no attribute {name!r}")
    if name != "GcplError":
        import_module("gcpl_med.startup").import_monai()
    return getattr(import_module(f"gcpl_med.{_API[name]}"), name)
