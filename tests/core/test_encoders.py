"""A model that the user brings is read in its own layout and size, and in int8 if it can be."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from gcpl_med import Classifier, load_run, train
from gcpl_med.backbones.features import onnx_graph
from gcpl_med.backbones.features.session import Session
from gcpl_med.backbones.features.transformers_model import TransformersModel
from gcpl_med.backbones.table import resolve_settings
from gcpl_med.errors import GcplError
from gcpl_med.workflows.bundles import Bundle

STORED = Path(__file__).parents[1] / "stored"
CPU = torch.device("cpu")
PICTURES = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
BLOCKS = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2}
VISION = BLOCKS | {"intermediate_size": 8, "image_size": 32, "patch_size": 8}
STAGES = {"depths": [1, 1], "image_size": 32}
# A config, and how many tokens come before the patches.
LAYOUTS = {
    "ViT": (VISION, 1),
    "DeiT": (VISION, 2),
    "Dinov2WithRegisters": (VISION | {"num_register_tokens": 4}, 5),
    "DINOv3ViT": (VISION | {"num_register_tokens": 12}, 13),
    "SiglipVision": (VISION, 0),
    "Swin": (STAGES | {"embed_dim": 8, "num_heads": [1, 2], "window_size": 4}, 0),
    "ResNet": (STAGES | {"embedding_size": 4, "hidden_sizes": [8, 24]}, 0),
}


def save_miniature(family, folder):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**LAYOUTS[family][0])
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    return model


def open_encoder(folder, **settings):
    given = {"weights": str(folder), "precision": "fp32"} | settings
    return resolve_settings(given, CPU).open(CPU).encoder


def statistics(encoder, pictures=PICTURES):
    return encoder.layout.statistics_of(encoder.encode(pictures))


@pytest.fixture
def train_on(shapes, shapes_split, tmp_path):
    def run(weights, **settings):
        options = {"data": shapes, "split": shapes_split, "views": 1, "folds": 0, "steps": 2}
        return train("custom", tmp_path / "run", weights=str(weights), **options | settings)

    return run


@pytest.mark.parametrize("family", LAYOUTS)
def test_only_patches_count_as_patches(tmp_path, family):
    model, leading, expected = save_miniature(family, tmp_path), LAYOUTS[family][1], []
    for layer in model(PICTURES, output_hidden_states=True).hidden_states[1:]:
        tokens = layer.flatten(2).mT if layer.ndim == 4 else layer
        patches = tokens[:, leading:]
        expected += [tokens[:, 0] if leading else patches.amax(1), patches.mean(1), patches.std(1)]
    found = statistics(encoder := open_encoder(tmp_path))
    torch.testing.assert_close(found, torch.cat(expected, 1))
    torch.testing.assert_close(found[:, slice(*encoder.layout.last_patch_mean)], expected[-2])


def test_only_the_first_blocks_are_run(tmp_path):
    save_miniature("ViT", tmp_path)
    whole, shorter = open_encoder(tmp_path), open_encoder(tmp_path, feature_depth=2)
    assert torch.equal(statistics(shorter), statistics(whole)[:, : 2 * 3 * 8])
    assert shorter.identity != whole.identity
    with pytest.raises(GcplError, match="only 3 blocks"):
        statistics(open_encoder(tmp_path, feature_depth=4))


@pytest.mark.parametrize(
    ("name", "processor", "size"),
    [
        ("preprocessor_config.json", {}, 28),
        ("preprocessor_config.json", {"size": 42}, 42),
        ("preprocessor_config.json", {"size": {"shortest_edge": 64}, "crop_size": [56, 56]}, 56),
        ("preprocessor_config.json", {"size": 63, "crop_size": 56, "do_center_crop": False}, 63),
        ("processor_config.json", {"image_processor": {"size": {"height": 49, "width": 49}}}, 49),
    ],
)
def test_the_processor_gives_the_input(tmp_path, name, processor, size):
    folder = shutil.copytree(STORED / "encoder", tmp_path / "model")
    (folder / "preprocessor_config.json").unlink()
    processor.get("image_processor", processor).update(image_mean=[0, 0.5, 1], image_std=0.5)
    (folder / name).write_text(json.dumps(processor))
    prepared = open_encoder(folder).prepare(torch.ones(3, 9, 9))
    torch.testing.assert_close(
        prepared, torch.tensor([2.0, 1, 0]).expand(size, size, 3).movedim(2, 0)
    )


@pytest.mark.parametrize("processor", [{"image_std": 0}, {"size": "big"}, {"image_processor": 1}])
def test_a_malformed_processor_is_refused(tmp_path, processor):
    folder = shutil.copytree(STORED / "encoder", tmp_path / "model")
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    with pytest.raises(GcplError, match="cannot be loaded"):
        open_encoder(folder)


@pytest.mark.parametrize("bundle", ["custom", STORED / "bundle-0.1"])
def test_a_bundles_size_is_for_the_default_encoder_alone(bundle):
    def opened(**overrides):
        return Bundle(bundle, overrides).get("recipe").backbone

    default, brought = opened(), str(STORED / "encoder")
    assert default.settings.feature_size == 168
    assert opened(weights=str(default.loader.encoder.folder)).settings.feature_size == 168
    assert opened(weights=brought).settings.feature_size == 28
    assert opened(weights=brought, feature_size=56).loader.encoder.size == 56


def test_a_bundle_that_names_weights_keeps_its_size_and_says_so(tmp_path, capsys):
    config = shutil.copytree(STORED / "bundle-0.1", tmp_path / "mine") / "configs/train.yaml"
    config.write_text(config.read_text().replace("168", f"168, weights: '{STORED / 'encoder'}'"))
    assert Bundle(tmp_path / "mine", {}).get("recipe").backbone.loader.encoder.size == 168
    assert "at 168 px; its own is 28 px" in capsys.readouterr().err


def test_the_graph_is_the_network_in_standard_operators_and_names_no_path():
    encoder = open_encoder(STORED / "encoder-registers", feature_size=42)  # antialiased positions
    pictures = torch.rand(2, 3, 42, 42, generator=torch.Generator().manual_seed(0))
    (found,) = Session(graph := encoder.graph())(pictures, slice(1))
    torch.testing.assert_close(found, statistics(encoder, pictures), atol=1e-4, rtol=1e-4)
    assert {node.domain for node in onnx.load_from_string(graph).graph.node} == {""}
    assert b".py" not in graph
    assert str(STORED).encode() not in graph


def test_int8_is_kept_where_it_agrees(train_on, capsys):
    run = train_on(STORED / "encoder")
    assert (run.manifest.settings.precision, run.manifest.settings.feature_size) == ("int8", 28)
    assert "fp32" not in capsys.readouterr().err
    nodes = onnx.load_from_string(run.model.backbone.loader.encoder.graph()).graph.node
    assert sum(node.op_type == "MatMulInteger" for node in nodes) == 2 * 6  # the blocks' alone
    attention = [node for node in nodes if node.op_type == "Attention"]
    assert [len(node.input) for node in attention] == [3, 3]  # rewritten, so with no mask


def test_int8_gives_way_where_it_disagrees(train_on, tmp_path, capsys):
    folder = shutil.copytree(STORED / "encoder", tmp_path / "model")
    tensors = {key: x.clone() for key, x in load_file(folder / "model.safetensors").items()}
    for block in ("encoder.layer.0", "encoder.layer.1"):  # a huge activation that nothing reads
        tensors[f"{block}.mlp.fc1.bias"][0] = 1e4
        tensors[f"{block}.mlp.fc2.weight"][:, 0] = 0
    save_file(tensors, folder / "model.safetensors")
    run = train_on(folder)
    assert "Using full precision (fp32), which is slower: in int8" in capsys.readouterr().err
    assert load_run(run.folder).model.backbone.loader.encoder.precision == "fp32"
    assert train_on(folder, precision="int8", overwrite=True).manifest.settings.precision == "int8"


def test_int8_gives_way_to_weights_that_are_too_large(train_on, monkeypatch, capsys):
    monkeypatch.setattr(onnx_graph, "MAX_BYTES", 1000)
    assert train_on(STORED / "encoder", feature_size=35).manifest.settings.precision == "fp32"
    assert "over 2 GiB" in capsys.readouterr().err
    with pytest.raises(GcplError, match=r"over 2 GiB.*precision=fp32"):
        train_on(STORED / "encoder", feature_size=35, precision="int8", overwrite=True)


def test_a_failed_conversion_takes_one_line(train_on, monkeypatch, capfd):
    forward = TransformersModel.forward

    def depends_on_values(model, pixels):
        return forward(model, pixels if pixels.isfinite().all() else -pixels)

    monkeypatch.setattr(TransformersModel, "forward", depends_on_values)
    assert train_on(STORED / "encoder", feature_size=49).manifest.settings.precision == "fp32"
    out, errors = capfd.readouterr()
    (line,) = [line for line in errors.splitlines() if "fp32" in line]
    assert "conversion failed" in line
    assert len((out + errors).splitlines()) < 8


def test_the_default_encoder_falls_back_to_fp32_too(monkeypatch):
    monkeypatch.setattr("gcpl_med.backbones.features.onnx_graph.MAX_BYTES", 1)
    pictures = np.random.default_rng(0).integers(256, size=(2, 42, 42), dtype=np.uint8)
    classifier = Classifier(feature_size=42, steps=0).fit(pictures, [0, 1])
    assert classifier.model_.settings.precision == "fp32"
