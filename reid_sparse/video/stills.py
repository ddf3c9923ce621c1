"""Makes sightings of tracks: it chooses the crops that stand for each, and cuts them and its scene from the frames."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from PIL import Image
from scipy.ndimage import median_filter
from scipy.stats import rankdata

from reid_sparse.data.images import pixels_in
from reid_sparse.data.masking import mask_bystanders
from reid_sparse.index import Box, Sighting, Still
from reid_sparse.tracking.boxes.table import Boxes, are_apart
from reid_sparse.tracking.footage.frames import ReadFrame
from reid_sparse.video.bystanders import Bystanders

STILLS = 8  # of a sighting

_MIN_QUALITY_SHARE = 0.5  # of the best still's
_EDGE_FACTOR = 0.3  # on the quality of a box that touches the frame's edge, where a person is cut off
_EDGE_PIXELS = 2
_NEIGHBOUR_BOXES = 31  # of a track, whose median height is the usual one
_STILL_SIZES = ((64, 128), (128, 256))  # width, height; the second is for crops that are larger than the first
_SCENE_SIZE = (480, 480)  # that a scene fits into


def _box(corners: np.ndarray) -> Box:
    left, top, right, bottom = corners.round(1).tolist()
    return left, top, right, bottom


def _jpeg(image: Image.Image, quality: int) -> bytes:
    content = io.BytesIO()
    image.save(content, "jpeg", quality=quality)
    return content.getvalue()


def _qualities(boxes: Boxes, hidden_shares: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    """Rates each box as a view of its person: sure, not covered by another, and not cut off by the frame."""
    margins = np.hstack([boxes.corners[:, :2], frame_size - boxes.corners[:, 2:]])
    whole = np.where(margins.min(1) < _EDGE_PIXELS, _EDGE_FACTOR, 1)
    clear = 1.05 - hidden_shares  # above 0, so that a track which is always covered still has a best box
    is_in_frame = (boxes.corners[:, 2:] > 0).all(1) & (boxes.corners[:, :2] < frame_size).all(1)
    return np.where(is_in_frame, (1 + boxes.scores) * clear * whole, 0)


def _by_size(track: Boxes) -> np.ndarray:
    """Rates the boxes of one track by their size. One of an unusual height holds two people, or a part of one."""
    usual = median_filter(track.heights, size=_NEIGHBOUR_BOXES, mode="reflect")
    steadiness = np.minimum(track.heights, usual) / np.maximum(track.heights, usual)
    return usual**0.25 * steadiness**2


def _by_looks(track: Boxes) -> np.ndarray:
    """Rates the boxes of one track from 0.5 to 1, by how like its other boxes they look. A hidden person does not."""
    is_embedded = track.is_embedded
    looks = track.embeddings[is_embedded].astype(np.float32)
    if len(looks) < 2:
        return np.ones(len(track))
    ranks = rankdata(looks @ looks.mean(0)) / len(looks)
    return 0.5 + 0.5 * np.interp(track.times, track.times[is_embedded], ranks)


def choose_stills(candidates: list[Still]) -> list[Still]:
    """Returns the best of each of STILLS equal parts of the time, so that they show the person from several sides."""
    min_quality = _MIN_QUALITY_SHARE * max(still.quality for still in candidates)
    good = [still for still in candidates if still.quality >= min_quality]
    seconds = np.array([still.second for still in good])
    parts = np.digitize(seconds, np.linspace(seconds.min(), seconds.max(), STILLS + 1)[1:-1])
    by_part = defaultdict(list)
    for part, still in zip(parts.tolist(), good, strict=True):
        by_part[part].append(still)
    return [max(stills, key=lambda still: still.quality) for _, stills in sorted(by_part.items())]


def _scene(image: Image.Image, subject: Box, others: list[Box]) -> bytes:
    """Returns a small JPEG of the frame, in which only the subject can be made out."""
    scene = image.copy()
    scene.thumbnail(_SCENE_SIZE, Image.Resampling.BOX)  # a wider filter would spread others beyond their boxes
    return _jpeg(mask_bystanders(scene, (0, 0, *image.size), subject, others), quality=75)


def _seen_together(boxes: Boxes) -> dict[int, set[int]]:
    """Returns for each track the others that stand apart from it in some frame."""
    others = defaultdict(set)
    for rows in boxes.by_frame():
        for track, apart in zip(boxes.tracks[rows].tolist(), are_apart(boxes.corners[rows]), strict=True):
            others[track].update(boxes.tracks[rows[apart]].tolist())
    return others


def _one_box_a_second(track: Boxes) -> dict[int, Box]:
    _, firsts = np.unique(np.floor(track.times), return_index=True)
    return {int(track.frames[row]): _box(track.corners[row]) for row in (*firsts, -1)}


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
    tracked: Boxes, hidden_shares: np.ndarray, frame_size: tuple[int, int], stored: Mapping[int, Sighting]
) -> Iterator[tuple[int, Sighting]]:
    """Yields each track's number and its sighting, whose new stills are chosen but have no pictures yet."""
    qualities = _qualities(tracked, hidden_shares, frame_size)
    seen_together = _seen_together(tracked)
    for rows in tracked.by_track():
        boxes = tracked[rows]
        track = int(boxes.tracks[0])
        frames = boxes.frames.tolist()
        seconds = boxes.times.tolist()
        ratings = qualities[rows] * _by_size(boxes) * _by_looks(boxes)
        views = zip(frames, seconds, map(_box, boxes.corners), ratings.tolist(), strict=True)
        draft = Sighting(
            first_frame=frames[0],
            last_frame=frames[-1],
            first_second=seconds[0],
            last_second=seconds[-1],
            boxes=_one_box_a_second(boxes),
            seen_with=tuple(sorted(seen_together[track])),
            stills=tuple(Still(*view, jpeg=b"") for view in views),
            frame_size=frame_size,
            scene=b"",
        )
        if track in stored:
            draft = _continued(stored[track], draft)
        yield track, replace(draft, stills=tuple(choose_stills(list(draft.stills))))


def _with_still(sighting: Sighting, still: Still, image: Image.Image, others: list[Box]) -> Sighting:
    """Cuts a still from its frame and adds it. If it is the best so far, its frame becomes the scene."""
    region = pixels_in(still.box, image.size)
    if region is None:
        return sighting
    crop = mask_bystanders(image.crop(region), region, still.box, others)
    small, large = _STILL_SIZES
    size = small if crop.height <= small[1] else large
    still = replace(still, jpeg=_jpeg(crop.resize(size, Image.Resampling.BICUBIC), quality=90))
    sighting = replace(sighting, stills=(*sighting.stills, still))
    if sighting.best is still:
        return replace(sighting, scene=_scene(image, still.box, others), frame_size=image.size)
    return sighting


def sightings_of(
    tracked: Boxes, found: Boxes, read: ReadFrame, frame_size: tuple[int, int], stored: Mapping[int, Sighting]
) -> dict[int, Sighting]:
    """Returns a sighting for each track that has a picture, by its number.

    `found` is all boxes of these frames, in a track or not. `stored` has the sightings that some tracks go on with.
    """
    bystanders = Bystanders(tracked, found)
    sightings = {}
    wanted = defaultdict(list)  # by frame
    for track, draft in _drafts(tracked, bystanders.hidden_shares(), frame_size, stored):
        sightings[track] = replace(draft, stills=tuple(still for still in draft.stills if still.jpeg))
        for still in draft.stills:
            if not still.jpeg:
                wanted[still.frame].append((track, still))
    for number in sorted(wanted):
        frame = read(number)
        if frame and frame.image:
            others = bystanders.around(number)
            for track, still in wanted[number]:
                sightings[track] = _with_still(sightings[track], still, frame.image, others[track])
    return {track: sighting for track, sighting in sightings.items() if sighting.stills}
