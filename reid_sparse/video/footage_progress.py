"""Shows the hours of footage that are done and the time that is left: as a bar on a terminal, and else in the log."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from reid_sparse.data.fingerprints import Stamp
from reid_sparse.data.footage import frame_files
from reid_sparse.tracking import Footage

log = logging.getLogger(__name__)

_FIRST_LINE_SECONDS = 5
_LINE_SECONDS = 60


def bytes_of(path: Path, stamp: Stamp) -> int:
    """Returns the size of a video; or that of a folder of frames, if each is as large as the middle one."""
    size, *_ = stamp  # of a folder, in frames
    with suppress(OSError):  # it is reported at its turn
        if path.is_dir() and (frames := frame_files(path)):
            return size * frames[len(frames) // 2].stat().st_size
    return size


class FootageProgress:
    """Counts the work on videos that have these stamps. The length of those not yet opened is judged by their bytes."""

    def __init__(self, stamps: Mapping[Path, Stamp]) -> None:
        self._waiting = {path: bytes_of(path, stamp) for path, stamp in stamps.items()}
        self._waiting_bytes = sum(self._waiting.values())
        self._opened_bytes = 0
        self._opened_seconds = 0.0  # of footage
        self._done_seconds = 0.0
        self._left_in_video_seconds = 0.0
        self._began = time.monotonic()
        self._next_line: float | None = None  # it counts from the first frame, since workers take a while to start
        self._bar = tqdm(total=1, bar_format="{desc} |{bar}|", disable=None, delay=1)

    def skip(self, path: Path) -> None:
        """Takes a video off the list, if it is still there."""
        self._waiting_bytes -= self._waiting.pop(path, 0)

    def counter(self, footage: Footage, frames_done: int) -> Callable[[int], None]:
        """Returns what to call with the number of each further frame of this video."""
        self._opened_bytes += self._waiting.get(footage.path, 0)
        self._opened_seconds += footage.seconds
        self.skip(footage.path)

        def left_after(number: int) -> float:
            return footage.seconds - float(footage.times[number]) if number < footage.frame_count else 0

        def count(number: int) -> None:
            self._done_seconds += self._left_in_video_seconds - left_after(number)
            self._left_in_video_seconds = left_after(number)
            self._show()

        self._left_in_video_seconds = left_after(frames_done)
        return count

    def _status(self) -> tuple[str, float]:
        """Returns a sentence on the progress, and the share that is done."""
        left = self._left_in_video_seconds + self._waiting_bytes * self._opened_seconds / max(1, self._opened_bytes)
        done = max(self._done_seconds, 1e-9)
        time_left = tqdm.format_interval((time.monotonic() - self._began) * left / done)
        total = done + left
        return f"{done / 3600:.2f} of {total / 3600:.2f} hours of footage done, {time_left} left", done / total

    def _show(self) -> None:
        self._next_line = self._next_line or time.monotonic() + _FIRST_LINE_SECONDS
        if not self._bar.disable:
            text, share = self._status()
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(share - self._bar.n)
        elif time.monotonic() >= self._next_line:
            text, _ = self._status()
            log.info("%s.", text)
            self._next_line = time.monotonic() + _LINE_SECONDS

    def close(self) -> None:
        self._bar.close()
        if self._done_seconds:
            taken = tqdm.format_interval(time.monotonic() - self._began)
            log.info("%.2f hours of footage were read in %s.", self._done_seconds / 3600, taken)
