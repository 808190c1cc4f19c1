"""A timm image encoder that gives the output of each of its blocks or stages."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from gcpl_med.backbones.features.model_files import TIMM_CHECKPOINTS, model_input
from gcpl_med.backbones.features.timm_import import import_timm
from gcpl_med.backbones.weights import Misfits, check_fit, stock_config, unusable

# What a model's card passes to timm and its files do not say, by the tag in its config.
CARD_ARGUMENTS = {
    "uni2-h": {
        "embed_dim": 1536,
        "depth": 24,
        "num_heads": 24,
        "mlp_ratio": 2.66667 * 2,
        "reg_tokens": 8,
        "no_embed_class": True,
    },
}
# These come after the last block, or serve only pretraining.
_UNUSED = {"norm", "fc_norm", "attn_pool", "head", "head_dist", "fc", "classifier", "mask_token"}


class TimmModel(nn.Module):
    def __init__(self, folder: Path, size: int) -> None:
        super().__init__()
        timm, config, tensors = import_timm(), stock_config(folder), _read_tensors(folder)
        own_size = model_input(folder).size
        try:
            self.model = _build(timm, config, tensors, own_size)
        except Exception as error:  # a config's values reach constructors that raise anything
            raise unusable(folder, f"{type(error).__name__}: {error}".splitlines()[0]) from error
        _load(self.model, tensors, folder)
        if size != own_size and hasattr(self.model, "set_input_size"):
            self.model.set_input_size(img_size=(size, size))
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The class token and the patches, or a grid where there is no class token."""
        layers = self.model.forward_intermediates
        if not getattr(self.model, "num_prefix_tokens", 0) or not _has_class_token(self.model):
            return layers(pixels, intermediates_only=True)
        pairs = layers(pixels, intermediates_only=True, return_prefix_tokens=True, output_fmt="NLC")
        return [torch.cat([leading[:, :1], patches], 1) for patches, leading in pairs]

    def keep_first(self, depth: int) -> None:
        self.model.prune_intermediate_layers([depth - 1])


def _has_class_token(model: nn.Module) -> bool:
    return getattr(model, "cls_token", None) is not None


def _read_tensors(folder: Path) -> dict[str, Tensor]:
    """Some models are published only as a pickle. Torch's restricted reader runs none of it."""
    path = next(folder / name for name in TIMM_CHECKPOINTS if (folder / name).exists())
    try:
        safe = path.suffix == ".safetensors"
        tensors = load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, OSError, RuntimeError, EOFError, KeyError):
        tensors = None
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise unusable(folder, f"{path.name} is cut short, or holds more than tensors")
    return tensors


def _build(timm: Any, config: dict[str, Any], tensors: dict[str, Tensor], size: int) -> Any:
    architecture = config["architecture"]
    if not timm.is_model(architecture):  # timm would also take the address of another repository
        raise ValueError(f"timm {timm.__version__} has no architecture {architecture!r}")
    arguments = {
        **_shown_by_tensors(timm, tensors),
        **CARD_ARGUMENTS.get(config.get("pretrained_cfg", config).get("tag"), {}),
        **(config.get("model_args") or {}),
        "num_classes": 0,
    }
    # Each of these is named, so that `model_args` cannot make timm read or fetch anything.
    model = timm.create_model(
        architecture,
        pretrained=False,
        checkpoint_path=None,
        pretrained_cfg=None,
        pretrained_cfg_overlay={"input_size": (3, size, size)},
        **arguments,
    )
    if not hasattr(model, "forward_intermediates"):
        raise ValueError(f"timm does not give the inner layers of {architecture}")
    return model


def _shown_by_tensors(timm: Any, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """UNI's config does not say that its blocks are scaled, nor Virchow's that they are gated."""
    arguments: dict[str, Any] = {}
    if "blocks.0.ls1.gamma" in tensors:
        arguments["init_values"] = 1e-5
        up, down = (tensors.get(f"blocks.0.mlp.{name}.weight") for name in ("fc1", "fc2"))
        if up is not None and down is not None and up.shape[0] == 2 * down.shape[1]:
            arguments |= {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": nn.SiLU}
    return arguments


def _load(model: nn.Module, tensors: dict[str, Tensor], folder: Path) -> None:
    wanted = model.state_dict()
    shared = tensors.keys() & wanted.keys()
    fitting = {key for key in shared if tensors[key].shape == wanted[key].shape}
    model.load_state_dict({key: tensors[key] for key in fitting}, strict=False)
    misfits = Misfits(
        missing=_used(wanted.keys() - shared),
        reshaped=_used(shared - fitting),
        extra=_used(tensors.keys() - shared),
    )
    check_fit(folder, model, misfits)


def _used(keys: set[str]) -> list[str]:
    return [key for key in keys if key.partition(".")[0] not in _UNUSED]
