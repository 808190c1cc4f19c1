"""The parts of the feature denoiser that are fitted, on made-up points and on real pictures."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from gcpl_med import Classifier
from gcpl_med.backbones.features.cluster_space import fit_cluster_space
from gcpl_med.backbones.features.regression import LABELLED_NOISE, practice_scores, regress
from gcpl_med.images.reader import read_image

SMALL = {"feature_size": 84, "views": 3}
TINY_ENCODER = str(Path(__file__).parents[1] / "stored" / "encoder")


def blobs(labels, generator, width=200):
    """Unit vectors whose class is hard to tell from a few of them."""
    return F.normalize(
        3 * F.one_hot(labels, width) + torch.randn(len(labels), width, generator=generator)
    )


def accuracy(pool_labels, seed):
    generator = torch.Generator().manual_seed(seed)
    labels, truth = torch.arange(3).repeat(3), torch.arange(3).repeat(200)
    known, test, pool = (blobs(some, generator) for some in (labels, truth, pool_labels))
    points = torch.cat([known, pool])
    coefficients = regress(points @ points.T, labels, 3).coefficients
    return (((test @ points.T + 1) @ coefficients).argmax(1) == truth).float().mean().item()


def test_with_nothing_unlabelled_it_is_ridge_regression():
    labels = torch.arange(3).repeat(4)
    points = blobs(labels, torch.Generator().manual_seed(0))
    design = F.pad(points, (0, 1), value=1).double()
    normal = design.T @ design + LABELLED_NOISE * torch.eye(design.shape[1])
    expected = torch.linalg.solve(normal, design.T @ (F.one_hot(labels).double() - 1 / 3))
    found = design.T @ regress(points @ points.T, labels, 3).coefficients.double()
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_left_out_scores_are_those_of_a_regression_without_that_image():
    labels = torch.arange(3).repeat(4)
    points = blobs(labels, torch.Generator().manual_seed(0)).double()
    kernel, targets = points @ points.T + 1, F.one_hot(labels).double() - 1 / 3
    found = regress((points @ points.T).float(), labels, 3).left_out
    for row in range(12):
        rest = torch.arange(12) != row
        noisy = kernel[rest][:, rest] + LABELLED_NOISE * torch.eye(11)
        expected = kernel[row, rest] @ torch.linalg.solve(noisy, targets[rest])
        torch.testing.assert_close(found[row].double(), expected, atol=1e-4, rtol=0)


@given(st.integers(1, 30), st.integers(1, 30), st.floats(-3, 1))
def test_two_classes_never_change_places_however_their_left_out_images_score(first, second, lean):
    labels = torch.tensor([0] * first + [1] * second)
    scores = practice_scores(lean * (F.one_hot(labels) - 0.5), labels)
    assert scores[0, 0] > scores[-1, 0]


def test_with_many_labels_prompts_learn_from_left_out_scores_and_with_one_from_targets():
    labels = torch.tensor([0] * 31 + [1])
    left_out = torch.tensor([[0.4, -0.4], [0.1, -0.1]])[labels]
    scores = practice_scores(left_out, labels)
    # Thirty other labels leave the target one part in 101.
    assert scores[[0, -1], 0].tolist() == pytest.approx([40.5 / 101, 9.5 / 101])
    assert practice_scores(left_out[-2:], labels[-2:]).tolist() == [[0.5, -0.5], [-0.5, 0.5]]


def test_a_class_with_few_labels_is_not_swallowed_by_one_with_many(shared):
    folder = shared / "data/clinics/malaria"
    many, few = (sorted(part.iterdir()) for part in sorted(folder.glob("*/")))
    classifier = Classifier(feature_size=84, views=1, folds=0)
    classifier.fit([*many[0:350:9], *few[0:350:90]], [0] * 39 + [1] * 4)
    assert classifier.score(few[1:350:9], [1] * 39) > 0.6
    assert classifier.score(many[1:350:9], [0] * 39) > 0.6


def test_an_even_pool_helps_and_a_lopsided_one_does_no_harm():
    pools = [], [0, 1, 2] * 100, [0] * 240 + [1, 2] * 30
    none, even, lopsided = (
        np.mean([accuracy(torch.tensor(pool, dtype=torch.long), seed) for seed in range(8)])
        for pool in pools
    )
    assert even > none + 0.05
    assert lopsided > none - 0.005


def test_only_clusters_make_the_cluster_space_count():
    generator = torch.Generator().manual_seed(0)
    cloud = torch.randn(600, 40, generator=generator)
    centres = 4 * torch.randn(10, 40, generator=generator).repeat(60, 1)
    assert fit_cluster_space(cloud, cloud[:0, None]).clarity == 0
    assert fit_cluster_space(cloud + centres, cloud[:0, None]).clarity == 1


def test_the_cluster_space_is_for_many_images_of_few_classes():
    options = {"weights": TINY_ENCODER, "feature_size": 28, "precision": "fp32", "steps": 0}
    pictures = np.random.default_rng(0).integers(256, size=(600, 28, 28), dtype=np.uint8)
    backbone = Classifier(**options).fit(pictures[:2], [0, 1]).model_.backbone
    latents = backbone.loader.stack(list(pictures))
    for images, classes, has_clusters in (600, 16, True), (599, 16, False), (600, 17, False):
        adapted = backbone.denoiser.adapt(latents[:images], latents[:0, None], classes)
        assert bool(adapted.clusters) == has_clusters


@pytest.mark.parametrize(("classes", "given"), [(16, {}), (40, {}), (40, {"steps": 2})])
def test_many_classes_get_less_training_unless_it_is_set(classes, given):
    options = {"weights": TINY_ENCODER, "feature_size": 28, "precision": "fp32", "views": 1}
    pictures = np.random.default_rng(0).integers(256, size=(classes, 28, 28), dtype=np.uint8)
    classifier = Classifier(**options, **given).fit(pictures, range(classes))
    assert classifier.model_.settings.batch_size == (48 if given or classes == 16 else 7)
    assert classifier.predict(pictures).tolist() == [*range(classes)]


def test_very_many_images_are_dealt_into_parts_and_every_class_is_in_each(shapes, monkeypatch):
    monkeypatch.setattr("gcpl_med.backbones.features.training_side.MAX_ROWS", 8)
    files = sorted(shapes.glob("*/*"))
    names = [path.parent.name for path in files]
    classifier = Classifier(**SMALL).fit(files[:26], [*names[:20], *[None] * 4, *names[24:26]])
    assert classifier.score(files[26:], names[26:]) > 0.8


@pytest.mark.parametrize("clusters", [False, True])
def test_a_pictures_turn_can_be_its_class(shared, monkeypatch, clusters):
    if clusters:  # as if the pool were large, and its clusters clear
        module = "gcpl_med.backbones.features.cluster_space"
        for name, value in {"MIN_IMAGES": 0, "UNCLEAR": -2, "CLEAR": -1}.items():
            monkeypatch.setattr(f"{module}.{name}", value)
    files = sorted((shared / "data/clinics/chest_xray").glob("*/*"))[::5]
    turns = np.arange(len(files)) % 2
    pictures = [np.rot90(read_image(file), turn) for file, turn in zip(files, turns, strict=True)]
    labels = [*turns[:16], *[None] * 59]
    classifier = Classifier(feature_size=84, folds=0).fit(pictures[:75], labels)
    assert classifier.score(pictures[75:], turns[75:]) >= 0.95


@settings(max_examples=15)
@example([1, 1], 20, 1)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.integers(0, 25), st.integers(1, 40))
def test_any_few_pictures_give_probabilities(counts, unlabelled, kinds):
    """Also blank ones, and the same picture under several labels."""
    labels = [*np.repeat(range(len(counts)), counts), *[None] * unlabelled]
    noise = np.random.default_rng(0).integers(256, size=(kinds, 28, 28), dtype=np.uint8)
    noise[0] = 0
    pictures = noise[np.arange(len(labels)) % kinds]
    options = {"weights": TINY_ENCODER, "feature_size": 28, "precision": "fp32", "steps": 3}
    probabilities = Classifier(**options).fit(pictures, labels).predict_proba(noise[:3])
    assert probabilities.sum(1) == pytest.approx(1)
