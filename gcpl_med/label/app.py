"""The MONAI Label app: its infer, train, scoring and next-sample tasks over a project."""

from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.scoring import ScoringMethod
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from pydantic import BaseModel, NonNegativeInt

from gcpl_med.errors import GcplError, unknown
from gcpl_med.label.asap import outlines, write_asap
from gcpl_med.label.datastore import LabelStore
from gcpl_med.label.next_patch import Patches
from gcpl_med.label.palette import hex_colours
from gcpl_med.label.project import Project
from gcpl_med.label.regions import Slides
from gcpl_med.label.uploads import is_upload, request_file
from gcpl_med.reports.phrases import model_title
from gcpl_med.slides.outputs import geojson
from gcpl_med.slides.tissue_map import TissueMap, map_tissue
from gcpl_med.workflows.evaluator import predict

MODEL = "gcpl"
Request = dict[str, Any]


class Classify(InferTask):
    def __init__(self, project: Project) -> None:
        name = project.learner.backbone.settings.name
        super().__init__(InferType.CLASSIFICATION, None, 2, f"{model_title(name)} ({name})")
        self.project = project

    def info(self) -> dict[str, Any]:
        return super().info() | {"labels": self.project.database.classes, "pathology": True}

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: Request) -> tuple[None, dict[str, Any]]:
        model, classes = self.project.model(), self.project.database.classes
        predictions = predict(model, model.backbone.loader.stack([Path(request["image"])]))
        return None, {
            "prediction": [
                {"idx": classes.index(name), "label": name, "score": score}
                for name, score in predictions.ranked(0)
            ],
            "uncertain": bool(predictions.uncertain),
            "method": model.settings.name,
        }


class Train(TrainTask):
    def __init__(self, project: Project) -> None:
        super().__init__("Wait until the model has learned every label; it does so unasked")
        self.project = project

    def stats(self) -> dict[str, Any]:
        return {"labelled": len(self.project.learner.beliefs.support)}

    def __call__(self, request: Request, datastore: Datastore) -> dict[str, Any]:
        self.project.worker.catch_up()
        return self.stats() | {"classes": self.project.model().classes}


class Confidence(ScoringMethod):
    def __init__(self, project: Project) -> None:
        super().__init__("The suggested class of each unlabelled image, and its probability")
        self.project = project

    def __call__(self, request: Request, datastore: Datastore) -> dict[str, Any]:
        self.project.worker.catch_up()
        self.project.model()
        scored = self.project.learner.current_beliefs().probabilities
        return {i: datastore.get_image_info(i) for i in self.project.unlabelled() if i in scored}


class NextImage(Strategy):
    def __init__(self, patches: Patches, informative: bool) -> None:
        super().__init__("Diverse at first, then informative" if informative else "In random order")
        self.patches, self.informative = patches, informative

    def __call__(self, request: Request, datastore: Datastore) -> dict[str, Any]:
        project = self.patches.project
        if request.get("image") and "patch_size" in request:  # QuPath's Next Patch
            name = project.catalogue.find(str(request["image"]))
            return {"id": name, "bbox": self.patches.offer(name, self.informative)}
        return {"id": project.offers.one(self.informative)}


class Window(BaseModel):
    """In full-resolution pixels. A size of 0 reaches to the slide's edge."""

    location: tuple[int, int] = (0, 0)
    size: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)


class LabelApp(MONAILabelApp):
    def __init__(self, slides: Slides) -> None:
        self.slides, self.project = slides, slides.project
        folders = str(self.project.store), str(self.project.catalogue.folder)
        about = "Classification from a few labels. Research software, not a medical device."
        super().__init__(*folders, {}, "gcpl-med", about, version("gcpl-med"))

    def init_datastore(self) -> Datastore:
        return LabelStore(self.slides)

    def init_infers(self) -> dict[str, InferTask]:
        return {MODEL: Classify(self.project)}

    def init_trainers(self) -> dict[str, TrainTask]:
        return {MODEL: Train(self.project)}

    def init_scoring_methods(self) -> dict[str, ScoringMethod]:
        return {"confidence": Confidence(self.project)}

    def init_strategies(self) -> dict[str, Strategy]:
        patches = Patches(self.slides)
        return {
            "informative": NextImage(patches, informative=True),
            "random": NextImage(patches, informative=False),
        }

    def sessions(self) -> NoReturn:
        raise GcplError("This server keeps no sessions. Send the picture itself as `file`.")

    def infer(self, request: Request, datastore: Any = None) -> dict[str, Any]:
        return super().infer({"model": request["model"], "image": str(self._file(request))})

    def infer_wsi(self, request: Request, datastore: Any = None) -> dict[str, Any]:
        """The tiles are the model's own, so the request's `level` and `tile_size` do not count."""
        if request["model"] != MODEL:
            raise unknown("model", str(request["model"]), [MODEL])
        window, slide = Window.model_validate(request), self.slides.open(self._file(request))
        (left, top), (width, height) = window.location, window.size
        region = left, top, left + (width or slide.width), top + (height or slide.height)
        tissue = map_tissue(self.project.model(), slide, self.slides.tile, region=region)
        if request["output"] != "asap":
            return {"params": _dsa(tissue) if request["output"] == "dsa" else geojson(tissue)}
        with request_file(".xml") as file:
            file.write(write_asap(tissue))
        return {"file": file.name}

    def _file(self, request: Request) -> Path:
        """A client names an image of the catalogue or uploads one, and never gives a path."""
        name = str(request["image"])
        if is_upload(Path(name)):
            return Path(name)
        return self.project.catalogue.path(name)


def _dsa(tissue: TissueMap) -> dict[str, Any]:
    """An annotation of the Digital Slide Archive, which `monailabel.client` asks for by default."""
    elements = [
        {
            "type": "polyline",
            "closed": True,
            "points": [[x, y, 0] for x, y in outline],
            "group": tissue.classes[label],
            "lineColor": colour,
        }
        for label, colour in enumerate(hex_colours(len(tissue.classes)))
        for outline in outlines(tissue, label)
    ]
    return {"name": "gcpl-med", "elements": elements}
