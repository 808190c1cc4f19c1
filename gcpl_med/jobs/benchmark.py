"""Shots × seeds × methods on shared splits. Each result is kept as soon as it is known."""

import gc
import json
from collections.abc import Sequence
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from gcpl_med.baselines.base import Adaptations, Method
from gcpl_med.data.cards import data_folder
from gcpl_med.data.options import DataOptions
from gcpl_med.data.splits import draw_split, parse_shots, read_dataset
from gcpl_med.devices import rank
from gcpl_med.errors import GcplError, unknown
from gcpl_med.files import content_hash, write_json
from gcpl_med.hashing import digest
from gcpl_med.jobs.methods import METHODS
from gcpl_med.jobs.trial import Trial
from gcpl_med.learning.losses import LOSSES
from gcpl_med.outputs import claim_folder
from gcpl_med.progress import track
from gcpl_med.reports.comparison import COMPARISON_FILES, Comparison
from gcpl_med.reports.groups import Groups
from gcpl_med.workflows.bundles import Bundle
from gcpl_med.workflows.training_set import Recipe, SplitFolder

TRIALS = "trials.json"
PLACE = "method", "encoder", "shots", "seed"
LIBRARIES = (
    "torch",
    "monai",
    "transformers",
    "diffusers",
    "onnxruntime",
    "scikit-learn",
    "numpy",
    "pillow",
)

Weights = str | Path | Sequence[str | Path] | None


def run_benchmark(
    bundle: str | Path,
    shots: Sequence[int | str],
    seeds: int,
    /,
    *,
    methods: Sequence[str] | None = None,
    protocol: str = "grouped",
    data: Path | None = None,
    options: DataOptions | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    weights: Weights = None,
    clip_weights: str | None = None,
    baseline_steps: int | None = None,
    **overrides: Any,
) -> Comparison:
    """Run what is not yet known, write the tables and the plot to `out`, and return them."""
    bundles = _bundles(bundle, weights, overrides)
    recipes: list[Recipe] = [opened.get("recipe") for opened in bundles]
    config, ours, name = bundles[0].workflow.parser, recipes[0].settings, recipes[0].card.name
    _check_encoder_names(recipes)
    names = _checked_methods(methods or [*LOSSES, "untrained", *ours.usual_baselines])
    counts = _checked_shots(shots)
    folder = data_folder(name, data or (config["dataset_dir"] and Path(config["dataset_dir"])))
    options = options or DataOptions()
    out = out or Path("runs") / f"{name}-benchmark"
    claim = claim_folder(
        out,
        [TRIALS, *COMPARISON_FILES],
        job=["benchmark", name, folder, options.labels, protocol, ours.backbone, ours.weights],
        inputs=[options.labels],
        overwrite=overwrite,
    )

    collection = read_dataset(name, folder, options)
    splits = [
        draw_split(collection, k, seed, protocol) for seed, k in product(range(seeds), counts)
    ]
    files = [(folder / item.image).stat() for item in collection.items]
    shared = digest(
        code_identity(),
        [(file.st_size, file.st_mtime_ns) for file in files],
        recipes[0].preprocessing.steps,
        str(config["augmentation"]),
    )
    known, wanted = _read_trials(out / TRIALS), []
    latest: Adaptations = {}
    for split in track(splits, "Benchmarking splits"):
        gc.collect()  # the last split's latents, which its trainers hold in cycles
        on_disk = SplitFolder(split, folder, collection.unreadable)
        trials = [
            Trial(recipe, on_disk, clip_weights, baseline_steps, latest) for recipe in recipes
        ]
        # Opening every model first refuses missing weights before hours of work, not after.
        contenders = [(t, n, METHODS[n](t.resources)) for t, n in product(trials, names)]
        keys = [digest(shared, split.model_dump(), n, _identity(m)) for _, n, m in contenders]
        for key, (trial, method_name, method) in zip(keys, contenders, strict=True):
            if key not in known:
                known[key] = {
                    "method": f"{method.family}/{method_name}",
                    "encoder": method.model_name,
                    "shots": split.shots,
                    "seed": split.seed,
                    **trial.run(method),
                }
                if rank() == 0:
                    with claim.writing(partial=True) as scratch:
                        write_json(scratch / TRIALS, known)
        wanted += keys

    # A method with an encoder of its own, such as CLIP, has one row whatever the `weights`.
    rows = {tuple(known[key][part] for part in PLACE): known[key] for key in wanted}
    groups = Groups(name, collection.group_sources, collection.ungrouped)
    comparison = Comparison(groups, protocol, ours, [*rows.values()])
    if rank() == 0:
        with claim.writing() as scratch:
            write_json(scratch / TRIALS, known)
            comparison.write(scratch)
    return comparison


def code_identity() -> str:
    """It changes with any line of the package, which its version number does not."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest([*map(content_hash, sources)], [*map(version, LIBRARIES)])


def _bundles(bundle: str | Path, weights: Weights, overrides: dict[str, Any]) -> list[Bundle]:
    """One for each encoder."""
    if not weights:
        return [Bundle(bundle, overrides)]
    listed = [weights] if isinstance(weights, str | Path) else weights
    return [Bundle(bundle, {**overrides, "weights": one}) for one in dict.fromkeys(listed)]


def _check_encoder_names(recipes: Sequence[Recipe]) -> None:
    names = [recipe.settings.weights_name for recipe in recipes]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise GcplError(f"Two of --weights would be called {twice} in the tables. Rename a folder.")


def _identity(method: Method) -> object:
    return method.backbone.settings.model_dump(), method.backbone.loader.encoder.identity


def _checked_methods(methods: Sequence[str]) -> list[str]:
    for method in set(methods) - set(METHODS):
        raise unknown("method", method, METHODS)
    return list(dict.fromkeys(methods))


def _checked_shots(shots: Sequence[int | str]) -> list[int]:
    counts = {parse_shots(str(count)) for count in shots}
    if not counts or "all" in counts:
        raise GcplError("A benchmark needs a test set, so --shots takes numbers, such as 1,4,8,16.")
    return sorted(map(int, counts))


def _read_trials(path: Path) -> dict[str, dict[str, Any]]:
    """A damaged file only means that its trials are run again."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
