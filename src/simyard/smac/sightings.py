"""SMACv2's record of which agents may observe which enemies (`prob_obs_enemy`, or EPO)."""

import random
from collections.abc import Sequence

import numpy as np

from simyard.specs import Array


class Sightings:
    """The first agent to see an enemy is its spotter. Each other agent may observe that enemy with
    `share_probability`, until the spotter or the enemy dies.

    Sets of enemies are integers in which bit i stands for enemy i.
    """

    def __init__(self, agent_count: int, enemy_count: int, share_probability: float) -> None:
        self.rng = random.Random()
        self._agent_count, self._enemy_count = agent_count, enemy_count
        self._share_probability = share_probability
        self._all_enemies = (1 << enemy_count) - 1
        bit_dtype = np.int64 if enemy_count < 63 else object
        self._enemy_bits = np.array([1 << enemy for enemy in range(enemy_count)], bit_dtype)
        self.clear()

    def clear(self) -> None:
        """Forget all sightings."""
        self.unspotted = self._all_enemies
        self._spotted = [0] * self._agent_count  # by spotter
        self._observable = [0] * self._agent_count

    @property
    def is_shared(self) -> bool:
        """Whether every living agent may observe exactly the enemies that have been spotted."""
        return self._share_probability == 1

    def list_unspotted(self) -> list[int]:
        """Return the indices of the enemies that have no spotter."""
        return self._unpack_enemies(self.unspotted)

    def pack_enemies(self, flags: Array) -> list[int]:
        """Convert bool [rows, enemies] to one set of enemies for each row."""
        sets: list[int] = (flags @ self._enemy_bits).tolist()
        return sets

    def draw_agent_order(self) -> list[int]:
        """Return the agents in the random order in which they look for enemies."""
        order = list(range(self._agent_count))
        self.rng.shuffle(order)
        return order

    def record_sightings(self, agent: int, enemies_in_view: int) -> None:
        """Make `agent` the spotter of each of `enemies_in_view` that has none."""
        enemies = enemies_in_view & self.unspotted
        if not enemies:
            return
        self.unspotted ^= enemies
        self._spotted[agent] |= enemies
        self._observable[agent] |= enemies
        if self._share_probability == 1:
            self._observable = [observable | enemies for observable in self._observable]
        elif self._share_probability > 0:
            for enemy in self._unpack_enemies(enemies):
                for other in range(self._agent_count):
                    if other != agent and self.rng.random() < self._share_probability:
                        self._observable[other] |= 1 << enemy

    def remove_dead(self, health: Sequence[float]) -> None:
        """Clear the sightings of dead enemies and by dead spotters. `health` lists allies first."""
        released = 0
        for unit, points in enumerate(health):
            if points:
                continue
            if unit >= self._agent_count:
                released |= 1 << (unit - self._agent_count)
            elif self._spotted[unit]:
                released |= self._spotted[unit]
                self._observable[unit] = 0
        if released & ~self.unspotted:
            self.unspotted |= released
            self._spotted = [enemies & ~released for enemies in self._spotted]
            self._observable = [enemies & ~released for enemies in self._observable]

    def is_all_observable(self) -> bool:
        """Return whether every agent may observe every enemy."""
        return self._observable.count(self._all_enemies) == self._agent_count

    def count_rows_to_last_hidden(self, agent: int) -> int:
        """Return 1 + the index of the last enemy that `agent` may not observe, or 0 if none."""
        return (self._all_enemies ^ self._observable[agent]).bit_length()

    def get_hidden_enemies(self, agent: int) -> list[int]:
        """Return the indices of the enemies that `agent` may not observe."""
        return self._unpack_enemies(self._all_enemies ^ self._observable[agent])

    def get_spotters(self) -> list[int | None]:
        """Return each enemy's spotter, or None."""
        spotters: list[int | None] = [None] * self._enemy_count
        for agent, enemies in enumerate(self._spotted):
            for enemy in self._unpack_enemies(enemies):
                spotters[enemy] = agent
        return spotters

    def get_matrix(self) -> Array:
        """Return float64 [enemies, agents], with 1 where the agent may observe the enemy."""
        matrix = np.ones((self._enemy_count, self._agent_count))
        for agent in range(self._agent_count):
            matrix[self.get_hidden_enemies(agent), agent] = 0
        return matrix

    def _unpack_enemies(self, enemies: int) -> list[int]:
        return [enemy for enemy in range(enemies.bit_length()) if enemies >> enemy & 1]
