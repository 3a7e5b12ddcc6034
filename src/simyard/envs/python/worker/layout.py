"""Maps an env's spaces to simyard's fields."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import spaces
from .adapters import TERMINATED, TRUNCATED, EnvAdapter
from .spaces import ArraySpace

if TYPE_CHECKING:
    from .spaces import Array, KeyPath, SpaceTree

OBSERVATION, STATE, ACTION = "observation", "state", "action"  # for spaces without keys
AGENT_TERMINATED, AGENT_TRUNCATED = "agent_flags/terminated", "agent_flags/truncated"
MAX_CHOICES = 1 << 20


class FieldLayout:
    """The fields of an env. Each is a JSON-serializable dict that describes one env's row."""

    def __init__(self, adapter: EnvAdapter, info_dtypes: Mapping[str, str]) -> None:
        """`info_dtypes` holds the dtype of each episode metric that comes from `info`."""
        self.agents = adapter.agents
        self.action_spaces = adapter.action_spaces
        self.observation_leaves = [
            _flatten_space(space, OBSERVATION) for space in adapter.observation_spaces
        ]
        self.state_leaves = (
            _flatten_space({STATE: adapter.state_space}, STATE) if adapter.state_space else {}
        )
        obs_spaces = {
            name: self._build_observation_space(name)
            for name in _collect_names(self.observation_leaves)
        }
        duplicate_names = obs_spaces.keys() & self.state_leaves.keys()
        if duplicate_names:
            raise TypeError(
                f"{min(duplicate_names)!r} is in both obs and state; add it to `ignore`"
            )
        per_agent_names = set(obs_spaces)
        obs_spaces.update((name, leaf) for name, (_, leaf) in self.state_leaves.items())

        heads, controls = zip(*map(_split_action_space, adapter.action_spaces))
        self.choice_counts = {
            name: [agent_heads.get(name, 1) for agent_heads in heads]
            for name in _collect_names(heads)
        }
        self.control_spaces = {
            name: spaces.stack_spaces(
                name, [agent_controls.get(name) for agent_controls in controls]
            )
            for name in _collect_names(controls)
        }
        if not (self.choice_counts or self.control_spaces):
            raise TypeError("the action space is empty")
        agent_count = len(adapter.agents)
        step_fields = [
            *(
                _describe_field(f"obs/{name}", leaf, name in per_agent_names)
                for name, leaf in obs_spaces.items()
            ),
            *(
                _describe_unbounded_field(f"mask/{head}", "bool", agent_count, max(counts))
                for head, counts in self.choice_counts.items()
            ),
            _describe_unbounded_field("reward", "float32", agent_count),
            *(_describe_unbounded_field(name, "bool", agent_count) for name in ("alive", "active")),
            _describe_unbounded_field("elapsed", "float32"),
            *(_describe_unbounded_field(name, "bool") for name in (TERMINATED, TRUNCATED)),
        ]
        if adapter.has_agent_flags:
            step_fields += [
                _describe_unbounded_field(name, "bool", agent_count)
                for name in (AGENT_TERMINATED, AGENT_TRUNCATED)
            ]
        metric_dtypes = {**dict.fromkeys(adapter.episode_metrics, "bool"), **info_dtypes}
        final_fields = [
            *(
                _describe_field(f"final_obs/{name}", leaf, name in per_agent_names)
                for name, leaf in obs_spaces.items()
            ),
            _describe_unbounded_field("episodes/return", "float64"),
            _describe_unbounded_field("episodes/length", "int64"),
            *(
                _describe_unbounded_field(f"episodes/{name}", dtype)
                for name, dtype in metric_dtypes.items()
            ),
            *(
                _describe_unbounded_field(f"final_mask/{head}", "bool", agent_count, max(counts))
                for head, counts in self.choice_counts.items()
            ),
            *(
                _describe_unbounded_field(name, "bool", agent_count)
                for name in ("final_alive", "final_active")
            ),
        ]
        self.fields = [*step_fields, *final_fields]
        self.controls = [
            _describe_field(name, leaf, True) for name, leaf in self.control_spaces.items()
        ]
        self.actions = [
            *(_describe_unbounded_field(name, "int32", agent_count) for name in self.choice_counts),
            *self.controls,
        ]

    def _build_observation_space(self, name: str) -> ArraySpace:
        stacked_space = spaces.stack_spaces(
            name,
            [leaves[name][1] if name in leaves else None for leaves in self.observation_leaves],
        )
        if len(self.agents) == 1:
            return stacked_space
        # The bounds must include 0, because dead agents' observations are all zeros.
        return ArraySpace(
            np.minimum(stacked_space.low, 0), np.maximum(stacked_space.high, 0), stacked_space.dtype
        )


def format_name(path: KeyPath, default_name: str) -> str:
    """Join the keys of `path` with dots. An empty path is `default_name`."""
    return ".".join(map(str, path)) or default_name


def _flatten_space(root: SpaceTree, default_name: str) -> dict[str, tuple[KeyPath, ArraySpace]]:
    """Return the key path and space of each leaf of `root`, by dotted name."""
    return {
        format_name(path, default_name): (path, leaf) for path, leaf in spaces.iterate_leaves(root)
    }


def _collect_names(tables: Iterable[Iterable[str]]) -> list[str]:
    """Return the distinct names in `tables`, in order of first appearance."""
    return list(dict.fromkeys(name for table in tables for name in table))


def list_head_names(path: KeyPath, leaf: ArraySpace) -> list[str]:
    """List one action head name for each integer in `leaf`."""
    name = format_name(path, ACTION)
    return [f"{name}.{index}" for index in range(leaf.low.size)] if leaf.low.ndim else [name]


def _split_action_space(root: SpaceTree) -> tuple[dict[str, int], dict[str, ArraySpace]]:
    """Split one agent's action space into choice counts by head, and continuous controls."""
    heads: dict[str, int] = {}
    controls = {}
    for name, (path, leaf) in _flatten_space(root, ACTION).items():
        if leaf.dtype.kind == "f":
            controls[name] = leaf
            continue
        counts = (leaf.high - leaf.low + 1).ravel()
        if counts.sum() > MAX_CHOICES:
            raise TypeError(f"{name!r} has more choices than the limit of {MAX_CHOICES:,}")
        heads.update(zip(list_head_names(path, leaf), map(int, counts)))
    return heads, controls


def _describe_field(name: str, leaf: ArraySpace, per_agent: bool) -> dict[str, Any]:
    return {
        **_describe_unbounded_field(name, spaces.get_wire_dtype(leaf.dtype), *leaf.low.shape),
        "per_agent": per_agent,
        "lows": _list_bounds(leaf.low),
        "highs": _list_bounds(leaf.high),
    }


def _describe_unbounded_field(name: str, dtype: str, *shape: int) -> dict[str, Any]:
    unbounded = {"lows": [-math.inf], "highs": [math.inf]}
    return {"name": name, "dtype": dtype, "shape": shape, "per_agent": bool(shape), **unbounded}


def _list_bounds(bounds: Array) -> Sequence[float]:
    """Return one bound if all elements of `bounds` are equal, otherwise one per element."""
    values: list[float] = spaces.compress_bounds(bounds).ravel().tolist()
    return values or [0.0]
