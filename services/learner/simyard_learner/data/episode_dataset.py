"""Reads an HDF5 dataset into memory, and validates it against the env that a policy trains on."""

import logging
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from simyard.datasets import ACTION_PREFIX, Dataset
from simyard.datasets.recording import list_fields
from simyard.envs.memory import check_memory_limit, get_host_limit
from simyard.errors import OptionError
from simyard.specs import Array, EnvSpec, Field
from simyard.store import StorePath

log = logging.getLogger(__name__)


class EpisodeData(NamedTuple):
    """The concatenated steps of whole episodes. Each array but the last starts with [steps]."""

    obs: dict[str, Array]
    masks: dict[str, Array]
    actions: dict[str, Array]
    alive: Array
    active: Array
    episode_offsets: Array  # [episodes + 1]


def read_episodes(path: StorePath, spec: EnvSpec, obs_keys: Collection[str]) -> EpisodeData:
    """Read the observations `obs_keys`, the masks and the actions of the dataset at `path`.

    Raises OptionError if the dataset does not fit the env in `spec`, or holds an invalid value.
    """
    names = {
        "obs": {key: f"obs/{key}" for key in obs_keys},
        "masks": {head: f"mask/{head}" for head in spec.heads},
        "actions": {head: ACTION_PREFIX + head for head in spec.action_names},
        "flags": {"alive": "alive", "active": "active"},
    }
    all_fields = {field.name: field for field in list_fields(spec)}
    fields = [all_fields[name] for group in names.values() for name in group.values()]
    with Dataset(path) as dataset:
        _check_env(dataset, spec)
        for field in fields:
            _check_layout(dataset, field, spec)
        row_bytes = sum(
            math.prod(each.shape) * dataset.layouts[each.name][0].itemsize for each in fields
        )
        check_memory_limit(
            row_bytes * dataset.step_count,
            get_host_limit(),
            f"{path} would take",
            "record fewer episodes",
        )
        arrays = {field.name: _read_field(dataset, field) for field in fields}
        offsets = dataset.episode_offsets.astype(np.int64)
    obs, masks, actions, flags = (
        {key: arrays[name] for key, name in group.items()} for group in names.values()
    )
    data = EpisodeData(obs, masks, actions, flags["alive"], flags["active"], offsets)
    _check_actions(data, path)
    return data


def _check_env(dataset: Dataset, spec: EnvSpec) -> None:
    if dataset.env != spec.env_id:
        raise OptionError(
            f"{dataset.path} was recorded on {dataset.env!s:.80}, but the recipe's env is"
            f" {spec.env_id}; select the dataset's with --env"
        )
    if dataset.env_version != spec.version:
        log.warning(
            "%s was recorded under version %d of the rules of %s, which are now at version %d",
            *(dataset.path, dataset.env_version, spec.env_id, spec.version),
        )


def _check_layout(dataset: Dataset, field: Field, spec: EnvSpec) -> None:
    dtype, shape = dataset.layouts.get(field.name, (None, None))
    if dtype is None:
        problem = f"it has no array {field.name!r}"
    elif shape != field.shape or not np.can_cast(dtype, field.dtype, "same_kind"):
        problem = (
            f"a row of its array {field.name!r} is {dtype} {list(shape or ())},"
            f" not {field.dtype} {list(field.shape)}"
        )
    else:
        return
    recorded = dataset.env_options
    differences = [
        f"{name}={recorded[name]!r:.40} and not {value!r:.40}"
        for name, value in spec.options.items()
        if recorded.get(name, value) != value
    ]
    hint = f". It was recorded with {'; '.join(differences)}" if differences else ""
    raise OptionError(f"{dataset.path} does not fit {spec.env_id}: {problem}{hint}")


def _read_field(dataset: Dataset, field: Field) -> Array:
    array = dataset.read_array(field.name).astype(field.dtype, copy=False)
    if not array.size or field.dtype.kind == "b":
        return array
    # Integers may be used as indices. Rounding can put floats out of their bounds.
    limit = np.finfo(field.dtype).max if field.dtype.kind == "f" else None
    low, high = (field.low, field.high) if limit is None else (-limit, limit)
    if not low <= array.min() <= array.max() <= high:
        index = tuple(np.argwhere(~((low <= array) & (array <= high)))[0])
        raise OptionError(
            f"{dataset.path}: row {index[0]} of the array {field.name!r} has the invalid value"
            f" {array[index]}"
        )
    return array


def _check_actions(data: EpisodeData, path: StorePath) -> None:
    is_deciding = data.alive & data.active
    if not is_deciding.any():
        raise OptionError(f"{path} has no step in which an agent is alive and active")
    for head, mask in data.masks.items():
        actions = data.actions[head]
        indices = actions.clip(0, mask.shape[-1] - 1)
        is_legal = np.take_along_axis(mask, indices[..., None], -1)[..., 0]
        is_invalid = (indices != actions) | (is_deciding & ~is_legal)
        if is_invalid.any():
            row, agent = np.argwhere(is_invalid)[0]
            raise OptionError(
                f"{path}: row {row} of the array {ACTION_PREFIX + head!r} gives agent {agent} the"
                f" action {actions[row, agent]}, which its mask does not allow"
            )
