"""Makes sightings of tracks: it chooses the crops that stand for each, and masks them and its scene."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image
from scipy.ndimage import median_filter
from scipy.stats import rankdata

from reid_sparse.data.masking import jpeg_of, mask_bystanders, region_of, scene_of
from reid_sparse.index import Box, Sighting, Still
from reid_sparse.tracking import CROP_QUALITY, Boxes, Chunk, FrameCrops, Size, are_apart, longest_gap
from reid_sparse.video.bystanders import Bystanders

MAX_STILLS = 8  # of a sighting

_MIN_QUALITY_SHARE = 0.5  # of the best still's
_EDGE_FACTOR = 0.3  # on the quality of a box that touches the frame's edge, where a person is cut off
_EDGE_PIXELS = 2
_NEIGHBOUR_BOXES = 31  # of a track, whose median height is the usual one
_SCENE_PIXELS = 480  # along its longer side, at most


def _rounded_box(corners: np.ndarray) -> Box:
    left, top, right, bottom = corners.round(1).tolist()
    return left, top, right, bottom


def _qualities(boxes: Boxes, hidden_shares: np.ndarray, frame_size: Size) -> np.ndarray:
    """Rates each box as a picture of its person: sure, not covered by another, and not cut off by the frame."""
    margins = np.hstack([boxes.corners[:, :2], frame_size - boxes.corners[:, 2:]])
    edge_factors = np.where(margins.min(1) < _EDGE_PIXELS, _EDGE_FACTOR, 1)
    visibilities = 1.05 - hidden_shares  # above 0, so that a track which is always covered still has a best box
    is_in_frame = (boxes.corners[:, 2:] > 0).all(1) & (boxes.corners[:, :2] < frame_size).all(1)
    return np.where(is_in_frame, (1 + boxes.scores) * visibilities * edge_factors, 0)


def _size_ratings(track: Boxes) -> np.ndarray:
    """Rates the boxes of one track by their size. One of an unusual height holds two people, or a part of one."""
    median_heights = median_filter(track.heights, size=_NEIGHBOUR_BOXES, mode="reflect")
    steadiness = np.minimum(track.heights, median_heights) / np.maximum(track.heights, median_heights)
    return median_heights**0.25 * steadiness**2


def _typicality(track: Boxes) -> np.ndarray:
    """Rates the boxes of one track from 0.5 to 1, by their likeness to its other boxes. An occluded one is unlike."""
    is_embedded = track.is_embedded
    embeddings = track.embeddings[is_embedded].astype(np.float32)
    if len(embeddings) < 2:
        return np.ones(len(track))
    ranks = rankdata(embeddings @ embeddings.mean(0)) / len(embeddings)
    return 0.5 + 0.5 * np.interp(track.times, track.times[is_embedded], ranks)


def choose_stills(candidates: list[Still]) -> list[Still]:
    """Returns the best of each of MAX_STILLS equal parts of the time, to show the person from several sides."""
    min_quality = _MIN_QUALITY_SHARE * max(still.quality for still in candidates)
    good = [still for still in candidates if still.quality >= min_quality]
    seconds = np.array([still.second for still in good])
    parts = np.digitize(seconds, np.linspace(seconds.min(), seconds.max(), MAX_STILLS + 1)[1:-1])
    by_part = defaultdict(list)
    for part, still in zip(parts.tolist(), good, strict=True):
        by_part[part].append(still)
    return [max(stills, key=lambda still: still.quality) for _, stills in sorted(by_part.items())]


def _seen_together(boxes: Boxes) -> dict[int, set[int]]:
    """Returns for each track the others that stand apart from it in some frame."""
    others = defaultdict(set)
    for rows in boxes.by_frame():
        for track, apart in zip(boxes.tracks[rows].tolist(), are_apart(boxes.corners[rows]), strict=True):
            others[track].update(boxes.tracks[rows[apart]].tolist())
    return others


def _one_box_a_second(track: Boxes) -> dict[int, Box]:
    _, firsts = np.unique(np.floor(track.times), return_index=True)
    return {int(track.frames[row]): _rounded_box(track.corners[row]) for row in (*firsts, -1)}


def _continued(before: Sighting, later: Sighting) -> Sighting:
    """Returns the sighting that is made of both. It has the earlier one's scene."""
    return replace(
        before,
        last_frame=later.last_frame,
        last_second=later.last_second,
        boxes=before.boxes | later.boxes,
        seen_with=tuple(sorted({*before.seen_with, *later.seen_with})),
        stills=before.stills + later.stills,
    )


def _drafts(
    chunk: Chunk, hidden_shares: np.ndarray, frame_size: Size, stored: Mapping[int, Sighting]
) -> Iterator[tuple[int, Sighting]]:
    """Yields the number and the sighting of each track that has a picture. Its new stills are not yet masked."""
    tracked = chunk.tracked
    qualities = _qualities(tracked, hidden_shares, frame_size)
    seen_together = _seen_together(tracked)
    for rows in tracked.by_track():
        boxes = tracked[rows]
        track = int(boxes.tracks[0])
        frames = boxes.frames.tolist()
        seconds = boxes.times.tolist()
        ratings = (qualities[rows] * _size_ratings(boxes) * _typicality(boxes)).tolist()
        candidates = [
            Still(frame, second, _rounded_box(corners), rating, jpeg)
            for frame, second, corners, rating in zip(frames, seconds, boxes.corners, ratings, strict=True)
            if frame in chunk.crops and (jpeg := chunk.crops[frame].crop(corners))
        ]
        draft = Sighting(
            first_frame=frames[0],
            last_frame=frames[-1],
            first_second=seconds[0],
            last_second=seconds[-1],
            boxes=_one_box_a_second(boxes),
            seen_with=tuple(sorted(seen_together[track])),
            stills=tuple(candidates),
            frame_size=frame_size,
            scene=b"",
        )
        if track in stored:
            draft = _continued(stored[track], draft)
        if draft.stills:
            yield track, replace(draft, stills=tuple(choose_stills(list(draft.stills))))


def _masked(still: Still, others: list[Box], frame_size: Size) -> Still:
    masked = mask_bystanders(still.jpeg, region_of(still.box, frame_size), still.box, others)
    return replace(still, jpeg=jpeg_of(masked, CROP_QUALITY))


def _scene(crops: FrameCrops, still: Still, others: list[Box], frame_size: Size) -> bytes:
    scale = min(1, _SCENE_PIXELS / max(crops.shown_size))
    width, height = (max(1, round(side * scale)) for side in crops.shown_size)
    backdrop = crops.backdrop.resize((width, height), Image.Resampling.BOX)
    return scene_of(backdrop, still.jpeg, still.box, others, frame_size)


def sightings_of(chunk: Chunk, frame_size: Size, stored: Mapping[int, Sighting]) -> dict[int, Sighting]:
    """Returns a sighting for each track that has a picture, by its number.

    `stored` has the sightings that some tracks go on with. All are counted from the start of the stream.
    """
    if not len(chunk.tracked):
        return {}
    adjacent = Boxes.concatenated([chunk.earlier.without_embeddings(), chunk.ahead.without_embeddings()])
    bystanders = Bystanders(chunk.tracked, chunk.detections, adjacent, longest_gap(chunk.sample_times))
    around = cache(bystanders.around)
    sightings = {}
    for track, draft in _drafts(chunk, bystanders.hidden_shares(), frame_size, stored):
        others = {still: around(still.frame)[track] for still in draft.stills if still.frame in chunk.crops}
        stills = tuple(
            _masked(still, others[still], frame_size) if still in others else still for still in draft.stills
        )
        best = draft.best
        scene = _scene(chunk.crops[best.frame], best, others[best], frame_size) if best in others else draft.scene
        sightings[track] = replace(draft, stills=stills, scene=scene)
    return sightings
