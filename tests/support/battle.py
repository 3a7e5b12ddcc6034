"""Small battles, set up and read in the game's own units."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytest

import simyard

COLUMNS = ("kind", "x", "y", "health", "shield", "energy", "cooldown", "target")

# It cannot move, and its weapon reaches nobody.
POST = {"health": 1000, "radius": 0.5, "speed": 0, "range": 0, "scan": 0}
POST |= {"weapon": {"damage": 1, "period": 60}}


class Skirmish:
    """One env. Each side is a list of (unit, x, y), and the unit "post" is a harmless target.

    Enemies are listed in a random order, so `enemy(i)` finds the i-th as it was given.
    """

    def __init__(
        self,
        allies: Sequence[tuple[str, float, float]],
        enemies: Sequence[tuple[str, float, float]],
        *,
        units: dict[str, Any] | None = None,
        rules: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        content = {
            "limit": 1000,
            "allies": [{"unit": name, "at": [x, y]} for name, x, y in allies],
            "enemies": [{"unit": name, "at": [x, y]} for name, x, y in enemies],
            "units": {"post": POST, **(units or {})},
            **(rules or {}),
        }
        self.env = simyard.make("battle/custom", map=content, obs_units=True, **options)
        self.last = self.env.reset()
        self.table = self.last.obs["units"][0]
        self.agents = len(allies)
        at = self.table[self.agents :, 1:3]
        self._ids = [int(np.linalg.norm(at - [x, y], axis=1).argmin()) for _, x, y in enemies]

    def attack(self, enemy: int) -> int:
        return 6 + self._ids[enemy]

    def ally(self, number: int = 0) -> dict[str, float]:
        return dict(zip(COLUMNS, self.table[number].tolist(), strict=True))

    def enemy(self, number: int = 0) -> dict[str, float]:
        return self.ally(self.agents + self._ids[number])

    def play(self, *actions: int, steps: int = 1) -> simyard.Step:
        """The same actions for some steps, or until the episode ends. The dead do nothing."""
        for _ in range(steps):
            self.last = self.env.step(np.where(self.last.alive, [actions], 0))
            self.table = (self.last.final_obs if self.last.ended[0] else self.last.obs)["units"][0]
            if self.last.ended[0]:
                break
        return self.last


@pytest.fixture
def skirmish() -> Callable[..., Skirmish]:
    return Skirmish
