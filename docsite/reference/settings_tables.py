"""Tables of the keys, defaults, valid values and help texts of a Settings class."""

import json
from collections.abc import Collection, Iterator
from typing import Annotated, Any, get_args

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from docsite.reference.markup import escape_text, format_code, format_code_list, format_table

_TYPE_NAMES = {"integer": "an integer", "number": "a number"}
_BOUND_FORMATS = {
    "minimum": "≥ {}",
    "exclusiveMinimum": "> {}",
    "maximum": "≤ {}",
    "exclusiveMaximum": "&lt; {}",
}


def format_settings_table(
    settings_class: type[BaseModel], prefix: str = "", excluded_names: Collection[str] = ()
) -> str:
    """Return a table of the fields of `settings_class`, whose keys start with `prefix`.

    The fields of a nested class follow with dotted keys. Raises ValueError if a field has no help.
    """
    rows = _iter_rows(settings_class, prefix, excluded_names)
    return format_table(("Key", "Default", "Description"), rows)


def find_nested_class(annotation: object) -> type[BaseModel] | None:
    """Return the settings class that `annotation` is or contains, if there is one."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(find_nested_class, get_args(annotation))), None)


def _iter_rows(
    settings_class: type[BaseModel], prefix: str, excluded_names: Collection[str] = ()
) -> Iterator[tuple[str, str, str]]:
    for name, field in settings_class.model_fields.items():
        if name in excluded_names:
            continue
        if isinstance(field.default, BaseModel):
            yield from _iter_rows(type(field.default), f"{prefix}{name}.")
            continue
        if not field.description:
            raise ValueError(f"{settings_class.__name__}.{name} has no docstring")
        description = escape_text(field.description)
        if not find_nested_class(field.annotation):
            values = _describe_values(TypeAdapter(Annotated[field.annotation, field]).json_schema())
            description += f" *Values:* {values}." if values else ""
        yield format_code(prefix + name), _format_default(field), description


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    return "unset" if default is None else format_code(json.dumps(default))


def _describe_values(schema: dict[str, Any]) -> str:
    """Describe the choices or the bounds in a JSON schema. Return "" if it has neither."""
    if "anyOf" in schema:
        return " or ".join(filter(None, map(_describe_values, schema["anyOf"])))
    if "enum" in schema:
        return format_code_list(map(str, schema["enum"]))
    if schema.get("type") == "array":
        choices = schema.get("items", {}).get("enum")
        return f"a list of {format_code_list(choices)}" if choices else ""
    bounds = {key: _format_number(schema[key]) for key in _BOUND_FORMATS if key in schema}
    if bounds.keys() == {"minimum", "maximum"}:
        return f"{_TYPE_NAMES[schema['type']]} from {bounds['minimum']} to {bounds['maximum']}"
    if bounds:
        conditions = (_BOUND_FORMATS[key].format(bound) for key, bound in bounds.items())
        return f"{_TYPE_NAMES[schema['type']]} {' and '.join(conditions)}"
    return ""


def _format_number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) else f"{value:g}"
