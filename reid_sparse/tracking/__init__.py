"""From footage to tracks. It knows no index, and needs the extra `video` only once it is used."""

from reid_sparse.tracking.boxes.box_file import BoxFile, MotRow
from reid_sparse.tracking.boxes.detector import DEFAULT_DETECTOR, Detector
from reid_sparse.tracking.boxes.journal import DETECTIONS_KIND, Journal
from reid_sparse.tracking.boxes.table import NO_TRACK, PERSON_LABELS, Boxes, are_apart, covered_shares
from reid_sparse.tracking.detection.scheduling import scan
from reid_sparse.tracking.detection.spans import PendingSegment, Span
from reid_sparse.tracking.footage.frame_folder import MAX_FRAME_RATE, MIN_FRAME_RATE, FrameFolder
from reid_sparse.tracking.footage.frames import Footage, Size
from reid_sparse.tracking.footage.layouts import Layout, ParsedPath, parse_path
from reid_sparse.tracking.footage.video_file import VideoFile, stated_start
from reid_sparse.tracking.frame_samples import CROP_QUALITY, FrameCrops
from reid_sparse.tracking.linking.smoothing import boxes_in_gaps, smoothed
from reid_sparse.tracking.linking.tracklets import longest_gap
from reid_sparse.tracking.sampling import FrameSampling
from reid_sparse.tracking.segments import Segment
from reid_sparse.tracking.tracker import Chunk, Tracker
from reid_sparse.tracking.worker_models import WorkerModels
