"""What is known of the training side without labels. Every fold and every new label reuses it."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.backbones.features.cluster_space import ClusterSpace
from gcpl_med.backbones.features.description import AT_ONCE, Description, all_present
from gcpl_med.backbones.features.latent import Layout
from gcpl_med.backbones.features.regression import practice_scores, regress
from gcpl_med.backbones.features.space import FeatureSpace
from gcpl_med.backbones.memory import slices

MAX_ROWS = 6000  # in one regression; time grows with their cube
FOR_UNEVEN, HALVED_AT = 0.8, 60  # the cluster space's share, and the shots that halve it
KEPT_CLASS = 0.55  # of a class's views, for turns and flips to count as harmless
MAX_DESCRIBING = 2048  # images that the description is fitted to
_KEY_BYTES = 256  # of a latent; they tell pictures apart
_WIDENED = 512  # columns that are turned to fp32 at once
_BAND = 256  # rows of inner products at once


class Fit(NamedTuple):
    space: FeatureSpace
    practice: Tensor  # [N, C] scores of the labelled images, for the prompts to learn from


def describe(description: Description, layout: Layout, latents: Tensor) -> Tensor:
    patches = layout.patches_of(latents)
    return description(layout.statistics_of(latents), patches, all_present(patches))


class TrainingSide:
    """Holds descriptions in fp16, and their inner products while they are few enough."""

    def __init__(self, layout: Layout, latents: Tensor) -> None:
        self.layout = layout
        keys = self._keys(latents)
        # In an order of their own, so that the same images always give the same description.
        order = sorted(range(len(keys)), key=keys.__getitem__)
        self._images = set(keys)
        self.description = _fit_description(layout, latents[order[:MAX_DESCRIBING]])
        self._rows: dict[bytes, int] = {}
        self._vectors = describe(self.description, layout, latents[:1])[:0].half()
        self._gram = torch.empty(0, 0)
        self._add(latents)

    def is_of(self, latents: Tensor) -> bool:
        return self._images == set(self._keys(latents))

    def fit(
        self,
        views: Tensor,
        labels: Tensor,
        unlabelled: Tensor,
        clusters: ClusterSpace | None,
        left_out_share: float,
    ) -> Fit:
        """Very many images are dealt into parts, whose regressions are averaged."""
        known, pool = self._add(views[:, 0]), self._add(unlabelled)
        classes, parts = int(labels.max()) + 1, math.ceil((len(known) + len(pool)) / MAX_ROWS)
        coefficients, unevenness = torch.zeros(len(self._vectors), classes), 0.0
        left_out = torch.zeros(len(known), classes)
        for part in range(parts):
            dealt = _deal(labels, part, parts)
            rows = torch.cat([known[dealt], pool[part::parts]])
            found = regress(self._products(rows), labels[dealt], classes)
            coefficients.index_add_(0, rows, found.coefficients / parts)
            left_out[dealt] = found.left_out
            unevenness += found.unevenness / parts
        practice = practice_scores(left_out, labels, left_out_share)
        clusters = clusters and self._if_useful(clusters, views, labels, unevenness)
        if clusters and clusters.clarity == 1:  # prediction then need not describe the patches
            return Fit(FeatureSpace.of_clusters(clusters), practice[:, :0])
        scale = (1 - clusters.clarity).sqrt() if clusters else 1
        weight, bias = self._weight(scale * coefficients), scale * coefficients.sum(0)
        return Fit(FeatureSpace(self.description, clusters, weight, bias), scale * practice)

    def describe(self, latents: Tensor) -> Tensor:
        """[B, D], from memory if they were fitted to."""
        rows = [self._rows.get(key) for key in self._keys(latents)]
        if None in rows:
            return describe(self.description, self.layout, latents)
        return self._vectors[torch.tensor(rows)].float()

    def _if_useful(
        self, clusters: ClusterSpace, views: Tensor, labels: Tensor, unevenness: float
    ) -> ClusterSpace | None:
        """Guesses teach little of an uneven pool, so its views and neighbours count instead."""
        shots = len(labels) / len(labels.unique())
        clarity = clusters.clarity.clamp(min=unevenness * FOR_UNEVEN / (1 + shots / HALVED_AT))
        if not clarity or not self._keep_their_class(views, labels):
            return None
        return replace(clusters, clarity=clarity)

    def _keep_their_class(self, views: Tensor, labels: Tensor) -> bool:
        """Whether augmented views look most like an image of their own class.

        The cluster space ignores whatever the views change. If that is the class, it is no use.
        """
        points = self.description.standardised(self.layout.statistics_of(views))
        nearest = (points[:, 1:] @ points[:, 0].T).argmax(2)
        lost = (labels[nearest] != labels[:, None]).float()
        return not any(lost[labels == label].mean() > 1 - KEPT_CLASS for label in labels.unique())

    def _weight(self, coefficients: Tensor) -> Tensor:
        weight = torch.empty(self._vectors.shape[1], coefficients.shape[1])
        for columns in slices(len(weight), _WIDENED):
            weight[columns] = self._vectors[:, columns].float().T @ coefficients
        return weight

    def _add(self, latents: Tensor) -> Tensor:
        """The row of each latent. New ones are described first."""
        keys = self._keys(latents)
        if new := {key: at for at, key in enumerate(keys) if key not in self._rows}:
            vectors = F.pad(self._vectors, (0, 0, 0, len(new)))
            sources, fresh = [*new.values()], vectors[len(self._vectors) :]
            for some in slices(len(new), AT_ONCE):
                fresh[some] = describe(self.description, self.layout, latents[sources[some]])
            self._vectors = vectors
            if len(vectors) <= MAX_ROWS:
                self._gram = _extended(self._gram, vectors)
            self._rows = self._rows | {key: len(self._rows) + at for at, key in enumerate(new)}
        return torch.tensor([self._rows[key] for key in keys], dtype=torch.long)

    def _keys(self, latents: Tensor) -> list[bytes]:
        """From the statistics alone, which a trimmed latent has too."""
        length = min(_KEY_BYTES, self.layout.statistics_bytes)
        return [row.tobytes() for row in latents[:, :length].numpy()]

    def _products(self, rows: Tensor) -> Tensor:
        if len(self._vectors) > MAX_ROWS:
            return _extended(torch.empty(0, 0), self._vectors[rows])
        return self._gram[rows[:, None], rows]


def _fit_description(layout: Layout, latents: Tensor) -> Description:
    return Description.fit(layout.statistics_of(latents), layout.patches_of(latents))


def _extended(gram: Tensor, vectors: Tensor) -> Tensor:
    """The inner products of `vectors`, given those of the first few. One triangle is computed."""
    done, count = len(gram), len(vectors)
    lower = F.pad(gram, (0, count - done) * 2)
    for columns in vectors.split(_WIDENED, 1):
        wide = columns.float()
        for start in range(done, count, _BAND):
            end = start + _BAND
            lower[start:end, :end].addmm_(wide[start:end], wide[:end].T)
    return lower.tril_().add_(lower.tril(-1).T)


def _deal(labels: Tensor, part: int, parts: int) -> Tensor:
    """The rows of one part. Each class is dealt in turn, and a small one goes to several parts."""
    members = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
    return torch.cat([rows[part % len(rows) :: parts] for rows in members]).sort().values
