"""Limits on the nested tables and lists that hold settings, whatever their source."""

import datetime
from collections.abc import Mapping

from simyard.errors import OptionError

MAX_DEPTH = 32
MAX_INTEGER_BITS = 128


def check_plain_data(values: object, source: str) -> None:
    """Raise OptionError if `values` is nested too deeply, or holds a date or a huge integer.

    Values that pass can be copied, printed and written as JSON. The message names `source` and
    the key.
    """
    _check_value(values, source, ())


def _check_value(value: object, source: str, path: tuple[object, ...]) -> None:
    if isinstance(value, float | str):  # the common case, which skips the slower tests below
        return
    if isinstance(value, int):
        if value.bit_length() > MAX_INTEGER_BITS:
            problem = f"the integer is larger than the limit of {MAX_INTEGER_BITS} bits"
            raise _create_error(source, path, problem)
    elif isinstance(value, datetime.date | datetime.time):
        problem = f"no setting takes a date or a time; put {value} in quotes to make it text"
        raise _create_error(source, path, problem)
    elif isinstance(value, list | tuple | Mapping):
        if len(path) >= MAX_DEPTH:
            problem = f"the value is nested deeper than the limit of {MAX_DEPTH} levels"
            raise _create_error(source, path[:1], problem)
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check_value(item, source, (*path, key))


def _create_error(source: str, path: tuple[object, ...], problem: str) -> OptionError:
    key = ".".join(map(str, path))
    return OptionError(": ".join(filter(None, (source, key[:200], problem))))
