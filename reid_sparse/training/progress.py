"""The progress bar of training."""

import sys

from tqdm import tqdm


def progress_bar(total: int, done: int = 0, shown: bool = True) -> tqdm:
    """With an ETA. Into a file it writes twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        total=total, initial=done, unit="step", smoothing=0.02, mininterval=interval, maxinterval=60, disable=not shown
    )
