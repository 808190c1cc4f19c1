"""The fitted map from a latent to x_0."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gcpl_med.backbones.features.cluster_space import ClusterSpace
from gcpl_med.backbones.features.description import Description
from gcpl_med.backbones.protocols import under


@dataclass(frozen=True)
class FeatureSpace:
    """x_0 is a score for each class, after a place among the clusters where there are any."""

    description: Description
    clusters: ClusterSpace | None
    weight: Tensor  # [D, scores]
    bias: Tensor  # [scores]

    @classmethod
    def of_clusters(cls, clusters: ClusterSpace) -> "FeatureSpace":
        """With no scores."""
        centre = clusters.centre
        description = Description(centre.clone(), torch.ones_like(centre), torch.empty(0), ())
        return cls(description, clusters, torch.empty(len(centre), 0), torch.empty(0))

    def __call__(
        self, statistics: Tensor, described: Tensor, presence: Tensor | float = 1
    ) -> Tensor:
        """[B, d] from statistics and their descriptions. Its mean square is about 1."""
        return self.with_scores(statistics, described @ self.weight + self.bias, presence)

    def with_scores(
        self, statistics: Tensor, scores: Tensor, presence: Tensor | float = 1
    ) -> Tensor:
        points = scores
        if self.clusters:
            place = self.clusters.clarity.sqrt() * self.clusters(statistics)
            points = torch.cat([presence * place, points], 1)
        return points * math.sqrt(points.shape[1])

    def state_dict(self) -> dict[str, Tensor]:
        parts = {
            "description": self.description.state_dict(),
            "clusters": vars(self.clusters) if self.clusters else {},
        }
        state = {f"{part}.{name}": x for part in parts for name, x in parts[part].items()}
        return state | {"weight": self.weight, "bias": self.bias}

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "FeatureSpace":
        clusters = under("clusters.", state)
        return cls(
            Description.from_state(under("description.", state)),
            ClusterSpace(**clusters) if clusters else None,
            state["weight"],
            state["bias"],
        )
