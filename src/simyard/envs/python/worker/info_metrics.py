"""Turns the scalar values in an env's `info` dicts into episode metrics.

Nothing says whether a key holds a state, such as a position, or an increment, such as a cost. A
number therefore gives two metrics: its last value, and its sum over the episode.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .log_once import log_warning_once

NUMBER, FLAG, IGNORE = "number", "flag", "ignore"
SUM_SUFFIX = "_sum"
MAX_DISCOVERED_KEYS = 32
MAX_DEPTH = 4
RESERVED_NAMES = ("return", "length")
# RecordEpisodeStatistics reports the wall time here, which no seed can reproduce.
WALL_TIME_KEY = "episode.t"


def iterate_scalars(info: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the kind (NUMBER or FLAG) of each scalar in `info`."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if not isinstance(key, str) or prefix + key == WALL_TIME_KEY:
            continue
        if isinstance(value, Mapping):
            if depth < MAX_DEPTH:
                yield from iterate_scalars(value, f"{prefix}{key}.", depth + 1)
        elif isinstance(value, (int, float, np.generic, np.ndarray)) and np.ndim(value) == 0:
            dtype_kind = np.asarray(value).dtype.kind
            if dtype_kind in "biuf":
                yield prefix + key, FLAG if dtype_kind == "b" else NUMBER


class InfoMetrics:
    """Accumulates the declared `info` keys in a list for each episode: a last value and a sum."""

    def __init__(self, kinds: Mapping[str, str], env_id: str) -> None:
        """`kinds` maps each dotted key to NUMBER, FLAG or IGNORE."""
        self._kinds, self._env_id = dict(kinds), env_id
        self._keys = [key for key, kind in kinds.items() if kind != IGNORE]
        self._offsets = [(key, 2 * index) for index, key in enumerate(self._keys)]
        self._has_nested_keys = any("." in key for key in self._keys)
        self.warns = True  # about keys that are not declared
        self.is_enabled = bool(self._keys)
        self.dtypes: dict[str, str] = {}  # by metric name
        self._value_indices: list[int] = []  # of each metric, in an episode's totals
        for key, offset in self._offsets:
            name = f"info_{key}" if key in RESERVED_NAMES else key
            self._add_metric(name, "bool" if kinds[key] == FLAG else "float64", offset)
        for key, offset in self._offsets:  # the env's own keys take precedence over these names
            if kinds[key] == NUMBER:
                self._add_metric(key + SUM_SUFFIX, "float64", offset + 1)

    def create_totals(self) -> list[float]:
        """Return the totals of an episode that has reported no key yet."""
        return [math.nan, 0.0] * len(self._keys)

    def add_info(self, totals: list[float], info: Mapping[str, Any]) -> None:
        """Update `totals` with one step's `info`."""
        if self._has_nested_keys:
            info = _flatten_info(info)
        for key, offset in self._offsets:
            if key in info:
                try:
                    totals[offset] = value = float(info[key])
                except (TypeError, ValueError):  # such as None, where the value is undefined
                    continue
                totals[offset + 1] += value

    def add_agent_infos(self, totals: list[float], infos: Sequence[Mapping[str, Any]]) -> None:
        """Update `totals` with each key's mean over the agents that report it in one step."""
        agent_totals = [self.create_totals() for _ in infos]
        for values, info in zip(agent_totals, infos):
            self.add_info(values, info)
        for _, offset in self._offsets:
            reported = [values[offset] for values in agent_totals if not math.isnan(values[offset])]
            if reported:
                totals[offset] = sum(reported) / len(reported)
                totals[offset + 1] += totals[offset]

    def compute_metrics(self, totals: list[float]) -> Iterator[tuple[str, float | bool]]:
        """Yield each metric of an episode. A number that is absent or not finite is NaN."""
        for (name, dtype), index in zip(self.dtypes.items(), self._value_indices):
            value = totals[index]
            if dtype == "bool":
                yield name, value > 0
            else:
                yield name, value if math.isfinite(value) else math.nan

    def warn_about_new_keys(self, info: Any) -> None:
        """Log one warning for each scalar key in `info` that is not declared."""
        is_known = not info or info.keys() <= self._kinds.keys()
        if is_known or not self.warns or len(self._kinds) >= MAX_DISCOVERED_KEYS:
            return
        new_kinds = {key: kind for key, kind in iterate_scalars(info) if key not in self._kinds}
        if new_kinds:
            self._kinds.update(new_kinds)
            table = ", ".join(f'{json.dumps(key)} = "{kind}"' for key, kind in self._kinds.items())
            log_warning_once(
                f"{self._env_id} reported the info keys {list(new_kinds)}, which are not episode"
                f" metrics; to record them, set the option info_metrics = {{ {table} }}"
            )

    def _add_metric(self, name: str, dtype: str, value_index: int) -> None:
        if name not in self.dtypes:
            self.dtypes[name] = dtype
            self._value_indices.append(value_index)


def _flatten_info(info: Mapping[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    values = {}
    for key, value in info.items():
        if isinstance(value, Mapping) and depth < MAX_DEPTH:
            values.update(_flatten_info(value, f"{prefix}{key}.", depth + 1))
        else:
            values[f"{prefix}{key}"] = value
    return values
