"""Learns from clusters what varies within one person, and clusters again without it.

A metric here is a matrix that rows are multiplied by before their cosines are taken.
"""

from collections.abc import Sequence
from math import ceil

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.retrieval.clustering import BACKGROUND_RANK, Clusters, group_and_link, means_by

# These were chosen on the training people of CUHK01 and CUHK03.
_PCA_DIMENSIONS = 300  # that clustering works in
_CLUSTERING_PASSES = 3  # each but the first has the metric that is learned from the one before
_CAMERA_WEIGHT = 20  # of the differences between cameras, beside those within a person

_REGROUPING_ROUNDS = 3  # of grouping groups; enough to gather 400 near copies of a crop
_CAMERA_PRIOR_CROPS = 20  # a camera with fewer is centred mostly by the mean of all
_CHUNK_ROWS = 8192
_EPS = 1e-12


def _camera_centres(rows: Tensor, cameras: Tensor) -> Tensor:
    """Returns the mean of each camera's rows: [cameras, d]."""
    counts = cameras.bincount()[:, None]
    return rows.mean(0).lerp(means_by(rows, cameras), counts / (counts + _CAMERA_PRIOR_CROPS))


def _strided_sample(count: int) -> slice:
    return slice(0, count, ceil(count / _CHUNK_ROWS))


def _principal_directions(rows: Tensor, count: int) -> Tensor:
    """Returns the `count` directions in which the rows are longest: [d, count]."""
    _, directions = torch.linalg.eigh(rows.T @ rows)
    return directions.flip(1)[:, :count]


def _scatter_matrix(differences: Tensor) -> Tensor:
    """Returns the second moment of the rows, scaled to a trace of 1. It is 0 if they are."""
    moment = differences.T @ differences
    return moment / moment.trace().clamp(min=_EPS)


def _within_person_scatter(rows: Tensor, clusters: Clusters) -> Tensor:
    """Returns how the rows of one person vary, within groups and across links: [d, d]."""
    means = means_by(rows, clusters.groups)
    within = _scatter_matrix(means[clusters.groups].sub_(rows))
    across = _scatter_matrix(means[clusters.links[:, 0]] - means[clusters.links[:, 1]])
    return within + across


def _whitening(moment: Tensor, power: float = 0.5, ridge: float = 0.5) -> Tensor:
    """Returns the matrix that divides each direction by this power of its variance. `ridge` is in mean variances."""
    variances, directions = torch.linalg.eigh(moment)
    relative = variances.clamp(min=0) / variances.mean().clamp(min=_EPS)
    return directions * (relative + ridge).pow(-power) @ directions.T


def _centre_and_project(streams: Sequence[Tensor], cameras: Tensor) -> Tensor:
    """Returns the streams without their cameras' means, side by side, in their leading directions and of length 1."""
    centres = [_camera_centres(functional.normalize(features, dim=1), cameras) for features in streams]

    def joined(rows: slice) -> Tensor:
        parts = []
        for features, stream_centres in zip(streams, centres, strict=True):
            centred = functional.normalize(features[rows], dim=1) - stream_centres[cameras[rows]]
            parts.append(functional.normalize(centred, dim=1))
        return torch.cat(parts, dim=1)

    directions = _principal_directions(joined(_strided_sample(len(cameras))), _PCA_DIMENSIONS)
    chunks = [slice(start, start + _CHUNK_ROWS) for start in range(0, len(cameras), _CHUNK_ROWS)]
    return torch.cat([functional.normalize(joined(rows) @ directions, dim=1) for rows in chunks])


def cluster(streams: Sequence[Tensor], cameras: Tensor, tracks: Tensor) -> Clusters:
    """Clusters crops by the features of a model's streams, each [crops, d]. The rest is as in `group_and_link`."""
    rows = _centre_and_project(streams, cameras)
    metric = _whitening(_scatter_matrix(rows), power=0.25, ridge=0.1)
    for _ in range(_CLUSTERING_PASSES):
        clusters = group_and_link(functional.normalize(rows @ metric, dim=1), cameras, tracks)
        metric = _whitening(_within_person_scatter(rows, clusters))
    return clusters


def cluster_whole_people(streams: Sequence[Tensor], cameras: Tensor, tracks: Tensor) -> Clusters:
    """Does what `cluster` does, but also gathers a person of whom one camera has very many tracks.

    `cluster` cuts such a person into many groups, since the neighbour that it takes for a stranger is that person too.
    """
    coarse = tracks
    for _ in range(_REGROUPING_ROUNDS):
        coarse = cluster(streams, cameras, coarse).groups
    track_counts = coarse.new_empty(int(tracks.max()) + 1).scatter_(0, tracks, coarse).bincount()
    joined = torch.where(track_counts[coarse] > BACKGROUND_RANK, len(tracks) + coarse, tracks)
    return cluster(streams, cameras, joined.unique(return_inverse=True)[1])


def person_metric(rows: Tensor, clusters: Clusters, cameras: Tensor, size: int) -> Tensor:
    """Returns a metric [d, size] that whitens what varies within one person, and between cameras."""
    centres = _camera_centres(rows, cameras)
    sample = _strided_sample(len(rows))
    directions = _principal_directions(rows[sample] - centres[cameras[sample]], size)
    projected = (rows @ directions).sub_((centres @ directions)[cameras])
    offsets = (centres - rows.mean(0)) @ directions
    between_cameras = offsets.T @ (offsets * cameras.bincount()[:, None]) / projected.norm().square().clamp(min=_EPS)
    return directions @ _whitening(_within_person_scatter(projected, clusters) + _CAMERA_WEIGHT * between_cameras)
