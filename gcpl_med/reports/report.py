"""The files that `evaluate` writes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gcpl_med.classifier.decisions import Predictions
from gcpl_med.data.splits import Item
from gcpl_med.files import write_csv, write_json
from gcpl_med.reports import phrases
from gcpl_med.reports.methods import methods_paragraph
from gcpl_med.reports.pages import write_page
from gcpl_med.reports.pictures import thumbnail

REPORT_FILES = "metrics.json", "index.html", "predictions.csv"
MISTAKES_PICTURED, SUPPORT_A_CLASS, SUPPORT_IN_ALL = 300, 16, 400


class ScoredImages(NamedTuple):
    folder: Path
    items: Sequence[Item]
    predictions: Predictions

    @property
    def truth(self) -> list[str]:
        classes = self.predictions.classes
        return ["" if item.label is None else classes[item.label] for item in self.items]


def write_report(
    out: Path,
    metrics: dict[str, Any],
    scored: ScoredImages,
    labelled: Sequence[tuple[str, Path]],
    group_names: Mapping[int, str],
) -> None:
    """`labelled` has the class and the file of each training image that can be shown."""
    from gcpl_med.reports import plots  # matplotlib is slow to import, and `predict` needs none

    _write_predictions(out / "predictions.csv", scored, group_names)
    write_page(
        "report.html",
        out / "index.html",
        m=metrics,
        phrases=phrases,
        plots=plots,
        methods=methods_paragraph(metrics),
        group_names=group_names,
        mistakes=_mistakes(scored),
        support=_support(labelled, len(scored.predictions.classes)),
    )
    write_json(out / "metrics.json", metrics)


def _write_predictions(path: Path, scored: ScoredImages, group_names: Mapping[int, str]) -> None:
    _, items, predictions = scored
    added: dict[str, Sequence[object]] = {"truth": scored.truth, "group": [i.group for i in items]}
    if group_names:
        added["group_name"] = ["" if i.label is None else group_names.get(i.group) for i in items]
    rows = zip(predictions.rows([item.image for item in items]), *added.values(), strict=True)
    write_csv(path, [*predictions.header, *added], ([*row, *more] for row, *more in rows))


def _mistakes(scored: ScoredImages) -> list[dict[str, Any]]:
    """All of them, the surest first."""
    truth, names, confidence = scored.truth, scored.predictions.names, scored.predictions.confidence
    surest = torch.argsort(-confidence.nan_to_num(), stable=True).tolist()
    wrong = [row for row in surest if names[row] not in (truth[row], None)]
    files = [scored.folder.absolute() / scored.items[row].image for row in wrong]
    return [
        {
            "picture": thumbnail(file, 160) if place < MISTAKES_PICTURED else None,
            "file": file,
            "truth": truth[row],
            "label": names[row],
            "confidence": confidence[row].item(),
        }
        for place, (row, file) in enumerate(zip(wrong, files, strict=True))
    ]


def _support(
    labelled: Sequence[tuple[str, Path]], classes: int
) -> dict[str, tuple[int, list[str]]]:
    """For each class, the number of its training images and pictures of the first few."""
    files: dict[str, list[Path]] = defaultdict(list)
    for name, path in labelled:
        files[name].append(path)
    shown = max(min(SUPPORT_A_CLASS, SUPPORT_IN_ALL // classes), 1)
    return {
        name: (len(paths), pictures)
        for name, paths in files.items()
        if (pictures := [*filter(None, map(thumbnail, paths[:shown]))])
    }
