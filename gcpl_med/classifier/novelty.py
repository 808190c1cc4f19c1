"""Notice an image that is unlike anything in training."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gcpl_med.backbones.clusters import k_means

MAX_CENTRES, IMAGES_A_CENTRE = 64, 10
FEWEST = 5  # images in a cluster, so that its centre gives none of them away
FOLDS = 5
QUANTILE = 0.98


def distances(looks: Tensor, references: Tensor) -> Tensor:
    """By matrix products, the one way that has an ONNX form. In fp64 they lose nothing."""
    by_products = "use_mm_for_euclid_dist"
    return torch.cdist(looks.double(), references.double(), compute_mode=by_products).float()


@dataclass(frozen=True)
class Novelty:
    """An image is unfamiliar if it is further from the training images' clusters than they are."""

    references: Tensor  # [N, D] appearances
    limit: Tensor

    @classmethod
    def fit(cls, looks: Tensor, groups: Tensor) -> "Novelty":
        """Whole groups are held out: a copy says nothing of how far a new image lies."""
        serials = groups.unique(return_inverse=True)[1]
        folds = (serials if serials.max() else torch.arange(len(looks))) % FOLDS
        held_out = [
            distances(looks[folds == fold], _centres(looks[folds != fold])).amin(1)
            for fold in folds.unique()
        ]
        return cls(_centres(looks), torch.cat(held_out).quantile(QUANTILE))

    def unfamiliar(self, looks: Tensor) -> Tensor:
        return distances(looks, self.references).amin(1) > self.limit


def _centres(looks: Tensor) -> Tensor:
    count = min(MAX_CENTRES, max(len(looks) // IMAGES_A_CENTRE, 1))
    return k_means(looks, count, FEWEST, rounds=8)
