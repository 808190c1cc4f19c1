"""timm models, as miniatures of how they are published. They need `make`'s install of timm."""

import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from gcpl_med import load_run, train
from gcpl_med.backbones.features import timm_import
from gcpl_med.backbones.table import resolve_settings
from gcpl_med.errors import GcplError

timm = timm_import.import_timm()

CPU = torch.device("cpu")
SMALL = {"embed_dim": 48, "depth": 2}
INPUT = {"input_size": [3, 112, 112], "mean": [0.7, 0.6, 0.7], "std": [0.2, 0.25, 0.2]}
GATED = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
VIRCHOW = {"init_values": 1e-5, "mlp_ratio": 5.3375, "global_pool": "", "dynamic_img_size": True}
UNI2 = {"num_heads": 24, "mlp_ratio": 2.66667 * 2, "reg_tokens": 8, "no_embed_class": True}
SCALED = {"init_values": 1e-5}
# The architecture, the tag, the config's `model_args`, and what only the model's card passes.
PUBLISHED = {
    "UNI": ("vit_large_patch16_224", "uni_mass100k", {}, SCALED | {"dynamic_img_size": True}),
    "UNI2-h": ("vit_giant_patch14_224", "uni2-h", {}, SCALED | GATED | UNI2),
    "Virchow": ("vit_huge_patch14_224", None, VIRCHOW, GATED),
    "Virchow2": ("vit_huge_patch14_224", "virchow_v2", VIRCHOW | {"reg_tokens": 4}, GATED),
    "H-optimus": ("vit_giant_patch14_reg4_dinov2", None, {}, SCALED),
}


def publish(name, folder, pickled=True):
    """The model as its card builds it. Only its width, depth and input are not the real ones."""
    architecture, tag, arguments, card = PUBLISHED[name]
    torch.manual_seed(0)
    model = timm.create_model(architecture, img_size=112, num_classes=0, **SMALL | arguments | card)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    config = {"architecture": architecture, "pretrained_cfg": INPUT | {"tag": tag}}
    (folder / "config.json").write_text(json.dumps(config | {"model_args": SMALL | arguments}))
    if pickled:
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        save_file(model.state_dict(), folder / "model.safetensors")
    return model.eval()


def open_encoder(folder, **settings):
    given = {"weights": str(folder), "precision": "fp32"} | settings
    return resolve_settings(given, CPU).open(CPU).encoder


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_pathology_model_gives_what_its_card_does(tmp_path, name):
    model = publish(name, tmp_path, pickled="Virchow" not in name)
    model.norm = torch.nn.Identity()
    picture = torch.rand(3, 112, 112)
    mean, std = (torch.tensor(INPUT[key]).view(3, 1, 1) for key in ("mean", "std"))
    tokens = model.forward_features((picture[None] - mean) / std)
    patches = tokens[:, -model.patch_embed.num_patches :]
    expected = torch.cat([tokens[:, 0], patches.mean(1), patches.std(1)], 1)

    encoder = open_encoder(tmp_path)
    found = encoder.layout.statistics_of(encoder.encode(encoder.prepare(picture)[None]))
    torch.testing.assert_close(found[:, -3 * 48 :], expected, atol=1e-4, rtol=1e-4)


def test_a_transformer_runs_at_another_size_and_depth_in_int8(tmp_path):
    publish("H-optimus", tmp_path)
    options, pictures = {"feature_size": 60, "feature_depth": 1}, torch.rand(2, 3, 56, 56)
    exact, rounded = (open_encoder(tmp_path, precision=p, **options) for p in ("fp32", "int8"))
    assert (exact.size, exact.layout.side, exact.layout.statistics) == (56, 4, 3 * 48)
    expected, found = (exact.layout.statistics_of(e.encode(pictures)) for e in (exact, rounded))
    assert 0 < (found - expected).norm() < 0.02 * expected.norm()


def test_a_real_resnet_trains_and_explains(cli, shapes, shapes_split):
    options = {"data": shapes, "split": shapes_split, "views": 1, "folds": 0, "feature_size": 96}
    train("custom", "run", weights="timm/resnet18.a1_in1k", precision="fp32", **options)
    data = (run := load_run("run")).data()
    labels = torch.tensor([item.label for item in data.split.test])
    assert (run.predict(data.paths(data.split.test)).labels == labels).float().mean() > 0.8
    assert cli("predict", "run", min((shapes / "fern").iterdir()), "--explain")[0] == 0


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_runs_no_code(tmp_path):
    tensors = publish("UNI", tmp_path).state_dict()
    torch.save(tensors | {"extra": Touches(tmp_path / "touched")}, tmp_path / "pytorch_model.bin")
    with pytest.raises(GcplError, match="holds more than tensors"):
        _ = open_encoder(tmp_path).layout
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "local-dir:elsewhere"}, "has no architecture"),
        ({"auto_map": {}}, "needs its own code"),
        ({"model_args": SMALL | {"checkpoint_path": "other.bin"}}, "multiple values"),
        ({"model_args": SMALL | {"depth": 3}}, "it lacks"),
        ({"model_args": SMALL | {"embed_dim": 96}}, "another shape"),
        ({"model_args": SMALL | {"reg_tokens": 0}}, "no place for 1 .* reg_token"),
        ({"pretrained_cfg": {"input_size": [3, 112, 112]}}, "mean"),
    ],
)
def test_a_config_for_another_network_is_refused(tmp_path, changes, message):
    publish("H-optimus", tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(GcplError, match=message):
        _ = open_encoder(tmp_path).layout


def test_no_stand_in_for_torchvision_is_left_behind():
    timm_import.import_timm()
    assert not isinstance(sys.modules.get("torchvision"), type)


def test_without_timm_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    publish("UNI", tmp_path)
    monkeypatch.setattr(timm_import, "find_spec", lambda name: None)
    with pytest.raises(GcplError, match="pip install --no-deps timm"):
        open_encoder(tmp_path).encode(torch.zeros(1, 3, 112, 112))
