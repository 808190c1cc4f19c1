"""The commands of docs/tutorial.md, as they are typed there, in an empty folder."""

import csv
import json
import re
import shlex
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from label_server import Server
from playwright.sync_api import expect

TUTORIAL = (Path(__file__).parents[1] / "docs/tutorial.md").read_text("utf-8")
FETCH, LABEL, TRAIN, SHORTCUT, EVALUATE, PREDICT = re.findall(r"```sh\n(.*?)```", TUTORIAL, re.S)
LABELS_A_CLASS, NEW_IMAGES = 5, 12


@pytest.fixture
def follow(cli):
    def run(*blocks):
        for line in "".join(blocks).splitlines():
            program, *arguments = shlex.split(line)
            if program == "gcpl-med":
                status, _, errors = cli(*arguments)
                assert status == 0, errors
            else:
                subprocess.run(line, shell=True, check=True)

    return run


def true_class(path):
    return Path(path).stem.partition("_")[0]


def label_and_export(page):
    program, command, *arguments = shlex.split(LABEL)
    assert (program, command) == ("gcpl-med", "label")
    chosen = sorted(Path("images").glob(f"*/*_0[0-{LABELS_A_CLASS - 1}].png"))
    with Server(*arguments) as server:
        server.label({path.relative_to("images").as_posix(): true_class(path) for path in chosen})
        page.set_default_timeout(120_000)
        page.goto(server.url)
        for button in re.search(r"Click \*\*(.+?)\*\* and then \*\*(.+?)\*\*", TUTORIAL).groups():
            page.get_by_role("button", name=button, exact=True).click()
        expect(page.locator("#exported")).to_contain_text("Saved as", timeout=120_000)


def check_results(evaluation):
    for page in re.findall(r"`([\w/-]+\.html)`", TUTORIAL):
        assert "GCPL on image features" in Path(page).read_text("utf-8")
    metrics = json.loads(Path("runs/first/report/metrics.json").read_text("utf-8"))
    assert (metrics["evaluation"], metrics["labelled"]) == (evaluation, 6 * LABELS_A_CLASS)
    assert metrics["unlabelled"] > 200
    assert metrics["balanced_accuracy"] > 0.8
    with Path("predictions.csv").open(encoding="utf-8", newline="") as table:
        rows = list(csv.DictReader(table))
    assert len(rows) == NEW_IMAGES
    assert sum(row["label"] == true_class(row["path"]) for row in rows) >= NEW_IMAGES - 2
    return metrics


@pytest.mark.skipif(not find_spec("monailabel"), reason="needs MONAI Label and the extra `label`")
def test_from_a_folder_through_the_browser_to_predictions(follow, page):
    follow(FETCH)
    label_and_export(page)
    follow(TRAIN, EVALUATE, PREDICT)
    assert len(check_results("cross-validation")["too_small"]) == 6


def test_the_shortcut_needs_no_browser(follow):
    follow(FETCH, SHORTCUT, EVALUATE, PREDICT)
    check_results("test")
