"""The product against our reading of the published recipe, written straight on diffusers."""

from dataclasses import replace

import pytest
import torch
from agreement import disagreement, distinct_tokens, relative
from pipelines import random_pipeline
from reference import Reference

from gcpl_med.learning.batches import Batches
from gcpl_med.workflows.trainer import PromptTrainer


def reference_for(task, tokens):
    settings = task.settings
    return Reference(settings.weights, settings.template, tokens, task.denoiser.device)


def learned(task):
    (trainer := PromptTrainer(task)).run()
    trainer.checkpoint.forget()
    return trainer.prompts


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "compl", "compl_lambda": 0.3},
        {"norm": "l1", "vectors": 3},
        {"template": "A photo of {}, a car.", "initializer": "red car"},
    ],
    ids=str,
)
@pytest.mark.parametrize("version", [1, 2])
def test_loss_gradients_and_errors_equal_the_reference(sd_task, tmp_path, settings, version):
    if version == 2:
        random_pipeline(prediction_type="v_prediction", use_linear_projection=True).save_pretrained(
            tmp_path
        )
        settings = settings | {"weights": str(tmp_path)}
    task = sd_task(**settings)
    tokens = distinct_tokens(task)
    differences = disagreement(task, reference_for(task, tokens), tokens, torch.rand(3, 40, 50))
    assert max(differences.values()) < 1e-4, differences


def test_the_comparison_notices_swapped_classes(sd_task):
    task = sd_task()
    tokens = distinct_tokens(task)
    differences = disagreement(
        task, reference_for(task, tokens.flip(0)), tokens, torch.rand(3, 32, 32)
    )
    assert min(differences.values()) > 1e-4


def test_all_classes_together_equal_the_reference_on_one_class_at_a_time(sd_task):
    task = sd_task(steps=5)
    start, together, device = (
        task.start_prompts().cpu(),
        learned(task),
        task.denoiser.device,
    )
    for label in range(3):
        reference = reference_for(task, start[label][None])
        for step in range(5):
            batch = Batches(task)[step]
            clean, t, noise = (
                field[batch.classes[:, 0] == label].to(device) for field in batch[:3]
            )
            reference.loss(clean, t, noise, torch.zeros(len(t), dtype=torch.long)).backward()
            reference.step()
        alone = reference.table[reference.ids[0]].detach().cpu()
        assert relative(together[label] - start[label], alone - start[label]) < 1e-3


def test_a_class_learns_the_same_without_the_others(sd_task):
    task = sd_task(steps=5)
    rows = task.support.labels == 2
    support = replace(task.support.with_labelled(rows), classes=["c"], labels=torch.zeros(2).long())
    assert relative(learned(replace(task, support=support))[0], learned(task)[2]) < 1e-4


def test_zero_shot_conditions_are_those_of_the_names(sd_task):
    task, names = sd_task(), ["tumour / stroma", "épithélium"]
    denoiser, reference = task.denoiser, reference_for(task, task.start_prompts())
    clean, noise = torch.randn(2, 1, 4, 8, 8, device=denoiser.device)
    t = torch.tensor([400], device=denoiser.device)
    with torch.no_grad():
        noisy = reference.pipeline.scheduler.add_noise(clean, noise, t)
        ours = denoiser.predict_noise(noisy, t, denoiser.condition_on_names(names)[None])[0]
        theirs = [
            reference.predict_noise(clean, t, noise, reference.text([name])) for name in names
        ]
    assert relative(ours, torch.cat(theirs)) < 1e-4
