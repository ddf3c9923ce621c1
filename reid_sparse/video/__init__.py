"""From footage to tracks, and to the sightings of an index. It needs the extra `video`."""

from reid_sparse.video.indexing import add_videos, expect_footage
from reid_sparse.video.settings import TrackingSettings

__all__ = ["TrackingSettings", "add_videos", "expect_footage"]
