"""The run folder: a MONAI bundle for inference that holds only JSON and tensors."""

import json
import os
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import torch
from pydantic import BaseModel, Field
from torch import Tensor

from gcpl_med.backbones.backbone import open_backbone
from gcpl_med.classifier.decisions import Predictions, Rule
from gcpl_med.classifier.novelty import Novelty
from gcpl_med.data.splits import Split
from gcpl_med.devices import pick_device
from gcpl_med.errors import GcplError
from gcpl_med.files import atomic, content_hash, write_json
from gcpl_med.images.find import find_images
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.transforms import Source
from gcpl_med.settings import Settings
from gcpl_med.slides.scale import Tile
from gcpl_med.workflows.evaluator import Predictor
from gcpl_med.workflows.model import Model
from gcpl_med.workflows.run_bundle import write_inference_configs
from gcpl_med.workflows.training_set import Data

FORMAT_VERSION = 1
MANIFEST, TENSORS = "run.json", "models/model.pt"
SPLIT, DATA_FOLDER, VIEWS = "split.json", "data.json", "models/views.pt"  # these are not shared


class Manifest(BaseModel, extra="forbid", allow_inf_nan=False):
    format_version: int = FORMAT_VERSION
    gcpl_med_version: str = version("gcpl-med")
    dataset: str
    protocol: str
    classes: list[str] = Field(min_length=2)
    labelled: int
    unlabelled: int
    unreadable: int
    tile: Tile
    settings: Settings
    optimiser_steps: int
    preprocessing: list[dict]
    temperature: float = Field(gt=0)


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Manifest
    model: Model
    seen: Tensor  # the fingerprint of every file that anything was fitted to

    @property
    def classes(self) -> list[str]:
        return self.model.classes

    def predict(
        self, images: Iterable[Source | str] | Path, rule: Rule | None = None
    ) -> Predictions:
        """Classify files, or [H, W, 3] arrays of bytes, in the order given."""
        listed = [images] if isinstance(images, str | Path) else images
        sources = [Path(image) if isinstance(image, str) else image for image in listed]
        return Predictor(self.model, sources, rule).run()

    def has_seen(self, path: Path) -> bool:
        return path.is_file() and bool((self.seen == fingerprint(path)).any())

    def data(self) -> Data | None:
        """The split, and the folder where its images were. A shared run has neither."""
        if not (self.folder / SPLIT).is_file():
            return None
        folder = json.loads((self.folder / DATA_FOLDER).read_bytes())["folder"]
        return Data(Split.load(self.folder / SPLIT), Path(folder))

    def support(self, data: Data | None) -> dict[str, list[Path]]:
        """The files of each class's labelled images."""
        if not data:
            return {}
        return {
            name: data.paths([item for item in data.split.training if item.label == label])
            for label, name in enumerate(self.classes)
        }

    def views(self) -> Tensor:
        """The augmented support latents, which a run with no test side keeps for its evaluation."""
        return _load_tensors(self.folder / VIEWS)["views"]


def fingerprint(path: Path) -> int:
    return int(content_hash(path)[:15], 16)


def list_inputs(paths: Iterable[str | Path]) -> list[Path]:
    """Files as they are given, and the images in each folder."""
    files = []
    for path in map(Path, paths):
        if not path.exists():
            raise GcplError(f"There is no file or folder {path}. Check the path.")
        files += find_images(path) if path.is_dir() else [path]
    return files


def check_free(folder: str | Path, overwrite: bool = False) -> None:
    """Refuse a folder that holds something, unless that is a run which may be replaced."""
    folder = Path(folder)
    if (folder / MANIFEST).is_file():
        if not overwrite:
            raise GcplError(f"{folder} holds a finished run. Choose another --out, or --overwrite.")
    elif folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise GcplError(f"{folder} exists and is not a run. Choose a new or empty folder.")
    above = next(parent for parent in folder.resolve().parents if parent.exists())
    if not above.is_dir() or not os.access(above, os.W_OK):
        raise GcplError(f"Nothing can be written in {above}. Choose another --out.")


def save_run(
    run: Run, data: Data | None = None, views: Tensor | None = None, overwrite: bool = False
) -> None:
    model, folder = run.model, run.folder.resolve()
    tensors = {"prompts": model.prompts, "support": model.support, "seen": run.seen}
    tensors |= {f"novelty.{name}": value for name, value in vars(model.novelty).items()}
    tensors |= {f"denoiser.{k}": v for k, v in model.backbone.denoiser.state_dict().items()}
    check_free(folder, overwrite)
    with atomic(folder, replace_folder=overwrite) as scratch:
        write_json(scratch / MANIFEST, run.manifest.model_dump())
        write_inference_configs(scratch / "configs", model)
        (scratch / "models").mkdir()
        torch.save(tensors, scratch / TENSORS)
        if data:
            data.split.save(scratch / SPLIT)
            write_json(scratch / DATA_FOLDER, {"folder": str(data.folder.resolve())})
        if views is not None:
            torch.save({"views": views.clone()}, scratch / VIEWS)


def share_run(run: Run, folder: Path) -> None:
    """A copy with no images, no local paths, and no names or hashes of files."""
    settings = run.manifest.settings
    settings = settings.model_copy(update={"weights": settings.weights_name})
    manifest = run.manifest.model_copy(update={"settings": settings})
    save_run(replace(run, folder=folder, manifest=manifest, seen=run.seen[:0].clone()))


def load_run(folder: str | Path, device: str = "auto", weights: str | None = None) -> Run:
    """Open a run. `weights` says where its backbone's weights are now, if they have moved."""
    folder = Path(folder)
    manifest, tensors = _load_manifest(folder), _load_tensors(folder / TENSORS)
    settings = manifest.settings.model_copy(update={"weights": weights} if weights else {})
    backbone = open_backbone(settings, Preprocessing(manifest.preprocessing), pick_device(device))

    def part(prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

    try:
        backbone = replace(backbone, denoiser=backbone.denoiser.with_state(part("denoiser.")))
        novelty = Novelty(**part("novelty."))
        prompts, support, seen = (tensors[name] for name in ("prompts", "support", "seen"))
    except (KeyError, TypeError) as error:
        raise _damaged(folder / TENSORS, error) from None
    if len(prompts) != len(manifest.classes):
        raise _damaged(folder, f"{len(manifest.classes)} classes but {len(prompts)} prompts")
    model = Model(backbone, manifest.classes, prompts, manifest.temperature, novelty, support)
    return Run(folder, manifest, model, seen)


def _load_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise GcplError(f"{folder} is not a run: it has no {MANIFEST}. Give the --out of `train`.")
    try:
        content = json.loads((folder / MANIFEST).read_bytes())
        if (found := content["format_version"]) > FORMAT_VERSION:
            raise GcplError(f"{folder} has format {found}, which is newer. Upgrade gcpl-med.")
        return Manifest.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder / MANIFEST, " ".join(str(error).splitlines()[:3])) from None


def _load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return dict(torch.load(path, "cpu", weights_only=True))
    except (OSError, RuntimeError, EOFError, TypeError, pickle.UnpicklingError):
        raise _damaged(path, "it is missing, cut short, or holds more than tensors") from None


def _damaged(path: Path, cause: object) -> GcplError:
    return GcplError(f"{path} is damaged ({cause}). Copy the run again, or train again.")
