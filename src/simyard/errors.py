"""The exceptions that simyard raises. Each message states the problem and the valid values."""

import difflib
from collections.abc import Iterable


class SimyardError(Exception):
    """The base of all of simyard's errors."""


class OptionError(SimyardError, ValueError):
    """An unknown or unsuitable env, option, recipe or setting."""


class UnknownOptionError(OptionError, TypeError):
    """The keyword `option_name` is not an env option. It is a TypeError, as for any keyword."""

    def __init__(self, message: str, option_name: str = "") -> None:
        super().__init__(message)
        self.option_name = option_name


class PluginError(OptionError):
    """A plug-in that is missing, fails to load, raises, or breaks its contract."""


class ActionError(SimyardError, ValueError):
    """Actions of the wrong shape, type or range, or masked ones. No env has advanced."""


class SnapshotError(SimyardError, ValueError):
    """A snapshot that is damaged, or is from other rules. No env has changed."""


class UsageError(SimyardError):
    """A call that is out of order, such as a step before the first reset."""


class LimitError(SimyardError):
    """A request that exceeds a configured limit."""


class NotFoundError(SimyardError):
    """A run, checkpoint, job or pool that does not exist."""


class StoreError(SimyardError):
    """A stored file that is damaged or has a newer format, or a path that cannot be written."""


class ServiceError(SimyardError):
    """A service that cannot be started, or that failed."""


class UnreachableError(ServiceError):
    """A service that does not respond at its address. A retry may succeed."""


class StoreUnreachableError(StoreError, UnreachableError):
    """A run store that does not respond. A retry may succeed."""


class EnvLostError(ServiceError):
    """A remote env that crashed or cannot be restored. The caller must create a new env."""


class AccessError(ServiceError):
    """A missing or wrong token."""


class TrainingError(SimyardError):
    """A failure after which training cannot continue."""


def format_unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """Return the error message for a `name` that is not in `known`, with the closest match."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name).lower(), choices, n=1)
    if nearest:
        return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {kind} {name!r}; choose from: {', '.join(choices) or 'none'}"
