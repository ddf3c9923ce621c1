"""Stored items and recordings, their tombstones, and the exact search of their embeddings. It knows no model."""

from reid_sparse.index.copying import copy_recordings
from reid_sparse.index.crops import current_files, held_crops, put_crops
from reid_sparse.index.database import begin, damaged, key_of
from reid_sparse.index.entries import CropEntry, Entry, FileCrop, MemoryCrop, SightingEntry, Tags
from reid_sparse.index.erasing import erase_paths, erase_sightings
from reid_sparse.index.filters import Condition, Filter
from reid_sparse.index.finding import find_sighting, identify
from reid_sparse.index.hits import Found, Hit
from reid_sparse.index.index import Index
from reid_sparse.index.missing import erase_missing
from reid_sparse.index.recordings import Gap, Label, Recording, Span
from reid_sparse.index.sightings import Box, Sighting, Still
from reid_sparse.index.snapshot import Snapshot
from reid_sparse.index.store import Store, Transaction
from reid_sparse.index.vectors import UNKNOWN_KEY, Vectors, label_key, make_rows
from reid_sparse.index.videos import Advance, work_folder
