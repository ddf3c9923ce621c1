"""`--resume` and `--overwrite`, which `train`, `adapt` and `pretrain` share."""

import argparse
import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from reid_sparse.errors import InputError

if TYPE_CHECKING:
    from reid_sparse.training.config import Config
    from reid_sparse.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def add_resume(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--resume", action="store_true", help="go on with the run in --out, with its data and its settings")
    add("--overwrite", action="store_true", help="replace the run in --out, once the new one has its model")


def config_to_resume(folder: "RunFolder", describes_a_run: bool) -> "Config | None":
    """Returns the folder's config. With none, the run starts anew if the other options describe one."""
    folder.check_free(may_hold_a_run=True)
    config = folder.config()
    if config is None and not describes_a_run:
        raise InputError(f"there is no run to resume in {folder.out}")
    if config is None:
        log.info("%s holds no run yet: starting from the beginning.", folder.out)
    return config


def input_path(given: Path | None, stored: "Config | None", key: str) -> Path | None:
    """Returns the absolute path that an option gives, or else the one under `key` in the stored run's source."""
    if given:
        return given.absolute()
    path = stored["source"].get(key) if stored else None
    check_not_moved(path)
    return Path(path) if path else None


def check_not_moved(stored_path: str | None) -> None:
    """Refuses an input that is no longer where a stored run has read it."""
    if stored_path and not Path(stored_path).exists():
        raise InputError(f"this run has read {stored_path}, which is gone; if it has moved, name it again")


def missing_input(option: str, stored: "Config | None") -> InputError:
    """Returns the error for an input that neither the options nor a stored run name."""
    if stored:
        return InputError(f"this run has not recorded where its data is; give {option} again")
    return InputError(f"{option} is needed, unless --resume goes on with a run")


@contextmanager
def telling_how_to_resume(folder: "RunFolder") -> Iterator[None]:
    """Logs the command that goes on, if the block is interrupted and has left a checkpoint."""
    try:
        yield
    except KeyboardInterrupt:
        if folder.has_checkpoint():
            out = shlex.quote(str(folder.out))
            log.info("To go on from the last checkpoint: reid-sparse %s --resume --out %s", folder.command, out)
        raise
