"""Open the backbone that the settings name."""

from dataclasses import dataclass, replace

import torch

from gcpl_med.backbones.latents import Latents
from gcpl_med.backbones.protocols import Denoiser, Encoder
from gcpl_med.backbones.weights import Weights, locate
from gcpl_med.errors import GcplError
from gcpl_med.images.preprocessing import Preprocessing
from gcpl_med.settings import Settings


@dataclass(frozen=True)
class Backbone:
    settings: Settings  # with the revision and checksum of the weights filled in
    latents: Latents
    denoiser: Denoiser

    def with_settings(self, **changes: object) -> "Backbone":
        """For settings of training and scoring. The encoder and denoiser stay as they are."""
        return replace(self, settings=self.settings.model_copy(update=changes))


def open_backbone(
    settings: Settings, preprocessing: Preprocessing, device: torch.device
) -> Backbone:
    parts = _stable_diffusion if settings.backbone == "sd" else _features
    weights, encoder, denoiser = parts(settings, device)
    if settings.checksum not in (None, weights.checksum):
        raise GcplError(
            f"The weights {settings.weights} are not those that the run was trained with. "
            "Pass the original ones with --weights, or train again."
        )
    backbone = Backbone(settings, Latents(preprocessing, encoder), denoiser)
    return backbone.with_settings(revision=weights.revision, checksum=weights.checksum)


def _features(settings: Settings, device: torch.device) -> tuple[Weights, Encoder, Denoiser]:
    from gcpl_med.backbones.features.denoiser import FeatureDenoiser
    from gcpl_med.backbones.features.encoder import FILES, FeatureEncoder

    weights = locate(settings.weights, settings.revision, FILES)
    encoder = FeatureEncoder(weights, settings.feature_size, settings.precision, device)
    return weights, encoder, FeatureDenoiser()


def _stable_diffusion(
    settings: Settings, device: torch.device
) -> tuple[Weights, Encoder, Denoiser]:
    from gcpl_med.backbones.stable_diffusion.files import locate_pipeline

    weights = locate_pipeline(settings.weights, settings.revision)

    from gcpl_med.backbones.stable_diffusion.denoiser import StableDiffusion
    from gcpl_med.backbones.stable_diffusion.encoder import VaeEncoder

    encoder = VaeEncoder(weights, settings.sd_size, device)
    return weights, encoder, StableDiffusion(encoder, settings)
