"""Converts an env's specs and arrays to the spaces and values of Gymnasium and PettingZoo."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from simyard.adapters.actions import convert_action, sample_legal_actions
from simyard.errors import ActionError
from simyard.specs import Array, EnvSpec, Field

MAX_DISCRETE_SIZE = 2**31


def create_field_space(field: Field, agent: int = 0) -> spaces.Space[Any]:
    """Return the space of `field` for `agent`: Discrete if a bounded scalar integer, or a Box."""
    low, high = (np.asarray(bound[agent] if field.per_agent else bound) for bound in field.bounds)
    if not low.ndim and field.dtype == np.int64 and 0 <= int(high) - int(low) < MAX_DISCRETE_SIZE:
        return spaces.Discrete(int(high - low + 1), start=int(low))
    return spaces.Box(low, high, low.shape, field.dtype.type)


def combine_spaces(subspaces: Mapping[str, spaces.Space[Any]]) -> spaces.Space[Any]:
    """Return the only space in `subspaces`, or a Dict space if there are several."""
    return next(iter(subspaces.values())) if len(subspaces) == 1 else spaces.Dict(dict(subspaces))


def unwrap_single(values: Mapping[str, Any]) -> Any:
    """Return the only entry of `values`, or else a dict, to match `combine_spaces`."""
    return next(iter(values.values())) if len(values) == 1 else dict(values)


def split_rows(columns: Mapping[str, Iterable[Any]]) -> Iterable[Any]:
    """Transpose `columns` into rows, each in the form that `unwrap_single` returns."""
    if len(columns) == 1:
        return next(iter(columns.values()))
    first_name, *other_names = columns
    rows = [{first_name: value} for value in columns[first_name]]
    for name in other_names:  # faster than a call of `dict` and `zip` for each row
        for row, value in zip(rows, columns[name], strict=False):  # exhausting an array is slow
            row[name] = value
    return rows


class _MaskedSampling:
    """Restricts `sample` to `action_mask`, unless the caller passes a mask or probabilities."""

    action_mask: Array | None = None
    np_random: np.random.Generator

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        """Draw a random action, which is legal unless an argument overrides `action_mask`."""
        has_override = mask is not None or probability is not None
        if not has_override and self.action_mask is not None and not self.action_mask.all():
            return sample_legal_actions(self.np_random, self.action_mask)
        return super().sample(mask, probability)  # type: ignore[misc]


class MaskedDiscrete(_MaskedSampling, spaces.Discrete[np.int64]):
    """One agent's discrete head, which samples legal actions."""


class MaskedMultiDiscrete(_MaskedSampling, spaces.MultiDiscrete):
    """A discrete head for each env of a batch, which samples legal actions."""


def create_head_spaces(spec: EnvSpec, agent: int = 0) -> dict[str, Any]:
    """Return each head's space for `agent`: MaskedDiscrete, or a Box for a continuous head."""
    controls = {control.name: create_field_space(control, agent) for control in spec.controls}
    return {head: MaskedDiscrete(count) for head, count in spec.heads.items()} | controls


def create_batched_head_spaces(spec: EnvSpec, num_envs: int) -> dict[str, Any]:
    """Return each head's space for `num_envs` single-agent envs."""
    choices = {
        head: MaskedMultiDiscrete(np.full(num_envs, count)) for head, count in spec.heads.items()
    }
    return choices | {
        control.name: batch_space(create_field_space(control), num_envs)
        for control in spec.controls
    }


def to_action_dict(spec: EnvSpec, value: Any) -> Mapping[str, Any]:
    """Return the action `value` as a mapping by head. This is the inverse of `unwrap_single`."""
    names = spec.action_names
    if len(names) == 1:
        return dict.fromkeys(names, value)
    if not isinstance(value, Mapping) or value.keys() != set(names):
        raise ActionError(f"an action must be a dict with the heads {list(names)}")
    return value


def split_action(
    spec: EnvSpec, heads: Mapping[str, Any], action: Any, name: str
) -> dict[str, Array]:
    """Split `action` into an array for each of `heads`, and check it against that space's shape.

    An ActionError refers to the action as `name`.
    """
    return {
        head: convert_action(value, heads[head].shape, f"{name} for the head {head!r}")
        for head, value in to_action_dict(spec, action).items()
    }


def select_masks(masks: Mapping[str, Array], index: Any) -> dict[str, Array]:
    """Return each head's `mask[index]` as int8, the type that `Space.sample` takes."""
    return {head: mask[index].astype(np.int8) for head, mask in masks.items()}


def publish_masks(heads: Mapping[str, Any], masks: Mapping[str, Array]) -> dict[str, Any]:
    """Restrict the sampling of `heads` to `masks`, and return the masks as an `info` dict."""
    for head, mask in masks.items():
        heads[head].action_mask = mask
    return {"action_mask": unwrap_single(masks)} if masks else {}
