"""An index with its model: adding, searching and erasing."""

from reid_sparse.search.coverage import CameraInfo, Info, VideoInfo, gaps_in_words
from reid_sparse.search.gallery import Gallery
from reid_sparse.search.pictures import embed_sighting
from reid_sparse.search.sources import Crop, Time, checked_label, checked_time
from reid_sparse.search.verdict import Answer

__all__ = [
    "Answer",
    "CameraInfo",
    "Crop",
    "Gallery",
    "Info",
    "Time",
    "VideoInfo",
    "checked_label",
    "checked_time",
    "embed_sighting",
    "gaps_in_words",
]
