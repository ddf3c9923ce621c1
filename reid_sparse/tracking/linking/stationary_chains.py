"""Links the boxes of stationary people. Such a box repeats one of the sample before, whose person has not moved since.

It has no embedding, and hours of them would teach that people never move. So only the last of each chain is linked,
and its track is then made one with that of the box which the chain repeats.
"""

from dataclasses import dataclass, replace

import numpy as np

from reid_sparse.tracking.boxes.table import NO_TRACK, STATIONARY_SCORE, Boxes
from reid_sparse.tracking.linking.motion import CONFIDENT_SCORE


def _chains(boxes: Boxes) -> list[list[int]]:
    """Returns the rows of each box that is repeated, with those of its repeats."""
    is_stationary = boxes.scores == STATIONARY_SCORE
    chains = []
    open_chains: dict[bytes, list[int]] = {}
    for rows in boxes.by_frame() if is_stationary.any() else ():
        previous_chains, open_chains = open_chains, {}
        for row in rows.tolist():
            corners = boxes.corners[row].tobytes()
            chain = previous_chains.get(corners, []) if is_stationary[row] else []
            chain.append(row)
            open_chains[corners] = chain
            if len(chain) == 2:
                chains.append(chain)
    return chains


@dataclass(frozen=True)
class StationaryChains:
    boxes: Boxes  # stationary or not
    chains: list[list[int]]

    @classmethod
    def among(cls, boxes: Boxes) -> "StationaryChains":
        return cls(boxes, _chains(boxes))

    @property
    def is_stationary(self) -> np.ndarray:
        is_stationary = np.zeros(len(self.boxes), bool)
        for _, *repeats in self.chains:
            is_stationary[repeats] = True
        return is_stationary

    def to_link(self) -> tuple[Boxes, np.ndarray]:
        """Returns the boxes without the new insides of the chains, and their rows. A chain's end counts as sure."""
        is_kept = np.ones(len(self.boxes), bool)
        scores = self.boxes.scores.copy()
        for _, *inside, last in self.chains:
            is_kept[inside] = False
            scores[last] = CONFIDENT_SCORE
        is_kept |= self.boxes.tracks != NO_TRACK
        return replace(self.boxes, scores=scores)[is_kept], np.flatnonzero(is_kept)

    def _can_be_one(self, rows: np.ndarray) -> bool:
        numbers = np.setdiff1d(self.boxes.tracks[rows], [NO_TRACK])
        return len(numbers) <= 1 and len(np.unique(self.boxes.frames[rows])) == len(rows)

    def with_chains(self, tracks: list[np.ndarray]) -> list[np.ndarray]:
        """Returns the rows of each track once the chains are in them. None puts a person in two places at once."""
        tracks = list(tracks)
        track_of = np.full(len(self.boxes), NO_TRACK)
        for number, rows in enumerate(tracks):
            track_of[rows] = number
        for chain in self.chains:
            numbers = np.setdiff1d(track_of[chain], [NO_TRACK]).tolist()
            rows = np.unique(np.concatenate([chain, *(tracks[number] for number in numbers)]))
            if numbers and self._can_be_one(rows):
                for number in numbers:
                    tracks[number] = rows[:0]
                tracks[numbers[0]] = rows
                track_of[rows] = numbers[0]
        return [rows for rows in tracks if len(rows)]
