"""A searchable set of crops and sightings: an index, with a copy of the model that made it."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from reid_sparse.data.dataset import model_labelled_note
from reid_sparse.devices import pick_device
from reid_sparse.embedding import ROUGHNESS, BulkExtractor, Extractor, OnnxModel, Pictures, is_untrained
from reid_sparse.errors import InputError
from reid_sparse.index import (
    Hit,
    Label,
    ScoredEntry,
    Tags,
    copy_recordings,
    find_items,
    rehearse,
)
from reid_sparse.retrieval import MAX_RATE, Calibration, TwoPart
from reid_sparse.search.adding import PARTLY_INDEXED, add_images
from reid_sparse.search.audit import audit_log
from reid_sparse.search.coverage import Info, describe_gaps, index_info
from reid_sparse.search.erasure import Erasure
from reid_sparse.search.feedback import Addresses, Feedback, address_list
from reid_sparse.search.folder import IndexFolder
from reid_sparse.search.image_sources import ImageSource, Time, checked_tags, pending_images
from reid_sparse.search.pictures import crops_to_add, embed_sighting
from reid_sparse.search.queries import LabelFilter, attribute_conditions, make_filter, query_crops
from reid_sparse.search.strangers import calibrate_on_folder
from reid_sparse.search.time_filters import Cutoff, TimeBound, cutoff_in_seconds
from reid_sparse.search.verdict import Answer, answer_by_appearance, answer_by_attributes, keep_statistics

log = logging.getLogger(__name__)

_COPY_BATCH_CROPS = 512
_LARGE_INDEX_ITEMS = 10_000  # in a smaller one, each search measures the verdict's statistics in a moment


class Gallery:
    """Opens the index in `folder`. With `model`, makes it if there is none, and refuses one of another model.

    Several threads and processes may use one index at once. Each call sees what the others have added and erased.
    The model is loaded when it is first needed. Erasing, `items`, `page` and `info` do not need it.
    """

    def __init__(
        self, folder: str | Path, model: str | Path | None = None, device: str | torch.device | None = None
    ) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.device = pick_device(device)
        self._index_folder = IndexFolder(self.folder, None if model is None else Path(model).expanduser())
        self.index = self._index_folder.index
        if self._index_folder.was_old:
            self.keep_statistics()

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def extractor(self) -> Extractor:
        extractor = Extractor(self._index_folder.model_file.model, self.device)
        self.index.attribute_width = extractor.extract([]).two_part.v.shape[1]
        return extractor

    def _load_model(self) -> Extractor:
        """Loads the model if that is not yet done, which tells the index the width of the attribute part."""
        return self.extractor

    def _bulk_extractor(self) -> BulkExtractor:
        return BulkExtractor(self._index_folder.model_file.model, self.extractor)

    @property
    def is_untrained(self) -> bool:
        return is_untrained(self._index_folder.model_file.model)

    def model_warning(self) -> str:
        """Says what the model lacks, if it is untrained or is ONNX. Empty for any other."""
        model = self._index_folder.model_file.model
        if isinstance(model, OnnxModel):
            return model.limits()
        return ROUGHNESS if self.is_untrained else ""

    def check_writable(self) -> None:
        """Raises InputError unless the index can be changed."""
        self._index_folder.check_writable()

    def keep_statistics(self) -> None:
        """Stores what a verdict needs to know of a large index, so that no search waits for it or has to write."""
        if len(self) >= _LARGE_INDEX_ITEMS:
            with suppress(InputError):  # erasing needs no model
                self._load_model()
                keep_statistics(self.index, self._index_folder.model_file.cohort())

    def add(
        self,
        *sources: ImageSource,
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
        images = list(pending_images(sources, checked_tags(camera, time, track, box), name))
        result = add_images(self.index, self._bulk_extractor(), images, restore)
        self.keep_statistics()
        return result

    def add_index(self, folder: str | Path) -> tuple[int, list[str]]:
        """Adds the items of another index, embedded by this one's model. Returns what `add` does.

        Sightings need no video for this. What the other index has erased cannot be added to this one either.
        """
        self.check_writable()
        other = IndexFolder(Path(folder).expanduser().resolve())
        if other.path.samefile(self.folder):
            raise InputError(f"{folder} cannot be added to itself; name a new folder for the new index")
        embed = partial(embed_sighting, self.extractor)
        self.index.set_gaps({other.path: PARTLY_INDEXED})
        outcomes = copy_recordings(other.index.store, self.index.store, embed)
        if outcomes["erased"]:
            log.warning("%d sighting(s) were erased from this index before, and are left out.", outcomes["erased"])
        added = outcomes["added"]
        broken = []
        extractor = self._bulk_extractor()
        crops = crops_to_add(other.index)
        crops_left = len(other.index) - outcomes.total()
        while batch := list(islice(crops, _COPY_BATCH_CROPS)):
            crops_left -= len(batch)
            images = list(pending_images(batch, Tags()))
            count, faults = add_images(self.index, extractor, images, restore=False, later_images=crops_left)
            added += count
            broken += faults
        self.index.set_gaps({other.path: None})
        self.keep_statistics()
        return added, broken

    def _erase(self, erasure: Erasure) -> int:
        self.check_writable()
        with audit_log(self.folder) as record:
            count = erasure.carry_out(self.index.store, record)
        self.keep_statistics()
        return count

    def erase(self, *paths: str | os.PathLike) -> int:
        """Erases the items of these files, videos or folders, whether or not they still exist. Returns their number.

        Their names, embeddings and pictures are overwritten in the index. The files themselves are not touched.
        If the index holds nothing of a path, the others are erased, and then InputError is raised.
        """
        return self._erase(Erasure(paths=paths))

    def erase_sightings(self, *sightings: str) -> int:
        """Erases sightings, each named VIDEO:NUMBER, also from copies of their videos. Returns their number."""
        return self._erase(Erasure(sightings=sightings))

    def erase_missing(self, confirmed: bool = False) -> int:
        """Erases every item whose file is gone or holds another picture. Returns their number.

        If all files of a folder are gone, as when a disk is not mounted, it erases nothing unless `confirmed` is set.
        """
        return self._erase(Erasure(missing=True, confirmed=confirmed))

    def erase_before(self, before: Cutoff, confirmed: bool = False) -> int:
        """Erases the items that begin before a date, or longer ago than a `timedelta`. Returns their number.

        From then on, nothing that old is added. Items with no date stay. A date in the future needs `confirmed`.
        """
        return self._erase(Erasure(cutoff=cutoff_in_seconds(self.index, before, confirmed)))

    def would_erase(
        self,
        *paths: str | os.PathLike,
        sightings: Addresses = None,
        before: Cutoff | None = None,
        missing: bool = False,
        confirmed: bool = False,
    ) -> list[str]:
        """Returns the names of the items that the four ways of erasing would take together. It changes nothing."""
        self.check_writable()
        cutoff = None if before is None else cutoff_in_seconds(self.index, before, confirmed)
        erasure = Erasure(address_list(sightings), paths, cutoff, missing, confirmed)
        with rehearse(self.index.store) as store:
            erasure.carry_out(store, record=lambda action, **details: None)
            return store.erased_names()

    def info(self) -> Info:
        """Returns the index's cameras, how much of each is covered, the files that are not, and the attributes."""
        info = index_info(self.index)
        with suppress(InputError):  # the model may be lost
            model = self._index_folder.model_file.model
            return replace(info, attributes=model.attributes, labelled_by=model.provenance.labelled_by)
        return info

    def sighting(self, address: str) -> Hit:
        """Returns the sighting VIDEO:NUMBER, such as "door.mp4:7", or the crop of a path. Its score is 0."""
        (entry,) = find_items(self.index.store, [address])
        return ScoredEntry(entry).hit()

    def calibrate(self, strangers: str | Path, overwrite: bool = False) -> Calibration:
        """Sets the thresholds of a match from a folder of crops of people who are not in the index.

        An earlier calibration that still holds, and shows lower rates, is replaced only with `overwrite`.
        """
        self.check_writable()
        if not len(self):
            raise InputError(f"{self.folder} is empty")
        previous = None if overwrite else self._index_folder.read_calibration()
        folder = Path(strangers).expanduser().resolve()
        model_file = self._index_folder.model_file
        calibration = calibrate_on_folder(
            folder, self.index, self.extractor, model_file.model.provenance, model_file.cohort(), previous=previous
        )
        self._index_folder.save_calibration(calibration)
        return calibration

    def search(
        self,
        image: Pictures | TwoPart | None = None,
        attributes: Mapping[str, str] | None = None,
        top: int = 10,
        false_accept_rate: float = 0.01,
        *,
        sighting: Addresses = None,
        rejected: Addresses = None,
        box: Sequence[float] | None = None,
        camera: LabelFilter = None,
        track: LabelFilter = None,
        after: TimeBound | None = None,
        before: TimeBound | None = None,
        region: Sequence[float] | None = None,
    ) -> Answer:
        """Searches by one or several images of a person, by attributes such as {"backpack": "yes"}, or by both.

        A whole frame needs the `box` that the person is in: x1, y1, x2, y2. The images may be given as their
        embeddings. Beside images or in their place, `sighting` takes one or several items that are confirmed to be the
        person, each as "VIDEO:NUMBER" or a crop's path. Items like the `rejected` ones rank lower. Neither are listed.
        It lists only items of these cameras and tracks, from `after` to `before`, whose box's middle is in `region`.
        A datetime with no zone is on the cameras' clocks. A time of day will do where the index has one day.
        """
        model = self._index_folder.model_file.model
        if attributes and isinstance(model, OnnxModel) and not model.attributes:
            raise InputError(f"{model.limits()} Search by an image or a track")
        conditions = attribute_conditions(attributes or {}, self.extractor.attribute_values)
        feedback = Feedback.find(self.index, sighting, rejected)
        if image is None and not feedback.confirmed and not conditions:
            raise InputError("search by an image or a track, by attributes, or by both")
        if box is not None and image is None:
            raise InputError("a box says where the person is in an image; to limit where hits are, give a region")
        if not 0 < false_accept_rate <= MAX_RATE or top < 1:
            raise InputError(f"the false-accept rate must be above 0 and at most {MAX_RATE}, and top at least 1")
        where = make_filter(self.index, camera, track, after, before, region)
        not_covered = describe_gaps(self.index)
        if image is None and not feedback.confirmed:
            return self._with_labeller(answer_by_attributes(self.index, conditions, where, top, feedback, not_covered))
        if image is not None and not isinstance(image, TwoPart):
            image = self.extractor.embed_two_part(query_crops(image, box))
        answer = answer_by_appearance(
            self.index,
            image,
            feedback,
            index_calibration=self._index_folder.read_calibration(),
            model_calibration=self._index_folder.model_file.calibration(),
            cohort=self._index_folder.model_file.cohort(),
            conditions=conditions,
            where=where,
            top=top,
            rate=false_accept_rate,
            not_covered=not_covered,
        )
        return self._with_labeller(answer) if conditions else answer

    def _with_labeller(self, answer: Answer) -> Answer:
        """Adds to the basis of a search by attributes that they are model-labelled, if they are."""
        labelled_by = self._index_folder.model_file.model.provenance.labelled_by
        if not labelled_by:
            return answer
        return replace(answer, basis=f"{answer.basis} {model_labelled_note(labelled_by)}".strip())

    def items(
        self,
        *,
        camera: LabelFilter = None,
        track: LabelFilter = None,
        after: TimeBound | None = None,
        before: TimeBound | None = None,
        region: Sequence[float] | None = None,
    ) -> Iterator[Hit]:
        """Yields the items that pass the filters of `search`, in the order of time. Their scores are 0."""
        entries = self.index.entries_by_time(make_filter(self.index, camera, track, after, before, region))
        return (ScoredEntry(entry).hit() for entry in entries)

    def page(self, number: int, size: int, **filters: Any) -> tuple[list[Hit], int]:
        """Returns one page of `items`, counted from 1, and how many pass its filters. Past the end, it is the last."""
        if number < 1 or size < 1:
            raise InputError(f"a page's number and size must be at least 1; got {number} and {size}")
        entries, count = self.index.page_by_time(make_filter(self.index, **filters), number, size)
        return [ScoredEntry(entry).hit() for entry in entries], count
