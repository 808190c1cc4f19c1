"""Score a run on its test side, on another site's folder, or by cross-validation."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gcpl_med.classifier.decisions import Rule
from gcpl_med.data.cards import data_folder
from gcpl_med.data.listing import GroupSource
from gcpl_med.data.options import DataOptions
from gcpl_med.data.splits import Item, Split
from gcpl_med.devices import rank
from gcpl_med.errors import GcplError
from gcpl_med.jobs.cross_validation import cross_validate
from gcpl_med.jobs.leakage import screen, with_copies_joined
from gcpl_med.jobs.sites import is_own, name_groups, read_site
from gcpl_med.outputs import claim_folder
from gcpl_med.reports.groups import Groups
from gcpl_med.reports.methods import describe_calibration, describe_model, describe_threshold
from gcpl_med.reports.metrics import measure
from gcpl_med.reports.report import REPORT_FILES, ScoredImages, write_report
from gcpl_med.workflows.run import REPORT, Run, load_run
from gcpl_med.workflows.training_set import SplitFolder


class Evaluation(NamedTuple):
    kind: str
    scope: list[str]  # sentences on what the figures say, and what they cannot
    groups: Groups
    images: ScoredImages
    left_out: dict[str, str]  # image -> how the run knows it


def evaluate(
    run: Run | str | Path,
    data: str | Path | None = None,
    labels: str | Path | None = None,
    rule: Rule | None = None,
    out: str | Path | None = None,
    *,
    exclude: Sequence[str] = (),
    image_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Write the report, by default to RUN/report, and return the content of metrics.json.

    The arguments are the options of `gcpl-med evaluate`.
    """
    run = run if isinstance(run, Run) else load_run(run)
    (rule := rule or Rule()).check(run.classes)
    options = DataOptions.of(labels, exclude, image_column, label_column, group_column)
    own, site = run.data(), data_folder(run.manifest.dataset, Path(data)) if data else None
    if own and site and is_own(run, moved := replace(own, folder=site), options):
        own, site = moved, None
    out = Path(out or run.folder / REPORT)
    inside = out.resolve().is_relative_to(run.folder.resolve())
    claim = claim_folder(
        out,
        REPORT_FILES,
        # A report inside its run stays that run's, wherever the run is moved.
        job=["evaluate", None if inside else run.folder, site, site and options.labels],
        inputs=[options.labels],
        overwrite=overwrite,
        adopt=inside and not site and out.name == REPORT,
    )

    found = _other_site(run, own, site, options, rule) if site else _own(run, own, options, rule)
    folder, items, predictions = found.images
    if len(predictions.errors) == len(items):
        reason = predictions.errors[0]
        raise GcplError(f"No image in {folder} could be read ({reason}). Check --data.")
    truth, groups = np.array([(item.label or 0, item.group) for item in items]).T
    metrics = measure(predictions, truth, groups, rule) | _facts(run, own, found, rule)
    if rank() == 0:
        # A run may be passed on, so a report inside it names nobody.
        named = not inside and _has_names(found.groups, options)
        names = name_groups(folder, options, items) if named else {}
        with claim.writing() as scratch:
            write_report(scratch, metrics, found.images, own.labelled_files() if own else [], names)
    return metrics


def _own(run: Run, data: SplitFolder | None, options: DataOptions, rule: Rule) -> Evaluation:
    if data and not data.folder.is_dir():
        raise GcplError(f"The run's images were in {data.folder}. Say where they are with --data.")
    if not data or (options != DataOptions() and not is_own(run, data, options)):
        raise GcplError("Give a folder of labelled images to score with --data.")
    return _test_side(run, data, rule) if data.split.test else _cross_validation(run, data, rule)


def _test_side(run: Run, data: SplitFolder, rule: Rule) -> Evaluation:
    split, groups = data.split, _groups_of(data.split)
    items, left_out, remarks = screen(run, data, data.folder, split.test, split.protocol == "paper")
    scope = ["They are the run's test set.", groups.under(split.protocol)]
    tested = {item.group for item in items}
    if shared := len(tested & {item.group for item in data.training_side}):
        scope.append(f"Test groups also in the training set: {shared:,} of {len(tested):,}.")
    images = ScoredImages(data.folder, items, run.predict(data.paths(items), rule))
    return Evaluation("test", scope + remarks, groups, images, left_out)


def _cross_validation(run: Run, data: SplitFolder, rule: Rule) -> Evaluation:
    groups = _groups_of(data.split)
    if GroupSource.COPIES not in (groups.sources or ()):
        data = with_copies_joined(data)
    items, predictions, how = cross_validate(run, data, rule)
    scope = [how, groups.kept_apart("in two folds")]
    images = ScoredImages(data.folder, items, predictions)
    return Evaluation("cross-validation", scope, groups, images, {})


def _other_site(
    run: Run, own: SplitFolder | None, folder: Path, options: DataOptions, rule: Rule
) -> Evaluation:
    site = read_site(run, folder, options)
    groups = Groups(site.name, site.group_sources, site.ungrouped)
    items, left_out, remarks = screen(run, own, folder, site.items)
    scope = [
        f"They are from the folder {folder.resolve().name}.",
        groups.describe(),
        "A run keeps no patients' names, so it cannot tell whether it learned from other images "
        "of these patients.",
    ]
    items += [Item(image=image, group=0) for image in site.unreadable]
    images = ScoredImages(folder, items, run.predict([folder / i.image for i in items], rule))
    return Evaluation("external", scope + remarks, groups, images, left_out)


def _groups_of(split: Split) -> Groups:
    return Groups(split.dataset, split.group_sources, split.ungrouped)


def _has_names(groups: Groups, options: DataOptions) -> bool:
    """Whether this command can see what named the groups."""
    return bool(options.labels) or GroupSource.SUBFOLDERS in (groups.sources or ())


def _facts(run: Run, own: SplitFolder | None, found: Evaluation, rule: Rule) -> dict[str, Any]:
    manifest, settings, sources = run.manifest, run.manifest.settings, found.groups.sources
    return {
        "evaluation": found.kind,
        "scope": " ".join(found.scope),
        "unit": found.groups.unit,
        "group_sources": None if sources is None else list(map(str, sources)),
        "left_out": found.left_out,
        "run": run.folder.resolve().name,
        "date": date.today().isoformat(),
        "version": version("gcpl-med"),
        "split_seed": own.split.seed if own else None,
        "model": settings.name,
        "description": describe_model(settings),
        "calibration": describe_calibration(run.model),
        **manifest.model_dump(include={"dataset", "protocol", "labelled", "unlabelled"}),
        **settings.model_dump(include={"backbone", "method", "min_confidence", "seed"}),
        "revision": settings.revision or settings.checksum,
        "weights": settings.weights_name,
        "prior": dict(rule.prior or {}),
        **_about_threshold(run, found, rule),
    }


def _about_threshold(run: Run, found: Evaluation, rule: Rule) -> dict[str, Any]:
    decision = describe_threshold(run.model, rule)
    if rule.threshold or not (point := run.model.operating_point):
        threshold = dict(rule.threshold or {})
        return {"threshold": threshold, "operating_point": None, "decision": decision}
    name = run.classes[point.label]
    if found.kind == "cross-validation":  # the run's own threshold scored nothing
        decision = (
            f"The threshold of the class {name} was set on each fold's training images, for an "
            f"expected sensitivity of {point.sensitivity:g}."
        )
    return {
        "threshold": {name: point.threshold},
        "operating_point": {"class": name, **point.model_dump(exclude={"label"})},
        "decision": decision,
    }
