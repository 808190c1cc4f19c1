"""The space that the feature denoiser works in, fitted without labels.

Raw features vary most with things that do not matter, such as stain and orientation. Those are the
directions in which an image differs from its own views and from its nearest neighbours, so they are
scaled down. Coordinates from the neighbour graph are then added: they are large where the images
form clusters, and vanish where they do not.
"""

from dataclasses import dataclass

import torch
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigsh
from torch import Tensor
from torch.nn import functional as F

COMPONENTS = 384
NEIGHBOURS = 10
IMAGES_A_NEIGHBOUR = 60  # with fewer images, an image's neighbours are often of other classes
VIEW_WEIGHT = 3.0
SHRINKAGE = 0.1
GRAPH_COMPONENTS = 128
GRAPH_COORDINATES = 64
GRAPH_WEIGHT = 0.2
GRAPH_STEPS = 15


@dataclass(frozen=True)
class FeatureSpace:
    centre: Tensor  # [D]
    projection: Tensor  # [D, d]
    anchors: Tensor  # [N, d']: the images of the graph, or none
    coordinates: Tensor  # [N, m]

    def __call__(self, latents: Tensor) -> Tensor:
        """[B, d + m], with a mean square near 1."""
        points = F.normalize((latents - self.centre) @ self.projection, dim=1)
        if len(self.anchors):
            leading = F.normalize(points[:, : self.anchors.shape[1]], dim=1)
            weights, nearest = _neighbours(leading @ self.anchors.T)
            placed = torch.einsum("bk,bkm->bm", weights, self.coordinates[nearest])
            points = torch.cat([points, placed], 1)
        return points * points.shape[1] ** 0.5


def fit_space(latents: Tensor, views: Tensor) -> FeatureSpace:
    """`latents` [N, D] are all the images, and `views` [M, V, D] augment some of them."""
    changes = (views - views.mean(1, keepdim=True)).flatten(0, 1)
    centre = latents.mean(0)
    spread = (latents.var(0, correction=0) + changes.square().mean(0)).sqrt()
    spread = spread + 1e-3 * spread.mean() + 1e-12
    points, changes = (latents - centre) / spread, changes / spread

    basis = _principal_axes(torch.cat([points, changes]))
    points, changes = points @ basis, changes @ basis
    whitening = _whitening(points, changes)
    points = points @ whitening
    order = torch.linalg.eigh(points.T @ points).eigenvectors.flip(1)
    anchors = F.normalize((points @ order)[:, :GRAPH_COMPONENTS], dim=1)
    projection = basis @ whitening @ order / spread[:, None]
    if len(points) < NEIGHBOURS * IMAGES_A_NEIGHBOUR:
        return FeatureSpace(centre, projection, torch.empty(0, 0), torch.empty(0, 0))
    return FeatureSpace(centre, projection, anchors, _graph_coordinates(anchors))


def _principal_axes(points: Tensor) -> Tensor:
    count = min(COMPONENTS, *points.shape)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return torch.svd_lowrank(points, q=min(count + 16, *points.shape), niter=1)[2][:, :count]


def _whitening(points: Tensor, changes: Tensor) -> Tensor:
    """Whitens the scatter among views and neighbours, which stands in for that within a class."""
    scatter = VIEW_WEIGHT * changes.T @ changes / len(changes)
    if count := min(NEIGHBOURS, len(points) // IMAGES_A_NEIGHBOUR):
        evened = F.normalize(points / (points.std(0) + 1e-12).sqrt(), dim=1)
        nearest = (evened @ evened.T).fill_diagonal_(-1).topk(count).indices
        residuals = points - points[nearest].mean(1)
        scatter += residuals.T @ residuals / len(residuals)
    # The fewer the images, the less the scatter is trusted.
    floor = SHRINKAGE * scatter.diagonal().mean() + points.square().sum(1).mean() / len(points) / 4
    values, vectors = torch.linalg.eigh(scatter)
    return vectors * (values.clamp(min=0) + floor + 1e-12).rsqrt()


def _neighbours(similarity: Tensor) -> tuple[Tensor, Tensor]:
    """Weights that fade to 0 at the last neighbour, so that a near tie cannot cause a jump."""
    values, nearest = similarity.topk(2 * NEIGHBOURS)
    return F.normalize(values - values[:, -1:], p=1, dim=1), nearest


def _graph_coordinates(anchors: Tensor) -> Tensor:
    """A diffusion map: the slowest modes of a random walk over neighbours, after some steps."""
    weights, nearest = _neighbours((anchors @ anchors.T).fill_diagonal_(-1))
    graph = torch.zeros(len(anchors), len(anchors)).scatter_(1, nearest, weights)
    graph = graph + graph.T
    degree = graph.sum(1) + 1e-6
    walk = csr_array((graph * degree.rsqrt() * degree.rsqrt()[:, None]).double().numpy())
    start = torch.rand(len(anchors), generator=torch.Generator().manual_seed(0)).double().numpy()
    values, modes = map(torch.from_numpy, eigsh(walk, GRAPH_COORDINATES, which="LA", v0=start))
    modes = modes * (degree.sum() / degree).sqrt()[:, None]
    return (GRAPH_WEIGHT * values.clamp(min=0) ** GRAPH_STEPS * (modes - modes.mean(0))).float()
