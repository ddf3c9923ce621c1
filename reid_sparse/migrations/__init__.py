"""Converts what earlier releases stored. It is called only where a file is opened."""

from reid_sparse.migrations.adapt_checkpoint import remove_crops
from reid_sparse.migrations.calibrations import upgraded_calibration
from reid_sparse.migrations.checkpoints import CHECKPOINT_MIGRATIONS, start_of_run
from reid_sparse.migrations.configs import upgraded_config, upgraded_recipe, without_implied_settings
from reid_sparse.migrations.index_3 import detector_fingerprint_3, video_tombstones
from reid_sparse.migrations.indexes import is_old_index, upgrade_index
from reid_sparse.migrations.models import MODEL_MIGRATIONS
from reid_sparse.migrations.run_data import dataset_of_run, read_data_of_run
