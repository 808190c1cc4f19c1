import os
import random
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

SHARED = Path(__file__).parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["GCPL_MED_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and tools beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the real images in ../shared")
    return SHARED


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command line in a scratch folder. Returns (status, stdout, stderr)."""
    from gcpl_med_cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gcpl-med", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Class folders of generated fractals: three classes of twelve."""
    from gcpl_med.data.fractals import generate

    generate(drawn := tmp_path_factory.mktemp("drawn"))
    folder = tmp_path_factory.mktemp("shapes")
    for name in ("dragon", "fern", "triangle"):
        (folder / name).mkdir()
        for path in sorted((drawn / name).iterdir())[:12]:
            path.rename(folder / name / path.name)
    return folder


@pytest.fixture(scope="session")
def shapes_split(shapes, tmp_path_factory):
    from gcpl_med.data.splits import make_split

    make_split("custom", shapes, 4).save(path := tmp_path_factory.mktemp("split") / "split.json")
    return path


@pytest.fixture(scope="session")
def train_shapes(shapes, shapes_split, tmp_path_factory):
    """Train the custom bundle on four shots of `shapes`, with small inputs for speed."""
    from gcpl_med import train

    def run(bundle="custom", **options):
        defaults = {"data": shapes, "split": shapes_split, "feature_size": 84, "views": 3}
        return train(bundle, tmp_path_factory.mktemp("run"), **defaults | options)

    return run


@pytest.fixture(scope="session")
def trained(train_shapes):
    return train_shapes()


@pytest.fixture(scope="session")
def tiny_sd(tmp_path_factory):
    from pipelines import random_pipeline

    random_pipeline().save_pretrained(folder := tmp_path_factory.mktemp("tiny_sd"))
    return folder


@pytest.fixture(scope="session")
def crc_tiles(shared):
    """CRC5k's files by class, in a seeded random order."""
    folders = sorted((shared / "data" / "crc5k").glob("*/0*"))
    tiles = {folder.name[3:].lower(): sorted(folder.glob("*.tif")) for folder in folders}
    return {name: random.Random(0).sample(paths, len(paths)) for name, paths in tiles.items()}


@pytest.fixture(scope="session")
def crc_run(shared, tmp_path_factory):
    from gcpl_med import train

    options = {"shots": 8, "protocol": "paper", "views": 2, "max_unlabeled": 128}
    return train("crc5k", tmp_path_factory.mktemp("crc"), data=shared / "data" / "crc5k", **options)


@pytest.fixture
def page():
    """A page in headless Chromium, which itself contacts nobody."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium,
            args=["--no-first-run", *(f"--disable-{feature}" for feature in quiet)],
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
        )
        yield browser.new_page(viewport={"width": 1280, "height": 800})
