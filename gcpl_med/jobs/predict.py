"""Classify files, and explain the answers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from gcpl_med.classifier.decisions import Predictions, Rule
from gcpl_med.data.names import identity
from gcpl_med.data.options import DataOptions
from gcpl_med.devices import rank
from gcpl_med.errors import GcplError
from gcpl_med.files import print_csv, write_csv
from gcpl_med.images.whole_slides import refuse_slides_alone
from gcpl_med.jobs.patients import Patient, find_patients
from gcpl_med.outputs import claim_files, claim_folder
from gcpl_med.progress import log
from gcpl_med.reports.explanations import write_explanations
from gcpl_med.reports.methods import describe_threshold
from gcpl_med.reports.phrases import ONLY_BY_IMAGE, model_title
from gcpl_med.reports.pooling import POOLING, pool
from gcpl_med.workflows.run import Run, list_inputs


class _Table(NamedTuple):
    header: list[str]
    rows: Iterable[list[object]]


def find_inputs(paths: Sequence[Path], exclude: Sequence[str]) -> list[Path]:
    if not (files := list_inputs(paths, exclude)):
        raise GcplError(f"There is no image in {', '.join(map(str, paths))}. Check the path.")
    refuse_slides_alone(files)
    return files


def predict_files(
    run: Run,
    paths: Sequence[Path],
    out: Path | None,
    rule: Rule,
    options: DataOptions | None = None,
    explain: bool = False,
    overwrite: bool = False,
    by_patient: bool = False,
) -> Predictions:
    """Write the table to `out`, or print it. Explanations go to a folder beside it.

    The result and the explanations are by image, also with `by_patient`.
    """
    options = options or DataOptions()
    files, job = find_inputs(paths, options.exclude), ["predict", run.folder, *paths]
    inputs = [*paths, options.labels]
    explained = Path(f"{(out or Path('predictions')).with_suffix('')}-explained")
    claim = out and claim_files([out], job=job, inputs=inputs, overwrite=overwrite)
    pages = None
    if explain:
        pages = claim_folder(explained, ["index.html"], job=job, inputs=inputs, overwrite=overwrite)
    patients = find_patients(files, paths, options, run.classes) if by_patient else None

    predictions = run.predict(files, rule)
    if rank() > 0:
        return predictions
    log.info(
        f"{model_title(run.model.settings.name)} classified "
        f"{len(files) - len(predictions.errors):,} images; "
        f"{int(predictions.uncertain.sum()):,} marked uncertain."
    )
    if threshold := describe_threshold(run.model, rule):
        log.info(threshold)
    if patients:
        table = _by_patient(predictions, files, patients)
        if run.model.operating_point and not rule.threshold:
            log.warning(f"{ONLY_BY_IMAGE} `gcpl-med evaluate` measures it by patient.")
    else:
        table = _Table(predictions.header, predictions.rows(files))
    if out and claim:
        with claim.writing() as scratch:
            write_csv(scratch / out.name, *table)
    else:
        print_csv(*table)
    if pages:
        data = run.data()
        labelled = data.labelled_files() if data else []
        with pages.writing() as scratch:
            write_explanations(run.model, rule, files, predictions, labelled, scratch)
        log.info(f"Explanations: {explained / 'index.html'}")
    if predictions.errors:
        row, reason = next(iter(predictions.errors.items()))
        example = "one" if patients else files[row]  # a path may name its patient
        log.warning(f"{len(predictions.errors):,} could not be read, such as {example}: {reason}")
    return predictions


def _by_patient(
    predictions: Predictions, files: Sequence[Path], patients: Sequence[Patient | None]
) -> _Table:
    """An image of an unknown patient has a row of its own, with no name."""
    keys = [identity(patient.name) if patient else row for row, patient in enumerate(patients)]
    members, pooled = pool(predictions, keys)
    firsts = [patients[rows[0]] for rows in members.values()]
    answers = pooled.rows([patient.name if patient else "" for patient in firsts])
    table = []
    for patient, rows, (*answer, why) in zip(firsts, members.values(), answers, strict=True):
        lost = [row for row in rows if row in predictions.errors]
        unreadable = "; ".join(str(files[row]) for row in lost)
        source = str(patient.source) if patient else ""
        facts = len(rows) - len(lost), unreadable, str(files[rows[0]]), source, POOLING
        table.append([*answer, *facts, why])
    log.info(
        f"Combined into {len(table):,} rows, each from {POOLING}; "
        f"{int(pooled.uncertain.sum()):,} marked uncertain."
    )
    _, *answer_columns, why_column = pooled.header
    fact_columns = "images", "unreadable", "first_path", "known_from", "pooling"
    return _Table(["patient", *answer_columns, *fact_columns, why_column], table)
