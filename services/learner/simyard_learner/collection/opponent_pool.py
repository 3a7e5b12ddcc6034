"""The pool of past policies for self-play, sampled by quality score as in OpenAI Five."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from simyard.checkpoints import extract_section, flatten_sections
from simyard.config.settings import Settings
from simyard.metrics import PERCENT, Metric
from simyard.policies import HiddenState, Policy, PolicyInput
from simyard.policies.actor import HiddenStateTable
from simyard.specs import Array
from simyard_learner.execution.executor import Executor

MAX_ACTIVE_OPPONENTS = 2  # each active opponent costs one forward pass per step
NO_OPPONENT = -1  # the opponent id of a slot that plays against the current policy

METRICS = {
    "self_play/won_against_past": Metric(
        "Win rate against past policies",
        PERCENT,
        "The share of the games against the opponent pool that the current policy won.",
    ),
    "self_play/pool": Metric(
        "Opponent pool size", "policies", "The number of past policies that can be opponents."
    ),
}


class SelfPlaySettings(Settings):
    """The `[self_play]` table of a recipe."""

    past_opponent_fraction: float = Field(0.2, ge=0, le=1)
    """The fraction of games against past policies.

    In the other games, both teams' steps are training data.
    """
    snapshot_interval: int = Field(100, ge=1)
    """The number of updates between additions to the pool of past policies."""
    pool_size: int = Field(16, ge=MAX_ACTIVE_OPPONENTS + 1, le=1000)
    """The pool's capacity. When it is full, the policy with the lowest quality is evicted."""
    quality_learning_rate: float = Field(0.01, ge=0, le=100)
    """The learning rate of the opponents' quality scores.

    A defeat lowers an opponent's score by this / (pool size * its sampling probability).
    """


@dataclass
class Opponent:
    """A frozen copy of the policy's weights, with its sampling statistics."""

    weights: dict[str, Tensor]  # on the host
    quality: float  # its logit for sampling
    probability: float = 1.0  # its sampling probability when it was last sampled


class OpponentPool:
    """Past policies, identified by the update at which they were copied.

    Only `update_opponents` changes them, between rollouts, so that runs are reproducible. The
    opponents that are in play are loaded into `resident_policies`, on the training device.
    """

    def __init__(
        self,
        settings: SelfPlaySettings,
        policy: Policy,
        slot_count: int,
        seed: int,
        executor: Executor | None = None,
    ) -> None:
        """Start with a copy of `policy`. The default `executor` runs eagerly on the CPU."""
        self.settings, self.executor = settings, executor or Executor()
        self._policy = policy
        self._seed = seed
        self.opponents = {0: Opponent(_copy_to_host(self._policy.state_dict()), 0.0)}
        self.current_opponent_id = 0  # assigned to new games
        self.update_count = 0
        # For each of the learner's slots: its opponent's id, and that opponent's hidden state.
        self.opponent_ids = np.full(slot_count, NO_OPPONENT)
        self.hidden_states = HiddenStateTable(policy, slot_count)
        # (slot, opponent id, whether the learner won), for each game that ended in this rollout.
        self.results: list[tuple[int, int, bool]] = []
        self.resident_policies = [
            copy.deepcopy(policy).to(self.executor.device).requires_grad_(False)
            for _ in range(MAX_ACTIVE_OPPONENTS)
        ]
        self.resident_functions = [
            self.executor.compile_function(partial(self._run_policy, resident), [resident])
            for resident in self.resident_policies
        ]
        self._resident_ids = [0] + [NO_OPPONENT] * (MAX_ACTIVE_OPPONENTS - 1)

    def get_resident_indices(self, slots: Array) -> Array:
        """Return the index into `resident_policies` of the opponent of each of `slots`."""
        indices: Array = (self.opponent_ids[slots, None] == self._resident_ids).argmax(1)
        return indices

    def compute_probabilities(self) -> Array:
        """Return the opponents' sampling probabilities: the softmax of their qualities."""
        qualities = np.array([opponent.quality for opponent in self.opponents.values()])
        weights = np.exp(qualities - qualities.max())
        probabilities: Array = weights / weights.sum()
        return probabilities

    def derive_seed(self, slot: int) -> int:
        """Return a seed that depends only on the run's seed, the update count and `slot`."""
        seed_sequence = np.random.SeedSequence([self._seed, self.update_count, slot])
        return int(seed_sequence.generate_state(1)[0])

    def update_opponents(self) -> dict[str, float]:
        """Apply the rollout's results, add the policy if due, and sample the next opponent.

        Call this after each update. Returns the self-play metrics.
        """
        self.update_count += 1
        results = sorted(self.results)  # threads append in a nondeterministic order
        self.results = []
        for _, opponent_id, won in results:
            opponent = self.opponents[opponent_id]
            step_size = self.settings.quality_learning_rate / (
                len(self.opponents) * opponent.probability
            )
            opponent.quality -= step_size * won
        active_ids = self._get_active_ids()
        if self.update_count % self.settings.snapshot_interval == 0:
            self._add_opponent(active_ids)
        if len(active_ids) < MAX_ACTIVE_OPPONENTS:
            self._sample_opponent()
        self._load_active_opponents()
        win_rate = float(np.mean([won for *_, won in results])) if results else np.nan
        return {"self_play/won_against_past": win_rate, "self_play/pool": len(self.opponents)}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the opponents' weights and statistics, and each slot's opponent state."""
        statistics = [
            (opponent_id, opponent.quality, opponent.probability)
            for opponent_id, opponent in self.opponents.items()
        ]
        weights = {
            str(opponent_id): opponent.weights for opponent_id, opponent in self.opponents.items()
        }
        hidden_states = {
            name: torch.tensor(array) for name, array in self.hidden_states.arrays.items()
        }
        return flatten_sections(weights | {"hidden_states": hidden_states}) | {
            "statistics": torch.tensor(statistics, dtype=torch.float64),
            "counters": torch.tensor([self.update_count, self.current_opponent_id]),
            "opponent_ids": torch.tensor(self.opponent_ids),
        }

    def load_state_dict(self, state: Mapping[str, Tensor], continuous: bool) -> None:
        """Load the result of `state_dict`. If `continuous` is false, zero the hidden states."""
        self.update_count, self.current_opponent_id = state["counters"].tolist()
        self.opponents = {}
        for stored_id, quality, probability in state["statistics"].tolist():
            opponent_id = int(stored_id)
            weights = _copy_to_host(extract_section(state, str(opponent_id)))
            self.opponents[opponent_id] = Opponent(weights, quality, probability)
        # With a different thread count, different slots play against past policies. A slot that
        # had no opponent gets the current one.
        stored_ids = state["opponent_ids"].numpy()
        restored_ids = np.where(stored_ids != NO_OPPONENT, stored_ids, self.current_opponent_id)
        has_opponent = self.opponent_ids != NO_OPPONENT
        self.opponent_ids[has_opponent] = restored_ids[has_opponent]
        for name, array in self.hidden_states.arrays.items():
            array[:] = state[f"hidden_states/{name}"].numpy() * continuous
        self._resident_ids = [NO_OPPONENT] * MAX_ACTIVE_OPPONENTS
        self._load_active_opponents()

    def _get_active_ids(self) -> set[int]:
        """Return the opponents that have a game, and the one that new games get."""
        return {self.current_opponent_id, *self.opponent_ids.tolist()} - {NO_OPPONENT}

    def _load_active_opponents(self) -> None:
        """Copy each newly active opponent over an inactive one, so that addresses stay the same."""
        active_ids = self._get_active_ids()
        for opponent_id in sorted(active_ids - set(self._resident_ids)):
            index = [resident_id in active_ids for resident_id in self._resident_ids].index(False)
            self.resident_policies[index].load_state_dict(self.opponents[opponent_id].weights)
            self._resident_ids[index] = opponent_id

    def _run_policy(
        self, policy: Policy, inputs: PolicyInput, hidden_state: HiddenState, noise: Tensor
    ) -> tuple[dict[str, Tensor], HiddenState]:
        with self.executor.autocast():
            sample = policy.act(inputs, hidden_state, noise)
        return sample.actions, sample.hidden_state

    def _add_opponent(self, active_ids: set[int]) -> None:
        """Add the current policy at the highest quality. `active_ids` are never evicted."""
        max_quality = max(opponent.quality for opponent in self.opponents.values())
        if len(self.opponents) >= self.settings.pool_size:
            idle_qualities = {
                opponent_id: opponent.quality
                for opponent_id, opponent in self.opponents.items()
                if opponent_id not in active_ids
            }
            evicted_id = min(idle_qualities, key=lambda opponent_id: idle_qualities[opponent_id])
            del self.opponents[evicted_id]
        self.opponents[self.update_count] = Opponent(
            _copy_to_host(self._policy.state_dict()), max_quality
        )

    def _sample_opponent(self) -> None:
        probabilities = self.compute_probabilities()
        rng = np.random.default_rng(self.derive_seed(len(self.opponent_ids)))  # no slot's seed
        index = rng.choice(len(probabilities), p=probabilities)
        self.current_opponent_id = list(self.opponents)[index]
        self.opponents[self.current_opponent_id].probability = float(probabilities[index])


def _copy_to_host(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
