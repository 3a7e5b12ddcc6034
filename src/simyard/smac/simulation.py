"""One battle with SMAC's episode boundaries: its last step stays visible until the next start."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from simyard import _native
from simyard.envs import make
from simyard.envs.local import LocalEnv, build_native_settings
from simyard.errors import UsageError
from simyard.simulators.battle.scenario import Scenario
from simyard.smac.replay import Replay
from simyard.smac.units import HEALTH, X, Y
from simyard.specs import Actions, Array, Step


class Simulation:
    """Owns a VectorEnv with one slot, and holds the arrays of its current step."""

    def __init__(self, env_id: str, options: Mapping[str, Any]) -> None:
        self.env = make(env_id, **{**options, "obs_units": True})
        self.scenario = Scenario.from_spec(self.env.spec)
        self.replay = Replay(self.env.spec, b"")
        self.is_running = False
        self.health: list[float] = []  # of the allies and then the enemies
        self.death_count = 0
        self.previous_table: Array | None = None  # the observation `units`, one step earlier
        self._arrays: dict[str, Array] = {}  # each with a leading axis of length 1
        self._mask: Any = None
        self._next_start: Step | None = None  # of the episode that began when the last one ended
        # The unit tables before each step with a death, until they are merged into `_dead_rows`.
        self._tables_before_deaths: list[Array] = []
        self._dead_rows = np.zeros(self.env.spec.obs["units"].shape)

    def start_episode(self, seed: int | None) -> None:
        """Start the map's next episode or, with a `seed`, its first under that seed."""
        if seed is not None or self._next_start is None:
            self._next_start = self.env.reset(seed=seed)
        self._begin(self._next_start, self.env.snapshot())

    def start_placed_episode(self, seed: int, unit_names: Sequence[str], positions: Array) -> None:
        """Start an episode with the given units, allies first, packed around their `positions`."""
        type_names = list(self.scenario.unit_types)
        placements = [
            {"kind": type_names.index(name), "count": 1, "at": position}
            for name, position in zip(unit_names, positions.tolist(), strict=True)
        ]
        # A temporary pool places the units. Its snapshot also works for an env on a server.
        simulator, settings = self._native_rules
        pool = _native.Pool(
            simulator,
            settings | {"placements": placements},
            num_envs=1,
            seed=seed,
            first_slot=0,
            threads=1,
            max_steps=self.scenario.options.max_steps,
        )
        pool.reset(None, None)
        snapshot = pool.snapshot(np.zeros(1, np.int64))
        self._begin(self.env.restore(snapshot), snapshot)

    def advance(self, actions: Actions) -> Step:
        """Step the battle. After the episode's last step, `is_running` is false."""
        step = self.env.step(actions)
        self.replay.actions.append(actions)
        self.previous_table = previous_table = self._arrays["units"]
        if len(step.final_alive):
            self.is_running, self._next_start = False, step
            self._arrays, self._mask = step.final_obs, step.final_mask
        else:
            self._arrays, self._mask = step.obs, step.mask
        self.health = self._arrays["units"][0, :, HEALTH].tolist()
        death_count = self.health.count(0)
        if death_count != self.death_count:
            self.death_count = death_count
            self._tables_before_deaths.append(previous_table[0])
        return step

    @property
    def has_started(self) -> bool:
        """Whether an episode has ever been started."""
        return bool(self._arrays)

    def require_started(self) -> None:
        """Raise UsageError before the first episode."""
        self.get_array("units")

    def get_array(self, name: str) -> Array:
        """Return the battle's observation `name`, without the batch axis."""
        if not self._arrays:
            raise UsageError("the env has no episodes yet; call reset() first")
        array: Array = self._arrays[name][0]
        return array

    def get_mask(self) -> Array:
        """Return the battle's action mask: bool [agents, actions]."""
        if not self._arrays:
            self.require_started()
        mask: Array = self._mask[0]
        return mask

    def get_unit_table(self, *, previous: bool = False) -> Array:
        """Return the observation `units` as float64, for this step or the `previous` one.

        As in SMAC, a dead unit's row is the last one in which it lived, with a health of 0.
        """
        table = self.get_array("units")
        if previous and self.previous_table is not None:
            table = self.previous_table[0]
        if not self.death_count:
            return table.astype(np.float64)
        return np.where(_is_alive(table), table, self._get_dead_rows())

    def list_positions(self) -> list[list[float]]:
        """Return each unit's x and y, as in `get_unit_table`."""
        positions: list[list[float]] = self._arrays["units"][0, :, X : Y + 1].tolist()
        if not self.death_count:
            return positions
        last_positions = self._get_dead_rows()[:, X : Y + 1].tolist()
        units = zip(self.health, positions, last_positions, strict=True)
        return [position if health else last for health, position, last in units]

    def render_frame(self) -> Array:
        """Return the current frame, or the last one of an episode that has ended."""
        self.require_started()
        return self.env.render() if self.is_running else self.replay.render_last_frame()

    def close(self) -> None:
        """End the episode, and release a server's pool. A local battle can be started again."""
        self.is_running = False
        if not isinstance(self.env, LocalEnv):
            self.env.close()

    @cached_property
    def _native_rules(self) -> tuple[str, dict[str, Any]]:
        return build_native_settings(self.env.spec.env_id, self.scenario.options)

    def _get_dead_rows(self) -> Array:
        while self._tables_before_deaths:
            earlier_table = self._tables_before_deaths.pop(0)
            np.copyto(self._dead_rows, earlier_table, where=_is_alive(earlier_table))
            self._dead_rows[:, HEALTH] = 0
        return self._dead_rows

    def _begin(self, step: Step, snapshot: bytes) -> None:
        self._arrays, self._mask = step.obs, step.mask
        self.is_running, self._next_start = True, None
        self.replay = Replay(self.env.spec, snapshot)
        self.health = step.obs["units"][0, :, HEALTH].tolist()
        self.death_count, self.previous_table = 0, None
        self._tables_before_deaths.clear()


def _is_alive(table: Array) -> Array:
    return table[..., HEALTH : HEALTH + 1] > 0
