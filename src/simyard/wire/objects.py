"""Options and recipes are sent as JSON objects, so that a new setting needs no proto change."""

import json
from typing import Any

import numpy as np

from simyard.config.plain_data import check_plain_data
from simyard.errors import OptionError

MAX_JSON_BYTES = 1 << 20


def write_object(values: object, label: str) -> str:
    """Serialize `values` as JSON. `label` names them in error messages."""

    def convert_numpy_value(value: object) -> object:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        raise OptionError(f"{label} cannot hold a {type(value).__name__}")

    check_plain_data(values, label)
    try:
        return json.dumps(values, default=convert_numpy_value)
    except TypeError as error:  # a key that is not a string or a number
        raise OptionError(f"{label} cannot be written as JSON: {error}") from None


def read_object(text: str, label: str) -> dict[str, Any]:
    """Parse an untrusted JSON object. Empty `text` gives {}; `label` names it in errors."""
    if len(text) > MAX_JSON_BYTES:
        raise OptionError(f"{label} is longer than the limit of {MAX_JSON_BYTES:,} bytes")
    try:
        values = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{label} is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise OptionError(f"{label} must be a JSON object")
    check_plain_data(values, label)
    return values
