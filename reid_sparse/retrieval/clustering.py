"""Guesses, with no labels, which crops show one person.

Crops are first put into groups within each camera, where a person looks much the same. Groups are then linked in pairs
across cameras. Links are not chained, so a wrong one spoils one pair and no more. A distance is always set against the
distances around it, so no threshold depends on the model. Memory grows in step with the crops.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import torch
from torch import Tensor
from torch.nn import functional

from reid_sparse.retrieval.embeddings import cosine_blocks

# These were chosen on the training people of CUHK01 and CUHK03.
BACKGROUND_RANK = 30  # a crop's neighbour of this rank on its camera is taken for another person
_GROUP_RATIO = 0.65  # groups merge if their mean distance is under this share of the distance to that neighbour
_LINK_CANDIDATES = 10  # of each group
_LINK_SHARE = 0.9  # the surest of the mutual pairs, which are kept

_CHUNK_PAIRS = 16384
_EPS = 1e-12


@dataclass(frozen=True)
class Clusters:
    groups: Tensor  # [crops], numbered from 0
    cameras: Tensor  # [groups]
    links: Tensor  # [links, 2]: pairs of groups that seem to be one person


def means_by(rows: Tensor, labels: Tensor) -> Tensor:
    """Returns the mean of the rows of each label: [labels, d]. Labels are numbered from 0, with none left out."""
    counts = labels.bincount()
    sums = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, labels, rows)
    return sums / counts[:, None]


def _self_cosine_blocks(units: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yields some rows, and their cosines with all. A row's cosine with itself is minus infinity."""
    first = 0
    for block in cosine_blocks([units], [units]):
        block.diagonal(first).fill_(-torch.inf)
        yield slice(first, first + len(block)), block
        first += len(block)


def _pair_dots(rows: Tensor, pairs: Tensor) -> Tensor:
    pieces = [(rows[chunk[:, 0]] * rows[chunk[:, 1]]).sum(1) for chunk in pairs.split(_CHUNK_PAIRS)]
    return torch.cat(pieces)


def _is_best_of_owner(owners: Tensor, scores: Tensor) -> Tensor:
    """Returns whether each score is the first of its owner's highest."""
    by_score = scores.argsort(descending=True, stable=True)
    order = by_score[owners[by_score].argsort(stable=True)]
    starts_an_owner = functional.pad(owners[order].diff() != 0, (1, 0), value=True)
    return torch.zeros_like(starts_an_owner).scatter_(0, order, starts_an_owner)


def _is_mutual(pairs: Tensor, count: int) -> Tensor:
    """Returns whether each pair is there the other way round too. Of the two, only one is marked."""
    first, second = pairs.T
    return torch.isin(first * count + second, second * count + first) & (first < second)


def _close_pairs(units: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the pairs of one camera's rows that may merge, each both ways; and each row's background distance."""
    rank = min(BACKGROUND_RANK, len(units) // 2)
    nearest = [block.topk(rank) for _, block in _self_cosine_blocks(units)]
    distances = 1 - torch.cat([top.values for top in nearest])
    neighbours = torch.cat([top.indices for top in nearest])
    background = distances[:, -1].clamp(min=_EPS)
    is_close = distances < _GROUP_RATIO * (background[:, None] + background[neighbours]) / 2
    pairs = torch.stack([is_close.nonzero()[:, 0], neighbours[is_close]], dim=1)
    return torch.cat([pairs, pairs.flip(1)]), background


def _merge_nearest(units: Tensor) -> Tensor:
    """Returns the group of each of a camera's rows, by average linkage in rounds of mutual nearest neighbours."""
    groups = torch.arange(len(units))
    if len(units) < 2:
        return groups
    close, background = _close_pairs(units)
    while True:
        count = int(groups.max()) + 1
        keys = (groups[close[:, 0]] * count + groups[close[:, 1]]).unique()
        pairs = torch.stack([keys // count, keys % count], dim=1)
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        if not len(pairs):
            return groups
        backgrounds = means_by(background[:, None], groups)[:, 0]
        ratios = (1 - _pair_dots(means_by(units, groups), pairs)) / backgrounds[pairs].mean(1)
        nearest = pairs[_is_best_of_owner(pairs[:, 0], -ratios) & (ratios < _GROUP_RATIO)]
        merging = nearest[_is_mutual(nearest, count)]
        if not len(merging):
            return groups
        targets = torch.arange(count).scatter_(0, merging[:, 1], merging[:, 0])
        groups = targets[groups].unique(return_inverse=True)[1]


def _group_within_cameras(units: Tensor, cameras: Tensor, tracks: Tensor) -> Tensor:
    """Returns each crop's group. A track is never split."""
    track_units = functional.normalize(means_by(units, tracks), dim=1)
    track_cameras = cameras.new_empty(len(track_units)).scatter_(0, tracks, cameras)
    groups = torch.empty_like(track_cameras)
    count = 0
    for members in track_cameras.argsort(stable=True).split(track_cameras.bincount().tolist()):
        camera_groups = _merge_nearest(track_units[members])
        groups[members] = camera_groups + count
        count += int(camera_groups.max()) + 1
    return groups[tracks]


def _link_across_cameras(units: Tensor, cameras: Tensor) -> Tensor:
    """Pairs groups that are each the other's best on their cameras.

    A pair's cosine is lowered by the mean cosines of both with their candidates, so a common look links less.
    """
    if cameras.max() == 0:
        return cameras.new_empty(0, 2)
    nearest = []
    for rows, block in _self_cosine_blocks(units):
        block.masked_fill_(cameras[rows, None] == cameras, -torch.inf)
        nearest.append(block.topk(min(_LINK_CANDIDATES, len(units))))
    cosines = torch.cat([top.values for top in nearest])
    candidates = torch.cat([top.indices for top in nearest])
    is_other_camera = cosines.isfinite()
    hubness = cosines.where(is_other_camera, torch.nan).nanmean(1)
    pairs = torch.stack([is_other_camera.nonzero()[:, 0], candidates[is_other_camera]], dim=1)
    scores = cosines[is_other_camera] - hubness[pairs].mean(1)
    is_best = _is_best_of_owner(pairs[:, 0] * len(units) + cameras[pairs[:, 1]], scores)
    is_mutual = _is_mutual(pairs[is_best], len(units))
    order = scores[is_best][is_mutual].argsort(descending=True, stable=True)
    return pairs[is_best][is_mutual][order[: ceil(_LINK_SHARE * len(order))]]


def group_and_link(units: Tensor, cameras: Tensor, tracks: Tensor) -> Clusters:
    """Clusters crops by the cosines of `units` [crops, d]. All tensors are on the CPU.

    `cameras` and `tracks` number them from 0. A track lies on one camera, and may be a single crop.
    """
    groups = _group_within_cameras(units, cameras, tracks)
    group_units = functional.normalize(means_by(units, groups), dim=1)
    group_cameras = cameras.new_empty(len(group_units)).scatter_(0, groups, cameras)
    return Clusters(groups, group_cameras, _link_across_cameras(group_units, group_cameras))
