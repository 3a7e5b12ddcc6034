"""The Actor adapter for a search: `simyard eval TARGET --set search.simulations=64`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import Field

from simyard.config.returns import CriticConfig
from simyard.errors import OptionError
from simyard.policies import Policy
from simyard.search.mcts import Search, SearchSettings
from simyard.specs import Array, EnvSpec, Step


class SearchOptions(SearchSettings):
    """Search settings, plus the definition of the return that the critic was trained on."""

    gamma: float = Field(0.99, ge=0, le=1)
    """The discount per unit of game time. The default is the training value."""
    reward_scale: float = Field(1.0, gt=0)
    """The factor that scales rewards to the critic's units. The default is the training value."""
    failure_cost: float = Field(0, ge=0)
    """An extra cost for a negative terminal reward. The default is the training value."""

    @classmethod
    def from_critic_config(cls, critic_config: CriticConfig, overrides: object) -> Self:
        """Parse `overrides`, using the training values in `critic_config` as defaults."""
        if not isinstance(overrides, Mapping):
            raise OptionError(
                f"search takes settings, as in search.simulations=64, not {overrides!r:.80}"
            )
        return cls.parse(critic_config._asdict() | {**overrides}, "search")


class SearchActor:
    """An Actor that takes the most visited action if greedy, or else samples by visit count."""

    def __init__(
        self,
        policy: Policy,
        spec: EnvSpec,
        options: SearchOptions,
        slots: int,
        seed: int,
        greedy: bool,
    ) -> None:
        critic_config = options.model_dump(include=set(CriticConfig._fields))
        self._search = Search(spec, policy, options, **critic_config, roots=slots)
        self._rng, self._greedy = np.random.default_rng(seed), greedy

    def set_snapshot_function(self, snapshot: Callable[[Array], bytes]) -> None:
        """Set the callback that returns a snapshot of the given env slots."""
        self._take_snapshot = snapshot

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return actions for `slots`, searching only where more than one action is legal."""
        action_mask = step.mask[slots, 0]
        actions = action_mask.argmax(axis=1)
        needs_search = action_mask.sum(axis=1) > 1
        if needs_search.any():
            seed = int(self._rng.integers(2**63))
            roots = self._search(self._take_snapshot(slots[needs_search]), seed)
            actions[needs_search] = (
                roots.most_visited() if self._greedy else self._sample_by_visits(roots.visits)
            )
        return [actions[:, None]]

    def _sample_by_visits(self, visits: Array) -> Array:
        cumulative_visits = visits.cumsum(axis=1)
        actions: Array = (cumulative_visits <= self._rng.integers(cumulative_visits[:, -1:])).sum(
            axis=1
        )
        return actions
