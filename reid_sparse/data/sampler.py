"""Batches of P identities with K images each."""

from collections.abc import Iterator, Sequence

import numpy as np


def batches_per_epoch(images: int, batch_size: int) -> int:
    """Returns how many batches the images would fill, and at least 1."""
    return max(1, images // batch_size)


class IdentitySampler:
    """Draws P x K batches. An epoch is as many as the images would fill, and depends on its seed alone.

    Identities are drawn in proportion to the root of their image count: between equal weight for each identity and
    equal weight for each image. An identity's images are used in turn, so one with fewer than K repeats them.
    """

    def __init__(self, labels: Sequence[int] | np.ndarray, identities: int, images: int) -> None:
        """Takes each image's identity, numbered from 0. P is `identities`, or all of them if there are fewer."""
        counts = np.bincount(labels)
        self._members = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
        self._weights = np.sqrt(counts) / np.sqrt(counts).sum()
        self.identities = min(identities, len(counts))
        self.images = images
        self._batches = batches_per_epoch(len(labels), self.identities * images)

    def __len__(self) -> int:
        return self._batches

    def epoch(self, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yields the image indices of each batch: [P * K], with each identity's K images side by side."""
        members = [rng.permutation(images) for images in self._members]
        used_counts = np.zeros(len(members), int)
        for _ in range(self._batches):
            chosen = rng.choice(len(members), self.identities, replace=False, p=self._weights)
            positions = used_counts[chosen, None] + np.arange(self.images)
            batch = [
                members[identity].take(position, mode="wrap")
                for identity, position in zip(chosen, positions, strict=True)
            ]
            yield np.concatenate(batch)
            used_counts[chosen] += self.images
