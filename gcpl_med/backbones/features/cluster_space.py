"""A space for many images that fall into clear clusters, as tiles of tissue do. It needs no label.

Raw statistics vary most with things that do not matter, such as stain and orientation. Those are
the directions in which an image differs from its own views and from its nearest neighbours, so
they are scaled down. Coordinates from the neighbour graph are then added, and they carry one label
across a whole cluster.
"""

import math
from dataclasses import dataclass

import torch
from scipy.sparse import csr_array
from scipy.sparse.linalg import eigsh
from torch import Tensor
from torch.nn import functional as F

from gcpl_med.backbones.clusters import k_means
from gcpl_med.threads import one_lapack_thread

MIN_IMAGES, MAX_IMAGES = 600, 6000  # memory grows with their square
MAX_CLASSES = 16  # the graph keeps broad clusters, and would merge classes that are finer
COMPONENTS = 384
LEADING = 128  # the components in which neighbours are sought
NEIGHBOURS = 3
SHRINKAGE = 0.2

GRAPH_NEIGHBOURS, GRAPH_COORDINATES, GRAPH_STEPS, GRAPH_CLUSTERS = 20, 64, 15, 8
GRAPH_WEIGHT = 0.35
UNCLEAR, CLEAR = 0.55, 0.7  # how much of a walk stays in its cluster
IMAGES_A_LANDMARK, FEWEST_A_LANDMARK, LANDMARK_REACH = 6, 3, 8


@dataclass(frozen=True)
class ClusterSpace:
    centre: Tensor  # [S]
    projection: Tensor  # [S, d]
    landmarks: Tensor  # [L, d'] centres of a few images each, or none
    coordinates: Tensor  # [L, m], which a picture takes from the landmarks near it
    reach: Tensor  # how many those are
    clarity: Tensor  # of the clusters, from 0 to 1: how much this space counts in x_0

    @property
    def width(self) -> int:
        return self.projection.shape[1] + self.coordinates.shape[1]

    def __call__(self, statistics: Tensor) -> Tensor:
        """[B, width] at unit length."""
        points = F.normalize((statistics - self.centre) @ self.projection)
        if not len(self.landmarks):
            return points
        leading = F.normalize(points[:, : self.landmarks.shape[1]])
        placed = _nearest(leading @ self.landmarks.T, int(self.reach)) @ self.coordinates
        return F.normalize(torch.cat([points, placed], 1))


def suits_clusters(images: int, classes: int) -> bool:
    return images >= MIN_IMAGES and classes <= MAX_CLASSES


def fit_cluster_space(statistics: Tensor, views: Tensor) -> ClusterSpace:
    """From [N, S] statistics and [M, V, S] views of some."""
    views = views if len(views) else statistics[:1, None]
    statistics, views = (x[:: math.ceil(len(x) / MAX_IMAGES)] for x in (statistics, views))
    centre = statistics.mean(0)
    changes = (views - views.mean(1, keepdim=True)).flatten(0, 1)
    projection, places = _steady_projection(statistics - centre, changes)
    coordinates, staying = _graph_coordinates(places)
    if staying <= UNCLEAR:
        none, zero = torch.empty(0, 0), torch.tensor(0)
        return ClusterSpace(centre, projection, none, none.clone(), zero, zero.float())
    count = len(places) // IMAGES_A_LANDMARK
    landmarks = F.normalize(k_means(places, count, FEWEST_A_LANDMARK, rounds=8))
    reach = min(LANDMARK_REACH, len(landmarks))
    # The landmarks get the coordinates from which the images' own are best rebuilt.
    weights = _nearest(places @ landmarks.T, reach)
    normal = weights.T @ weights + 0.05 * torch.eye(len(landmarks))
    theirs = torch.linalg.solve(normal, weights.T @ coordinates)
    clarity = ((staying - UNCLEAR) / (CLEAR - UNCLEAR)).clamp(max=1)
    return ClusterSpace(centre, projection, landmarks, theirs, torch.tensor(reach), clarity)


def _steady_projection(centred: Tensor, changes: Tensor) -> tuple[Tensor, Tensor]:
    """The projection, and each image's place in its leading components."""
    spread = (centred.square().mean(0) + changes.square().mean(0)).sqrt()
    spread = spread + 1e-3 * spread.mean() + 1e-6
    points, changes = centred / spread, changes / spread
    basis = _principal_axes(torch.cat([points, changes]))
    points, changes = points @ basis, changes @ basis

    # Better neighbours give a better whitening, and that gives better neighbours.
    places = F.normalize(points / (points.std(0) + 1e-6).sqrt())
    for _ in range(2):
        whitening = _whitening(points, changes, places)
        places = F.normalize(points @ whitening[:, :LEADING])
    return basis @ whitening / spread[:, None], places


def _principal_axes(points: Tensor) -> Tensor:
    from sklearn.utils.extmath import randomized_svd  # slow; prediction never needs it

    count = min(COMPONENTS, *points.shape)
    with one_lapack_thread():
        _, _, axes = randomized_svd(
            points.numpy(), count, n_oversamples=16, n_iter=1, random_state=0
        )
    return torch.from_numpy(axes.T)


def _whitening(points: Tensor, changes: Tensor, places: Tensor) -> Tensor:
    """Whitens the scatter among views and neighbours, which stands in for that within a class.

    Its columns are in falling order of the variance that is left.
    """
    scatter = changes.T @ changes / len(changes)
    residuals = points - points[_similarities(places).topk(NEIGHBOURS).indices].mean(1)
    scatter += residuals.T @ residuals / len(residuals)
    values, vectors = torch.linalg.eigh(scatter)
    floor = SHRINKAGE * values.mean() + 1e-3 * points.square().mean() + 1e-6
    whitening = vectors * (values + floor).rsqrt()
    whitened = points @ whitening
    return whitening @ torch.linalg.eigh(whitened.T @ whitened).eigenvectors.flip(1)


def _similarities(places: Tensor) -> Tensor:
    """Between different images."""
    return (places @ places.T).fill_diagonal_(-1)


def _nearest(similarity: Tensor, count: int) -> Tensor:
    """Weights that fade to 0 at the last neighbour, so that a near tie cannot cause a jump."""
    values, nearest = similarity.topk(count)
    weights = F.normalize(values - values[:, -1:] + 1e-5, p=1)
    return torch.zeros_like(similarity).scatter(1, nearest, weights)


def _graph_coordinates(places: Tensor) -> tuple[Tensor, Tensor]:
    """A diffusion map, and how much of a random walk over neighbours stays in its cluster."""
    graph = _nearest(_similarities(places), GRAPH_NEIGHBOURS)
    graph = graph + graph.T
    degree = graph.sum(1)
    walk = csr_array((graph * degree.rsqrt() * degree.rsqrt()[:, None]).numpy()).astype(float)
    values, modes = map(torch.from_numpy, eigsh(walk, GRAPH_COORDINATES, which="LA", rng=0))
    modes = modes * (degree.sum() / degree).sqrt()[:, None]
    lasting = values.clamp(min=0) ** GRAPH_STEPS
    # Any continuum has a few slow modes, along its length. Only clusters give it many.
    staying = lasting.sort().values[-GRAPH_CLUSTERS]
    coordinates = GRAPH_WEIGHT * staying * lasting * (modes - modes.mean(0))
    return coordinates.float(), staying.float()
