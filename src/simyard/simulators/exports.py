"""Reads the observation columns, enums and constants that native/core/exports.hpp exports.

Each function takes a qualified C++ name, such as "delivcoal::EgoRow". None needs an env, so the
results also apply to the spec of a remote env.
"""

import re

from simyard import _native

_DEFINITIONS = _native.get_exported_definitions()
_CONSTANTS = _native.get_exported_constants()


def get_column_names(row_name: str) -> tuple[str, ...]:
    """Return the columns of the struct `row_name` in memory order, with nested rows flattened."""
    scope = row_name.rpartition("::")[0]
    column_names: list[str] = []
    for declaration in _DEFINITIONS[row_name].strip("{ ;}").split(";"):
        type_name, declarators = declaration.split(maxsplit=1)
        nested_rows = {type_name, f"{scope}::{type_name}"} & _DEFINITIONS.keys()
        for declarator in declarators.split(","):
            if nested_rows:
                column_names += get_column_names(max(nested_rows, key=len))
            else:
                column_names += _expand_declarator(declarator.strip())
    return tuple(column_names)


def get_enum_names(enum_name: str) -> tuple[str, ...]:
    """Return the enumerators of `enum_name` by value, in snake case: kCast0 is "cast_0"."""
    enumerators = _DEFINITIONS[enum_name].split(",")
    return tuple(_convert_to_snake_case(enumerator.strip()) for enumerator in enumerators)


def get_constant(constant_name: str) -> int:
    """Return the value of the constant or enumerator `constant_name`."""
    return _CONSTANTS[constant_name]


def _expand_declarator(declarator: str) -> list[str]:
    match = re.fullmatch(r"(\w+)(?:\[(\d+)\])?", declarator)
    if not match:
        raise ValueError(f"an exported column must be `name` or `name[SIZE]`, not {declarator!r}")
    name, size = match.groups()
    return [f"{name}{index}" for index in range(int(size))] if size else [name]


def _convert_to_snake_case(enumerator: str) -> str:
    if not re.fullmatch(r"k[A-Z]\w*", enumerator):
        raise ValueError(f"an exported enumerator must have the form kName, not {enumerator!r}")
    return "_".join(re.findall(r"[A-Z][a-z]*|\d+", enumerator)).lower()
