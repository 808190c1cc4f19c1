"""Whose image each input of `predict` is. The names go into the user's table and nowhere else."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from gcpl_med.data import folder_names as named
from gcpl_med.data.columns import LABEL_HEADINGS, NO_VALUE, choose_columns, find_table
from gcpl_med.data.custom import match_rows
from gcpl_med.data.labels import LabelRow
from gcpl_med.data.layout import from_any_folders
from gcpl_med.data.listing import GroupSource, some
from gcpl_med.data.names import fold, identity
from gcpl_med.data.options import DataOptions
from gcpl_med.errors import GcplError
from gcpl_med.images.find import image_names, is_dicom
from gcpl_med.progress import log


class Patient(NamedTuple):
    name: str
    source: GroupSource


def find_patients(
    files: Sequence[Path], paths: Sequence[Path], options: DataOptions, classes: Collection[str]
) -> list[Patient | None]:
    """For the `files` that `paths` hold: from the table alone, or else DICOM, or else subfolders.

    A split joins all that any source joins. Here that would pool two people, so one source wins.
    """
    folders = [_absolute(path if path.is_dir() else path.parent) for path in paths]
    root = Path(os.path.commonpath(folders))
    images = [_absolute(file).relative_to(root).as_posix() for file in files]
    if options.labels:
        excluded = [
            (_absolute(path) / name).relative_to(root).as_posix()
            for path in paths
            if options.exclude and path.is_dir()
            for name in image_names(path)
        ]
        patients = _from_table(options.labels, options, images, excluded)
    else:
        by_folder = _from_folders(images, classes)
        by_header = _from_dicom(files, by_folder)
        patients = [header or folder for header, folder in zip(by_header, by_folder, strict=True)]
    if not any(patients):
        raise GcplError(
            "No image has a known patient. Give a folder with one subfolder a patient, DICOM "
            "files with a PatientID, or --labels TABLE with the columns image and patient."
        )
    _tell_sources(patients)
    return patients


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - a link belongs to the folder that it is in


def _from_table(
    path: Path, options: DataOptions, images: list[str], excluded: list[str]
) -> list[Patient | None]:
    table = find_table(path, options.image_column)
    if not (options.label_column or table.headed(*LABEL_HEADINGS)):  # new images have no labels
        blank = [(number, [*cells[: len(table.header)], ""]) for number, cells in table.rows]
        table = replace(table, header=[*table.header, "label"], rows=blank)
    columns = choose_columns(table, options)
    if not columns.groups:
        raise GcplError(f"{path} has no column of patients. Give its heading with --group-column.")
    rows = [
        LabelRow(number, cells[columns.image], None, (), cells[columns.groups[0]], False)
        for number, cells in table.rows
    ]
    rows_of = match_rows(path, rows, sorted(set(images)), excluded)
    return [_one_patient(path, rows_of.get(image, [])) for image in images]


def _one_patient(table: Path, rows: list[LabelRow]) -> Patient | None:
    names = [row.patient for row in rows if row.patient and fold(row.patient) not in NO_VALUE]
    if len(set(map(identity, names))) > 1:
        numbers = some(row.number for row in rows)
        raise GcplError(f"Rows {numbers} of {table} give one image two patients. Keep one.")
    return Patient(names[0], GroupSource.TABLE) if names else None


def _from_folders(images: list[str], classes: Collection[str]) -> list[Patient | None]:
    known = set(map(identity, classes))

    def is_class(name: str) -> bool:
        return identity(name) in known or named.is_usual_class(name)

    def with_folders_above(name: str, path: list[str]) -> str:
        """Two hospitals may each have a patient 001."""
        above = path[: path.index(name)] if name in path else []
        return "/".join([*filterfalse(is_class, above), name])

    with _unlogged():  # it would name some
        names = [entry.patient for entry in from_any_folders(images, classes)]
    paths = _telling_folders(images)
    if all(map(named.is_study, filter(None, names))):
        # Only the request for patients tells folders such as alice/ and bob/ from classes.
        outer = [next(filterfalse(named.is_origin, path), None) for path in paths]
        if not any(map(is_class, filter(None, set(outer)))):
            names = outer
    return [
        Patient(with_folders_above(name, path), GroupSource.SUBFOLDERS) if name else None
        for name, path in zip(names, paths, strict=True)
    ]


def _telling_folders(images: list[str]) -> list[list[str]]:
    """Each image's folders, without those for a part or a view, or that only wrap the others."""
    paths = [image.split("/")[:-1] for image in images]
    names = {name for path in paths for name in path}
    silent = {*named.find_parts(names)}
    for fits in (named.is_container, named.is_pool, named.is_view):
        silent |= set(filter(fits, names))
    paths = [[name for name in path if name not in silent] for path in paths]
    while len({path[0] for path in paths if path}) == 1 and any(path[1:] for path in paths):
        paths = [path[1:] for path in paths]
    return paths


def _from_dicom(files: Sequence[Path], by_folder: list[Patient | None]) -> list[Patient | None]:
    from gcpl_med.images.dicom import patient_id  # a slow import that most data never needs

    names = [patient_id(file) if is_dicom(file) else None for file in files]
    folders = {folder for name, folder in zip(names, by_folder, strict=True) if name and folder}
    if len(set(names) - {None}) == 1 and len(folders) > 1:
        log.warning("All DICOM files have one patient ID, so the subfolders are used instead.")
        return [None] * len(files)
    return [Patient(name, GroupSource.DICOM) if name else None for name in names]


def _tell_sources(patients: list[Patient | None]) -> None:
    counts = Counter(patient.source for patient in patients if patient)
    sources = ", ".join(f"{count:,} by {source}" for source, count in counts.items())
    log.info(f"Images with a known patient: {sources}.")
    if unknown := patients.count(None):
        log.warning(f"Images with no known patient: {unknown:,}. Each gets a row of its own.")


@contextmanager
def _unlogged() -> Iterator[None]:
    level = log.level
    log.setLevel(max(level, logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)
