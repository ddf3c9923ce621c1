"""A searchable set of crops: an index, with a copy of the model that made it."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from reid_sparse.errors import InputError
from reid_sparse.inference import erasing
from reid_sparse.inference.adding import Adder
from reid_sparse.inference.crops import (
    Label,
    Source,
    Time,
    checked_box,
    checked_label,
    checked_tags,
    checked_time,
    offers,
)
from reid_sparse.inference.extractor import Extractor
from reid_sparse.inference.index_folder import IndexFolder
from reid_sparse.inference.inputs import Pictures
from reid_sparse.inference.strangers import calibrate_on
from reid_sparse.retrieval import Calibration, TwoPart
from reid_sparse.retrieval.calibration import MAX_RATE
from reid_sparse.retrieval.filters import Condition, Filter
from reid_sparse.retrieval.index import Index
from reid_sparse.retrieval.rows import row_type
from reid_sparse.retrieval.verdict import Answer, answer_by_attributes, answer_by_images

log = logging.getLogger(__name__)

_LARGE_ADDITION = 1000  # items; after so many, the score of absence is measured at once, and no search waits for it


def _labels(what: str, given: Any) -> list[Label] | None:
    if given is None:
        return None
    is_many = isinstance(given, Iterable) and not isinstance(given, str) and getattr(given, "ndim", 1) > 0
    return [label for one in (given if is_many else [given]) if (label := checked_label(what, one)) is not None]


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
        file, has_copy = self._files.find_model(None if model is None else Path(model).expanduser())
        self.extractor = Extractor(file.model, device)
        self._provenance = file.model.provenance
        self._stored_calibration = Calibration(**file.header["calibration"]) if "calibration" in file.header else None
        cohort = TwoPart(file.header["cohort_u"], file.header["cohort_v"]) if "cohort_u" in file.header else None
        store = self._files.open_store(file, has_copy, may_create=model is not None)
        self.index = Index(store, _row_layout(self.extractor), cohort)

    def __len__(self) -> int:
        return len(self.index)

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
        self._files.check_writable()
        listed = list(offers(sources, checked_tags(camera, time, track, box), name))
        outcome = Adder(self.index, self.extractor, restore).add(listed)
        if outcome.moved:
            log.info("%d file(s) have moved, and keep their items.", outcome.moved)
        if outcome.erased:
            log.warning("%d image(s) were erased before, and are left out; --restore adds them.", outcome.erased)
        self.index.let_go_of_erased()
        if outcome.added >= _LARGE_ADDITION:
            self.index.absence_score()
        return outcome.added, outcome.broken

    def erase(self, *paths: str | os.PathLike) -> int:
        """Erases the items of these files or folders, whether or not they still exist. Returns their number.

        Their names, embeddings and pictures are overwritten in the index. The files themselves are not touched.
        """
        self._files.check_writable()
        count = erasing.erase(self.index.store, paths)
        self.index.let_go_of_erased()
        return count

    def erase_missing(self) -> int:
        """Erases every item whose file is gone or holds another picture. Returns their number."""
        self._files.check_writable()
        count = erasing.erase_missing(self.index.store)
        self.index.let_go_of_erased()
        return count

    def calibrate(self, strangers: str | Path, overwrite: bool = False) -> Calibration:
        """Sets the thresholds of a match from a folder of crops of people who are not in the index.

        An earlier calibration that still holds, and shows lower rates, is replaced only with `overwrite`.
        """
        self._files.check_writable()
        if not (size := len(self)):
            raise InputError(f"{self.folder} is empty")
        before = None if overwrite else self._files.own_calibration()
        found = calibrate_on(Path(strangers).expanduser().resolve(), self.index, self.extractor, self._provenance)
        still_holds = before and before.high_cosine is not None and before.is_like(found.typical_cosine or 0)
        if before and still_holds and before.lowest_rate(size) < found.lowest_rate(size):
            raise InputError(
                f"the calibration on {before.source} shows rates down to {before.lowest_rate(size):.2%}, and this one "
                f"only down to {found.lowest_rate(size):.2%}; use --overwrite to replace it"
            )
        self._files.save_calibration(found)
        return found

    def _conditions(self, attributes: Mapping[str, str]) -> list[Condition]:
        known = {}
        first = 0
        for name, values in self.extractor.attribute_values.items():
            known[name.lower()] = range(first, first + len(values)), values
            first += len(values)
        conditions = []
        for name, value in attributes.items():
            if name.lower() not in known:
                raise InputError(f"the model has no attribute {name!r}; it has {', '.join(known) or 'none'}")
            columns, values = known[name.lower()]
            if value.lower() not in values:
                raise InputError(f"{name} must be one of {', '.join(values)}; got {value!r}")
            conditions.append((columns, columns[values.index(value.lower())]))
        return conditions

    def search(
        self,
        image: Pictures | None = None,
        attributes: Mapping[str, str] | None = None,
        top: int = 10,
        false_accept_rate: float = 0.01,
        *,
        camera: Label | Iterable[Label] | None = None,
        track: Label | Iterable[Label] | None = None,
        after: Time | None = None,
        before: Time | None = None,
        region: Sequence[float] | None = None,
    ) -> Answer:
        """Searches by one or several images of a person, by attributes such as {"backpack": "yes"}, or by both.

        It lists only items of these cameras and tracks, from `after` to `before`, whose box's middle is in `region`.
        """
        conditions = self._conditions(attributes or {})
        if image is None and not conditions:
            raise InputError("search by an image, by attributes, or by both")
        if not 0 < false_accept_rate <= MAX_RATE or top < 1:
            raise InputError(f"the false-accept rate must be above 0 and at most {MAX_RATE}, and top at least 1")
        where = Filter(
            cameras=_labels("camera", camera),
            tracks=_labels("track", track),
            after=checked_time("after", after),
            before=checked_time("before", before),
            region=checked_box("region", region),
        )
        if image is None:
            return answer_by_attributes(self.index, conditions, where, top, false_accept_rate)
        images = self.extractor.embed_two_part(image)
        if not len(images):
            raise InputError("the list of images to search by is empty")
        return answer_by_images(
            self.index,
            images,
            own=self._files.own_calibration(),
            stored=self._stored_calibration,
            conditions=conditions,
            where=where,
            top=top,
            rate=false_accept_rate,
        )
