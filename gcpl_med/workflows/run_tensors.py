"""A classifier as the tensors of models/model.pt, and back."""

import torch
from torch import Tensor

from gcpl_med.backbones.backbone import Backbone
from gcpl_med.backbones.protocols import under
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.classifier.novelty import Novelty
from gcpl_med.hashing import seed_of
from gcpl_med.workflows.run_files import EARLIER_READING, Manifest


def to_tensors(model: FittedClassifier) -> dict[str, Tensor]:
    return {
        "prompts": model.prompts,
        "support": model.support,
        "input_hash": _input_hash(model.backbone),
        "class_hashes": _class_hashes(model.classes),
        **{f"novelty.{name}": value for name, value in vars(model.novelty).items()},
        **{f"denoiser.{name}": value for name, value in model.denoiser.state_dict().items()},
    }


def from_tensors(
    tensors: dict[str, Tensor], manifest: Manifest, backbone: Backbone
) -> FittedClassifier:
    """Raises an error of any common type where the tensors do not fit the manifest."""
    state = under("denoiser.", tensors)
    if manifest.format_version == 1:
        state = backbone.settings.upgrade(state)
    else:
        _check_hashes(tensors, manifest, backbone)
    if len(tensors["prompts"]) != len(manifest.classes):
        raise ValueError(f"{len(manifest.classes)} classes but {len(tensors['prompts'])} prompts")
    if len(tensors["support"]) not in (0, manifest.labelled):
        raise ValueError("the number of labelled images has changed")
    model = FittedClassifier(
        backbone=backbone,
        denoiser=backbone.denoiser.with_state(state),
        classes=manifest.classes,
        prompts=tensors["prompts"],
        optimiser_steps=manifest.optimiser_steps,
        temperature=manifest.temperature,
        calibrated_on=manifest.calibrated_on,
        novelty=Novelty(**under("novelty.", tensors)),
        support=tensors["support"],
        operating_point=manifest.operating_point,
    )
    _check_shapes(model)
    return model


def _check_hashes(tensors: dict[str, Tensor], manifest: Manifest, backbone: Backbone) -> None:
    if tensors["input_hash"] != _input_hash(backbone):
        raise ValueError("the model, its input size, layers, template or preprocessing has changed")
    stored = tensors["class_hashes"].tolist()
    for label, name_hash in enumerate(_class_hashes(manifest.classes).tolist()):
        if name_hash in stored and stored.index(name_hash) != label:  # a new name is harmless
            raise ValueError("the classes are in another order")


def _check_shapes(model: FittedClassifier) -> None:
    """Send a blank latent as far as it goes without a costly network."""
    blank = model.denoiser.blank_latent()[None]
    model.novelty.unfamiliar(model.appearance(blank))
    clean, _ = model.denoiser.clean(blank)
    if model.prompts.shape[1:] != model.denoiser.start_prompts([clean]).shape[1:]:
        raise ValueError("the prompts have another shape")


def _input_hash(backbone: Backbone) -> Tensor:
    settings, loader = backbone.settings, backbone.loader
    model = settings.backbone, settings.checksum, settings.template, loader.encoder.size
    # A setting counts only where it differs from what older runs had, so their hashes hold.
    newer = settings.model_dump(include=set(EARLIER_READING))
    changed = [
        (name, newer[name]) for name in sorted(newer) if newer[name] != EARLIER_READING[name]
    ]
    return torch.tensor(seed_of((*model, *changed), loader.preprocessing.steps))


def _class_hashes(classes: list[str]) -> Tensor:
    return torch.tensor([*map(seed_of, classes)])
