"""Builds a Python env's EnvSpec from what a shard reports about it."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from simyard.envs.python.definitions import EnvDefinition
from simyard.envs.python.local_shard import LocalShard
from simyard.envs.python.worker_process import WorkerProcess
from simyard.specs import EnvSpec, Field

MAX_CACHED_PROBES = 256

_probe_results: dict[str, dict[str, Any]] = {}


def probe_env(
    shard: LocalShard | WorkerProcess, definition: EnvDefinition
) -> tuple[dict[str, Any], float]:
    """Return the `info` keys of a trial episode, and the seconds that one env's step takes.

    The result is cached, since building a spec and opening each pool would all repeat the episode.
    """
    shard.send({"method": "describe", "info_metrics": {}})
    version = shard.receive().header["version"]
    key = json.dumps([definition.env_id, version, definition.max_steps, definition.masks])
    result = _probe_results.get(key)
    if result is None:
        shard.send({"method": "probe"})
        result = shard.receive().header
        if len(_probe_results) >= MAX_CACHED_PROBES:
            _probe_results.clear()
        _probe_results[key] = result
    return dict(result["info_metrics"]), result["step_seconds"]


def build_spec(
    definition: EnvDefinition, info_metrics: Mapping[str, str], description: Mapping[str, Any]
) -> EnvSpec:
    """Build the spec. Its options hold `info_metrics`, so they reproduce the same fields."""
    options = dict(definition.options)
    if "info_metrics" in options:
        options["info_metrics"] = dict(info_metrics)
    return EnvSpec(
        definition.env_id,
        description["version"],
        options,
        tuple(map(_parse_field, description["fields"])),
        tuple(map(_parse_field, description["controls"])),
        tuple(description["agents"]),
        rewards_dead_agents=False,  # PettingZoo removes an agent whose episode has ended
    )


def _parse_field(description: Mapping[str, Any]) -> Field:
    lows, highs = description["lows"], description["highs"]
    return Field(
        description["name"],
        np.dtype(description["dtype"]),
        tuple(description["shape"]),
        min(lows),
        max(highs),
        description["per_agent"],
        tuple(lows) if len(lows) > 1 else (),
        tuple(highs) if len(highs) > 1 else (),
    )
