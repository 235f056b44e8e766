"""Exception types. The command line prints each as one message, without a traceback."""


class ScnnError(Exception):
    """Base class of the errors whose cause the user can remove."""


class ConfigError(ScnnError, ValueError):
    """An argument is invalid, or conflicts with another argument or with the data."""


class DataError(ScnnError, ValueError):
    """A data set cannot be read, is ambiguous, or does not match a run."""


class RunError(ScnnError):
    """A run directory or record is missing, corrupt or locked, or belongs to another run."""


class TrainingError(ScnnError):
    """Training diverged, ran out of memory or lost a worker."""


class OutputError(ScnnError):
    """A file cannot be written, or an exported model fails verification."""


class DivergenceError(TrainingError):
    """The loss or the outputs became NaN or infinite."""
