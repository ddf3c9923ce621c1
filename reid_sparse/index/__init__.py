"""Stored items and recordings, their tombstones, and the exact search of their embeddings. It knows no model."""

from reid_sparse.index.copying import copy_recordings
from reid_sparse.index.crops import names_already_indexed, put_crops, unchanged_files
from reid_sparse.index.database import begin_transaction, damaged_index_error, hash_key
from reid_sparse.index.entries import CropEntry, FileCrop, IndexEntry, MemoryCrop, SightingEntry, Tags
from reid_sparse.index.erasing import erase_paths, erase_sightings
from reid_sparse.index.expiry import count_undated, erase_before
from reid_sparse.index.filters import AttributeCondition, Filter
from reid_sparse.index.hits import Hit, ScoredEntry
from reid_sparse.index.index import Index
from reid_sparse.index.lookup import find_items, find_sightings, identify, items_with_keys, unknown_keys
from reid_sparse.index.missing import erase_missing
from reid_sparse.index.recordings import Gap, Label, Recording, TimeSpan
from reid_sparse.index.rehearsal import rehearse
from reid_sparse.index.sightings import Box, Sighting, Still
from reid_sparse.index.snapshot import Snapshot
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.vectors import UNKNOWN_KEY, Vectors, label_key, make_rows
from reid_sparse.index.videos import RecordingProgress, work_folder
