"""The pictures of a sighting show one person. The subject is red, the bystander magenta and the ground green."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw

from reid_sparse.data.masking import mask_bystanders
from reid_sparse.tracking import Chunk, FrameCrops
from reid_sparse.tracking.boxes.table import NO_TRACK, Boxes
from reid_sparse.video.stills import MAX_STILLS, sightings_of

SIZE = (640, 360)
FRAMES = range(1, 41)
RED = (220, 0, 0)
MAGENTA = (255, 0, 255)
SUBJECT = (200, 100, 260, 260)
FAR = (500, 100, 560, 260)
IN_FRONT = (230, 110, 290, 280)
BEHIND = (225, 90, 280, 240)
BESIDE = (235, 100, 295, 260)


def drawn(*people):
    """Returns a frame with each (box, colour), the later ones on top."""
    image = Image.new("RGB", SIZE, (60, 140, 60))
    for (left, top, right, bottom), colour in people:
        ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), colour)
    return image


def with_bystander(box):
    people = [(SUBJECT, RED), (box, MAGENTA)]
    return drawn(*(people[::-1] if box == BEHIND else people))


def track(number, box, frames=FRAMES, rate=10):
    return Boxes.concatenated([Boxes.of_frame(frame, frame / rate, [box], [1], [number]) for frame in frames])


def sightings(image_at, *tracks):
    detections = Boxes.concatenated(tracks)
    tracked = detections[detections.tracks != NO_TRACK]
    crops = {
        frame: FrameCrops.of(image_at(frame), detections.corners[detections.frames == frame], SIZE)
        for frame in set(detections.frames)
    }
    nobody = Boxes.empty()
    return sightings_of(
        Chunk(40, detections, tracked, nobody, nobody, nobody, np.unique(detections.times), crops, 3), SIZE, {}
    )


def pixels(picture):
    return np.asarray(Image.open(io.BytesIO(picture)) if isinstance(picture, bytes) else picture, int)


def share_of(colour, picture):
    return (np.abs(pixels(picture) - colour).max(2) < 70).mean()


def assert_shows_only_the_subject(sighting, min_share):
    assert share_of(MAGENTA, sighting.scene) == 0 < share_of(RED, sighting.scene)
    assert sighting.stills
    for still in sighting.stills:
        assert share_of(MAGENTA, still.jpeg) == 0
        assert share_of(RED, still.jpeg) > min_share


def test_a_scene_shows_its_person_and_no_colour_elsewhere(people, clip):
    hits = people.search(np.zeros((32, 16, 3), np.uint8), top=9).hits
    assert len(hits) == 4
    for hit in hits:
        best = hit.sighting.best
        scene = pixels(hit.sighting.scene)
        left, top, right, bottom = np.clip(best.box, 0, None).astype(int)
        inside = np.s_[top:bottom, left:right]
        assert np.abs(scene - pixels(clip.shots[best.frame - 1].image))[inside].mean() < 12
        scene[max(0, top - 16) : bottom + 16, max(0, left - 16) : right + 16] = 0  # JPEG spreads colour over a block
        assert np.ptp(scene, axis=2).max() <= 4


def test_somebody_who_was_never_detected_leaves_neither_colour_nor_pattern():
    def scene(*colours):
        stripes = [((500, top, 560, top + 10), colours[top // 10 % 2]) for top in range(100, 260, 10)]
        return sightings(lambda _: drawn((SUBJECT, RED), *stripes), track(1, SUBJECT))[1].scene

    assert share_of(MAGENTA, scene(MAGENTA, MAGENTA)) == 0
    assert np.abs(pixels(scene("black", "white")) - pixels(scene("white", "black"))).max() < 16


@pytest.mark.parametrize("box", [FAR, IN_FRONT, BEHIND, BESIDE])
@pytest.mark.parametrize(
    ("number", "frames", "rate"),
    [
        pytest.param(2, FRAMES, 10, id="tracked"),
        pytest.param(NO_TRACK, FRAMES, 10, id="in no track"),
        pytest.param(2, [*FRAMES[:5], *FRAMES[-6:]], 10, id="missed for three seconds"),
        pytest.param(2, FRAMES[8:-8], 10, id="missed at both ends"),
        pytest.param(2, FRAMES[::3], 0.1, id="missed in a time lapse"),
    ],
)
def test_a_bystander_who_is_always_there_is_in_no_picture(box, number, frames, rate):
    by_track = sightings(lambda _: with_bystander(box), track(1, SUBJECT, rate=rate), track(number, box, frames, rate))
    assert_shows_only_the_subject(by_track[1], min_share={FAR: 0.99, BEHIND: 0.7}.get(box, 0.45))


def test_a_missed_bystander_is_masked_where_they_have_walked_to():
    def box_at(frame):
        return 10 * frame, 110, 10 * frame + 60, 280

    walker = [track(2, box_at(frame), [frame]) for frame in (10, 36)]
    subject = track(1, SUBJECT, [23])
    assert_shows_only_the_subject(sightings(lambda frame: with_bystander(box_at(frame)), subject, *walker)[1], 0.45)


def test_frames_in_which_somebody_is_in_front_are_passed_over():
    covering = (215, 110, 275, 280)
    by_track = sightings(
        lambda frame: with_bystander(covering if frame <= 12 else FAR),
        track(1, SUBJECT),
        track(2, covering, FRAMES[:12]),
        track(2, FAR, FRAMES[12:]),
    )
    assert len(by_track[1].stills) == MAX_STILLS
    assert_shows_only_the_subject(by_track[1], min_share=0.99)


@pytest.mark.parametrize("box", [(195, 95, 268, 275), (205, 100, 255, 170)], ids=["larger", "upper body"])
def test_a_second_box_on_the_subject_hides_nothing(box):
    by_track = sightings(lambda _: drawn((SUBJECT, RED)), track(1, SUBJECT), track(NO_TRACK, box))
    assert_shows_only_the_subject(by_track[1], min_share=0.99)


def test_a_person_with_two_tracks_keeps_a_picture():
    by_track = sightings(lambda _: drawn((SUBJECT, RED)), track(1, SUBJECT), track(2, SUBJECT))
    assert_shows_only_the_subject(by_track[1], min_share=0.35)


def test_a_carried_child_and_the_adult_each_have_their_own_picture():
    child = (215, 140, 245, 200)
    by_track = sightings(lambda _: with_bystander(child), track(1, SUBJECT), track(2, child))
    assert_shows_only_the_subject(by_track[1], min_share=0.7)
    assert share_of(RED, by_track[2].best.jpeg) == 0 and share_of(MAGENTA, by_track[2].best.jpeg) > 0.4


def test_boxes_beyond_the_frame_do_no_harm():
    cut_off = (-20, 250, 40, 410)
    outside = track(2, (700, 0, 760, 160))
    by_track = sightings(lambda _: drawn((cut_off, RED)), track(1, cut_off), outside)
    assert list(by_track) == [1]
    assert_shows_only_the_subject(by_track[1], min_share=0.99)


@pytest.mark.parametrize(
    ("region", "size"), [((0, 0, *SIZE), (480, 270)), (SUBJECT, (64, 128))], ids=["scene", "still"]
)
def test_a_stored_picture_is_masked_without_its_video(region, size):
    stored = io.BytesIO()
    drawn((SUBJECT, RED), (IN_FRONT, MAGENTA), (FAR, MAGENTA)).crop(region).resize(size).save(stored, "jpeg")
    masked = mask_bystanders(stored.getvalue(), region, SUBJECT, [IN_FRONT])
    assert masked.size == size
    assert share_of(MAGENTA, masked) == 0 < share_of(MAGENTA, stored.getvalue())
    assert share_of(RED, masked) > 0.9 * share_of(RED, stored.getvalue())
