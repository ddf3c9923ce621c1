"""A trained model at work: the documented names of embedding and search."""

from reid_sparse.embedding import Extractor, Features
from reid_sparse.index import Gap, Hit, Sighting, Still
from reid_sparse.search import Answer, CameraInfo, Crop, Gallery, Info, VideoInfo

__all__ = [
    "Answer",
    "CameraInfo",
    "Crop",
    "Extractor",
    "Features",
    "Gallery",
    "Gap",
    "Hit",
    "Info",
    "Sighting",
    "Still",
    "VideoInfo",
]
