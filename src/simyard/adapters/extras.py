"""Reports a missing optional dependency by the name of the extra that installs it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str, module_name: str, unavailable_reason: str = "") -> Iterator[None]:
    """Replace a failed import's message with one line that names `extra`.

    `module_name` is the importing module. Pass `unavailable_reason` where installing the extra
    would not help: it replaces the installation advice.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        advice = (
            f"{module_name} needs the '{extra}' extra ({error.name} is missing):"
            f" run pip install '.[{extra}]' in simyard's source directory"
        )
        raise ModuleNotFoundError(unavailable_reason or advice, name=error.name) from None


def explain_missing_pettingzoo() -> str:
    """Return why PettingZoo cannot be installed on this Python, or "" if it can."""
    if sys.version_info < (3, 15):
        return ""
    return (
        "simyard.pettingzoo is unavailable because PettingZoo has no build for Python 3.15 or"
        " newer: use Python 3.14, with the 'adapters' extra"
    )
