"""Stable Diffusion's temperature comes from held-out images, or the run says that it does not."""

import json
from dataclasses import replace

import pytest
import torch

from gcpl_med import evaluate, load_run
from gcpl_med.classifier.calibration import fit_temperature
from gcpl_med.classifier.inferer import DiffusionClassifier
from gcpl_med.learning.support import SupportSet
from gcpl_med.reports.methods import describe_calibration
from gcpl_med.workflows import calibrating
from gcpl_med.workflows.fitting import fit


@pytest.fixture
def eight_shots(sd_task):
    """Two classes, each of four patients with two images."""
    task, labels = sd_task(classes="ab", steps=2, draws=2), torch.arange(16) // 8
    noise = torch.rand(16, *task.support.views.shape[1:], generator=torch.manual_seed(0))
    support = SupportSet.of_labelled([*"ab"], task.support.views[2 * labels] + noise, labels)
    return replace(task, support=replace(support, groups=torch.arange(16) // 2))


def test_one_quarter_is_held_out_and_still_teaches_the_prompts(eight_shots, monkeypatch):
    support, trained_on, trainer = eight_shots.support, [], calibrating.PromptTrainer
    monkeypatch.setattr(
        calibrating, "PromptTrainer", lambda *a: trained_on.append(a[0].support) or trainer(*a)
    )
    model = fit(eight_shots)
    (rest,) = trained_on
    held = ~torch.isin(support.groups, rest.groups)
    assert support.labels[held].tolist() == [0, 0, 1, 1]
    assert (model.calibrated_on, len(rest.labels)) == (4, 12)

    without = fit(replace(eight_shots, support=rest), temperature=1)
    errors = DiffusionClassifier(model.settings)(support.views[held, 0], without.network)
    assert model.temperature == pytest.approx(fit_temperature(errors, support.labels[held], 4))
    uncalibrated = fit(eight_shots.with_settings(folds=0))
    torch.testing.assert_close(model.prompts, uncalibrated.prompts)
    assert model.temperature != pytest.approx(uncalibrated.temperature)


def test_many_labels_do_not_mean_much_scoring(eight_shots, monkeypatch):
    monkeypatch.setattr(calibrating, "MAX_SCORED", 2)
    by_image = replace(eight_shots, support=replace(eight_shots.support, grouped=False))
    assert fit(by_image).calibrated_on == 2


def test_one_shot_is_not_called_calibrated(eight_shots):
    task = eight_shots.with_labelled(torch.tensor([0, 8]))
    pool = {"unlabelled": eight_shots.support.views[:, 0], "unlabelled_groups": torch.arange(16)}
    alone, with_pool = fit(task), fit(replace(task, support=replace(task.support, **pool)))
    assert alone.calibrated_on == with_pool.calibrated_on == 0
    assert with_pool.temperature == pytest.approx(alone.temperature)  # no help to equal prompts


@pytest.mark.parametrize(
    ("preset", "said"),
    [
        (None, "by temperature scaling, on 3 held-out training images"),
        ("paper", "are not calibrated"),
    ],
)
def test_the_report_says_whether_the_run_is_calibrated(train_shapes, tiny_sd, capsys, preset, said):
    options = {"preset": preset} if preset else {"backbone": "sd"}
    folder = train_shapes(weights=str(tiny_sd), steps=1, draws=1, views=1, **options).folder
    assert ("not calibrated" in capsys.readouterr().err) == bool(preset)
    assert said in evaluate(folder)["calibration"]
    assert said in (folder / "report/index.html").read_text()

    older = json.loads((folder / "run.json").read_text())
    del older["calibrated_on"]
    (folder / "run.json").write_text(json.dumps(older))
    assert ("not calibrated" in describe_calibration(load_run(folder).model)) == bool(preset)
