"""Find a Stable Diffusion pipeline's files."""

from gcpl_med.backbones.weights import Weights, locate, read_config
from gcpl_med.errors import GcplError

_FILES = (
    "model_index.json",
    "scheduler/*.json",
    "tokenizer/*",
    "*/config.json",
    "text_encoder/model.safetensors",
    "unet/diffusion_pytorch_model.safetensors",
    "vae/diffusion_pytorch_model.safetensors",
)


def locate_pipeline(name: str, revision: str | None) -> Weights:
    """The family is checked first, before gigabytes are downloaded."""
    index = locate(name, revision, _FILES[:1])
    family = read_config(index.folder, _FILES[0]).get("_class_name")
    if family != "StableDiffusionPipeline":
        raise GcplError(
            f"{name} is a {family}. The sd backbone takes text-to-image Stable Diffusion 1.x or "
            "2.x (a StableDiffusionPipeline), such as CompVis/stable-diffusion-v1-4."
        )
    return locate(name, revision, _FILES)
