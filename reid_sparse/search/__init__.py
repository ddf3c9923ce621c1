"""An index with its model: adding, searching and erasing."""

from reid_sparse.search.audit import audit_log
from reid_sparse.search.coverage import CameraInfo, Info, VideoInfo, describe_gaps
from reid_sparse.search.feedback import Addresses, address_list
from reid_sparse.search.folder import INDEX_FILES, MODEL_FILE, is_index, model_copy_in
from reid_sparse.search.gallery import Gallery
from reid_sparse.search.image_sources import Crop, Time, checked_label, checked_time, image_files
from reid_sparse.search.pictures import crops_in, embed_sighting
from reid_sparse.search.queries import query_crops
from reid_sparse.search.timeline import Lane, Timeline
from reid_sparse.search.verdict import Answer
