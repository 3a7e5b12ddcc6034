"""Typed, frozen settings: the base of env options and recipes, and their one-line errors."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from annotated_types import Ge, Gt, Le, Lt, MaxLen, MinLen
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from simyard.config.plain_data import check_plain_data
from simyard.errors import OptionError, format_unknown_name

Seed = Annotated[int, Field(ge=0, lt=2**63)]

_BOUND_TYPES = (Ge, Gt, Le, Lt, MinLen, MaxLen)


class Settings(BaseModel):
    """Frozen, strictly typed settings: 2.9 and "3" are not integers. Docstrings are help text."""

    model_config = ConfigDict(
        frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    # Former keys and their new names. A former key is refused with an error that names the new one.
    RENAMED_KEYS: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Reject a field that has one kind of bound twice, since pydantic applies only the last."""
        for name, field in cls.model_fields.items():
            bounds = [item for item in field.metadata if isinstance(item, _BOUND_TYPES)]
            if len(set(map(type, bounds))) < len(bounds):
                raise TypeError(f"{cls.__name__}.{name} declares conflicting bounds: {bounds}")

    @classmethod
    def list_keys(cls) -> Collection[str]:
        """Return the keys that `parse` accepts."""
        return cls.model_fields

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: object) -> object:
        if not isinstance(values, Mapping):
            return values
        known_keys = cls.list_keys()
        for key in values:
            if key in cls.RENAMED_KEYS:
                raise ValueError(f"the key {key!r} was renamed to {cls.RENAMED_KEYS[key]!r}")
            if key not in known_keys:
                raise ValueError(format_unknown_name("key", key, known_keys))
        return {key: _normalize_number(value) for key, value in values.items()}

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        """Validate `values`. Raises OptionError that names `source` and the first invalid key."""
        check_plain_data(values, source)
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            first_error = error.errors()[0]
            key_path = ".".join(map(str, first_error["loc"]))
            if first_error["type"] == "value_error":
                problem = str(first_error["ctx"]["error"])
            elif first_error["type"] == "missing":
                problem = "it must be given"
            else:
                requirement = first_error["msg"].replace("Input should", "must")
                # An array's repr has several lines.
                actual = re.sub(r"\n\s*", " ", repr(first_error["input"]))
                problem = f"{requirement}, not {actual:.80}"
            raise OptionError(": ".join(filter(None, (source, key_path, problem)))) from None


def _normalize_number(value: object) -> object:
    """Convert a NumPy scalar to a Python one, and a whole float such as 1e6 to an integer.

    A float field accepts integers, so the conversion is valid for both field types.
    """
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**64:
        return int(value)
    return value
