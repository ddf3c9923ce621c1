"""Which items a search looks at."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reid_sparse.index.sightings import Box
from reid_sparse.index.vector_cache import VectorCache
from reid_sparse.index.vectors import label_key
from reid_sparse.times import FIRST_DATE, is_date

AttributeCondition = tuple[range, int]  # an attribute's columns among the probabilities, and the wanted one


@dataclass(frozen=True)
class Filter:
    """Limits a search to items with certain tags. An item that lacks a tag passes no filter on it."""

    cameras: Collection[int | str] | None = None
    tracks: Collection[int | str] | None = None
    after: float | None = None  # both ends count
    before: float | None = None
    region: Box | None = None  # that holds the middle of the item's box

    def passes(self, cache: VectorCache) -> Tensor:
        """Returns whether each slot holds an item that passes. For a sighting, any part of its time counts."""
        passing = cache.column("live")
        for field, labels in (("camera", self.cameras), ("track", self.tracks)):
            if labels is not None:
                keys = torch.tensor([label_key(label) for label in labels], dtype=torch.long)
                passing &= torch.isin(cache.column(field), keys)
        if self.after is not None:
            passing &= cache.column("last_time") >= self.after
        if self.before is not None:
            passing &= cache.column("time") <= self.before
        if self.before is not None and is_date(self.before):  # a place in a recording is before no date
            passing &= cache.column("time") > FIRST_DATE
        if self.region is not None:
            centres = cache.column("box").view(-1, 2, 2).mean(1)
            low, high = torch.tensor(self.region).view(2, 2)
            passing &= ((centres >= low) & (centres <= high)).all(1)
        return passing


def match_conditions(cache: VectorCache, conditions: Sequence[AttributeCondition]) -> tuple[Tensor, Tensor]:
    """Returns each slot's probability of all the conditions, and whether it fits them. Both are [slots].

    An item fits if each wanted value is the likeliest of its attribute.
    """
    blocks = cache.column_blocks("probabilities")
    sizes = [len(block) for block in blocks]
    joint_probabilities = torch.ones(sum(sizes))
    fits = torch.ones(sum(sizes), dtype=torch.bool)
    by_block = zip(blocks, joint_probabilities.split(sizes), fits.split(sizes), strict=True)
    for probabilities, block_joint, block_fits in by_block:
        for columns, wanted in conditions:
            values = probabilities.T[columns.start : columns.stop].float()
            wanted_probabilities = values[wanted - columns.start]
            block_joint *= wanted_probabilities
            block_fits &= wanted_probabilities >= values.amax(0)
    return joint_probabilities, fits
