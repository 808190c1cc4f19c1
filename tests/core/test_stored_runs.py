"""Runs that a release wrote. Never make them again: later code must open them as they are."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from monai.bundle import run as run_bundle
from PIL import Image

from gcpl_med import load_run
from gcpl_med.errors import GcplError
from gcpl_med.label.project import Project
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.learning.support import SupportSet
from gcpl_med.workflows.run import save_run

STORED = Path(__file__).parents[1] / "stored"


def stripes(number):
    rows, columns = np.mgrid[:40, :40]
    wave = np.sin((rows * (number % 3) + columns) * (0.2 + number / 300))
    return (120 + 100 * wave[..., None] * np.cos(number + np.arange(3))).astype(np.uint8)


def test_a_run_of_format_1_predicts_what_it_did():
    run = load_run(STORED / "run-1", "cpu", str(STORED / "encoder"))
    expected = torch.tensor(json.loads((STORED / "run-1.json").read_text()), dtype=torch.float64)
    found = run.predict(map(stripes, range(100, 106))).probabilities
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    assert len(run.data().split.training) == len(run.views()) == 12


def test_a_run_of_format_1_works_in_monais_runner(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "encoder", "encoder")
    Image.fromarray(stripes(100)).save("a.png")
    folder = STORED / "run-1"
    config = str(folder / "configs/inference.json")
    run_bundle(config_file=config, bundle_root=str(folder), device="cpu")
    (row,) = csv.DictReader(Path("predictions.csv").read_text().splitlines())
    expected = json.loads((STORED / "run-1.json").read_text())[0]
    assert [float(row[f"p_{name}"]) for name in "abc"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "encoder"),
    [
        ("run-1-graph", "encoder"),
        ("run-2", "encoder"),
        ("run-2-registers", "encoder-registers"),
        ("run-2-no-class-token", "encoder-no-class-token"),
        ("run-3", "encoder-registers"),
    ],
)
def test_a_stored_run_predicts_and_flags_what_it_did(name, encoder):
    run = load_run(STORED / name, "cpu", str(STORED / encoder))
    expected = json.loads((STORED / f"{name}.json").read_text())
    found = run.predict([*map(stripes, range(700, 706)), np.full((40, 40, 3), 255, np.uint8)])
    np.testing.assert_allclose(found.probabilities, expected["probabilities"], atol=1e-3)
    assert found.unfamiliar.tolist() == expected["unfamiliar"]


def test_a_run_of_format_2_reads_its_tokens_as_before_when_it_is_saved_again(tmp_path):
    weights, pictures = str(STORED / "encoder-registers"), [*map(stripes, range(700, 706))]
    old = load_run(STORED / "run-2-registers", "cpu", weights)
    save_run(replace(old, folder=tmp_path / "run"))
    new = load_run(tmp_path / "run", "cpu", weights)
    assert (new.manifest.format_version, new.manifest.settings.leading_tokens) == (3, 1)
    assert torch.equal(new.predict(pictures).probabilities, old.predict(pictures).probabilities)


@pytest.mark.parametrize(("name", "from_labels"), [("run-2-registers", True), ("run-3", False)])
def test_a_run_is_fitted_again_as_it_was_trained(name, from_labels):
    """Or cross-validation would describe a better model than the stored one."""
    backbone = load_run(STORED / name, "cpu", str(STORED / "encoder-registers")).model.backbone
    latents, labels = backbone.loader.stack([*map(stripes, range(12))]), torch.arange(12) % 3
    support = SupportSet.of_labelled([*"abc"], latents[:, None], labels)
    prompts = LearningProblem(backbone, support).start_prompts()[:, 0]
    assert torch.allclose(prompts, (torch.eye(3) - 1 / 3) * 3**0.5) == from_labels


def test_labelling_from_a_run_of_format_2_uses_that_runs_latents(tmp_path):
    (images := tmp_path / "images").mkdir()
    Image.fromarray(stripes(700)).save(images / "a.png")
    weights = str(STORED / "encoder-registers")
    run = load_run(STORED / "run-2-registers", "cpu", weights)
    learner = Project(images, store=tmp_path / "store", run=run).learner
    assert learner.loader.encoder.identity == run.model.backbone.loader.encoder.identity
    newer = run.model.settings.model_copy(update={"leading_tokens": None})
    assert learner.loader.encoder.identity != newer.open(torch.device("cpu")).encoder.identity


@pytest.mark.parametrize("setting", ["feature_depth", "leading_tokens"])
def test_a_run_refuses_another_reading_of_its_encoder(tmp_path, setting):
    manifest = shutil.copytree(STORED / "run-2-registers", tmp_path / "run") / "run.json"
    content = json.loads(manifest.read_text())
    content["settings"][setting] = 3
    manifest.write_text(json.dumps(content))
    with pytest.raises(GcplError, match="does not fit"):
        load_run(manifest.parent, "cpu", str(STORED / "encoder-registers"))


def test_a_run_of_format_1_is_evaluated_and_explained_but_not_shared(cli, tmp_path):
    shutil.copytree(STORED / "run-1", "run")
    shutil.copytree(STORED / "encoder", "encoder")
    split = json.loads(Path("run/split.json").read_text())
    for item in split["training"] + split["unlabeled"]:
        (path := Path("stripes", item["image"])).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(stripes(int(path.stem))).save(path)
    assert cli("evaluate", "run")[0] == cli("predict", "run", path, "--explain")[0] == 0
    assert json.loads(Path("run/report/metrics.json").read_text())["images"] == 12
    with np.load("predictions-explained/maps.npz") as written:
        assert written["maps"].std() > 0.1 * np.abs(written["maps"]).mean()
    status, _, errors = cli("export", "run", "--share", "shared", "--small-classes")
    assert (status, "Train it again" in errors) == (2, True)
