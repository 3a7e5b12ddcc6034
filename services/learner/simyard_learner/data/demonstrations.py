"""State-action pairs for behavior cloning, recorded from a script or read from a CSV file."""

import math
from typing import NamedTuple

import numpy as np

from simyard import simulators
from simyard.envs.base import PoolOptions
from simyard.envs.local import LocalEnv
from simyard.errors import OptionError
from simyard.specs import Array, EnvSpec, Field
from simyard.store import StorePath
from simyard_learner.data.demonstration_csv import RowLayout, read_table

PAIRS_PER_SLOT = 1000  # long enough that a script's pairs cover whole episodes
FIRST_SLOT = 1 << 39  # between the slot ranges of training and of evaluation


class Demonstrations(NamedTuple):
    """A data set of states, with the action that was taken in each."""

    obs: dict[str, Array]  # [pairs, ...], as in a `Step`
    masks: Array  # [pairs, 1, actions]
    actions: Array  # [pairs]


def record_demonstrations(spec: EnvSpec, script: str, pair_count: int, seed: int) -> Demonstrations:
    """Run `script`, and record `pair_count` states that have more than one legal action."""
    make_actor, script_options = simulators.get_script(spec.env_id, script)
    slots = np.arange(math.ceil(pair_count / PAIRS_PER_SLOT))
    pool_options = PoolOptions(num_envs=len(slots), seed=seed, first_slot=FIRST_SLOT)
    batches = []
    recorded_count = 0
    with LocalEnv(spec.env_id, {**spec.options, **script_options}, pool_options) as env:
        actor = make_actor(env.spec, len(slots))
        step = env.reset()
        while recorded_count < pair_count:
            (actions,) = actor.act(step, slots)
            has_choice = step.mask[:, 0].sum(axis=1) > 1
            columns = [*(step.obs[name] for name in spec.obs), step.mask, actions[:, 0]]
            batches.append([column[has_choice] for column in columns])
            recorded_count += has_choice.sum()
            step = env.step(actions)
    *obs, masks, recorded_actions = (
        np.concatenate(column)[:pair_count] for column in zip(*batches, strict=True)
    )
    return Demonstrations(dict(zip(spec.obs, obs, strict=True)), masks, recorded_actions)


def read_demonstrations(spec: EnvSpec, path: StorePath) -> Demonstrations:
    """Read a CSV file whose rows hold the observations, the action and, optionally, a 0/1 mask.

    Raises OptionError that names the row and the column of an invalid value.
    """
    (action_count,) = spec.heads.values()
    obs_sizes = [math.prod(field.shape) for field in spec.obs.values()]
    feature_count = sum(obs_sizes)
    variant = simulators.parse_env_id(spec.env_id)[1]
    feature_names = simulators.get_simulator(spec.env_id).get_feature_names(variant)
    if len(feature_names) != feature_count:
        feature_names = ()
    layout = RowLayout(feature_count, action_count, feature_names)
    table, row_numbers, column_numbers = read_table(path, layout)

    def reject_cells(is_invalid: Array, first_column: int, reason: str) -> None:
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0] + (0, first_column)
            location = f"{path}, row {row_numbers[row]}, column {column_numbers[column]}"
            raise OptionError(f"{location}: {table[row, column]:g} {reason}")

    reject_cells(~(np.abs(table) <= np.finfo(np.float32).max), 0, "is not a finite number")
    obs = {}
    start_column = 0
    for (name, field), size in zip(spec.obs.items(), obs_sizes, strict=True):
        values = table[:, start_column : start_column + size]
        reason = f"cannot be in the observation {name!r}"
        reject_cells(_find_invalid_values(values, field), start_column, reason)
        obs[name] = values.astype(field.dtype).reshape(-1, *field.shape)
        start_column += size

    action_column, mask_column = feature_count, feature_count + 1
    action_values, mask_values = table[:, action_column:mask_column], table[:, mask_column:]
    reason = f"is not an action; they are 0 to {action_count - 1}"
    reject_cells(~np.isin(action_values, range(action_count)), action_column, reason)
    reason = "is in the mask, which takes only 0 and 1"
    reject_cells(~np.isin(mask_values, (0, 1)), mask_column, reason)
    masks = mask_values == 1 if mask_values.size else np.ones((len(table), action_count), np.bool_)
    actions = action_values.astype(np.int64)
    is_legal = np.take_along_axis(masks, actions, 1)
    reject_cells(~is_legal, action_column, "is illegal by the row's mask")
    return Demonstrations(obs, masks[:, None], actions[:, 0])


def _find_invalid_values(values: Array, field: Field) -> Array:
    """Return a mask of an integer field's values that are fractional or out of bounds.

    Integers may be used as indices. Floats are not checked, as rounding can put them out of bounds.
    """
    low, high = (bound.ravel() for bound in field.bounds)
    is_integer_field = field.dtype.kind != "f"
    is_invalid: Array = ((values < low) | (values > high) | (values % 1 != 0)) & is_integer_field
    return is_invalid
