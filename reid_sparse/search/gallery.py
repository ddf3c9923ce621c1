"""A searchable set of crops and sightings: an index, with a copy of the model that made it."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reid_sparse.embedding.extractor import Extractor
from reid_sparse.embedding.inputs import Pictures
from reid_sparse.embedding.untrained import is_untrained
from reid_sparse.errors import InputError
from reid_sparse.index.filters import Condition, Filter
from reid_sparse.index.index import Found, Hit, Index
from reid_sparse.index.vectors import embeddings_in, row_type
from reid_sparse.retrieval import Calibration
from reid_sparse.retrieval.calibration import MAX_RATE
from reid_sparse.search import erasing
from reid_sparse.search.adding import Adder
from reid_sparse.search.copying import copy_sightings, crops_of
from reid_sparse.search.crops import (
    Label,
    Source,
    Time,
    checked_box,
    checked_label,
    checked_tags,
    checked_time,
    offers,
)
from reid_sparse.search.folder import IndexFolder
from reid_sparse.search.sightings import find_sighting
from reid_sparse.search.strangers import calibrate_on
from reid_sparse.search.verdict import Answer, answer_by_attributes, answer_by_images, keep_statistics

log = logging.getLogger(__name__)

_COPIED_AT_A_TIME = 512  # crops
_LARGE_ADDITION = 1000  # items; after so many, the verdict's statistics are stored, so no search waits for them


def _labels(what: str, given: Any) -> list[Label] | None:
    """Returns one camera or track, or several, as a checked list."""
    if given is None:
        return None
    is_many = isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0
    listed = given if is_many else [given]
    labels = [checked_label(what, label) for label in listed]
    return [label for label in labels if label is not None]


def _row_layout(extractor: Extractor) -> np.dtype:
    empty = extractor.extract([])
    return row_type(empty.two_part.u.shape[1], empty.two_part.v.shape[1], empty.probabilities.shape[1])


class Gallery:
    """Opens the index in `folder`. With `model`, makes it if there is none, and refuses one of another model.

    Several threads and processes may use one index at once. Each call sees what the others have added and erased.
    """

    def __init__(
        self, folder: str | Path, model: str | Path | None = None, device: str | torch.device | None = None
    ) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self._files = IndexFolder(self.folder)
        model_path = None if model is None else Path(model).expanduser()
        file, has_copy = self._files.find_model(model_path)
        self.extractor = Extractor(file.model, device)
        self.is_untrained = is_untrained(file.model)
        self._provenance = file.model.provenance
        self._stored_calibration = file.calibration()
        store = self._files.open_store(file, has_copy=has_copy, may_create=model is not None)
        self._cohort = file.cohort()
        self.index = Index(store, _row_layout(self.extractor))

    def __len__(self) -> int:
        return len(self.index)

    def check_writable(self) -> None:
        """Raises InputError unless the index can be changed."""
        self._files.check_writable()

    def add(
        self,
        *sources: Source,
        name: str | None = None,
        camera: Label | None = None,
        time: Time | None = None,
        track: Label | None = None,
        box: Sequence[float] | None = None,
        restore: bool = False,
    ) -> tuple[int, list[str]]:
        """Adds files, folders, images in memory and `Crop`s. Returns how many are new, and each broken one's fault.

        A file that has changed replaces its item, and one that has moved keeps it. The tags are as in `Crop`, for all
        the images. Pictures that were erased are passed over, unless `restore` is set.
        """
        self.check_writable()
        listed = list(offers(sources, checked_tags(camera, time, track, box), name))
        outcome = Adder(self.index, self.extractor, restore=restore).add(listed)
        if outcome.moved:
            log.info("%d file(s) have moved, and keep their items.", outcome.moved)
        if outcome.erased:
            log.warning("%d image(s) were erased before, and are left out; --restore adds them.", outcome.erased)
        self.index.let_go_of_erased()
        if outcome.added >= _LARGE_ADDITION:
            keep_statistics(self.index, self._cohort)
        return outcome.added, outcome.broken

    def add_index(self, folder: str | Path) -> tuple[int, list[str]]:
        """Adds the items of another index, embedded by this one's model. Returns what `add` does.

        Sightings need no video for this. What the other index has erased cannot be added to this one either.
        """
        self.check_writable()
        other = Gallery(folder, device="cpu")
        if other.folder.samefile(self.folder):
            raise InputError(f"{folder} cannot be added to itself; name a new folder for the new index")
        added = copy_sightings(other.index.store, self.index.store, self.extractor)
        broken = []
        crops = crops_of(other.index.store)
        while batch := list(islice(crops, _COPIED_AT_A_TIME)):
            count, faults = self.add(batch)
            added += count
            broken += faults
        return added, broken

    def erase(self, *paths: str | os.PathLike) -> int:
        """Erases the items of these files, videos or folders, whether or not they still exist. Returns their number.

        Their names, embeddings and pictures are overwritten in the index. The files themselves are not touched.
        """
        self.check_writable()
        count = erasing.erase(self.index.store, paths)
        self.index.let_go_of_erased()
        return count

    def erase_sightings(self, *sightings: str) -> int:
        """Erases sightings, each named VIDEO:NUMBER, with their pictures. Returns their number."""
        self.check_writable()
        count = erasing.erase_sightings(self.index.store, sightings)
        self.index.let_go_of_erased()
        return count

    def sighting(self, address: str) -> Hit:
        """Returns the sighting VIDEO:NUMBER, such as "door.mp4:7". Its score is 0."""
        with self.index.store.transaction() as transaction:
            _, entry = find_sighting(transaction, address)
        return Found(entry, cosines=None, probability=None, fits=True).hit()

    def erase_missing(self) -> int:
        """Erases every item whose file is gone or holds another picture. Returns their number."""
        self.check_writable()
        count = erasing.erase_missing(self.index.store)
        self.index.let_go_of_erased()
        return count

    def calibrate(self, strangers: str | Path, overwrite: bool = False) -> Calibration:
        """Sets the thresholds of a match from a folder of crops of people who are not in the index.

        An earlier calibration that still holds, and shows lower rates, is replaced only with `overwrite`.
        """
        self.check_writable()
        if not len(self):
            raise InputError(f"{self.folder} is empty")
        before = None if overwrite else self._files.own_calibration()
        folder = Path(strangers).expanduser().resolve()
        found = calibrate_on(folder, self.index, self.extractor, self._provenance, self._cohort, replaced=before)
        self._files.save_calibration(found)
        return found

    def _conditions(self, attributes: Mapping[str, str]) -> list[Condition]:
        """Finds each asked attribute and value among the columns of the model's probabilities."""
        known = {}
        first = 0
        for name, values in self.extractor.attribute_values.items():
            columns = range(first, first + len(values))
            known[name.lower()] = (columns, values)
            first = columns.stop
        conditions = []
        for name, value in attributes.items():
            if name.lower() not in known:
                raise InputError(f"the model has no attribute {name!r}; it has {', '.join(known) or 'none'}")
            columns, values = known[name.lower()]
            if value.lower() not in values:
                raise InputError(f"{name} must be one of {', '.join(values)}; got {value!r}")
            wanted = columns[values.index(value.lower())]
            conditions.append((columns, wanted))
        return conditions

    def search(
        self,
        image: Pictures | None = None,
        attributes: Mapping[str, str] | None = None,
        top: int = 10,
        false_accept_rate: float = 0.01,
        *,
        sighting: str | None = None,
        camera: Label | Iterable[Label] | None = None,
        track: Label | Iterable[Label] | None = None,
        after: Time | None = None,
        before: Time | None = None,
        region: Sequence[float] | None = None,
    ) -> Answer:
        """Searches by one or several images of a person, by attributes such as {"backpack": "yes"}, or by both.

        In place of images it takes one of the index's sightings, as "VIDEO:NUMBER", which is then never listed.
        It lists only items of these cameras and tracks, from `after` to `before`, whose box's middle is in `region`.
        """
        conditions = self._conditions(attributes or {})
        if image is None and sighting is None and not conditions:
            raise InputError("search by an image or a track, by attributes, or by both")
        if image is not None and sighting is not None:
            raise InputError("search by an image or by a track, not by both")
        if not 0 < false_accept_rate <= MAX_RATE or top < 1:
            raise InputError(f"the false-accept rate must be above 0 and at most {MAX_RATE}, and top at least 1")
        where = Filter(
            cameras=_labels("camera", camera),
            tracks=_labels("track", track),
            after=checked_time("after", after),
            before=checked_time("before", before),
            region=checked_box("region", region),
        )
        asked = None
        if sighting is not None:
            with self.index.store.transaction() as transaction:
                slot, asked = find_sighting(transaction, sighting)
                images = embeddings_in(transaction.rows([slot], self.index.layout))
        elif image is not None:
            images = self.extractor.embed_two_part(image)
        else:
            return answer_by_attributes(self.index, conditions, where, top=top)
        if not len(images):
            raise InputError("the list of images to search by is empty")
        return answer_by_images(
            self.index,
            images,
            index_calibration=self._files.own_calibration(),
            model_calibration=self._stored_calibration,
            cohort=self._cohort,
            conditions=conditions,
            where=where,
            top=top,
            rate=false_accept_rate,
            asked=asked,
        )
