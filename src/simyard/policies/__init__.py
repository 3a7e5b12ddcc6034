"""Networks that choose actions. Each kind registers its settings class in POLICIES."""

from collections.abc import Mapping
from typing import Any

from simyard.config.settings import Settings
from simyard.errors import OptionError
from simyard.policies.base import (
    POLICIES,
    HiddenState,
    Policy,
    PolicyInput,
    PolicyOutput,
    PolicySettings,
)

__all__ = [
    "POLICIES",
    "HiddenState",
    "Policy",
    "PolicyInput",
    "PolicyOutput",
    "PolicySettings",
    "parse_policy",
    "split_eval_overrides",
]


def parse_policy(values: Mapping[str, Any]) -> PolicySettings:
    """Parse a recipe's `policy` table with the settings class that its `kind` names."""
    return POLICIES.get_entry(values.get("kind")).parse(values, "")


def split_eval_overrides(kind: str, values: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """Split `values` into the evaluation overrides of policy `kind` and the env options.

    Raises OptionError if a key is an override that only another kind of policy accepts.
    """
    override_type = POLICIES.get_entry(kind).EVAL_OVERRIDES
    for other_kind, settings in POLICIES.items():
        unsupported_keys = settings.EVAL_OVERRIDES.model_fields.keys() - set(
            override_type.model_fields
        )
        invalid_keys = values.keys() & unsupported_keys
        if invalid_keys:
            raise OptionError(
                f"{min(invalid_keys)} is for a policy of kind {other_kind}; this one is {kind}"
            )
    overrides = {key: value for key, value in values.items() if key in override_type.model_fields}
    env_options = {key: value for key, value in values.items() if key not in overrides}
    return override_type.parse(overrides, f"policy {kind}"), env_options
