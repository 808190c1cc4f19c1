"""ASAP XML, in which QuPath receives and submits regions."""

from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import shapely

from gcpl_med.errors import GcplError
from gcpl_med.slides.outputs import class_colours
from gcpl_med.slides.tissue_map import TissueMap


class Region(NamedTuple):
    label: str
    shape: shapely.Geometry


def hex_colours(count: int) -> list[str]:
    return [f"#{colour.tobytes().hex()}" for colour in class_colours(count)]


def write_asap(tissue: TissueMap) -> bytes:
    """MONAI Label's own writer does not escape class names."""
    root = ElementTree.Element("ASAP_Annotations")
    annotations = ElementTree.SubElement(root, "Annotations")
    groups = ElementTree.SubElement(root, "AnnotationGroups")
    for label, colour in enumerate(hex_colours(len(tissue.classes))):
        name = tissue.classes[label]
        ElementTree.SubElement(groups, "Group", Name=name, PartOfGroup="None", Color=colour)
        for outline in outlines(tissue, label):
            annotation = ElementTree.SubElement(
                annotations, "Annotation", Name=name, Type="Polygon", PartOfGroup=name, Color=colour
            )
            points = ElementTree.SubElement(annotation, "Coordinates")
            for order, (x, y) in enumerate(outline):
                ElementTree.SubElement(points, "Coordinate", Order=str(order), X=str(x), Y=str(y))
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def outlines(tissue: TissueMap, label: int) -> list[list[tuple[float, ...]]]:
    """The format has no holes, so an area that has some stays cut into its rows."""
    strips = [shapely.box(*np.round(box, 2)) for box in tissue.strips(label)]
    tree, polygons = shapely.STRtree(strips), []
    for area in shapely.get_parts(shapely.union_all(strips)):
        pieces = tree.geometries[tree.query(area, "covers")] if area.interiors else [area]
        polygons += [piece.simplify(0).exterior.coords[:-1] for piece in pieces]
    return polygons


def read_asap(content: bytes) -> list[Region]:
    """The annotations that enclose an area."""
    regions = []
    try:
        for annotation in ElementTree.fromstring(content).iter("Annotation"):
            corners = annotation.iter("Coordinate")
            points = np.array([[float(c.attrib[axis]) for axis in "XY"] for c in corners])
            if not np.isfinite(points).all():
                raise ValueError("a coordinate is not finite")
            if len(points) > 2 and annotation.get("Type") not in ("Polyline", "PointSet"):
                shape = shapely.make_valid(shapely.Polygon(points))
                regions.append(Region(annotation.attrib["Name"], shape))
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise GcplError(f"The label is not ASAP XML ({error!r}). Submit it again.") from None
    return regions
