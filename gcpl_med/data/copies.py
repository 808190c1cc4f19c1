"""Finding the copies of one picture: exact, re-encoded, flipped, turned, resized or cropped.

Each picture's keypoints vote for the pictures with the most similar ones, through an approximate
index, and only the leading candidates are aligned and compared. So the work is near linear.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from gcpl_med.cache import CachedFile
from gcpl_med.data.signatures import MIRRORED, VisualSignature, likeness, visual_signature
from gcpl_med.errors import UnreadableImageError
from gcpl_med.files import file_state
from gcpl_med.hashing import digest
from gcpl_med.images.reader import read_image
from gcpl_med.images.reduction import USUAL_SIDE
from gcpl_med.progress import track

SEARCH_VERSION = 3  # raise it with any change to the results, so that cached ones are not used
LEAST_LIKENESS = 0.85  # different drawings of one shape come close to this
DIMENSIONS = 32
NEIGHBOURS = 8
MISSES_ALLOWED = 3
KD_TREES: dict[str, Any] = {"algorithm": 1, "trees": 4}
KD_SEARCH: dict[str, Any] = {"checks": 48}
MOST_READERS = 4  # each may hold a very large picture


@dataclass(frozen=True)
class Copies:
    groups: dict[str, int]  # readable image -> serial number, shared by copies
    unreadable: dict[str, str]  # image -> reason

    def sets(self) -> list[list[str]]:
        """The groups of two or more images."""
        members = defaultdict(list)
        for image, group in self.groups.items():
            members[group].append(image)
        return [images for images in members.values() if len(images) > 1]

    def with_different(self, values: Mapping[str, str | None]) -> list[list[str]]:
        """The sets whose images disagree in something, such as their label or their side."""
        return [images for images in self.sets() if len({*map(values.get, images)} - {None}) > 1]


def find_copies(folder: Path, images: Sequence[str]) -> Copies:
    """Group images, given relative to `folder`. The answer is kept until any of them changes."""
    states = [file_state(folder / image) for image in images]
    cached = CachedFile("copies", digest(SEARCH_VERSION, states, images))
    if content := cached.read():
        return Copies(**json.loads(content))
    copies = _search(folder, images)
    cached.write(json.dumps(asdict(copies)).encode())
    return copies


def _search(folder: Path, images: Sequence[str]) -> Copies:
    def inspect(image: str) -> VisualSignature | str:
        try:
            return visual_signature(read_image(folder / image, reduce_to=USUAL_SIDE))
        except UnreadableImageError as error:
            return error.reason

    distinct: dict[bytes, VisualSignature] = {}
    digests, unreadable = {}, {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_READERS)) as readers:
        found = track(readers.map(inspect, images), "Reading images", len(images))
        for result, image in zip(found, images, strict=True):
            if isinstance(result, str):
                unreadable[image] = result
            else:
                digests[image] = result.digest
                distinct.setdefault(result.digest, result)
    groups = dict(zip(distinct, group_signatures([*distinct.values()]), strict=True))
    return Copies({image: groups[pixels] for image, pixels in digests.items()}, unreadable)


def group_signatures(signatures: Sequence[VisualSignature]) -> list[int]:
    """Serial numbers, equal for copies."""
    groups = DisjointSet(range(len(signatures)))
    for one, candidates in enumerate(
        track(_candidates(signatures), "Finding copies", len(signatures))
    ):
        misses = 0
        for other in candidates:
            if misses == MISSES_ALLOWED:
                break
            if groups.connected(one, other):
                continue
            if likeness(signatures[one], signatures[other]) >= LEAST_LIKENESS:
                groups.merge(one, other)
            else:
                misses += 1
    serials: dict[int, int] = {}
    return [serials.setdefault(groups[one], len(serials)) for one in groups]


def _candidates(signatures: Sequence[VisualSignature]) -> Iterator[list[int]]:
    """For each picture, those that hold keypoints like its own, the likeliest first."""
    counts = [len(one.points) for one in signatures]
    if sum(counts) <= DIMENSIONS:
        yield from ([*range(one)] for one in range(len(signatures)))
        return
    vectors = _search_vectors(signatures)
    owners = np.repeat(np.arange(len(signatures)), counts)
    cv2.setRNGSeed(0)  # the trees are randomised
    index = cv2.flann.Index(vectors, KD_TREES)
    for queries in np.split(vectors, np.cumsum(counts)[:-1]):
        if not len(queries):
            yield []
            continue
        nearest, squares = index.knnSearch(queries, NEIGHBOURS + 1, params=KD_SEARCH)
        # A match counts by how much closer it is than the last neighbour, which is there by chance.
        weights = np.log((squares[:, -1:] + 1) / (squares + 1))
        others, ballots = np.unique(owners[np.asarray(nearest, int).ravel()], return_inverse=True)
        yield others[np.argsort(-np.bincount(ballots, weights.ravel()), kind="stable")].tolist()


def _search_vectors(signatures: Sequence[VisualSignature]) -> np.ndarray:
    """Every descriptor in a form that a flip does not change, cut to its principal components."""
    half = np.arange(64)

    def unflippable(one: VisualSignature) -> np.ndarray:
        plain = one.descriptors[:, half].astype(np.float32)
        flipped = one.descriptors[:, MIRRORED[half]]
        return np.hstack([plain + flipped, np.abs(plain - flipped)])

    described = [one for one in signatures if len(one.points)]
    sample = np.concatenate([unflippable(one) for one in described[:: len(described) // 500 + 1]])
    axes = np.linalg.eigh(np.cov(sample.T)).eigenvectors[:, -DIMENSIONS:].astype(np.float32)
    return np.concatenate([unflippable(one) @ axes for one in described])
