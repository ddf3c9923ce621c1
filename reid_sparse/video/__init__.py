"""From footage to tracks, and to the sightings of an index. It needs the extra `video`."""

from reid_sparse.video.demo import write_demo
from reid_sparse.video.indexing import add_videos, expect_footage
from reid_sparse.video.settings import TrackingSettings
from reid_sparse.video.sources import check_local, sort_sources
from reid_sparse.video.track_file import write_tracks

__all__ = ["TrackingSettings", "add_videos"]
