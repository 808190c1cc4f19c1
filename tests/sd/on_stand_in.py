"""Run each job on the CPU and on the stand-in device. Prints, as JSON, what went wrong in each."""

import json
import os
import sys
import traceback
from functools import partial
from pathlib import Path

import torch
from monai.transforms import Compose
from stand_in import Rules, stand_in_device

from gcpl_med.backbones.stable_diffusion import denoiser
from gcpl_med.baselines import BASELINES, finetune, towers
from gcpl_med.baselines.base import Resources
from gcpl_med.classifier.heat_map import heat_maps
from gcpl_med.images.transforms import ReadImage
from gcpl_med.jobs.methods import ZeroShotDiffusion
from gcpl_med.workflows.evaluator import predict
from gcpl_med.workflows.fitting import fit
from gcpl_med.workflows.run import describe_run, load_run, save_run
from gcpl_med.workflows.support import TrainingImage, TrainingImages, encode_images
from gcpl_med.workflows.training_set import Recipe

SD, CLIP, RESNET, ENCODER, SCRATCH = sys.argv[1:]
CLASSES = ["a", "b"]
PICTURES = [*torch.randint(255, (4, 32, 32, 3), generator=torch.manual_seed(0)).byte().numpy()]
TRAINING = TrainingImages(CLASSES, [TrainingImage(x, n % 2, n) for n, x in enumerate(PICTURES)])
QUICK = {"precision": "fp32", "steps": 1, "batch_size": 1, "draws": 2, "folds": 0}
ON_SD = QUICK | {"backbone": "sd", "weights": SD}
ON_FEATURES = QUICK | {"weights": ENCODER, "feature_size": 28}


def backbone_of(settings, device):
    return Recipe("custom", settings, [ReadImage()], [], device).backbone


def problem_of(backbone):
    return encode_images(TRAINING, backbone, Compose()).problem


def train_and_use(settings, device):
    """A run is trained, saved and opened again. It then scores, explains, and draws if it can."""
    model = fit(problem_of(backbone_of(settings, device)))
    folder = Path(SCRATCH, f"{model.settings.backbone}-{device.type}")
    save_run(describe_run(folder, model, TRAINING))
    model = load_run(folder, str(device)).model
    predictions = predict(model, PICTURES[:2])
    results = [model.prompts, predictions.probabilities]
    results.append(heat_maps(model, PICTURES[:1], torch.tensor([[0, 1]])) * model.temperature)
    if settings is ON_SD:
        results.append(model.denoiser.draw(model.prompts[:1].to(device), 1, 0))
    return results


def one_step(method, device):
    """With so little room that an image's classes take turns."""
    problem = problem_of(backbone_of(ON_SD | {"method": method}, device))
    problem.denoiser.capacity = lambda: 1
    return [fit(problem, temperature=1).prompts]


def baseline(kind, settings, device):
    own = backbone_of(settings, device)
    method = kind(Resources(own, lambda _: own, CLASSES, CLIP, device, baseline_steps=2))
    support = problem_of(method.backbone).support
    return [method.fit(support).predict_proba(support.views[:, 0])]


JOBS = {
    "float64": lambda device: [torch.ones(2, device=device).double()],
    "mixing": lambda device: [torch.ones(2, device=device) + torch.ones(2)],
    "sd": partial(train_and_use, ON_SD),
    "features": partial(train_and_use, ON_FEATURES),
    **{method: partial(one_step, method) for method in ("compl", "discriminative")},
    "zero_shot": partial(baseline, ZeroShotDiffusion, ON_SD),
    **{
        name: partial(baseline, BASELINES[name], ON_FEATURES)
        for name in ("tip_adapter_f", "cocoop", "kgcoop", "maple", "promptsrc", "finetune")
    },
}


def results(job, device):
    os.environ["GCPL_MED_CACHE"] = f"{SCRATCH}/cache-{device.type}"  # or it would recall the CPU's
    return job(device)


def fault(job, device):
    try:
        expected, before = results(job, torch.device("cpu")), Rules.operations
        torch.testing.assert_close(results(job, device), expected, atol=1e-3, rtol=0)
        assert Rules.operations > before + 100, "it did not use the device"
    except Exception:
        return traceback.format_exc()


denoiser._SAMPLING_STEPS = 2
finetune.WEIGHTS, finetune.FineTuned.size = RESNET, 32
finetune.has_bf16 = towers.has_bf16 = lambda device: False
with stand_in_device() as stand_in:
    print(json.dumps({name: fault(job, stand_in) for name, job in JOBS.items()}))
