import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pydicom
import pytest
import torch
from monai import transforms
from onnx import numpy_helper
from PIL import ExifTags, Image

import gcpl_med
from gcpl_med import GcplError, Rule, load_run
from gcpl_med.backbones.features.space import FeatureSpace
from gcpl_med.classifier.operating_point import OperatingPoint
from gcpl_med.images.intensity import Range
from gcpl_med.images.preprocessing import STORABLE, Preprocessing
from gcpl_med.images.reader import read_image
from gcpl_med.images.transforms import CenterSquare, MagnifyCenter, ReadImage
from gcpl_med.jobs.export import export_onnx
from gcpl_med.jobs.portable import assembly, parts
from gcpl_med.jobs.portable.any_size import for_any_size
from gcpl_med.jobs.portable.tracing import trace

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text("utf-8"), re.S)

TRANSFORMS = [
    CenterSquare(),
    MagnifyCenter(2.5),
    transforms.CenterScaleCrop([0.55, 0.9]),  # 0.55 * 100 is just over 55, but not in fp32
    transforms.CenterSpatialCrop([50, 33]),
    transforms.Flip(1),
    transforms.Rotate90(3),
    transforms.AdjustContrast(0.7, invert_image=True, retain_stats=True),
    transforms.GaussianSmooth([1.0, 2.5]),
    transforms.ScaleIntensityRange(0.1, 0.8, 0, 1, clip=True),
    transforms.ScaleIntensityRangePercentiles(5, 90, 0.1, 1, True, True, channel_wise=True),
]
OTHER_OPTIONS = [
    transforms.CenterScaleCrop([-1, 2]),
    transforms.CenterSpatialCrop([-1, 8]),
    transforms.CenterSpatialCrop(7),
    transforms.Rotate90(0),
    transforms.Rotate90(2),
    transforms.Rotate90(1, (-1, 0)),
    transforms.AdjustContrast(2),
    transforms.GaussianSmooth(0),
    transforms.GaussianSmooth(0.8, "sampled"),
    transforms.ScaleIntensityRangePercentiles(0, 100, None, None),
    transforms.ScaleIntensityRangePercentiles(10, 80, 0.2, None, clip=True),
]


def name_of(transform):
    return type(transform).__name__


def pictures():
    generator = torch.Generator().manual_seed(0)
    shapes = (100, 171), (333, 40), (64, 64), (1, 9), (1, 1)
    noisy = [torch.rand(3, *shape, generator=generator) for shape in shapes]
    return [*noisy, torch.full((3, 20, 30), 0.5)]


def stripes(number, height=40, width=40):
    rows, columns = np.mgrid[:height, :width] * 40 / min(height, width)
    wave = np.sin((rows * (number % 3) + columns) * (0.2 + number / 300))
    return (120 + 100 * wave[..., None] * np.cos(number + np.arange(3))).astype(np.uint8)


def answers(file, images):
    """[N, C] probabilities, [N] labels and [N] flags."""
    session = onnxruntime.InferenceSession(file)
    rows = [session.run(["probabilities", "label", "uncertain"], {"image": i}) for i in images]
    return [*map(np.stack, zip(*rows, strict=True))]


def stored(name="run-2"):
    return load_run(STORED / name, "cpu", str(STORED / "encoder"))


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """By a command in a process of its own, where nothing else has silenced the exporter."""
    file = tmp_path_factory.mktemp("onnx") / "model.onnx"
    command = "-m", "gcpl_med_cli", "export", trained.folder, "--onnx", file, "--small-classes"
    done = subprocess.run([sys.executable, "-P", *command], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{file}\n", "")
    return file


def test_the_file_answers_as_predict_does(exported, trained, shapes):
    images = [np.array(Image.open(path).convert("RGB")) for path in sorted(shapes.glob("*/*"))[::3]]
    images += [np.array(Image.fromarray(images[0]).resize((901, 640))), stripes(1)]
    probabilities, labels, uncertain = answers(exported, images)
    expected = trained.predict(images)
    assert len(set(labels)) == 3 and uncertain[-1] and not uncertain.all()
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=0.03)  # int8's noise
    assert labels[:-1].tolist() == expected.labels[:-1].tolist()
    assert uncertain.tolist() == expected.uncertain.tolist()


def test_the_inputs_and_outputs_are_those_of_the_contract(exported, trained, capfd):
    session = onnxruntime.InferenceSession(exported)
    ends = *session.get_inputs(), *session.get_outputs()
    assert [(end.name, end.type, end.shape) for end in ends] == [
        ("image", "tensor(uint8)", ["height", "width", 3]),
        ("probabilities", "tensor(float)", [3]),
        ("label", "tensor(int64)", []),
        ("uncertain", "tensor(bool)", []),
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == trained.classes
    assert capfd.readouterr().err == ""


def test_the_file_holds_no_name_or_path(exported, trained, shapes):
    folders = trained.folder, shapes, Path(gcpl_med.__file__).parent, Path(torch.__file__).parent
    names = [path.name for path in shapes.glob("*/*")]
    content = exported.read_bytes()
    for secret in [*map(str, folders), *names, 'File "', '.py"', "stack_trace"]:
        assert secret.encode() not in content


def test_the_file_holds_no_vector_of_one_image(exported, trained, shapes):
    """Number by number, since the exporter may turn, pad or widen a table."""
    graph, model = onnx.load(exported).graph, trained.model
    constants = [part.t for node in graph.node for part in node.attribute if part.HasField("t")]
    arrays = map(numpy_helper.to_array, [*graph.initializer, *constants])
    numbers = np.concatenate([a.ravel().astype(np.float32) for a in arrays if a.dtype.kind == "f"])
    latents = model.backbone.loader.stack(sorted(shapes.glob("*/*")))
    statistics = model.backbone.loader.encoder.layout.statistics_of(latents)
    assert np.isin(model.novelty.references, numbers).all()
    for vectors in (model.support, model.appearance(latents), statistics):
        assert np.isin(vectors, numbers).mean(1).max() < 0.2


def test_the_example_in_the_docs_reads_a_photograph_upright(exported, trained, shapes, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    lying = Image.open(sorted(shapes.glob("fern/*"))[0]).rotate(90, expand=True)
    lying.save(tmp_path / "picture.jpg", exif=exif)
    (tmp_path / "model.onnx").symlink_to(exported)
    report = "import sys; assert 'torch' not in sys.modules; print(image.tobytes().hex())"
    command = [sys.executable, "-P", "-c", EXAMPLES[0] + report]
    printed, pixels = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    expected = trained.predict([tmp_path / "picture.jpg"])
    assert printed.split()[0] == expected.names[0] == "fern"
    assert float(printed.split()[1]) == pytest.approx(float(expected.confidence), abs=0.03)
    assert bytes.fromhex(pixels) == read_image(tmp_path / "picture.jpg").tobytes()


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
def test_the_example_in_the_docs_windows_as_the_reader_does(interpretation, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.arange(600, 1800, dtype=np.uint16).reshape(30, 40)
    dicom = pydicom.Dataset()
    dicom.SOPClassUID = pydicom.uid.CTImageStorage
    dicom.set_pixel_data(values, interpretation, 12)
    dicom.RescaleSlope, dicom.RescaleIntercept = 1, -1024
    dicom.WindowCenter, dicom.WindowWidth = [40, 300], [400, 1500]
    dicom.save_as("picture.dcm", enforce_file_format=True)
    exec(EXAMPLES[1], names := {})
    np.testing.assert_array_equal(names["image"], read_image("picture.dcm"), strict=True)
    deep = read_image(values, Range(700, 1601))
    np.testing.assert_array_equal(names["windowed"](values, 700, 1601), deep, strict=True)


def with_clusters(model):
    """Those of another stored run on the same encoder, with a picture of stripes for a prompt."""
    clusters = stored("run-1-graph").model.denoiser.space.clusters
    return in_space(model, replace(model.denoiser.space, clusters=clusters))


def in_space(model, space):
    denoiser = replace(model.denoiser, fitted=space)
    clean, _ = denoiser.clean(model.backbone.loader.stack([*map(stripes, range(3))]))
    return replace(model, denoiser=denoiser, prompts=clean[:, None], temperature=0.5)


def test_a_run_whose_clusters_leave_no_scores(tmp_path):
    run = stored()
    space = FeatureSpace.of_clusters(stored("run-1-graph").model.denoiser.space.clusters)
    run = replace(run, model=in_space(run.model, space))
    export_onnx(run, file := tmp_path / "model.onnx")
    images = [*map(stripes, range(700, 706))]
    np.testing.assert_allclose(
        answers(file, images)[0], run.predict(images).probabilities, atol=2e-3
    )


def test_fp32_clusters_transforms_and_a_threshold_in_one_file(tmp_path):
    run = stored()
    steps = ReadImage([-160, 240]), transforms.CenterSpatialCrop(60), CenterSquare()
    loader = replace(run.model.backbone.loader, preprocessing=Preprocessing.of(steps))
    point = OperatingPoint(label=1, sensitivity=0.9, threshold=0.1, groups=9)
    backbone = replace(run.model.backbone, loader=loader)
    model = replace(with_clusters(run.model), backbone=backbone, operating_point=point)
    run = replace(run, model=model)
    assert model.settings.precision == "fp32" and len(model.denoiser.space.clusters.landmarks)
    export_onnx(run, file := tmp_path / "model.onnx")

    shapes = (40, 40), (52, 90), (200, 31)
    images = [stripes(number, *shape) for number in range(700, 712) for shape in shapes]
    probabilities, labels, uncertain = answers(file, images)
    expected = run.predict(images)
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=2e-3)
    assert labels.tolist() == expected.labels.tolist() != probabilities.argmax(1).tolist()
    assert uncertain.tolist() == expected.uncertain.tolist()
    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["intensity_range"]) == [-160, 240]
    assert "sensitivity of 0.9" in metadata["operating_point"]


@pytest.mark.parametrize("threshold", [1e-60, 1 - 1e-10])
def test_a_threshold_beyond_fp32_decides_the_same(threshold):
    point = OperatingPoint(label=0, sensitivity=0.9, threshold=threshold, groups=9)
    model = replace(stored().model, operating_point=point, temperature=1.0)

    def decide(errors):
        predictions = model.decide(errors, torch.zeros(len(errors), dtype=torch.bool), Rule(), {})
        return predictions.labels, predictions.uncertain

    errors = torch.zeros(2400, 3)
    errors[:, 0], errors[::2, 1] = torch.linspace(-800, 160, len(errors)), 2
    graph = trace(decide, {"errors": errors}, ["labels", "uncertain"])
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    labels, uncertain = session.run(None, {"errors": errors.numpy()})
    assert [labels.tolist(), uncertain.tolist()] == [x.tolist() for x in decide(errors)]
    assert set(labels) == {0, 1, 2} and uncertain[labels == 0].any()


def test_every_storable_transform_is_tried():
    assert {*map(name_of, TRANSFORMS), "ReadImage"} == set(STORABLE)


@pytest.mark.parametrize("transform", TRANSFORMS, ids=name_of)
def test_a_recorded_transform_takes_any_size(transform):
    graph = parts.trace_transform(transform)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    for picture in pictures():
        (found,) = session.run(None, {"picture": picture.numpy()})
        np.testing.assert_allclose(found, transform(picture), atol=1e-4, strict=True)


@pytest.mark.parametrize("transform", OTHER_OPTIONS, ids=name_of)
def test_the_recordable_form_follows_monai_for_other_options(transform):
    for picture in pictures():
        found = for_any_size(transform)(picture)
        np.testing.assert_allclose(found, transform(picture), atol=1e-5, strict=True)


def test_a_transform_that_cannot_be_recorded_is_named(capfd):
    class Brightest:
        def __call__(self, picture):
            return torch.from_numpy(np.sort(picture.numpy()))

    with pytest.raises(GcplError, match="Brightest has no ONNX form"):
        parts.trace_transform(Brightest())
    assert capfd.readouterr() == ("", "")


def test_a_file_that_differs_from_predict_is_not_written(monkeypatch, tmp_path):
    mean_errors = parts._mean_errors
    monkeypatch.setattr(parts, "_mean_errors", lambda *given: 1.1 * mean_errors(*given))
    with pytest.raises(GcplError, match="differs from `predict` in its probabilities"):
        export_onnx(stored(), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_file_over_the_limit_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(assembly, "MAX_BYTES", 1000)
    with pytest.raises(GcplError, match="limit is 2 GiB"):
        export_onnx(stored(), tmp_path / "model.onnx")


def test_what_cannot_be_shared_cannot_be_exported(trained, tmp_path):
    with pytest.raises(GcplError, match="only 4 labelled images"):
        export_onnx(trained, tmp_path / "model.onnx")
    with pytest.raises(GcplError, match="gives single training images away"):
        export_onnx(stored("run-1-graph"), tmp_path / "model.onnx", small_classes=True)


def test_a_run_that_stops_early_is_refused(tmp_path):
    run = stored()
    backbone = run.model.backbone.with_settings(draws=20, error_rate=0.01)
    with pytest.raises(GcplError, match="stops scoring some classes early"):
        export_onnx(replace(run, model=replace(run.model, backbone=backbone)), tmp_path / "a.onnx")


def test_a_stable_diffusion_run_is_refused(cli, shapes, shapes_split, tiny_sd):
    options = {"weights": str(tiny_sd), "steps": 0, "views": 1, "draws": 1, "max_unlabeled": 0}
    gcpl_med.train("custom", "sd", data=shapes, split=shapes_split, backbone="sd", **options)
    status, _, errors = cli("export", "sd", "--onnx", "model.onnx")
    assert (status, "Only a model on image features" in errors) == (2, True)


def test_a_file_of_the_users_is_not_replaced(cli, trained, tmp_path):
    (file := tmp_path / "model.onnx").write_text("mine")
    status, _, errors = cli("export", trained.folder, "--onnx", file, "--small-classes")
    assert (status, "--overwrite" in errors, file.read_text()) == (2, True, "mine")
