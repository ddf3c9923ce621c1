"""The pictures that an index holds, for learning from them."""

import logging
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

from reid_sparse.search.gallery import Gallery

log = logging.getLogger(__name__)


class IndexCrop(NamedTuple):
    picture: Path | bytes  # a file, or a JPEG that the index holds
    camera: int | str | None
    track: Hashable | None  # the same for the crops of one track, and for no others on that camera


def crops_in(folder: Path) -> Iterator[IndexCrop]:
    """Yields each picture of the index in `folder`. Those whose file is gone or has changed are left out.

    A sighting gives its stills, whether or not its video is still there.
    """
    missing = 0
    for entry in Gallery(folder, device="cpu").index.store.entries():
        if entry.sighting:
            yield from (IndexCrop(still.jpeg, entry.tags.camera, entry.name) for still in entry.sighting.stills)
        elif entry.stamp is None:
            yield IndexCrop(entry.thumbnail, entry.tags.camera, entry.tags.track)
        elif entry.is_missing():
            missing += 1
        else:
            yield IndexCrop(Path(entry.name), entry.tags.camera, entry.tags.track)
    if missing:
        log.warning("The files of %d item(s) are gone or have changed, and are left out.", missing)
