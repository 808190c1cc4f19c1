"""An opened backbone: its settings, its way from images to latents, and its denoiser."""

from dataclasses import dataclass, replace

import torch

from gcpl_med.backbones.loader import LatentLoader
from gcpl_med.backbones.protocols import Denoiser
from gcpl_med.backbones.settings import Settings
from gcpl_med.errors import GcplError
from gcpl_med.images.preprocessing import Preprocessing


@dataclass(frozen=True)
class Backbone:
    settings: Settings  # with what the weights say filled in
    loader: LatentLoader
    denoiser: Denoiser
    adapted: bool = False  # whether the denoiser has met the images that it will work on

    def with_settings(self, **changes: object) -> "Backbone":
        """For settings of training and scoring. The encoder and denoiser stay as they are."""
        return replace(self, settings=self.settings.model_copy(update=changes))


def open_backbone(
    settings: Settings, preprocessing: Preprocessing, device: torch.device
) -> Backbone:
    """Weights that differ from a checksum in the settings are refused."""
    weights, encoder, denoiser = settings.open(device)
    if settings.checksum not in (None, weights.checksum):
        raise GcplError(
            f"The weights {settings.weights} are not those that the run was trained with. "
            "Pass the original ones with --weights, or train again."
        )
    return Backbone(settings.filled_in(weights), LatentLoader(preprocessing, encoder), denoiser)
