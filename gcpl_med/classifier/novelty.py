"""Notice an image that is unlike anything in training."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_REFERENCES = 2048
QUANTILE = 0.98
SAME_PICTURE = 1e-4  # appearances this close differ by rounding alone


def distances(looks: Tensor, references: Tensor) -> Tensor:
    return torch.cdist(looks.double(), references.double()).float()


@dataclass(frozen=True)
class Novelty:
    """An image is unfamiliar if it is further from the training images than they are apart."""

    references: Tensor  # [N, D] appearances
    limit: Tensor

    @classmethod
    def fit(cls, looks: Tensor, groups: Tensor) -> "Novelty":
        stride = math.ceil(len(looks) / MAX_REFERENCES)
        references, groups = looks[::stride].clone(), groups[::stride]
        apart = distances(references, references)
        # A copy, or another picture of the same patient, is no evidence of how far a new one lies.
        related = apart < SAME_PICTURE
        if len(groups.unique()) > 1:
            related |= groups[:, None] == groups
        nearest = apart.masked_fill(related, math.inf).amin(1).nan_to_num(posinf=0.0)
        return cls(references, nearest.quantile(QUANTILE))

    def unfamiliar(self, looks: Tensor) -> Tensor:
        return distances(looks, self.references).amin(1) > self.limit
