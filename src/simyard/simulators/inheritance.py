"""The options that a trained policy carries over to another variant or to other options."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from simyard.simulators.base import EnvOptions

VARIANT_SPECIFIC = object()
"""Marks an option that only one variant accepts, as in `Annotated[Map, VARIANT_SPECIFIC]`."""


@dataclass(frozen=True)
class AppliesWhen:
    """Marks an option that has an effect only while the option `name` equals `value`."""

    name: str
    value: object


def override_options(
    inherited: Mapping[str, Any], overrides: Mapping[str, Any], options_class: type[EnvOptions]
) -> dict[str, Any]:
    """Return `inherited` updated with `overrides`, without the options that those make ineffective.

    An option is replaced whole, so that another map keeps nothing of the inherited one.
    """
    options = dict(inherited)
    for name, field in options_class.model_fields.items():
        for marker in field.metadata:
            is_overridden = isinstance(marker, AppliesWhen) and marker.name in overrides
            if is_overridden and overrides[marker.name] != marker.value:
                options.pop(name, None)
    return options | dict(overrides)


def select_shared_options(
    options: Mapping[str, Any], source: type[EnvOptions], destination: type[EnvOptions]
) -> dict[str, Any]:
    """Return the `options` of one variant that have the same meaning in another.

    These are the fields that the nearest common base of the two option classes declares, except
    for those marked VARIANT_SPECIFIC.
    """
    common_base = next(
        base
        for base in source.__mro__
        if issubclass(base, EnvOptions) and issubclass(destination, base)
    )
    fields = common_base.model_fields
    return {
        name: value
        for name, value in options.items()
        if name in fields and VARIANT_SPECIFIC not in fields[name].metadata
    }
