"""Footage is indexed, grown, renamed, copied, written over and erased in any order, with kills in between.

A plain model says what the index should hold. What was erased is never in the folder, and nothing else is lost.
"""

import shutil
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from reid_sparse.errors import InputError
from reid_sparse.index import Transaction
from reid_sparse.inference import Gallery
from reid_sparse.tracking import tracker

from . import tapes
from .tapes import FRAMES, STEP

choices = st.integers(0, 99)
containers = st.sampled_from([".mp4", ".mkv", ".ts"])
lengths = st.integers(1, FRAMES // STEP).map(lambda steps: steps * STEP)
# `every`; `overwrite`; after how many chunks the command is killed, within a transaction; and whom to erase then
commands = st.tuples(st.sampled_from([1, 1, 2]), st.booleans(), st.none() | st.integers(0, 7), st.none() | choices)


@dataclass(frozen=True)
class File:
    tape: int
    length: int
    container: str = field(compare=False)


@dataclass(eq=False)
class Tracked:
    """What the index should have made of a file."""

    path: Path
    file: File
    every: int
    done: int = 0
    is_draft: bool = False

    def fits(self, file):
        return file is not None and file.tape == self.file.tape and file.length >= self.file.length


class Killed(BaseException):
    pass


def without_zeros(content):
    """Most of an index is zeros, which are slow to search."""
    return content.translate(None, b"\0")


class Site(RuleBasedStateMachine):
    def __init__(self, folder, model):
        super().__init__()
        self.folder = folder
        self.gallery = Gallery(folder / "index", model, "cpu")
        self.numbers = count()  # of files' names
        self.tapes = count()
        self.model_content = model.read_bytes()
        self.files = {}
        self.tracked = []
        self.erased = set()  # people: a tape, a lane and a first frame
        self.erased_files = set()
        self.traces = defaultdict(set)  # by person

    def pick(self, choice):
        return sorted(self.files)[choice % len(self.files)]

    def write(self, file, path=None):
        path = path or self.folder / f"{next(self.numbers)}{file.container}"
        tapes.write(path, file.tape, file.length)
        self.files[path] = file
        return path

    def people_in(self, tracked):
        begun = (passage for passage in tapes.passages(tracked.file.tape) if passage.first <= tracked.done)
        return [passage for passage in begun if (tracked.file.tape, *passage[:2]) not in self.erased]

    @initialize(length=lengths, container=containers, command=commands)
    def begin(self, length, container, command):
        self.record(length, container, command)

    @rule(length=lengths, container=containers, command=st.none() | commands)
    def record(self, length, container, command):
        self.index(self.write(File(next(self.tapes), length, container)), command)

    @rule(choice=choices, more=lengths, command=st.none() | commands)
    def grow(self, choice, more, command):
        path = self.pick(choice)
        self.write(replace(self.files[path], length=min(FRAMES, self.files[path].length + more)), path)
        self.index(path, command)

    @rule(choice=choices, command=st.none() | commands)
    def rename(self, choice, command):
        path = self.pick(choice)
        renamed = path.rename(path.with_stem(str(next(self.numbers))))
        self.files[renamed] = self.files.pop(path)
        self.index(renamed, command)

    @rule(choice=choices, container=containers, command=st.none() | commands)
    def copy(self, choice, container, command):
        self.index(self.write(replace(self.files[self.pick(choice)], container=container)), command)

    @rule(choice=choices, length=lengths, command=st.none() | commands)
    def write_over(self, choice, length, command):
        path = self.pick(choice)
        self.index(self.write(File(next(self.tapes), length, path.suffix), path), command)

    @rule(choice=choices, command=commands)
    def index_again(self, choice, command):
        self.index(self.pick(choice), command)

    def known_at(self, path):
        """Returns what the file was tracked as, here or where it was before."""
        file = self.files[path]
        fitting = [video for video in self.tracked if video.fits(file) and not video.is_draft]
        if here := [video for video in fitting if video.path == path]:
            return here[0]
        moved = [video for video in fitting if not video.fits(self.files.get(video.path))]
        if len(moved) > 1:  # any of them is right
            left = {info.path for camera in self.gallery.info().cameras for info in camera.videos}
            moved = [video for video in moved if video.path not in left]
        for draft in self.tracked if moved else ():
            if draft.is_draft and draft.path == moved[0].path and draft.fits(file):
                draft.path = path
        for video in moved:
            video.path = path
        return moved[0] if moved else None

    def expected_work(self, path, every, overwrite):
        """Returns what is tracked now, and whether the command must fail to keep sightings."""
        file = self.files[path]
        known = self.known_at(path)
        here = [video for video in self.tracked if video.path == path]
        drafts = [video for video in here if video.is_draft and video.fits(file) and video.every == every]
        if overwrite and drafts:
            return drafts[0], False
        if known and known.every == every:
            return known, False
        if file in self.erased_files:
            return None, False
        has_sightings = any(self.people_in(video) for video in here if not video.is_draft)
        if has_sightings and not overwrite:
            return None, True
        self.tracked = [video for video in self.tracked if video not in here or (has_sightings and not video.is_draft)]
        self.tracked.append(Tracked(path, file, every, is_draft=has_sightings))
        return self.tracked[-1], False

    def index(self, path, command):
        if command is None:
            return
        every, overwrite, kill_after, to_erase = command
        file = self.files[path]
        chunks_done = count()
        put = Transaction.put_recording

        def put_or_die(transaction, recording):
            before = transaction.recording(recording.run)
            put(transaction, recording)
            if before and recording.frames_done > before.frames_done and next(chunks_done) == kill_after:
                raise Killed

        error = None
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Transaction, "put_recording", put_or_die)
            try:
                tapes.index(
                    self.gallery, path, file.tape, file.length, every=every, overwrite=overwrite, camera=file.tape
                )
            except (InputError, Killed) as caught:
                error = caught
        tracked, must_fail = self.expected_work(path, every, overwrite)
        assert isinstance(error, InputError) == must_fail, error
        if tracked:
            tracked.file = file
            tracked.done = tracked.done + kill_after * STEP if error else file.length
            if tracked.is_draft and not error:
                self.tracked = [video for video in self.tracked if video.path != path or video is tracked]
                tracked.is_draft = False
        is_covered = path not in [gap.path for gap in self.gallery.info().not_covered]
        assert not (is_covered and error) or any(
            video.fits(file) and video.done == file.length for video in self.tracked
        )
        assert is_covered or error
        if to_erase is not None and len(self.gallery):
            self.nothing_erased_is_in_the_folder()  # which notes the traces
            self.erase_a_person(to_erase)

    @precondition(lambda self: len(self.gallery))
    @rule(choice=choices)
    def erase_a_person(self, choice):
        hits = list(self.gallery.items())[::-1]  # the latest may still be in view
        hit = hits[choice % len(hits)]
        assert self.gallery.erase_sightings(f"{hit.path}:{hit.track}") >= 1
        self.erased.add((hit.camera, *tapes.passage_of(hit)[:2]))

    @precondition(lambda self: self.tracked)
    @rule(choice=choices)
    def erase_a_video_and_its_copies(self, choice):
        paths = {self.tracked[choice % len(self.tracked)].path}
        for _ in self.tracked:  # a path may have had two tapes
            tapes_at_paths = {video.file.tape for video in self.tracked if video.path in paths}
            tapes_at_paths |= {file.tape for path, file in self.files.items() if path in paths}
            paths |= {video.path for video in self.tracked if video.file.tape in tapes_at_paths}
        gone = [video for video in self.tracked if video.path in paths]
        assert self.gallery.erase(*paths) == sum(len(self.people_in(video)) for video in gone if not video.is_draft)
        self.erased |= {(video.file.tape, *passage[:2]) for video in gone for passage in self.people_in(video)}
        self.erased_files |= {video.file for video in gone}
        self.tracked = [video for video in self.tracked if video not in gone]

    @rule()
    def erase_missing(self):
        self.gallery.erase_missing(confirmed=True)
        self.tracked = [video for video in self.tracked if video.fits(self.files.get(video.path))]

    @invariant()
    def it_holds_what_it_should(self):
        shown = [video for video in self.tracked if not video.is_draft]
        expected = [
            (video.path, video.file.tape, passage._replace(last=min(passage.last, video.done)))
            for video in shown
            for passage in self.people_in(video)
        ]
        listed = self.gallery.items()
        searched = self.gallery.search(tapes.pictures(0)[0, :, :32], top=999).hits
        for hits in (listed, searched):
            assert sorted((hit.path, hit.camera, tapes.passage_of(hit)) for hit in hits) == sorted(expected)

    @invariant()
    def nothing_erased_is_in_the_folder(self):
        with self.gallery.index.store.transaction() as transaction:
            for recording in transaction.recordings():  # drafts too
                for slot, entry in transaction.sightings_of(recording.run):
                    sighting = entry.sighting
                    person = (recording.camera, int(sighting.best.box[0]), sighting.first_frame)
                    self.traces[person] |= {still.jpeg[-300:-260] for still in sighting.stills}
                    self.traces[person].add(transaction.slots.read("identity_parts", slot))
        files = (path.read_bytes() for path in self.gallery.folder.rglob("*") if path.is_file())
        content = without_zeros(b"".join(file for file in files if file != self.model_content))
        for person in self.erased:
            assert not any(without_zeros(trace) in content for trace in self.traces[person]), person

    def teardown(self):
        shutil.rmtree(self.folder)


@pytest.mark.usefixtures("each_chunk_tracked_once")
def test_what_is_erased_stays_erased_and_nothing_else_is_lost(model, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tracker, "_MAX_FRAMES", STEP)
    limits = settings(max_examples=15, stateful_step_count=25, phases=[Phase.generate])
    run_machine(lambda: Site(tmp_path_factory.mktemp("site"), model), settings=limits)
