"""The errors that the command line reports without a traceback."""


class InputError(ValueError):
    """A mistake in the user's data, files or settings. The command line prints it as one line."""


class MissingLabelsError(InputError):
    """A published set lacks its attribute file. Its images can be used without."""


class UnreadableFootageError(InputError):
    """A file or a folder from which no frame can be read."""


class TrainingError(RuntimeError):
    """A run that cannot go on. The command line prints it as one line."""


class SetupError(RuntimeError):
    """Kernels that are missing, stale or wrongly chosen. The command line prints it as one line."""


class Stopped(KeyboardInterrupt):
    """The process was asked to stop, by Ctrl-C or SIGTERM. `signal` is the signal's number."""

    def __init__(self, signal: int) -> None:
        self.signal = signal
