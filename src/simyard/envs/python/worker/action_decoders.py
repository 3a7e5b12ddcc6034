"""Converts a batch's action columns to the elements of an agent's action space."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import spaces
from .buffers import ACTION_PREFIX
from .layout import ACTION, format_name, list_head_names
from .spaces import ArraySpace

if TYPE_CHECKING:
    from .spaces import Array, KeyPath, SpaceTree


def create_action_decoder(
    space: SpaceTree, columns: Mapping[str, Array], agent_index: int, path: KeyPath = ()
) -> Callable[[], Sequence[Any]]:
    """Return a function that returns one agent's current action in every env.

    The actions are copies, since an env may keep or modify them.
    """
    if isinstance(space, ArraySpace):
        return _create_leaf_decoder(space, columns, agent_index, path)  # type: ignore[return-value]
    keys = list(space) if isinstance(space, dict) else list(range(len(space)))
    decoders = [
        create_action_decoder(space[key], columns, agent_index, (*path, key))  # type: ignore[index]
        for key in keys
    ]

    def decode_actions() -> Sequence[Any]:
        rows = zip(*(decode() for decode in decoders)) if keys else [()] * len(columns["reward"])
        return [dict(zip(keys, row)) for row in rows] if isinstance(space, dict) else list(rows)

    return decode_actions


def _create_leaf_decoder(
    leaf: ArraySpace, columns: Mapping[str, Array], agent_index: int, path: KeyPath
) -> Callable[[], Array]:
    dtype = leaf.dtype
    if dtype.kind == "f":
        column = columns[ACTION_PREFIX + format_name(path, ACTION)]
        controls = column[(slice(None), *spaces.get_agent_slice(agent_index, leaf))]
        return lambda: controls.astype(dtype)
    choices = [
        columns[ACTION_PREFIX + head][:, agent_index] for head in list_head_names(path, leaf)
    ]
    if not leaf.low.ndim and leaf.low == 0:
        return lambda: choices[0].astype(dtype)
    shape = (-1, *leaf.low.shape)
    return lambda: (np.stack(choices, axis=-1).reshape(shape) + leaf.low).astype(dtype)
