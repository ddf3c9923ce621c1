"""The folders in which an index keeps its work on videos that are not yet wholly indexed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reid_sparse.errors import InputError
from reid_sparse.files import locked, write_atomically
from reid_sparse.index.entries import digest_of

_FOLDER = "unfinished"
_VIDEO = "video"  # a file that holds the video's path


def _folder_of(index: Path, video: Path) -> Path:
    return index / _FOLDER / digest_of(os.fsencode(video))


@contextmanager
def working_on(index: Path, video: Path) -> Iterator[Path]:
    """Yields the video's folder, and keeps other processes out. The folder is deleted if the block ends well."""
    folder = _folder_of(index, video)
    folder.parent.mkdir(0o700, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder))
        except InputError as error:
            raise InputError(f"another process is indexing {video}; stop it, or wait until it ends") from error
        (folder / ".lock").chmod(0o600)
        write_atomically(folder / _VIDEO, os.fsencode(video), private=True)
        yield folder
        shutil.rmtree(folder)


def unfinished_videos(index: Path) -> list[Path]:
    """Returns the videos that have a folder."""
    videos = []
    for path in index.glob(f"{_FOLDER}/*/{_VIDEO}"):
        with suppress(FileNotFoundError):  # it has just been finished
            videos.append(Path(os.fsdecode(path.read_bytes())))
    return videos


def discard_work(index: Path, video: Path) -> None:
    """Deletes the video's folder, if it has one. Raises InputError while a process is at work in it."""
    if _folder_of(index, video).exists():
        with working_on(index, video):
            pass
