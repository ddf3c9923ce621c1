"""The networks that each worker is sent once."""

from typing import NamedTuple

from reid_sparse.embedding import Extractor
from reid_sparse.tracking.boxes.detector import Detector


class WorkerModels(NamedTuple):
    extractor: Extractor
    detector: Detector  # it is not loaded if the boxes come from files
