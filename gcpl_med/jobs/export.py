"""What leaves a run: a copy to share, an ONNX file, tokens for diffusers, and drawn pictures."""

import json
import re
from collections import Counter
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import safetensors.torch
import torch

from gcpl_med.backbones.features.denoiser import FeatureDenoiser
from gcpl_med.backbones.protocols import TextToImage
from gcpl_med.classifier.decisions import Rule
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.classifier.novelty import Novelty
from gcpl_med.errors import GcplError
from gcpl_med.outputs import claim_files, claim_folder
from gcpl_med.reports.methods import describe_threshold
from gcpl_med.reports.phrases import model_title
from gcpl_med.reports.plots import save_grid
from gcpl_med.workflows import run_files
from gcpl_med.workflows.run import Run, save_run

FEWEST_TO_SHARE = 5  # labelled images a class


def share_run(run: Run, folder: Path, overwrite: bool = False, small_classes: bool = False) -> None:
    """A copy with no images, local paths, names or hashes of files, or vectors of one image."""
    settings = run.manifest.settings
    settings = settings.model_copy(update={"weights": settings.weights_name})
    model = shareable(run, small_classes)
    changes = {"settings": settings, "smallest_class": _smallest_class(run)}
    manifest = run.manifest.model_copy(update=changes)
    save_run(Run(folder, manifest, model, run.seen[:0].clone()), overwrite=overwrite)


def shareable(run: Run, small_classes: bool) -> FittedClassifier:
    """The classifier without any vector of one image. `small_classes` insists on a risky one."""
    model = replace(run.model, support=run.model.support[:0].clone())
    if run.manifest.format_version == 1:
        if model.denoiser.state_dict():
            raise GcplError(
                f"{run.folder} is from version 0.1, whose model gives single training "
                "images away. Train it again, and share that run."
            )
        images = model.novelty.references
        model = replace(model, novelty=Novelty.fit(images, torch.arange(len(images))))
    if (smallest := _smallest_class(run)) < FEWEST_TO_SHARE and not small_classes:
        raise GcplError(
            f"A class has only {smallest} labelled images, so the model gives them away. Label at "
            f"least {FEWEST_TO_SHARE} of each class, or insist with --small-classes."
        )
    return model


def _smallest_class(run: Run) -> int:
    if run.manifest.smallest_class is None and (data := run.data()):
        return min(Counter(item.label for item in data.split.training).values())
    return run.manifest.smallest_class or run.manifest.labelled // len(run.classes)


def export_onnx(
    run: Run, file: str | Path, overwrite: bool = False, small_classes: bool = False
) -> None:
    """One file that classifies with ONNX Runtime alone. It reveals no more than `share_run`."""
    _check_portable(run.model)
    model, file = shareable(run, small_classes), Path(file)
    inputs = [run.folder / name for name in run_files.FILES]
    claim = claim_files([file], job=["export", run.folder], inputs=inputs, overwrite=overwrite)

    from gcpl_med.jobs.portable.assembly import assemble
    from gcpl_med.jobs.portable.checking import check_file

    whole, joints = assemble(model, _onnx_metadata(run))
    with claim.writing() as scratch:
        (scratch / file.name).write_bytes(whole.SerializeToString())
        check_file(scratch / file.name, joints, model)


def _check_portable(model: FittedClassifier) -> None:
    if not isinstance(model.denoiser, FeatureDenoiser):
        raise GcplError(
            "Only a model on image features fits in an ONNX file, and this is "
            f"{model_title(model.settings.name)}. "
            "Use --share or --tokens, or train with --backbone features."
        )
    if len(model.inferer.budget.looks()) > 1:
        raise GcplError(
            "This run stops scoring some classes early, which an ONNX file cannot. "
            "Train with the default draws, first_draws and error_rate."
        )


def _onnx_metadata(run: Run) -> dict[str, str]:
    """What an integrator needs. A key is absent where the run has no value for it."""
    manifest = run.manifest
    facts = {
        "classes": run.classes,
        "intended_use": "Research software, not a medical device.",
        "intensity_range": run.model.backbone.loader.preprocessing.read.intensity_range,
        "tile_pixels": manifest.tile.pixels,
        "mpp": manifest.tile.mpp,
        "operating_point": describe_threshold(run.model, Rule()),
        "method": manifest.settings.name,
        "weights": manifest.settings.weights_name,
        "gcpl_med_version": version("gcpl-med"),
    }
    return {
        key: fact if isinstance(fact, str) else json.dumps(fact)
        for key, fact in facts.items()
        if fact
    }


def export_tokens(run: Run, folder: Path, overwrite: bool = False) -> dict[str, Path]:
    """One file a class, as `load_textual_inversion` wants. Returns each token's file."""
    _text_to_image(run.model)
    slugs = [re.sub(r"\W+", "-", name.lower()).strip("-")[:80] for name in run.classes]
    if len(set(slugs)) < len(slugs) or not all(slugs):
        slugs = [f"{label}-{slug}" for label, slug in enumerate(slugs)]
    names = {f"<{slug}>": f"{slug}.safetensors" for slug in slugs}
    claim = claim_folder(folder, [*names.values()], job=["export", run.folder], overwrite=overwrite)
    with claim.writing() as scratch:
        for (token, name), prompt in zip(names.items(), run.model.prompts, strict=True):
            safetensors.torch.save_file({token: prompt.contiguous()}, scratch / name)
    return {token: folder / name for token, name in names.items()}


def draw_samples(run: Run, out: Path, count: int, seed: int, overwrite: bool = False) -> None:
    """A grid with `count` pictures of each class."""
    model, denoiser = run.model, _text_to_image(run.model)
    claim = claim_files([out], job=["sample", run.folder], overwrite=overwrite)
    pictures = denoiser.draw(model.prompts.to(model.denoiser.device), count, seed)
    with claim.writing() as scratch:
        save_grid(
            pictures,
            model.classes,
            f"Generated by {model_title(model.settings.name)}",
            scratch / out.name,
        )


def _text_to_image(model: FittedClassifier) -> TextToImage:
    if not isinstance(model.denoiser, TextToImage):
        raise GcplError(
            f"The prompts of {model_title(model.settings.name)} are not words, "
            "so there are no tokens to export "
            "or draw from. Train with --backbone sd."
        )
    return model.denoiser
