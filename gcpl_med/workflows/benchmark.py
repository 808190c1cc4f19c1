"""Shots × seeds × methods on shared splits. Each result is kept as soon as it is known."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from gcpl_med.data.cards import data_folder
from gcpl_med.data.splits import draw_split, parse_shots, read_dataset
from gcpl_med.devices import rank
from gcpl_med.errors import GcplError, unknown
from gcpl_med.files import write_json
from gcpl_med.progress import track
from gcpl_med.reports.comparison import Comparison
from gcpl_med.settings import METHODS
from gcpl_med.store import digest
from gcpl_med.workflows import trials
from gcpl_med.workflows.bundles import Bundle
from gcpl_med.workflows.training_set import Data


def run_benchmark(
    bundle: str | Path,
    shots: Sequence[int | str],
    seeds: int,
    /,
    *,
    methods: Sequence[str] | None = None,
    protocol: str = "grouped",
    data: Path | None = None,
    labels: Path | None = None,
    out: Path | None = None,
    clip_weights: str | None = None,
    **overrides: Any,
) -> Comparison:
    """Run what is not yet known, and write the tables and the plot."""
    opened = Bundle(bundle, overrides)
    recipe = opened.get("recipe")
    methods = _checked_methods(methods, recipe.settings.backbone)
    counts = {parse_shots(str(count)) for count in shots}
    if not counts or "all" in counts:
        raise GcplError(
            "A benchmark needs a test side, so --shots takes numbers, such as 1,4,8,16."
        )

    name, config = recipe.card.name, opened.workflow.parser
    folder = data_folder(name, data or (config["dataset_dir"] and Path(config["dataset_dir"])))
    collection = read_dataset(name, folder, labels)
    draws = product(sorted(counts), range(seeds))
    splits = [draw_split(collection, count, seed, protocol) for count, seed in draws]
    contenders = trials.Contenders(recipe, clip_weights)
    # Opening each model now refuses missing weights before hours of work, not after.
    encoders = {method: contenders.latents(method).encoder.identity for method in methods}
    files = [(folder / item.image).stat() for item in collection.items]
    shared = digest(
        version("gcpl-med"),
        [(file.st_size, file.st_mtime_ns) for file in files],
        recipe.preprocessing.steps,
        str(config["augmentation"]),
    )

    out = out or Path("runs") / f"{name}-benchmark"
    kept, rows = out / "trials.json", []
    known = _read_trials(kept)
    for split in track(splits, "Benchmarking splits"):
        trial = trials.Trial(contenders, Data(split, folder, dict(collection.unreadable)))
        for method in methods:
            settings = contenders.recipe_of(method).settings.model_dump()
            key = digest(shared, split.model_dump(), method, settings, encoders[method])
            if key not in known:
                place = {
                    "method": contenders.name(method),
                    "shots": split.shots,
                    "seed": split.seed,
                }
                known[key] = place | trial.run(method)
                if rank() == 0:
                    write_json(kept, known)
            rows.append(known[key])

    ours = recipe.settings
    pool = max(min(len(split.unlabeled), ours.max_unlabeled) for split in splits)
    comparison = Comparison(name, protocol, ours, pool, rows)
    if rank() == 0:
        comparison.write(out)
    return comparison


def _checked_methods(methods: Sequence[str] | None, backbone: str) -> list[str]:
    baselines = ["zero_shot"] if backbone == "sd" else trials.FEATURE_BASELINES
    methods = methods or [*METHODS, "untrained", *baselines]
    for method in set(methods) - set(trials.ALL):
        raise unknown("method", method, trials.ALL)
    return list(dict.fromkeys(methods))


def _read_trials(path: Path) -> dict[str, dict[str, Any]]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise GcplError(f"{path} is damaged. Delete it to start the benchmark again.") from None
