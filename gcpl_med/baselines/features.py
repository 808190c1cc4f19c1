"""Classifiers on the encoder's features. Each maps examples and test latents to [N, C] scores."""

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.learning.task import Examples

# Of the settings tried on the development data, these scored best.
COMPONENTS = {"probe": 384, "neighbours": 128}
PROBE_C, WHITENED_PROBE_C = 0.003, 10.0
NEIGHBOURS, ALPHA = 10, 0.9


def _standardised(examples: Examples, test: Tensor) -> list[np.ndarray]:
    """The labelled views, the unlabelled images and the test images."""
    parts = [examples.views.flatten(0, 1).numpy(), examples.unlabelled.numpy(), test.numpy()]
    scaler = StandardScaler().fit(np.concatenate(parts[:2]))
    return [(part - scaler.mean_.astype("f")) / scaler.scale_.astype("f") for part in parts]


def _half_whitened(examples: Examples, test: Tensor, components: int) -> list[np.ndarray]:
    """Principal components over the square roots of their deviations, at unit length."""
    parts = _standardised(examples, test)
    training = np.concatenate(parts[:2])
    count = min(components, len(training) - 1)
    pca = PCA(count, svd_solver="randomized", iterated_power=2, random_state=0).fit(training)
    axes = pca.components_.T / (pca.explained_variance_ + 1e-6) ** 0.25
    return [F.normalize(torch.from_numpy((part - pca.mean_) @ axes)).numpy() for part in parts]


def _view_labels(examples: Examples) -> np.ndarray:
    return examples.labels.repeat_interleave(examples.views.shape[1]).numpy()


def _regress(support: np.ndarray, labels: np.ndarray, test: np.ndarray, c: float) -> Tensor:
    probe = LogisticRegression(C=c, max_iter=1000, class_weight="balanced").fit(support, labels)
    return torch.from_numpy(probe.predict_proba(test))


def linear_probe(examples: Examples, test: Tensor) -> Tensor:
    support, _, queries = _standardised(examples, test)
    return _regress(support, _view_labels(examples), queries, PROBE_C)


def whitened_probe(examples: Examples, test: Tensor) -> Tensor:
    support, _, queries = _half_whitened(examples, test, COMPONENTS["probe"])
    return _regress(support, _view_labels(examples), queries, WHITENED_PROBE_C)


def class_mean(examples: Examples, test: Tensor) -> Tensor:
    support, _, queries = _half_whitened(examples, test, COMPONENTS["neighbours"])
    labels = _view_labels(examples)
    means = np.stack([support[labels == label].mean(0) for label in range(len(examples.classes))])
    return torch.from_numpy(queries) @ F.normalize(torch.from_numpy(means)).T


def label_propagation(examples: Examples, test: Tensor) -> Tensor:
    """Zhou et al.'s label spreading on the training side; a test image asks its neighbours.

    A labelled image is one node, at the mean of its views, which would otherwise be each other's
    only neighbours.
    """
    support, unlabelled, queries = _half_whitened(examples, test, COMPONENTS["neighbours"])
    means = F.normalize(torch.from_numpy(support).unflatten(0, examples.views.shape[:2]).mean(1))
    nodes = np.concatenate([means.numpy(), unlabelled])
    count = max(min(NEIGHBOURS, len(nodes) // len(examples.classes) // 2), 1)
    graph = kneighbors_graph(nodes, count, mode="distance", metric="cosine")
    graph.data = np.maximum(1 - graph.data, 1e-3) ** 3
    graph = graph + graph.T
    scale = sparse.diags(np.asarray(graph.sum(1)).ravel() ** -0.5)
    seeds = np.zeros((len(nodes), len(examples.classes)))
    seeds[np.arange(len(means)), examples.labels] = 1
    spread = splu((sparse.identity(len(nodes)) - ALPHA * scale @ graph @ scale).tocsc()).solve(
        seeds
    )
    shares = F.normalize(F.normalize(torch.from_numpy(spread), p=1, dim=0), p=1, dim=1)
    similarity, nearest = torch.from_numpy(queries @ nodes.T).topk(count)
    return (similarity.clamp(min=1e-3)[..., None] ** 3 * shares[nearest]).sum(1)
