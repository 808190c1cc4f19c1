"""Check and time the Stable Diffusion path beside our plain diffusers script, reference.py.

    python benchmarks/sd_cost.py [--miniature] [--only check|race]

It uses random weights and generated pictures, so it needs no network and no data. It runs on CUDA
when present. At full size it needs 21 GB of memory, and 5 GB of scratch disk.
"""

import argparse
import gc
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from agreement import disagreement, distinct_tokens
from pipelines import FULL_SIZE, MINIATURE, random_pipeline
from reference import ACCUMULATION, Reference

from gcpl_med.classifier.inferer import DiffusionClassifier
from gcpl_med.images.transforms import ReadImage
from gcpl_med.learning.problem import LearningProblem
from gcpl_med.learning.prompts import FixedPrompts
from gcpl_med.learning.support import SupportSet
from gcpl_med.workflows.trainer import PromptTrainer
from gcpl_med.workflows.training_set import Recipe

CUDA = torch.cuda.is_available()
SHOTS, CLASSES = 16, 8 if CUDA else 2
PICTURE = torch.rand(3, 150, 150, generator=torch.Generator().manual_seed(0))


def seconds(work: Callable[[], object]) -> float:
    """On a GPU, the best of three after a warm-up. On a CPU one call takes up to a minute."""
    times = []
    for _ in range(4 if CUDA else 1):
        start = time.perf_counter()
        work()
        if CUDA:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def open_task(weights: Path, classes: int, **settings: object) -> LearningProblem:
    given = {"backbone": "sd", "weights": str(weights), **settings}
    backbone = Recipe("crc5k", given, [ReadImage()], []).backbone
    views = backbone.loader.of_pictures([PICTURE]).expand(classes, 1, -1, -1, -1, -1)
    labels = torch.arange(classes)
    return LearningProblem(
        backbone, SupportSet.of_labelled([*map(str, range(classes))], views, labels)
    )


def check(weights: Path) -> None:
    exact = {"precision": "fp32", "scoring_precision": "fp32", "tf32": False, "compile": False}
    task = open_task(weights, 2, batch_size=1, draws=1, **exact)
    tokens = distinct_tokens(task)
    reference = Reference(weights, task.settings.template, tokens, task.denoiser.device)
    for name, difference in disagreement(task, reference, tokens, PICTURE).items():
        print(f"{name}: {difference:.1e} relative")
        if difference > 1e-4:
            raise SystemExit("The product and the plain script disagree.")


def race(weights: Path) -> None:
    draws = 32 if CUDA else 1
    task = open_task(weights, CLASSES, draws=draws, error_rate=0)
    settings, encoder, device = (
        task.settings,
        task.backbone.loader.encoder,
        task.denoiser.device,
    )
    reference = Reference(weights, settings.template, task.start_prompts(), device)
    pixels = encoder.prepare(PICTURE).expand(ACCUMULATION, -1, -1, -1)

    theirs = seconds(lambda: reference.train_step(pixels, 0)) / ACCUMULATION
    step = task.with_settings(batch_size=ACCUMULATION if CUDA else ACCUMULATION // CLASSES)
    trainers = [PromptTrainer(step, max_epochs=5 if CUDA else 1) for _ in range(4)]
    seen = trainers[0].batches.size * trainers[0].state.max_epochs

    def train() -> None:
        (trainer := trainers.pop()).run()
        trainer.checkpoint.forget()

    # Each view is encoded once, and that cost is spread over all the images that training sees.
    batch = pixels if CUDA else pixels[:1]
    encoding = seconds(lambda: encoder.encode(batch)) / len(batch)
    ours = seconds(train) / seen + encoding * SHOTS * settings.views / (
        settings.steps * settings.batch_size
    )
    report(f"training in {settings.precision}, an image seen", theirs, ours)

    tokens, inferer = task.start_prompts()[:1].repeat(8, 1, 1), DiffusionClassifier(settings)
    network, latent = FixedPrompts.of(task.denoiser, tokens), task.support.views[0]
    clean = latent[:, 0].to(device)
    quantiles, noise = inferer.draws(clean)
    t, text = task.denoiser.times(quantiles), reference.class_text([0] * 8).detach()
    reference.pipeline.unet.to(torch.float16 if CUDA else torch.float32)
    theirs = seconds(lambda: reference.errors(clean[0], t, noise, text))
    ours = seconds(lambda: inferer(latent, network))
    report("scoring 8 classes, a UNet call", theirs / 8 / draws, ours / 8 / draws)


def report(name: str, theirs: float, ours: float) -> None:
    print(f"{name}: plain {theirs:.4g} s, gcpl-med {ours:.4g} s, {theirs / ours:.2f} times faster")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--miniature", action="store_true", help="a small model, to try the script")
    parser.add_argument("--only", choices=["check", "race"])
    arguments = parser.parse_args()
    shape = MINIATURE if arguments.miniature else FULL_SIZE
    print(torch.cuda.get_device_name() if CUDA else f"CPU, {torch.get_num_threads()} threads")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GCPL_MED_CACHE"] = f"{scratch}/cache"
        random_pipeline(shape).save_pretrained(weights := Path(scratch) / "weights")
        for part in (check, race):
            gc.collect()  # the last part's models
            if arguments.only in (None, part.__name__):
                part(weights)


if __name__ == "__main__":
    main()
