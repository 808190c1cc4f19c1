"""Weights that would give a random network are refused, and downloads explain themselves."""

import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants
from safetensors.torch import load_file, save_file

from gcpl_med.backbones import hub
from gcpl_med.backbones.features import transformers_model
from gcpl_med.backbones.features.encoder import FeatureEncoder
from gcpl_med.backbones.features.model_files import locate_encoder
from gcpl_med.backbones.weights import load_frozen
from gcpl_med.cache import CachedFile
from gcpl_med.errors import GcplError

STORED = Path(__file__).parents[1] / "stored" / "encoder"
CPU = torch.device("cpu")
TINY = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
TINY_VISION = TINY | {"image_size": 28, "patch_size": 7}
PICTURES = torch.rand(2, 3, 28, 28, generator=torch.Generator().manual_seed(0))


def open_encoder(folder, precision="fp32"):
    return FeatureEncoder(locate_encoder(str(folder), None), 28, precision, CPU)


def saved(model, folder):
    model.save_pretrained(folder)
    shutil.copy(STORED / "preprocessor_config.json", folder)
    return folder


def edit_tensors(folder, change):
    (path,) = folder.glob("*.safetensors")
    save_file(change({key: value.clone() for key, value in load_file(path).items()}), path)


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def last_bias(tensors):
    return max(key for key in tensors if key.endswith(".bias"))


MISFITS = {
    "renamed": (lambda t: {f"other.{k}": v for k, v in t.items()}, "it lacks"),
    "one missing": (lambda t: {k: v for k, v in t.items() if k != last_bias(t)}, "it lacks 1 "),
    "reshaped": (lambda t: t | {last_bias(t): torch.zeros(77)}, "another shape"),
    "nan": (lambda t: t | {last_bias(t): t[last_bias(t)] * torch.nan}, "NaN"),
}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("misfit", MISFITS)
def test_an_encoder_that_does_not_fit_is_refused(tmp_path, misfit, precision):
    change, message = MISFITS[misfit]
    edit_tensors(folder := shutil.copytree(STORED, tmp_path / "model"), change)
    with pytest.raises(GcplError, match=message):
        open_encoder(folder, precision).encode(PICTURES)


@pytest.mark.parametrize("misfit", MISFITS)
@pytest.mark.parametrize("part", ["unet", "vae", "text_encoder"])
def test_a_pipeline_that_does_not_fit_is_refused(tiny_sd, tmp_path, part, misfit):
    from diffusers import AutoencoderKL, UNet2DConditionModel

    kinds = {"unet": UNet2DConditionModel, "vae": AutoencoderKL}
    kind, (change, message) = kinds.get(part, transformers.CLIPTextModel), MISFITS[misfit]
    load_frozen(kind, folder := shutil.copytree(tiny_sd / part, tmp_path / part), CPU)
    edit_tensors(folder, change)
    with pytest.raises(GcplError, match=message):
        load_frozen(kind, folder, CPU)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"auto_map": {"AutoModel": "mine.Model"}}, "needs its own code"),
        ({"num_hidden_layers": 1, "out_features": None, "out_indices": None}, "no place for"),
        ({"hidden_size": "wide"}, "cannot be loaded"),
    ],
)
def test_a_config_for_another_network_is_refused(tmp_path, changes, message):
    edit_config(folder := shutil.copytree(STORED, tmp_path / "model"), **changes)
    with pytest.raises(GcplError, match=message):
        open_encoder(folder).encode(PICTURES)


def test_parts_that_are_not_used_may_differ(tmp_path):
    classifier = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VISION))
    open_encoder(saved(classifier, tmp_path / "vit")).encode(PICTURES)  # a head, and no pooler
    pretrained = transformers.BeitForMaskedImageModeling(transformers.BeitConfig(**TINY_VISION))
    open_encoder(saved(pretrained, tmp_path / "beit")).encode(PICTURES)  # its head has a norm
    config = transformers.CLIPConfig(text_config=TINY, vision_config=TINY_VISION)
    folder = saved(transformers.CLIPModel(config), tmp_path / "clip")
    edit_tensors(folder, lambda t: {k: v for k, v in t.items() if k.startswith("vision_model")})
    open_encoder(folder).encode(PICTURES)


def test_a_masked_autoencoder_sees_every_patch_in_order(tmp_path):
    torch.manual_seed(0)
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**TINY_VISION)).eval()
    folder, model.config.mask_ratio = saved(model, tmp_path), 0.0
    in_order = torch.arange(16.0).expand(2, -1)
    last = model(PICTURES, noise=in_order, output_hidden_states=True).hidden_states[-1]
    exact, rounded = open_encoder(folder), open_encoder(folder, "int8")
    found, in_int8 = (exact.layout.statistics_of(e.encode(PICTURES)) for e in (exact, rounded))
    torch.testing.assert_close(found[:, -16:-8], last[:, 1:].mean(1))
    torch.testing.assert_close(in_int8, found, atol=0.02, rtol=0)


def test_any_other_random_network_is_refused(tmp_path, monkeypatch):
    model = transformers.ViTMAEModel(transformers.ViTMAEConfig(**TINY_VISION))
    monkeypatch.setattr(transformers_model, "_keep_every_patch", model.embeddings.random_masking)
    with pytest.raises(GcplError, match="random"):
        open_encoder(saved(model, tmp_path)).encode(PICTURES)


def test_a_cached_int8_file_is_rebuilt_or_its_weights_refused(tmp_path):
    right = (encoder := open_encoder(STORED, "int8")).encode(PICTURES)
    cached = CachedFile("encoder", encoder.identity)
    unchecked = cached.read()
    cached.path.write_bytes(cached.path.read_bytes()[:-50] + bytes(50))
    assert torch.equal(open_encoder(STORED, "int8").encode(PICTURES), right)

    edit_tensors(folder := shutil.copytree(STORED, tmp_path / "model"), MISFITS["renamed"][0])
    encoder = open_encoder(folder, "int8")
    CachedFile("encoder", encoder.identity).path.write_bytes(unchecked)
    with pytest.raises(GcplError, match="it lacks"):
        encoder.encode(PICTURES)


class Hub(BaseHTTPRequestHandler):
    """Serves the server's files. The model's name says how it misbehaves."""

    def do_GET(self):
        files = self.server.files
        status, headers = 200, {"X-Repo-Commit": "a" * 40}
        self.server.requests += 1
        if "/tree/" in self.path:
            listing = [
                {"type": "file", "path": n, "size": len(c), "oid": n} for n, c in files.items()
            ]
            body = json.dumps(listing).encode()
        elif self.path.startswith("/api/"):
            body = json.dumps({"id": "lab/model", "sha": "a" * 40}).encode()
        else:
            body = files[self.path.rpartition("/")[2]]
            headers["ETag"] = hashlib.sha1(body).hexdigest()
            if "gated" in self.path:
                status, headers = 401, {"X-Error-Code": "GatedRepo"}
        if "absent" in self.path:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        if "silent" in self.path or "mute-listing/tree" in self.path:
            self.server.closing.wait()
            return
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and "stalling/resolve" in self.path:
            self.server.closing.wait()
        elif self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mock_hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.closing, server.requests = threading.Event(), 0
        server.files = {path.name: path.read_bytes() for path in STORED.iterdir()}
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.closing.set()
        server.shutdown()


def test_a_download_is_one_line_and_is_done_once(mock_hub, capsys):
    weights = locate_encoder("lab/model", None)
    assert weights.checksum == locate_encoder(str(STORED), None).checksum
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Downloading the weights lab/model")
    asked = mock_hub.requests
    assert locate_encoder("lab/model", None) == weights
    assert (mock_hub.requests, capsys.readouterr().err) == (asked, "")


@pytest.mark.parametrize(
    ("config", "published", "fetched"),
    [
        ({"architecture": "vit"}, ["pytorch_model.bin"], ["pytorch_model.bin"]),
        (
            {"architecture": "vit"},
            ["model.safetensors", "pytorch_model.bin"],
            ["model.safetensors"],
        ),
        (
            {},
            ["model.safetensors", "processor_config.json"],
            ["model.safetensors", "processor_config.json"],
        ),
    ],
)
def test_only_the_best_form_of_a_file_is_downloaded(mock_hub, config, published, fetched):
    mock_hub.files = {name: name.encode() for name in published}
    mock_hub.files["config.json"] = json.dumps(config).encode()
    weights = locate_encoder("lab/model", None)
    assert sorted(path.name for path in weights.folder.iterdir()) == ["config.json", *fetched]
    asked = mock_hub.requests
    assert (locate_encoder("lab/model", None), mock_hub.requests) == (weights, asked)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/gated", r"gated. Ask for access at http.*/lab/gated.*hf auth login"),
        ("lab/absent", "no such model"),
        ("./no/such/folder", "not a folder"),
    ],
)
def test_a_refused_download_names_the_fix(mock_hub, name, message):
    with pytest.raises(GcplError, match=message):
        locate_encoder(name, None)


@pytest.mark.parametrize("name", ["lab/silent", "lab/mute-listing", "lab/stalling"])
def test_a_silent_hub_is_given_up(mock_hub, monkeypatch, name):
    monkeypatch.setattr(hub, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.3)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)  # between the client's retries
    with pytest.raises(GcplError, match="the hub did not answer"):
        locate_encoder(name, None)
