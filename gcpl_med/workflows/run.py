"""The run folder: a MONAI bundle for inference that holds only JSON and tensors."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.backbones.backbone import open_backbone
from gcpl_med.classifier.decisions import Predictions, Rule
from gcpl_med.classifier.fitted import FittedClassifier
from gcpl_med.data.cards import load_card
from gcpl_med.data.splits import Split
from gcpl_med.devices import pick_device
from gcpl_med.errors import GcplError
from gcpl_med.files import content_hash, write_json
from gcpl_med.images.inputs import Images, as_sources
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.scale import Tile
from gcpl_med.images.selection import select_images
from gcpl_med.learning.support import SupportSet
from gcpl_med.outputs import Claim, claim_folder, discard, recover
from gcpl_med.reports.report import REPORT_FILES
from gcpl_med.workflows import run_files
from gcpl_med.workflows.evaluator import predict
from gcpl_med.workflows.run_bundle import write_inference_configs
from gcpl_med.workflows.run_files import DATA_FOLDER, MANIFEST, SPLIT, TENSORS, VIEWS, Manifest
from gcpl_med.workflows.run_tensors import from_tensors, to_tensors
from gcpl_med.workflows.support import TrainingImages
from gcpl_med.workflows.training_set import SplitFolder

REPORT, SAMPLES = "report", "samples.png"  # where other commands write by default


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Manifest
    model: FittedClassifier
    seen: Tensor  # the `short_hash` of every file that anything was fitted to

    @property
    def classes(self) -> list[str]:
        return self.model.classes

    def predict(self, images: Images, rule: Rule | None = None) -> Predictions:
        """Classify paths, PIL images or arrays in the order given, or a folder's images."""
        return predict(self.model, as_sources(images), rule)

    def has_seen(self, path: Path) -> bool:
        """Whether the run learned from a file with these very bytes."""
        return short_hash(path) in self.seen

    def data(self) -> SplitFolder | None:
        """The split, and the folder where its images were. A shared run has neither."""
        if not (self.folder / SPLIT).is_file():
            return None
        try:
            folder = Path(json.loads((self.folder / DATA_FOLDER).read_bytes())["folder"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise run_files.damaged(self.folder / DATA_FOLDER, error) from None
        split = Split.load(self.folder / SPLIT)
        if (len(split.classes), len(split.training)) != (len(self.classes), self.manifest.labelled):
            raise run_files.damaged(self.folder / SPLIT, f"it does not fit {MANIFEST}")
        return SplitFolder(split.model_copy(update={"classes": self.classes}), folder)

    def views(self) -> Tensor:
        """The augmented support latents, which a run with no test side keeps for its evaluation."""
        blank = self.model.denoiser.blank_latent()
        trimmed = run_files.read_tensors(self.folder / VIEWS)["views"].view(blank.dtype)
        return F.pad(trimmed, (0, blank.shape[-1] - trimmed.shape[-1]))


def short_hash(path: Path) -> int:
    """Of a file's content; -1 where it cannot be read."""
    with suppress(OSError):
        if path.is_file():
            return int(content_hash(path)[:15], 16)
    return -1


def list_inputs(paths: Iterable[str | Path], exclude: Sequence[str] = ()) -> list[Path]:
    """Files as they are given, and the images in each folder."""
    files = []
    for path in map(Path, paths):
        if path.is_dir():
            files += [path / name for name in select_images(path, exclude)]
        elif path.exists() or path.is_symlink():
            files.append(path)
        else:
            raise GcplError(f"There is no file or folder {path}. Check the path.")
    return files


def describe_run(
    folder: Path,
    model: FittedClassifier,
    training: TrainingImages,
    dataset: str = "custom",
    unreadable: int = 0,
) -> Run:
    """The run of a classifier that was fitted to just these images."""
    used = training.images
    labelled = [image.source for image in used if image.label is not None]
    card = load_card(dataset)
    field_of_view = card.mpp * card.tile if card.mpp and card.tile else None
    manifest = Manifest(
        dataset=dataset,
        protocol="grouped" if training.grouped else "paper",
        classes=model.classes,
        labelled=len(labelled),
        smallest_class=min(Counter(i.label for i in used if i.label is not None).values()),
        unlabelled=len(used) - len(labelled),
        unreadable=unreadable,
        tile=Tile.of(labelled, model.settings.mpp, field_of_view),
        settings=model.settings,
        optimiser_steps=model.optimiser_steps,
        preprocessing=model.backbone.loader.preprocessing.steps,
        temperature=model.temperature,
        calibrated_on=model.calibrated_on,
        operating_point=model.operating_point,
    )
    hashes = {short_hash(image.source) for image in used if isinstance(image.source, Path)}
    return Run(folder, manifest, model, torch.tensor(sorted(hashes - {-1}), dtype=torch.long))


def check_free(folder: str | Path, overwrite: bool = False) -> Claim:
    """Claim a new or empty folder for a run, or with `overwrite` that of a finished run."""
    recover(folder := Path(folder))
    if (folder / MANIFEST).is_file():
        if not overwrite:
            raise GcplError(f"{folder} holds a finished run. Choose another --out, or --overwrite.")
    elif folder.is_file() or any(folder.glob("[!.]*")):
        raise GcplError(f"{folder} exists and is not a run. Choose a new or empty folder.")
    return claim_folder(folder, run_files.FILES, job=["train"], overwrite=overwrite, adopt=True)


def save_run(
    run: Run,
    data: SplitFolder | None = None,
    support: SupportSet | None = None,
    overwrite: bool = False,
) -> None:
    """Write the run's own files. With `data` and `support`, it can be evaluated later."""
    model = run.model
    manifest = run.manifest.model_copy(update={"format_version": run_files.FORMAT_VERSION})
    with check_free(run.folder, overwrite).writing() as scratch:
        write_json(scratch / MANIFEST, manifest.model_dump())
        write_inference_configs(scratch / "configs", model)
        (scratch / "models").mkdir()
        torch.save(to_tensors(model) | {"seen": run.seen}, scratch / TENSORS)
        if data:
            data.split.save(scratch / SPLIT)
            write_json(scratch / DATA_FOLDER, {"folder": str(data.folder.resolve())})
        if data and support and not data.split.test:
            views = model.denoiser.trim(support.views[:, 1:])
            torch.save(
                {"views": views.clone(memory_format=torch.contiguous_format)}, scratch / VIEWS
            )
    # These were about the run that has just been replaced.
    discard(run.folder / REPORT, REPORT_FILES, adopt=True)
    discard(run.folder, [SAMPLES])


def load_run(folder: str | Path, device: str = "auto", weights: str | None = None) -> Run:
    """Open a run. `weights` says where its backbone's weights are now, if they have moved."""
    recover(folder := Path(folder))
    manifest, tensors = run_files.read_manifest(folder), run_files.read_tensors(folder / TENSORS)
    settings = manifest.settings.model_copy(update={"weights": weights} if weights else {})
    if point := manifest.operating_point:  # its class may have been renamed in run.json
        target = {manifest.classes[point.label]: point.sensitivity}
        settings = settings.model_copy(update={"sensitivity": target})
    backbone = open_backbone(settings, Preprocessing(manifest.preprocessing), pick_device(device))
    try:
        return Run(folder, manifest, from_tensors(tensors, manifest, backbone), tensors["seen"])
    except (KeyError, TypeError, ValueError, RuntimeError, IndexError) as error:
        cause = f"{MANIFEST} does not fit its tensors: {str(error).splitlines()[0]}"
        raise run_files.damaged(folder, cause) from None
