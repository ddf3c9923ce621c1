"""Converts what earlier releases stored. It is called only where a file is opened."""

from reid_sparse.migrations.index_3 import video_tombstone
from reid_sparse.migrations.indexes import is_old_index, upgrade_index

__all__ = ["is_old_index", "upgrade_index", "video_tombstone"]
