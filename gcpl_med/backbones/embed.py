from collections.abc import Sequence

import numpy as np
import torch

from gcpl_med.backbones.features.encoder import FILES, FeatureEncoder
from gcpl_med.backbones.latents import Latents
from gcpl_med.backbones.weights import locate
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.images.transforms import Source


def embed(sources: Sequence[Source]) -> np.ndarray:
    encoder = FeatureEncoder(
        locate("facebook/dinov2-small", None, FILES), 154, "int8", torch.device("cpu")
    )
    return Latents(Preprocessing.of(), encoder).stack(sources).view(-1, 6, 3, 384).numpy()
