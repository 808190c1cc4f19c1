"""What the page asks of the server."""

import io
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Query
from fastapi.responses import Response
from pydantic import BaseModel, Field

from gcpl_med.data.names import fold
from gcpl_med.errors import UnreadableImageError
from gcpl_med.files import print_csv
from gcpl_med.label import exports
from gcpl_med.label.palette import hex_colours
from gcpl_med.label.project import Project
from gcpl_med.label.records import LabelRecord
from gcpl_med.label.review import doubts
from gcpl_med.reports.phrases import model_title
from gcpl_med.workflows.evaluator import predict

GRID, SIMILAR, REVIEWED, RECENT = 24, 4, 48, 200
EXPORTS = {
    "labels": exports.export_labels,
    "history": exports.export_history,
    "suggestions": exports.export_suggestions,
    "run": exports.export_run,
}


class Signed(BaseModel):
    who: str | None = Field(None, max_length=80)


class Labelling(Signed):
    labels: dict[str, str | None]
    shown: dict[str, str | None] = {}  # an image that is not here was shown with no label
    source: Literal["single", "grid"] = "single"


class Forgetting(Signed):
    shown: dict[str, str | None]


class Renaming(Signed):
    name: str
    new: str


class Removal(Signed):
    name: str
    into: str | None = None


def showing_routes(project: Project) -> APIRouter:
    router = APIRouter()
    learner, database, catalogue = project.learner, project.database, project.catalogue

    @router.get("/status")
    def status() -> dict[str, Any]:
        beliefs, counts, classes = learner.current_beliefs(), project.counts(), database.classes
        return {
            "folder": catalogue.folder.name,
            "store": str(project.store),
            "method": learner.backbone.settings.name,
            "model_title": model_title(learner.backbone.settings.name),
            "classes": [
                {"name": name, "colour": colour, "labelled": counts[name]}
                for name, colour in zip(classes, hex_colours(len(classes)), strict=True)
            ],
            "images": len(catalogue.images),
            "labelled": counts.total(),
            "unreadable": len(learner.unreadable),
            "notices": project.notices,
            "encoded": learner.encoded,
            "waiting": learner.waiting,
            "revision": database.revision,
            "version": beliefs.version,
            "has_model": beliefs.model is not None,
            "learned": len(beliefs.support),
            "learning": not learner.is_up_to_date()
            or (project.worker.is_busy and not learner.waiting),
            "fault": project.worker.fault,
            "estimate": project.estimate()._asdict(),
        }

    @router.get("/unreadable")
    def unreadable() -> list[tuple[str, str]]:
        return sorted(learner.unreadable.copy().items())

    @router.get("/card")
    def card(image: str) -> dict[str, Any]:
        """All that the page shows beside an image."""
        image, beliefs, labels = catalogue.image(image), learner.current_beliefs(), database.labels
        ranked, similar, unfamiliar = [], [], False
        if model := beliefs.model:
            latent = learner.latent(image)
            predictions = predict(model, latent[None])
            ranked = predictions.ranked(0)
            unfamiliar = bool(predictions.unfamiliar)
            rows = model.nearest_support(latent, SIMILAR + 1) if beliefs.support else []
            similar = [beliefs.support[row] for row in rows]
        record = database.records.get(image) or LabelRecord(None)
        history = database.history(record.picture_hash) if record.picture_hash else []
        return {
            "image": image,
            "label": record.label,
            "left_out": record.is_left_out,
            "history": [change._asdict() for change in reversed(history)],
            "version": beliefs.version,
            "probabilities": ranked,
            "unfamiliar": unfamiliar,
            "similar": [(i, labels[i]) for i in similar if i != image and i in labels][:SIMILAR],
        }

    @router.post("/next")
    def next_card(client: str | None = None) -> dict[str, Any] | None:
        while image := project.offers.one(client=client):
            try:
                if catalogue.has_changed(image):
                    raise UnreadableImageError(image, "it has changed or gone; restart the server")
                return card(image)
            except UnreadableImageError as error:  # met before the learner came to it
                learner.unreadable[image] = error.reason
        return None

    @router.post("/grid")
    def grid(label: str, client: str) -> dict[str, Any]:
        images, total = project.offers.grid(database.spelling(label), GRID, client)
        return {"images": images, "total": total}

    @router.get("/review")
    def review(
        label: str | None = None,
        search: str = "",
        order: Literal["doubt", "newest", "name"] = "doubt",
        count: Annotated[int, Query(ge=1)] = REVIEWED,
    ) -> dict[str, Any]:
        """The labelled images, or those of one class. A search also finds unlabelled ones."""
        beliefs, labels, records = learner.current_beliefs(), database.labels, database.records
        sought = fold(search)
        images = sorted(catalogue.images if sought else labels)
        images = [i for i in images if sought in fold(i) and label in (None, labels.get(i))]
        doubt = doubts(beliefs, labels)
        if order == "doubt":
            images.sort(key=lambda image: -doubt.get(image, 0))
        elif order == "newest":
            images.sort(key=lambda i: (records[i].time or "") if i in records else "", reverse=True)
        cells = [
            {
                "image": image,
                "label": labels.get(image),
                "who": records[image].who if image in records else None,
                "doubt": doubt.get(image),
            }
            for image in images[:count]
        ]
        return {"images": cells, "total": len(images)}

    @router.get("/recent")
    def recent(who: str) -> list[str]:
        """Where Back leads after a reload or a restart, the oldest first."""
        records = database.records.items()
        return [image for image, record in records if record.label and record.who == who][-RECENT:]

    return router


def changing_routes(project: Project) -> APIRouter:
    router, database = APIRouter(), project.database

    @router.post("/labels")
    def label(request: Labelling) -> None:
        project.label(request.labels, request.source, request.who, request.shown)

    @router.post("/forget")
    def forget(request: Forgetting) -> None:
        project.forget(list(request.shown), request.who, request.shown)

    @router.post("/classes")
    def add_class(name: Annotated[str, Body(embed=True)]) -> None:
        database.add_class(name)
        project.worker.wake()

    @router.post("/classes/rename")
    def rename_class(request: Renaming) -> None:
        database.rename_class(request.name, request.new, request.who)
        project.worker.wake()

    @router.post("/classes/remove")
    def remove_class(request: Removal) -> None:
        database.remove_class(request.name, request.into, request.who)
        project.worker.wake()

    return router


def export_routes(project: Project) -> APIRouter:
    router = APIRouter()

    @router.get("/labels.csv")
    def download() -> Response:
        table, _ = exports.label_table(project)
        print_csv(table.header, table.rows, text := io.StringIO())
        headers = {"Content-Disposition": 'attachment; filename="labels.csv"'}
        return Response(text.getvalue(), headers=headers, media_type="text/csv")

    @router.post("/export")
    def export(kind: Literal["labels", "history", "suggestions", "run"]) -> dict[str, Any]:
        revision = project.database.revision  # so that the page can tell when this is out of date
        return EXPORTS[kind](project)._asdict() | {"revision": revision}

    return router
