"""A benchmark's results as Markdown, CSV, LaTeX and a plot."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from tabulate import tabulate

from gcpl_med.backbones.settings import Settings
from gcpl_med.backbones.table import OF_THE_PAPER
from gcpl_med.files import write_csv, write_text
from gcpl_med.reports import plots
from gcpl_med.reports.groups import Groups
from gcpl_med.reports.phrases import how_split, model_title
from gcpl_med.reports.published import SHOTS, published

FIGURES = "accuracy.png", "accuracy.pdf"
COMPARISON_FILES = "table.md", "table.tex", "table.csv", "trials.csv", *FIGURES
TRIAL_COLUMNS = (
    *("method", "shots", "seed", "balanced_accuracy", "accuracy", "ece"),
    *("auroc", "encoder", "test_images", "test_groups"),
)
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


class Table(NamedTuple):
    caption: str
    rows: list[list[str]]  # the header first

    def markdown(self) -> str:
        def escaped(text: str) -> str:
            return re.sub(r"([\\|<>&*`\[\]])", r"\\\1", text)

        return f"{escaped(self.caption)}\n\n{self._body(escaped, 'github')}"

    def latex(self) -> str:
        def escaped(text: str) -> str:
            return text.translate(str.maketrans(_LATEX))

        caption, body = rf"\caption{{{escaped(self.caption)}}}", self._body(escaped, "latex_raw")
        return "\n".join([r"\begin{table}", r"\centering", caption, body, r"\end{table}"])

    def _body(self, escaped: Callable[[str], str], style: str) -> str:
        cells = [[escaped(cell) for cell in row] for row in self.rows]
        sides = ["left" if title in ("Method", "Encoder") else "right" for title in self.rows[0]]
        return tabulate(cells, "firstrow", style, disable_numparse=True, colalign=sides)


def _deviation(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None


def _mean_and_deviation(values: np.ndarray) -> str:
    if np.isnan(values).any():  # AUROC, where only one class could be read
        return "–"
    deviation = _deviation(values)
    return f"{values.mean():.1f}" + ("" if deviation is None else f" ± {deviation:.1f}")


def _mean_and_interval(values: np.ndarray) -> str:
    if len(values) < 2:
        return f"{values.mean():+.1f}"
    return f"{values.mean():+.1f} ± {stats.t.isf(0.025, len(values) - 1) * stats.sem(values):.1f}"


class Contender(NamedTuple):
    method: str
    encoder: str


@dataclass(frozen=True)
class Comparison:
    groups: Groups
    protocol: str
    settings: Settings  # of the first encoder
    trials: list[dict[str, Any]]  # method, encoder, shots, seed and scores, in the seeds' order

    @property
    def dataset(self) -> str:
        return self.groups.dataset

    @property
    def contenders(self) -> list[Contender]:
        return list(dict.fromkeys(Contender(t["method"], t["encoder"]) for t in self.trials))

    @property
    def shots(self) -> list[int]:
        return sorted({trial["shots"] for trial in self.trials})

    def scores(self, who: Contender, shots: int, figure: str = "balanced_accuracy") -> np.ndarray:
        """In percent, one a seed."""
        mine = (t for t in self.trials if (t["method"], t["encoder"], t["shots"]) == (*who, shots))
        return 100 * np.array([trial[figure] for trial in mine], float)

    def tables(self) -> list[Table]:
        tables = [self._means("balanced_accuracy", "balanced accuracy", self._conditions())]
        tables.append(self._means("auroc", "AUROC", "Each class against the rest, averaged."))
        if len(self.contenders) > 1:
            tables.append(self._differences())
        if figures := published(self.dataset):
            rows = [[f"{method} (published)", f"{value:.2f}"] for method, value in figures.items()]
            tables.append(Table(self._caveat(), [["Method", f"{SHOTS} a class"], *rows]))
        return tables

    @property
    def _header(self) -> list[str]:
        return ["Method", "Encoder", *(f"{count:,} a class" for count in self.shots)]

    @property
    def _seeds(self) -> str:
        seeds = len({trial["seed"] for trial in self.trials})
        return f"mean ± sd of {seeds} seeds" if seeds > 1 else "one seed"

    def _range(self, column: str) -> str:
        values = [trial[column] for trial in self.trials]
        return " to ".join(f"{end:,}" for end in sorted({min(values), max(values)}))

    def _conditions(self) -> str:
        unlabelled = max(trial["unlabelled"] for trial in self.trials)
        return (
            "A column gives the number of labelled images a class. "
            f"Each split has {self._range('test_images')} test images in "
            f"{self._range('test_groups')} groups, and up to {unlabelled:,} unlabelled images "
            f"were used. {self.groups.under(self.protocol)}{self._key()}"
        )

    def _key(self) -> str:
        """What the codes of gcpl-med's own methods stand for."""
        codes = dict.fromkeys(who.method for who in self.contenders)
        named = [f"{code} is {model_title(code)}" for code in codes if model_title(code) != code]
        key = f" Among the methods, {'; '.join(named)}." if named else ""
        if any(code.endswith("/discriminative") for code in codes):
            key += " The discriminative loss is gcpl-med's own, and not the GCPL paper's."
        return key

    def _means(self, figure: str, title: str, remark: str) -> Table:
        rows = [
            [*who, *(_mean_and_deviation(self.scores(who, k, figure)) for k in self.shots)]
            for who in self.contenders
        ]
        return Table(f"{self.dataset}: {title} (%), {self._seeds}. {remark}", [self._header, *rows])

    def _differences(self) -> Table:
        first = min(self.contenders, key=lambda who: who.method != self.settings.name)

        def lead(who: Contender, shots: int) -> str:
            return _mean_and_interval(self.scores(first, shots) - self.scores(who, shots))

        rows = [[*w, *(lead(w, k) for k in self.shots)] for w in self.contenders if w != first]
        caption = (
            f"Balanced accuracy of {first.method} on {first.encoder} minus each method's on the "
            "same splits, in points. A ± is the 95% interval over seeds, on these images only."
        )
        return Table(caption, [self._header, *rows])

    def _caveat(self) -> str:
        model = "" if self.settings.backbone == OF_THE_PAPER else ", and from another model"
        return (
            f"Published accuracy (%), not measured here: on other splits, made by image{model}. "
            "The source (Chattopadhyay et al., BMVC 2024) does not say whether it is balanced."
        )

    def markdown(self) -> str:
        return "\n\n".join(table.markdown() for table in self.tables())

    def write(self, out: Path) -> None:
        write_text(out / "table.md", self.markdown() + "\n")
        write_text(out / "table.tex", "\n\n".join(table.latex() for table in self.tables()) + "\n")
        header = ["method", "shots", "mean", "sd", "source", "encoder", "auroc", "auroc_sd"]
        measured = [self._summary(who, k) for who in self.contenders for k in self.shots]
        cited = [
            [method, SHOTS, value, None, "published", None, None, None]
            for method, value in published(self.dataset).items()
        ]
        write_csv(out / "table.csv", header, measured + cited)
        trials = ([trial.get(column) for column in TRIAL_COLUMNS] for trial in self.trials)
        write_csv(out / "trials.csv", TRIAL_COLUMNS, trials)
        self._plot(out)

    def _summary(self, who: Contender, shots: int) -> list[object]:
        balanced, areas = self.scores(who, shots), self.scores(who, shots, "auroc")
        accuracy = [who.method, shots, balanced.mean(), _deviation(balanced), "measured"]
        return [*accuracy, who.encoder, areas.mean(), _deviation(areas)]

    def _plot(self, out: Path) -> None:
        """As wide as a page's text. Markers tell the lines apart without colour."""
        with plots.figure(7, 3.8 + 0.1 * len(self.contenders)) as canvas:
            axes = canvas.subplots()
            for who, marker in zip(self.contenders, cycle("os^vD<>pP")):
                scores = [self.scores(who, count) for count in self.shots]
                axes.errorbar(
                    self.shots,
                    [values.mean() for values in scores],
                    [_deviation(values) or 0 for values in scores],
                    marker=marker,
                    markersize=4,
                    linewidth=2.5 if who.method == self.settings.name else 1,
                    elinewidth=0.6,
                    label=f"{who.method} ({who.encoder})",
                )
            for method, marker in (("GCPL", "x"), ("CoMPL", "+")):
                if value := published(self.dataset).get(method):
                    label = f"{method} (published: Stable Diffusion, other splits)"
                    axes.plot(SHOTS, value, marker, color="black", label=label)
            axes.set_xscale("log", base=2)
            axes.set_xticks(self.shots, map(str, self.shots))
            axes.set(xlabel="Labelled images a class", ylabel="Balanced accuracy (%)")
            tested = f"{self._range('test_images')} test images"
            title = f"{self.dataset}, {how_split(self.protocol)}, {tested}, {self._seeds}"
            axes.set_title(title, fontsize=10)
            canvas.legend(loc="outside lower center", ncols=2, fontsize=8, frameon=False)
            for name in FIGURES:
                plots.save(canvas, out / name, dpi=200)
