import io
import struct

import numpy as np
import pytest
import torch
from PIL import Image

from reid_sparse.inference import Gallery
from reid_sparse.model import load_model, save_model
from reid_sparse.retrieval import same_frame, similarity
from reid_sparse.retrieval.embeddings import pooled
from reid_sparse.retrieval.same_frame import SameFrameCalibration
from reid_sparse.search.pictures import crops_in
from reid_sparse.tracking import frame_samples, tracker
from reid_sparse.tracking.boxes.box_file import BoxFile
from reid_sparse.video import TrackingSettings, add_videos
from reid_sparse.video.mot_text import lines_of

ANYONE = np.zeros((32, 16, 3), np.uint8)


def hits_of(gallery, **filters):
    return sorted(gallery.search(ANYONE, top=99, **filters).hits, key=lambda hit: (hit.path, hit.track))


def spans_of(gallery):
    return [(hit.track, hit.sighting.first_frame, hit.sighting.last_frame) for hit in hits_of(gallery)]


def stored_bytes(gallery):
    return b"".join(path.read_bytes() for path in gallery.folder.rglob("*") if path.is_file())


def picture(jpeg):
    return Image.open(io.BytesIO(jpeg))


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(tracker, "_MAX_FRAMES", 30)
    monkeypatch.setattr(tracker, "context_seconds", lambda times: 1.5)
    monkeypatch.setattr(frame_samples, "_BATCH_CROPS", 12)


@pytest.fixture
def killed(gallery, door, detected, short_chunks, monkeypatch):
    """Indexes the clip, and is stopped at frame 50. Returns the frames that are sampled from then on."""
    sampled_frames = []
    kills = []
    find = BoxFile.find

    def find_until_killed(file, frame):
        sampled_frames.append(frame.number)
        if frame.number == 50 and not kills:
            kills.append(frame.number)
            raise KeyboardInterrupt
        return find(file, frame)

    monkeypatch.setattr(BoxFile, "find", find_until_killed)
    with pytest.raises(KeyboardInterrupt):
        add_videos(gallery, [door], detected)
    sampled_frames.clear()
    return sampled_frames


def true_spans(clip):
    tracks = [clip.boxes[rows] for rows in clip.boxes.by_track()]
    return [(boxes.tracks[0], boxes.frames[0], boxes.frames[-1]) for boxes in tracks]


def test_a_sighting_holds_one_passage(people, clip, door):
    assert spans_of(people) == true_spans(clip)
    for hit in hits_of(people):
        sighting = hit.sighting
        assert (hit.path, hit.camera, hit.file) == (door, "door", "present")
        assert [hit.time, hit.last_time] == pytest.approx(
            [(sighting.first_frame - 1) / 10, (sighting.last_frame - 1) / 10]
        )
        for frame, box in sighting.boxes.items():
            assert box == pytest.approx(clip.shots[frame - 1].boxes[hit.track - 1], abs=6)
        assert 5 <= len(sighting.stills) <= 8
        for still in sighting.stills:
            true_crop = clip.shots[still.frame - 1].image.crop(still.box).resize((64, 128))
            assert np.median(np.abs(np.asarray(picture(still.jpeg), int) - true_crop)) < 8  # bystanders are grey
        stills = people.extractor.embed_two_part([picture(still.jpeg) for still in sighting.stills])
        expected = similarity(people.extractor.embed_two_part(ANYONE), pooled(stills, torch.ones(1, len(stills))))
        assert hit.score == pytest.approx(float(expected), abs=2e-3)


def test_too_few_people_in_one_frame_set_no_threshold(people):
    answer = people.search(sighting="door:1")
    assert answer.threshold is None and "too few people were seen in one frame" in answer.basis


def false_accept_rate(strangers, pairs, fits):
    """Returns the true rate of thresholds for 5% among 30 sightings. `strangers` is their cosines' inverse tanh."""
    calibrations = [SameFrameCalibration.fit(strangers.sample([pairs]).tanh()) for _ in range(fits)]
    thresholds = torch.tensor([calibration.threshold(30, 0.05) for calibration in calibrations])
    return 1 - float((strangers.cdf(thresholds.atanh()) ** 30).mean())


def test_the_estimated_threshold_keeps_its_rate_on_a_heavy_tail():
    """Its margins make it about 15 times as strict as is asked for. They may not grow unnoticed."""
    assert 0.05 / 25 < false_accept_rate(torch.distributions.Gumbel(0.0, 0.1), pairs=100, fits=1000) <= 0.05


def test_without_its_margin_the_threshold_has_the_very_rate_on_an_exponential_tail(monkeypatch):
    monkeypatch.setattr(same_frame, "_TAIL_MARGIN", 1)
    rate = false_accept_rate(torch.distributions.Laplace(0.0, 0.1), pairs=100_000, fits=4)
    assert rate == pytest.approx(0.05, rel=0.15)


def test_any_part_of_its_time_passes_a_filter(people, door):
    add_videos(people, [door], camera="front", time=1000)
    hits = hits_of(people, camera="front")
    assert len(hits) == 4 and hits[0].time == 1000 + hits[0].sighting.first_second
    middle = hits[0].last_time - 0.05
    assert 1 in [hit.track for hit in hits_of(people, after=middle, before=middle)]
    assert [hit.track for hit in hits_of(people, after=hits[0].last_time + 0.05)] == [2, 3, 4]
    assert [hit.track for hit in hits_of(people, before=hits[1].time - 0.05)] == [1]


def test_given_tracks_keep_their_numbers(gallery, door, clip, short_chunks):
    rows = [line.split(",") for line in clip.text.splitlines()]
    door.with_suffix(".txt").write_text(
        "\n".join(",".join([frame, f"{track}0", *rest]) for frame, track, *rest in rows)
    )
    assert add_videos(gallery, [door], TrackingSettings(tracks=door.with_suffix(".txt"))) == 4
    assert spans_of(gallery) == [(10 * track, first, last) for track, first, last in true_spans(clip)]


def test_a_video_with_nobody_in_it(gallery, door, detected):
    door.with_suffix(".txt").write_text("")
    assert add_videos(gallery, [door], detected) == len(gallery) == 0
    assert add_videos(gallery, [door]) == 0  # it is known to be done, so no detector is loaded


def test_a_moved_video_keeps_its_sightings(people, door):
    moved = door.rename(door.with_name("old.mp4"))
    assert {hit.file for hit in hits_of(people)} == {"gone"}
    assert add_videos(people, [moved]) == 0
    assert [(hit.path, hit.camera, hit.file) for hit in hits_of(people)] == [(moved, "door", "present")] * 4
    moved.write_bytes(b"other")
    assert {hit.file for hit in hits_of(people)} == {"changed"}


def test_after_a_kill_the_same_call_goes_on(killed, gallery, door, detected, clip):
    assert len(gallery) > 0 and max(last for _, _, last in spans_of(gallery)) <= 30
    assert not [path for path in gallery.folder.rglob("*") if path.stat().st_mode & 0o077]
    add_videos(gallery, [door], detected)
    assert killed[0] == 31 and killed[-1] == clip.boxes.frames.max()
    assert spans_of(gallery) == true_spans(clip)
    assert not list(gallery.folder.glob("unfinished/*"))


def test_erasing_a_sighting_leaves_no_trace_and_lasts(people, door, detected, caplog):
    erased = people.sighting("door:2")
    sighting = erased.sighting
    with people.index.store.transaction() as transaction:
        (row,) = transaction.rows([1], people.index.layout)
    traces = [still.jpeg[-300:-260] for still in sighting.stills]
    other_scenes = b"".join(
        hit.sighting.scene for hit in hits_of(people) if hit.track != 2
    )  # they share the background
    scene_pieces = (sighting.scene[start : start + 40] for start in range(0, len(sighting.scene) - 40, 200))
    traces += [piece for piece in scene_pieces if piece not in other_scenes]
    traces += [row["u"].tobytes(), ",".join(map(str, sighting.best.box)).encode()]
    assert sum(trace in stored_bytes(people) for trace in traces) >= len(traces) - 2  # some lie across two pieces
    times = struct.pack("<dd", erased.time, erased.last_time)
    assert times in stored_bytes(people)
    assert people.erase_sightings("door.mp4:2") == 1
    assert not any(trace in stored_bytes(people) for trace in (*traces, times))
    other_settings = TrackingSettings(detections=detected.detections, every=2)
    assert add_videos(people, [door], detected) == 0
    assert add_videos(people, [door], other_settings, overwrite=True) == 3
    assert "--restore" in caplog.text and not any(
        abs(first - sighting.first_frame) < 3 for _, first, _ in spans_of(people)
    )
    add_videos(people, [door], detected, restore=True)
    assert len(people) == 4


def test_an_erased_person_is_not_left_in_the_scenes_of_others(gallery, clip, door, detected):
    kept = (clip.boxes.frames >= 21) & (clip.boxes.frames <= 32)  # the third walker is in plain view in these
    door.with_suffix(".txt").write_text("".join(lines_of(clip.boxes[kept])))
    add_videos(gallery, [door], detected)
    in_yellow = min(hits_of(gallery), key=lambda hit: hit.sighting.best.box[0])  # who is left of all others
    gallery.erase_sightings(f"door:{in_yellow.track}")
    hits = hits_of(gallery)
    assert hits
    for hit in hits:
        shot = clip.shots[hit.sighting.best.frame - 1]
        left, top, right, bottom = shot.boxes[2]
        x, y = (left + right) // 2, (2 * top + bottom) // 3
        chest = x - 2, y - 4, x + 2, y + 4
        filmed, stored = (np.asarray(image.crop(chest)) for image in (shot.image, picture(hit.sighting.scene)))
        assert np.ptp(stored, axis=2).max() < 20 < np.ptp(filmed, axis=2).mean() / 2


@pytest.mark.parametrize("how", ["file", "folder", "moved", "missing"])
def test_erasing_a_video_takes_its_unfinished_work_too(how, killed, gallery, door, detected):
    count = len(gallery)
    assert list(gallery.folder.glob("unfinished/*/recent*"))
    if how in ("moved", "missing"):
        door = door.rename(door.with_name("other.mp4"))
    erased = gallery.erase_missing() if how == "missing" else gallery.erase(door.parent if how == "folder" else door)
    assert (erased, len(gallery)) == (count, 0)
    assert b"door" not in stored_bytes(gallery) and not list(gallery.folder.glob("unfinished/*"))
    assert add_videos(gallery, [door], detected) == (4 if how == "missing" else 0)


def test_an_index_is_made_again_with_another_model_and_no_video(people, door, detected, model, tiny_data, tmp_path):
    people.add(tiny_data.gallery[0].path, track=5)
    people.erase_sightings("door:3")
    content = door.read_bytes()
    door.unlink()
    other = load_model(model)
    other.identity_neck.running_mean += 0.3
    save_model(other, tmp_path / "other.safetensors")
    new = Gallery(tmp_path / "new", tmp_path / "other.safetensors", "cpu")
    assert new.add_index(people.folder) == (4, [])
    assert new.add_index(people.folder) == (0, [])
    for old_hit, new_hit in zip(hits_of(people), hits_of(new), strict=True):
        assert (new_hit.path, new_hit.track, new_hit.sighting) == (old_hit.path, old_hit.track, old_hit.sighting)
        assert new_hit.score != old_hit.score
    door.write_bytes(content)
    assert add_videos(new, [door], detected) == 0
    assert add_videos(new, [door], TrackingSettings(detections=detected.detections, every=2), overwrite=True) == 3


def test_its_stills_are_there_to_learn_from(people, door):
    door.unlink()
    crops = list(crops_in(people.folder))
    assert len(crops) == sum(len(hit.sighting.stills) for hit in hits_of(people))
    assert len({crop.track for crop in crops}) == 4 and {crop.camera for crop in crops} == {"door"}
    assert {picture(crop.picture).size for crop in crops} == {(64, 128)}
