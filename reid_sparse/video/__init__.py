"""From footage to the sightings of an index, or to a file of tracks; and back to clips. It needs the extra `video`."""

from reid_sparse.video.clip import PREVIEW_QUALITY, Clip
from reid_sparse.video.demo import write_demo
from reid_sparse.video.discovery import Sources, check_local, sort_sources
from reid_sparse.video.expired import expired_videos
from reid_sparse.video.export import MANIFEST_FILE, Export, ExportedClip, export_sightings
from reid_sparse.video.indexing import VideoIndexer, add_videos
from reid_sparse.video.labelling import LabelOptions, PlannedVideo, plan_videos
from reid_sparse.video.opener import VideoOpener
from reid_sparse.video.track_file import write_tracks
from reid_sparse.video.tracking_settings import TrackingSettings

__all__ = ["Export", "ExportedClip", "TrackingSettings", "add_videos", "export_sightings"]
