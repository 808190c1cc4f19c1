"""The tensors of a format-1 run, as a special case of today's denoiser."""

import math

import torch
from torch import Tensor

from gcpl_med.backbones.features.cluster_space import ClusterSpace
from gcpl_med.backbones.features.space import FeatureSpace


def upgrade_state(old: dict[str, Tensor]) -> dict[str, Tensor]:
    """Its x_0 was a place among clusters and no scores. Each training image was a landmark."""
    centre, statistics = old["centre"], len(old["centre"])
    graph = old["anchors"], old["coordinates"], torch.tensor(20)
    clusters = ClusterSpace(centre, old["projection"], *graph, clarity=torch.tensor(1.0))
    # Its appearance was the first third of the last sixth of the statistics.
    sixth = math.ceil(statistics / 6)
    looks = torch.tensor([statistics - sixth, statistics - sixth + sixth // 3])
    return FeatureSpace.of_clusters(clusters).state_dict() | {"looks": looks}
