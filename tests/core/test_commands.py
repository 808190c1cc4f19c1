import csv
import io
import json
import os
import shutil
import subprocess
import sys

import pytest

from gcpl_med import load_run

READ = {"name": "ReadImage", "options": {}}


def test_help_imports_nothing_heavy():
    program = (
        "import sys, gcpl_med_cli.main; print({'torch', 'numpy', 'pydantic'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train crc5k --data nowhere", "There is no folder nowhere"),
        ("train crc5", "Did you mean 'crc5k'?"),
        ("train custom --data {data} --shots 50", "Too few images"),
        ("train custom --data {data} --shots 0", "--shots must be"),
        ("train custom --data {data} --set stpes=3", "Did you mean 'steps'?"),
        ("train custom --data {data} --set data::shot=3", "Did you mean 'data::shots'?"),
        ("train custom --data {data} --set steps=many", "Invalid setting steps='many'"),
        ("train custom --data {data} --set steps", "KEY=VALUE"),
        ("train custom --data {data} --set augmentation::0::name=D44", "Did you mean 'D4'?"),
        ("train custom --data {data} --method best", "Invalid setting method='best'"),
        ("train custom --data {data} --preset paper --backbone features", "drop --backbone"),
        ("train custom --data {data} --device cuda:99", "Use --device cpu"),
        ("train custom --data {data} --split {run}/split.json --shots 2", "not both"),
        ("train custom --data {data} --out {run}", "holds a finished run"),
        ("train custom --data {data} --out {data} --overwrite", "is not a run"),
        ("train custom --data {data} --out {run}/run.json/x", "run.json is not a folder"),
        ("train custom --data {data} --set device='@devise'", "cannot be built"),
        ("train custom --data {data} --set preprocessing::0::_target_=Red", "cannot be built"),
        ("benchmark custom --data {data} --set shots=2", "Unknown setting 'shots'"),
        ("evaluate nowhere", "is not a run"),
        ("predict {run} nowhere", "There is no file or folder nowhere"),
        ("predict {run} {data} --out x.png", "must end in .csv"),
        ("predict {run} {data} --prior fern", "CLASS=NUMBER"),
        ("sample {run}", "Train with --backbone sd"),
        ("benchmark custom --data {data} --methods prob", "Did you mean 'probe'?"),
    ],
)
def test_refusals_name_the_cause(cli, trained, shapes, command, message):
    status, out, errors = cli(*command.format(data=shapes, run=trained.folder).split())
    assert (status, out) == (2, "")
    assert message in errors.splitlines()[-1]


def test_weights_that_cannot_be_downloaded(shapes, tmp_path):
    command = [sys.executable, "-m", "gcpl_med_cli", "train", "custom", "--data", shapes]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(command, env=offline, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "pass --weights FOLDER" in done.stderr
    assert "Traceback" not in done.stderr


def test_train_says_which_split_it_used_and_overwrites_only_when_asked(cli, shapes):
    quick = (
        "--data",
        shapes,
        "--set",
        "feature_size=84",
        "--set",
        "views=1",
        "--set",
        "learning_rate=5e-2",
    )
    assert "Drew a new split: every labelled image" in cli("train", "custom", *quick)[2]
    assert cli("split", "--dataset", "custom", "--data", shapes, "--shots", 2)[0] == 0
    assert cli("train", "custom", *quick)[0] == 2
    assert load_run("runs/custom").manifest.labelled == 36
    assert (
        "Using the split splits/custom.json: 2 labelled images a class"
        in cli("train", "custom", *quick, "--overwrite")[2]
    )
    assert load_run("runs/custom").manifest.labelled == 6
    assert os.listdir("runs") == ["custom"]  # noqa: PTH208


def test_one_unreadable_file_among_a_thousand_costs_one_row(cli, trained, shapes, tmp_path):
    (folder := tmp_path / "many").mkdir()
    for number in range(1000):
        shutil.copy(min((shapes / "fern").iterdir()), folder / f"{number:04}.png")
    (folder / "0500.png").write_bytes(b"\x89PNG")
    status, out, _ = cli("predict", trained.folder, "many")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert status == 1
    header = "path,label,confidence,uncertain,error,p_dragon,p_fern,p_triangle,why_uncertain"
    assert ",".join(rows[0]) == header
    assert [row["path"] for row in rows] == [f"many/{number:04}.png" for number in range(1000)]
    assert [row["label"] for row in rows] == ["fern"] * 500 + [""] + ["fern"] * 499
    assert [number for number, row in enumerate(rows) if row["error"]] == [500]


def test_a_prior_and_a_threshold_reach_the_predictions(cli, trained, shapes):
    def first(*options):
        return next(
            csv.DictReader(
                io.StringIO(cli("predict", trained.folder, shapes / "fern", *options)[1])
            )
        )

    plain, weighted = first(), first("--prior", "dragon=8,fern=1,triangle=1")
    odds = [float(row["p_dragon"]) / float(row["p_fern"]) for row in (plain, weighted)]
    assert odds[1] == pytest.approx(8 * odds[0], rel=0.01)
    assert (plain["label"], first("--threshold", "dragon=1e-9")["label"]) == ("fern", "dragon")


def test_a_shared_run_predicts_the_same_and_names_no_file(cli, trained, shapes, tmp_path):
    assert cli("export", trained.folder, "--share", "shared", "--small-classes")[0] == 0
    content = b"".join(path.read_bytes() for path in (tmp_path / "shared").rglob("*.*"))
    assert not any(name.encode() in content for name in [".png", shapes.name, str(tmp_path)])
    assert cli("predict", "shared", shapes)[1] == cli("predict", trained.folder, shapes)[1]
    assert cli("predict", "shared", min((shapes / "fern").iterdir()), "--explain")[0] == 0
    assert "--data" in cli("evaluate", "shared")[2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "Upgrade"),
        ({"temperature": 0}, "damaged"),
        ({"classes": ["a", "b"]}, "damaged"),
        ({"classes": ["fern", "dragon", "triangle"]}, "another order"),
        ({"classes": ["a", "a", "b"]}, "named twice"),
        ({"labelled": 11}, "does not fit"),
        ({"preprocessing": [READ, {"name": "CenterSquare", "options": {}}]}, "does not fit"),
        ({"preprocessing": [READ, {"name": "GaussianSmooth", "options": {"sigma": 1e8}}]}, "sigma"),
        ({"settings": {"feature_size": 112}}, "does not fit"),
        ({"settings": {"steps": 10**9}}, "steps times batch_size"),
        ({"settings": {"batch_size": 10**9}}, "batch_size"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(cli, trained, shapes, tmp_path, change, message):
    manifest = shutil.copytree(trained.folder, tmp_path / "run") / "run.json"
    content = json.loads(manifest.read_text())
    settings = content["settings"] | change.get("settings", {})
    manifest.write_text(json.dumps(content | change | {"settings": settings}))
    status, _, errors = cli("predict", "run", shapes)
    assert status == 2
    assert message in errors


def test_doctor_gives_the_fix_for_missing_data(cli, trained, monkeypatch):
    monkeypatch.delenv("GCPL_MED_DATA", raising=False)
    status, out, _ = cli("doctor")
    assert status == 0
    assert "facebook/dinov2-small: downloaded" in out
    assert "gcpl-med datasets fetch crc5k" in out


def test_the_demo_learns_and_says_that_its_data_is_generated(cli, tmp_path):
    status, _, errors = cli("demo")
    metrics = json.loads(
        (tmp_path / "runs/demo/fractals_generated/report/metrics.json").read_text()
    )
    assert status == 0
    assert "generated" in errors
    assert metrics["balanced_accuracy"] > 0.85
