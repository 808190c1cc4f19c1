import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from diffusers import StableDiffusionPipeline
from ignite.engine import Events
from PIL import Image

from gcpl_med import GcplError, evaluate, load_run
from gcpl_med.classifier.inferer import DiffusionClassifier
from gcpl_med.files import cache_dir
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.workflows.bundles import BUNDLES, Bundle
from gcpl_med.workflows.evaluator import Predictor
from gcpl_med.workflows.trainer import PromptTrainer

NAMES = ["tumour cells", "a/b", "épithélium"]


@pytest.fixture(scope="module")
def sd_run(train_shapes, tiny_sd, shapes_split, tmp_path_factory):
    split = tmp_path_factory.mktemp("named") / "split.json"
    split.write_text(json.dumps(json.loads(shapes_split.read_text()) | {"classes": NAMES}))
    return train_shapes(
        split=split, backbone="sd", weights=str(tiny_sd), steps=4, draws=8, vectors=2
    )


@pytest.mark.parametrize("method", ["gcpl", "compl", "discriminative"])
def test_tokens_move_the_loss_falls_and_no_weight_changes(sd_task, method):
    task = sd_task(method=method, steps=25, learning_rate=0.01, draws=16, error_rate=0)
    denoiser, support = task.denoiser, task.support
    models = denoiser.unet.unet, denoiser.text.model, denoiser.encoder.vae

    def weights():
        return [
            denoiser.unet.projection.clone(),
            *(p.clone() for m in models for p in m.parameters()),
        ]

    def error(prompts):
        errors = DiffusionClassifier(task.settings)(
            support.views[:, 0], FixedPrompts.of(denoiser, prompts)
        )
        return errors.gather(1, support.labels[:, None]).mean()

    before, start = weights(), task.start_prompts()
    (trainer := PromptTrainer(task)).run()
    assert (trainer.prompts - start.cpu()).abs().amax((1, 2)).min() > 0.01
    assert error(trainer.prompts) < error(start)
    assert all(map(torch.equal, before, weights()))
    assert not any(model.training for model in models)


def test_a_batch_in_parts_gives_the_same_tokens(sd_task, monkeypatch):
    task = sd_task(method="compl", compl_lambda=0.3)
    (whole := PromptTrainer(task)).run()
    whole.checkpoint.forget()
    monkeypatch.setattr(task.denoiser, "capacity", lambda: 2)
    (parts := PromptTrainer(task)).run()
    assert [len(trainer.state.output["pred"]) for trainer in (whole, parts)] == [3, 1]
    torch.testing.assert_close(parts.prompts, whole.prompts, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", sorted(bundle.name for bundle in BUNDLES.iterdir()))
def test_every_bundle_has_the_published_recipe(name):
    recipe = Bundle(name, {"preset": "paper", "device": "cpu"}).get("recipe")
    published = {
        "backbone": "sd",
        "weights": "CompVis/stable-diffusion-v1-4",
        "steps": 500,
        "batch_size": 4,
        "learning_rate": 2e-3,
        "lr_schedule": "constant",
        "weight_decay": 0.01,
        "precision": "fp32",
        "scoring_precision": "fp16",
        "views": 2,
        "first_draws": 50,
        "draws": 500,
        "finalists": 5,
        "error_rate": 0,
    }
    assert recipe.settings.model_dump(include=set(published)) == published
    picture = torch.rand(3, 4, 6)
    assert torch.equal(recipe.augmentation(picture), picture.flip(2))


def test_exported_tokens_load_in_diffusers_and_say_the_same(sd_run, tiny_sd, cli, tmp_path):
    status, out, _ = cli("export", sd_run.folder, "--tokens", "tokens")
    assert status == 0
    pipeline = StableDiffusionPipeline.from_pretrained(tiny_sd)
    tokens, files = zip(*(line.split() for line in out.splitlines()), strict=True)
    assert tokens == ("<tumour-cells>", "<a-b>", "<épithélium>")
    pipeline.load_textual_inversion([*files])
    prompts = [sd_run.model.settings.template.replace("{}", token) for token in tokens]
    theirs = pipeline.encode_prompt(prompts, "cpu", 1, False)[0]
    ours = load_run(sd_run.folder, "cpu").model.denoiser.text.with_tokens(sd_run.model.prompts)
    torch.testing.assert_close(ours, theirs)


def test_drawing_equals_the_diffusers_pipeline(sd_run, tiny_sd, cli):
    model = load_run(sd_run.folder, "cpu").model
    text = model.denoiser.text.with_tokens(model.prompts[:1])
    options = {"generator": torch.Generator().manual_seed(3), "num_inference_steps": 30}
    theirs = StableDiffusionPipeline.from_pretrained(tiny_sd)(
        prompt_embeds=text, output_type="pt", **options
    )
    ours = model.denoiser.draw(model.prompts[:1], 1, 3)[0]
    torch.testing.assert_close(ours, theirs.images, atol=2e-3, rtol=0)
    assert cli("sample", sd_run.folder, "--count", 1)[0] == 0
    assert Image.open(sd_run.folder / "samples.png").height > 500


def test_an_sd_run_is_reported_and_explained(sd_run, shapes, cli, tmp_path):
    assert evaluate(sd_run)["model"] == "sd/gcpl"
    assert cli("predict", sd_run.folder, next((shapes / "fern").iterdir()), "--explain")[0] == 0
    page = (tmp_path / "predictions-explained" / "index.html").read_text()
    assert page.partition("most similar labelled")[2].count("<img") == 4


def test_another_family_and_changed_weights_are_refused(sd_run, tiny_sd, train_shapes, tmp_path):
    other = shutil.copytree(tiny_sd, tmp_path / "other")
    assert torch.equal(
        load_run(sd_run.folder, weights=str(other)).model.network.table, sd_run.model.network.table
    )
    with (other / "unet" / "config.json").open("a") as config:
        config.write("\n")
    with pytest.raises(GcplError, match="not those that the run was trained with"):
        load_run(sd_run.folder, weights=str(other))
    (other / "model_index.json").write_text('{"_class_name": "StableDiffusionXLPipeline"}')
    with pytest.raises(GcplError, match="is a StableDiffusionXLPipeline"):
        train_shapes(backbone="sd", weights=str(other))


def test_interrupted_scoring_resumes(train_shapes, tiny_sd, shapes, monkeypatch):
    monkeypatch.setattr("gcpl_med.workflows.evaluator._CALLS_A_BATCH", 60)
    model = train_shapes(backbone="sd", weights=str(tiny_sd), steps=1, draws=5, views=1).model
    files = sorted(shapes.glob("*/*"))
    whole = Predictor(model, files, cached=False).run()

    def interrupt():
        raise KeyboardInterrupt

    (killed := Predictor(model, files)).add_event_handler(
        Events.ITERATION_STARTED(once=6), interrupt
    )
    with pytest.raises(KeyboardInterrupt):
        killed.run()
    model.inferer.calls = 0
    resumed = Predictor(model, files).run()
    assert 0 < model.inferer.calls <= (36 - 5 * 4) * 3 * 5
    torch.testing.assert_close(resumed.probabilities, whole.probabilities, atol=1e-3, rtol=0)


@pytest.fixture
def train_command(shapes, shapes_split, tiny_sd):
    options = (
        f"--split {shapes_split} --data {shapes} --backbone sd --weights {tiny_sd} --device cpu"
    )
    return [
        "train",
        "custom",
        *options.split(),
        "--set=views=3",
        "--set=draws=8",
        "--set=precision=fp32",
    ]


def test_a_killed_training_resumes_to_the_same_tokens(train_command, cli, tmp_path):
    command = [*train_command, "--set", "steps=30", "--set", "learning_rate=0.003"]
    often = "from gcpl_med.workflows.handlers import Checkpoint; Checkpoint.SECONDS = 0"
    program = f"{often}; import gcpl_med_cli.__main__"
    before = set(cache_dir().glob("training-*"))
    with subprocess.Popen(
        [sys.executable, "-c", program, *command, "--out", "a"], cwd=tmp_path
    ) as process:
        while process.poll() is None and set(cache_dir().glob("training-*")) <= before:
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert not (tmp_path / "a").exists()
    assert "Resuming at step" in cli(*command, "--out", "a")[2]
    assert "Resuming" not in cli(*command, "--out", "b")[2]
    assert torch.equal(load_run("a").model.prompts, load_run("b").model.prompts)


def test_two_unequal_processes_train_and_evaluate_like_one(train_command, cli, tmp_path):
    def torchrun(*arguments):
        launch = (
            "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --local-addr 127.0.0.1"
        )
        command = [sys.executable, *launch.split(), "--rdzv-endpoint", "127.0.0.1:0"]
        environment = os.environ | {"GCPL_MED_CACHE": str(tmp_path / "cache")}
        subprocess.run([*command, *arguments], cwd=tmp_path, env=environment, check=True)

    # Nine images a step, so that the two shares are unequal.
    command = [*train_command, "--set", "steps=4", "--set", "batch_size=3"]
    default_precision = [option for option in command if "precision" not in option]
    torchrun(Path(__file__).with_name("unequal_cards.py"), *default_precision, "--out", "two")
    torchrun("-m", "gcpl_med_cli", "evaluate", "two", "--device", "cpu")
    assert cli(*command, "--out", "one")[0] == cli("evaluate", "one", "--device", "cpu")[0] == 0
    torch.testing.assert_close(
        load_run("two").model.prompts, load_run("one").model.prompts, atol=1e-5, rtol=0
    )
    one, two = (
        json.loads((tmp_path / run / "report/metrics.json").read_text()) for run in ("one", "two")
    )
    assert one["confusion"] == two["confusion"]
    assert one["ece"] == pytest.approx(two["ece"], abs=1e-3)
