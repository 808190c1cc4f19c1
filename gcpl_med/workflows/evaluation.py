"""Score a run on its test side, on another site's folder, or by cross-validation."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gcpl_med.classifier.calibration import hold_out
from gcpl_med.classifier.decisions import Predictions, Rule
from gcpl_med.data.cards import data_folder, load_card
from gcpl_med.data.collection import list_dataset, read_dataset
from gcpl_med.data.splits import Item
from gcpl_med.devices import rank
from gcpl_med.errors import GcplError, unknown
from gcpl_med.learning.task import Examples, Task
from gcpl_med.progress import track
from gcpl_med.reports.metrics import measure
from gcpl_med.reports.report import write_report
from gcpl_med.reports.wording import PROTOCOLS
from gcpl_med.workflows.fitting import fit_model
from gcpl_med.workflows.run import Run, load_run
from gcpl_med.workflows.trainer import PromptTrainer
from gcpl_med.workflows.training_set import Data, encode_readable, unlabelled_pool

FOLDS = 5


class Scored(NamedTuple):
    kind: str
    scope: str  # what the figures say, in a sentence or two
    folder: Path
    items: list[Item]
    predictions: Predictions


def evaluate(
    run: Run | str | Path,
    data: str | Path | None = None,
    labels: str | Path | None = None,
    rule: Rule | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Write the report, by default to RUN/report, and return the content of metrics.json."""
    run = run if isinstance(run, Run) else load_run(run)
    (rule := rule or Rule()).check(run.classes)
    manifest, own = run.manifest, run.data()
    folder = data_folder(manifest.dataset, Path(data)) if data else None
    if own and folder and not labels and _holds(run, replace(own, folder=folder)):
        own, folder = replace(own, folder=folder), None  # the run's own images, wherever they are

    if folder:
        scored = _other_site(run, folder, Path(labels) if labels else None, rule)
    elif not own or labels:
        raise GcplError("Give a folder of labelled images to score with --data.")
    elif not own.folder.is_dir():
        raise GcplError(f"The run's images were in {own.folder}. Say where they are with --data.")
    else:
        scored = (_test_side if own.split.test else _cross_validation)(run, own, rule)
    if len(scored.predictions.errors) == len(scored.items):
        reason = scored.predictions.errors[0]
        raise GcplError(f"No image in {scored.folder} could be read ({reason}). Check --data.")

    truth, groups = np.array([(item.label or 0, item.group) for item in scored.items]).T
    metrics = measure(scored.predictions, truth, groups, rule) | {
        "evaluation": scored.kind,
        "scope": scored.scope,
        "model": manifest.settings.name,
        **manifest.model_dump(include={"dataset", "protocol", "labelled", "unlabelled"}),
        **manifest.settings.model_dump(include={"backbone", "method", "min_confidence"}),
        "revision": manifest.settings.revision or manifest.settings.checksum,
        "weights": manifest.settings.weights_name,
        "prior": dict(rule.prior or {}),
        "threshold": dict(rule.threshold or {}),
    }
    if rank() == 0:
        out, support = Path(out or run.folder / "report"), run.support(own)
        write_report(out, metrics, scored.predictions, scored.items, scored.folder, support)
    return metrics


def _holds(run: Run, data: Data) -> bool:
    """Whether the folder is the run's own: some labelled image is there, under its old name."""
    return any(map(run.has_seen, data.paths(data.split.training)))


def _test_side(run: Run, data: Data, rule: Rule) -> Scored:
    items, scope = data.split.test, PROTOCOLS[data.split.protocol]
    return Scored("test", scope, data.folder, items, run.predict(data.paths(items), rule))


def _other_site(run: Run, folder: Path, table: Path | None, rule: Rule) -> Scored:
    dataset = run.manifest.dataset
    try:
        _match_classes(run, list_dataset("custom", folder, table).classes)
        dataset = "custom"
    except GcplError as mismatch:  # then it may be in the layout of the run's own data set
        try:
            list_dataset(dataset, folder, table)
        except GcplError:
            raise mismatch from None
    collection = read_dataset(dataset, folder, table)
    labels = _match_classes(run, collection.classes)
    found = [
        i.model_copy(update={"label": labels[i.label]})
        for i in collection.items
        if i.label is not None
    ]
    items = [item for item in found if not run.has_seen(folder / item.image)]
    if not items:
        raise GcplError(f"{folder} has no labelled image that the run did not learn from.")
    scope = f"They are from the folder {folder.resolve().name}, not from the run's own split."
    if learned := len(found) - len(items):
        scope += f" {learned} more are left out, because the run learned from them."
    items += [Item(image=image, group=0) for image in collection.unreadable]
    return Scored(
        "external", scope, folder, items, run.predict([folder / i.image for i in items], rule)
    )


def _match_classes(run: Run, names: list[str]) -> list[int]:
    """The run's label for each name. Letter case and a prefix such as 01_ do not matter."""

    def plain(name: str) -> str:
        return re.sub(r"^\d+[_ .-]+", "", name).casefold()

    if not names:
        raise GcplError("The folder has no labels. Use class folders, or give --labels TABLE.")
    full_names = load_card(run.manifest.dataset).classes
    known: dict[str, int] = {}
    for label, name in enumerate(run.classes):
        known |= {plain(full_names.get(name, name)): label, plain(name): label}
    known |= {name: label for label, name in enumerate(run.classes)}
    for name in names:
        if name not in known and plain(name) not in known:
            raise unknown("class", name, run.classes)
    return [known[name if name in known else plain(name)] for name in names]


def _cross_validation(run: Run, data: Data, rule: Rule) -> Scored:
    """Everything is fitted again without each fold: denoiser, prompts and temperature."""
    split, backbone = data.split, run.model.backbone
    labels, groups = torch.tensor([(item.label, item.group) for item in split.training]).T
    if not (folds := hold_out(labels, groups, FOLDS)):
        raise GcplError(
            "The run has no test side, and each class has one image or one group, so nothing can "
            "be held out. Label more images, or give a labelled folder with --data."
        )
    latents = backbone.latents.stack(data.paths(split.training))
    pool = encode_readable(
        backbone.latents, data, unlabelled_pool(split, backbone.settings.max_unlabeled)
    )
    views = torch.cat([latents[:, None], run.views()], 1)
    parts = []
    for held in track(folds, "Cross-validating"):
        closed = set(groups[held].tolist())
        free = {item: latent for item, latent in pool.items() if item.group not in closed}
        unlabelled = torch.cat([latents[:0], *(latent[None] for latent in free.values())])
        theirs = torch.tensor([item.group for item in free], dtype=torch.long)
        examples = Examples(split.classes, views, labels, groups, unlabelled, theirs)
        model = fit_model(PromptTrainer(Task.fit(backbone, examples.subset(~held))))
        parts.append(model.classify(latents[held], rule))

    items = [split.training[row] for held in folds for row in held.nonzero()[:, 0]]
    scope = f"Grouped {len(folds)}-fold cross-validation, as every label was used for training."
    if kept := len(labels) - len(items):
        scope += f" {kept} more could not be held out, because their class has no other group."
    joined: dict[str, Any] = {
        name: torch.cat([getattr(part, name) for part in parts])
        for name in ("probabilities", "labels", "unfamiliar")
    }
    return Scored("cross-validation", scope, data.folder, items, replace(parts[0], **joined))
