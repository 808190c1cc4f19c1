"""The files of an image encoder, from transformers or timm, and the input that they ask for."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationError

from gcpl_med.backbones.weights import Weights, locate, read_config, unusable

CONFIG = "config.json"
PROCESSORS = "preprocessor_config.json", "processor_config.json"
TIMM_CHECKPOINTS = "model.safetensors", "pytorch_model.bin"
SMALLEST, USUAL, LARGEST = 28, 224, 1024  # sides of the input, in pixels

_TRANSFORMERS_FILES = CONFIG, PROCESSORS, "model*.safetensors*"
_TIMM_FILES = CONFIG, TIMM_CHECKPOINTS


def _side(size: Any) -> Any:
    """From any of the ways to write a size: 224, [3, 224, 224], {"height": 224, ...}."""
    if isinstance(size, dict):
        return size.get("height") or size.get("shortest_edge") or size.get("longest_edge") or USUAL
    return size[-1] if isinstance(size, list) and size else size


def _three(value: Any) -> Any:
    values = value if isinstance(value, list) else [value]
    return values * 3 if len(values) == 1 else values


_Side = Annotated[PositiveInt, BeforeValidator(_side)]


class ModelInput(BaseModel, allow_inf_nan=False):
    size: _Side = USUAL
    patch: _Side = 1
    mean: Annotated[list[float], BeforeValidator(_three), Field(min_length=3, max_length=3)]
    std: Annotated[list[PositiveFloat], BeforeValidator(_three), Field(min_length=3, max_length=3)]


def locate_encoder(name: str, revision: str | None) -> Weights:
    folder = locate(name, revision, [CONFIG]).folder
    return locate(name, revision, _TIMM_FILES if is_timm(folder) else _TRANSFORMERS_FILES)


def is_timm(folder: Path) -> bool:
    return "architecture" in read_config(folder, CONFIG)


def model_input(folder: Path) -> ModelInput:
    try:
        stated = _timm_input(folder) if is_timm(folder) else _transformers_input(folder)
        return ModelInput(**{name: value for name, value in stated.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise unusable(folder, f"the input's {first['loc'][0]} is wrong: {first['msg']}") from None
    except (AttributeError, TypeError) as error:
        raise unusable(folder, f"a config is malformed ({error})") from None


def _transformers_input(folder: Path) -> dict[str, Any]:
    config = read_config(folder, CONFIG)
    config = config.get("vision_config", config)
    processor = read_config(folder, next(name for name in PROCESSORS if (folder / name).exists()))
    processor = processor.get("image_processor", processor)
    crop = processor.get("do_center_crop", True) and processor.get("crop_size")
    return {
        # The processor comes first: DINOv2's config says 518, and it is used at 224.
        "size": crop or processor.get("size") or config.get("image_size"),
        "patch": config.get("patch_size"),
        "mean": processor.get("image_mean", 0.0),
        "std": processor.get("image_std", 1.0),
    }


def _timm_input(folder: Path) -> dict[str, Any]:
    config = read_config(folder, CONFIG)
    pretrained = config.get("pretrained_cfg", config)  # early ones have no such section
    arguments = config.get("model_args") or {}
    named_patch = re.search(r"patch(\d+)", config["architecture"])
    return {
        "size": arguments.get("img_size") or pretrained.get("input_size"),
        "patch": arguments.get("patch_size") or (named_patch and named_patch[1]),
        "mean": pretrained.get("mean"),
        "std": pretrained.get("std"),
    }
