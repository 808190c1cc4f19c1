import csv
import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from pipelines import letter_tokenizer
from transformers import CLIPConfig, CLIPModel

from gcpl_med import evaluate
from gcpl_med.backbones.table import resolve_settings
from gcpl_med.jobs.trial import Trial
from gcpl_med.learning.losses import LOSSES
from gcpl_med.reports.comparison import Comparison, Table
from gcpl_med.reports.groups import Groups

SETTINGS = resolve_settings({}, torch.device("cpu"))


@pytest.fixture(scope="module")
def tiny_clip(tmp_path_factory):
    torch.manual_seed(0)
    folder, tokenizer = tmp_path_factory.mktemp("clip"), letter_tokenizer(77)
    small = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
    }
    ids = {
        "vocab_size": len(tokenizer),
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
    }
    config = CLIPConfig(
        text_config=small | ids,
        vision_config=small | {"image_size": 32, "patch_size": 8},
        projection_dim=16,
        logit_scale_init_value=math.log(100),
    )
    CLIPModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.2] * 3})
    )
    return folder


def trials(folder):
    with (folder / "trials.csv").open() as table:
        return list(csv.DictReader(table))


def test_the_benchmark_matches_train_resumes_and_notices_new_settings(
    cli, trained, shapes, tiny_clip, tmp_path, monkeypatch
):
    methods = [*LOSSES, "untrained", "labelled_only", *SETTINGS.usual_baselines]
    methods += ["clip", "tip_adapter", "tip_adapter_f"]
    options = f"custom --data {shapes} --out out --seeds 1 --clip-weights {tiny_clip}".split()
    options += ["--set", "feature_size=84", "--set", "views=3"]
    assert cli("benchmark", *options, "--shots", "4", "--methods", ",".join(methods))[0] == 0
    rows = {row["method"].partition("/")[2]: row for row in trials(tmp_path / "out")}
    assert [*rows] == methods
    assert rows["tip_adapter"]["encoder"] == tiny_clip.name
    assert float(rows["discriminative"]["ece"]) == pytest.approx(evaluate(trained)["ece"])
    assert all(float(rows[method]["accuracy"]) > 0.8 for method in SETTINGS.usual_baselines)

    ran, run = [], Trial.run
    monkeypatch.setattr(
        Trial,
        "run",
        lambda t, method: ran.append((t.data.split.shots, type(method).__name__)) or run(t, method),
    )
    assert cli("benchmark", *options, "--shots", "1,4", "--methods", "gcpl,probe")[0] == 0
    assert (
        cli("benchmark", *options, "--shots", "4", "--methods", "gcpl", "--set", "steps=2")[0] == 0
    )
    assert ran == [(1, "LearnedPrompts"), (1, "Probe"), (4, "LearnedPrompts")]


def test_several_encoders_get_a_row_each_and_other_code_reuses_nothing(
    cli, shapes, tmp_path, monkeypatch
):
    for name in "AB":
        shutil.copytree(Path(__file__).parents[1] / "stored/encoder", name)
    command = f"benchmark custom --data {shapes} --out out --seeds 1 --shots 2 --methods probe"
    command += " --weights A,B --set precision=fp32 --set views=1"
    status, out, _ = cli(*command.split())
    assert status == 0
    assert "Patients are unknown" in out
    assert [row["encoder"] for row in trials(tmp_path / "out")] == ["A", "B"]
    assert b"/Type3" not in (tmp_path / "out/accuracy.pdf").read_bytes()

    ran, run = [], Trial.run
    monkeypatch.setattr(Trial, "run", lambda t, method: ran.append(method) or run(t, method))
    assert (cli(*command.split())[0], len(ran)) == (0, 0)
    monkeypatch.setattr("gcpl_med.jobs.benchmark.content_hash", lambda source: "edited")
    assert (cli(*command.split())[0], len(ran)) == (0, 2)


def test_the_zero_shot_diffusion_classifier_is_a_baseline(cli, shapes, tiny_sd):
    options = f"--data {shapes} --backbone sd --weights {tiny_sd} --set steps=1 --set draws=2"
    status, out, _ = cli("benchmark", "custom", *options.split(), "--shots", 1, "--seeds", 1)
    assert status == 0
    assert "sd/zero_shot" in out


def test_tables_have_means_paired_differences_and_marked_published_figures():
    scores = {"features/discriminative": [0.9, 0.8, 0.7], "features/probe": [0.89, 0.78, 0.67]}
    rows = [
        {"method": method, "encoder": "e", "shots": 16, "seed": seed, "balanced_accuracy": value}
        | {"auroc": 0.95, "test_images": 100 + seed, "test_groups": 5, "unlabelled": 0}
        for method, values in scores.items()
        for seed, value in enumerate(values)
    ]
    groups = Groups("crc5k", ["published groups"], 0)
    means, areas, differences, published = Comparison(groups, "paper", SETTINGS, rows).tables()
    assert "100 to 102 test images in 5 groups" in means.caption
    assert "related images may be in both the training set and the test set" in means.caption
    assert "features/discriminative is GCPL on image features." in means.caption
    assert "loss is gcpl-med's own, and not the GCPL paper's" in means.caption
    assert areas.rows[1] == ["features/discriminative", "e", "95.0 ± 0.0"]
    assert means.rows[1] == ["features/discriminative", "e", "80.0 ± 10.0"]
    assert differences.rows[1] == ["features/probe", "e", "+2.0 ± 2.5"]  # 4.303 × 1 / √3
    assert ["GCPL (published)", "74.76"] in published.rows
    assert "other splits, made by image, and from another model" in published.caption


def test_names_stay_text_in_latex_and_markdown():
    table = Table("100% <b>&", [["a_b", r"\input{x}"], ["x|y", "1"]])
    assert r"\caption{100\% \textless{}b\textgreater{}\&}" in table.latex()
    assert r"a\_b & \textbackslash{}input\{x\}" in " ".join(table.latex().split())
    assert r"100% \<b\>\&" in table.markdown()
    assert r"x\|y" in table.markdown()
