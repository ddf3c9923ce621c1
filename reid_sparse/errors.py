class InputError(ValueError):
    """A mistake in the user's data, files or settings. The command line prints it as one line."""


class TrainingError(RuntimeError):
    """A run that cannot go on. The command line prints it as one line."""
