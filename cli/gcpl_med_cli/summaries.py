"""Results as tables on the terminal."""

from pathlib import Path
from typing import Any

from rich import box
from rich.table import Column, Table

from gcpl_med_cli.app import results


def _table(first: str, *numbers: str) -> Table:
    return Table(first, *(Column(title, justify="right") for title in numbers), box=box.SIMPLE)


def show_metrics(metrics: dict[str, Any], report: Path) -> None:
    from gcpl_med.reports.phrases import counted, model_title, pooling

    scored = f"{counted(metrics['images'], 'image')} in {counted(metrics['groups'], 'group')}"
    results.print(f"{model_title(metrics['model'])} was scored on {scored}. {metrics['scope']}")
    if metrics["decision"]:
        results.print(metrics["decision"])
    _show_figures(metrics, "By image", "Images")
    if metrics["by_group"]:
        results.print(pooling(metrics))
        _show_figures(metrics["by_group"], f"By {metrics['unit']}", "Groups")
    results.print(f"Report: {report / 'index.html'}")


def _show_figures(figures: dict[str, Any], title: str, counted: str) -> None:
    from gcpl_med.reports.phrases import headline_figures, too_small, with_interval

    overall = _table(title, "Result")
    overall.add_column("")
    for figure in headline_figures(figures):
        overall.add_row(*figure)
    by_class = _table("Class", counted, "Sensitivity (95%)", "Specificity (95%)")
    by_class.columns[0].overflow = "fold"
    for name, row in figures["classes"].items():
        cells = (
            with_interval(row[key], figures["intervals"][key][name])
            for key in ("sensitivity", "specificity")
        )
        by_class.add_row(name, f"{row['images']:,}", *cells)
    results.print(overall, by_class)
    if warning := too_small(figures):
        results.print(f"{warning}\n")
