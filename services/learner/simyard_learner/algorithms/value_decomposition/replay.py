"""Converts rollouts to stored episodes, and sampled episodes to a loss's inputs."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simyard.checkpoints import extract_section, flatten_sections
from simyard.errors import LimitError
from simyard.policies import PolicyInput
from simyard_learner.algorithms.base import AlgorithmContext
from simyard_learner.algorithms.value_decomposition.settings import ValueDecompositionSettings
from simyard_learner.data.episode_buffer import EpisodeBuffer
from simyard_learner.data.minibatch import Minibatch
from simyard_learner.data.records import RecordLayout
from simyard_learner.data.rollout import Rollout
from simyard_learner.distributed import ranks


class EpisodeSteps(NamedTuple):
    """Sequences of whole episodes, each tensor shaped [time, sequences, ...].

    A truncated episode has one more row for its final state, which like padding is not fitted.
    """

    inputs: PolicyInput
    actions: dict[str, Tensor]
    rewards: Tensor  # [time, sequences, values]: one for the team, or one for each agent
    is_fitted: Tensor  # bool [time, sequences, values]
    discounts: Tensor  # 0 at termination
    continues: Tensor  # bool: whether the next row is a step of the same episode


class EpisodeReplay:
    """This rank's share of the replay buffer."""

    def __init__(self, settings: ValueDecompositionSettings, context: AlgorithmContext) -> None:
        self._settings, self._context = settings, context
        (self._head,) = context.spec.heads
        rank_count = ranks.get_world_size()
        self.buffer = EpisodeBuffer(
            settings.buffer // rank_count, settings.max_buffer_bytes // rank_count, context.slots
        )
        self._layout: RecordLayout | None = None

    @property
    def is_ready(self) -> bool:
        """Whether the buffer holds a minibatch."""
        return len(self.buffer) >= self._settings.minibatch

    @torch.no_grad()
    def add_rollout(self, rollout: Rollout) -> int:
        """Store the steps of `rollout`, and return the number of episodes that ended in it."""
        ended = rollout.terminated | rollout.truncated
        state = self._select_state(rollout.inputs)
        rewards, is_fitted = rollout.reward, state["alive"]
        if self._settings.mixer != "none":
            rewards = self._compute_team_rewards(rollout)
            is_fitted = torch.ones_like(rewards, dtype=torch.bool)
        columns = state | {
            "actions": rollout.actions[self._head].int(),
            "rewards": rewards,
            "is_fitted": is_fitted,
            "discounts": self._settings.gamma**rollout.elapsed * ~rollout.terminated,
            "continues": ~ended,
            "has_next_row": ~rollout.terminated,
        }
        if self._layout is None:
            names = list(flatten_sections({"features": rollout.inputs.features}))
            self._layout = RecordLayout(columns, names, self._settings.observation_bits)
        final_records = {}
        if rollout.truncations:
            step_indices, env_indices, final_inputs, _ = rollout.truncations
            records = self._layout.encode_records(self._select_state(final_inputs))
            positions = zip(step_indices.tolist(), env_indices.tolist(), strict=True)
            final_records = dict(zip(positions, records.unbind(1), strict=True))
        count = self.buffer.add_steps(self._layout.encode_records(columns), ended, final_records)
        if self.buffer.is_memory_limited and not self.is_ready:
            raise LimitError(
                f"value_decomposition.buffer_gigabytes = {self._settings.buffer_gigabytes:g} holds"
                f" only {len(self.buffer)} episodes, and a minibatch has {self._settings.minibatch}"
            )
        return count

    def sample_minibatch(self, generator: np.random.Generator) -> tuple[Tensor, Minibatch, Tensor]:
        """Return records, the sequences of them, and the number of values to fit in those."""
        assert self._layout is not None
        records, minibatch = self.buffer.sample_episodes(
            self._settings.minibatch, generator, self._context.executor.shard_count
        )
        is_fitted = self._layout.get_column(records, "is_fitted")[minibatch.indices]
        return records, minibatch, is_fitted.sum(dtype=torch.float32)

    def decode_steps(self, records: Tensor) -> EpisodeSteps:
        """Decode `records`, shaped [time, sequences, size]."""
        assert self._layout is not None
        columns = self._layout.decode_records(records)
        inputs = PolicyInput(
            extract_section(columns, "features"),
            {self._head: columns["mask"]},
            columns["alive"],
            ~columns["has_next_row"].roll(1, 0),  # A sequence's last row never has one.
        )
        return EpisodeSteps(
            inputs,
            {self._head: columns["actions"].long()},
            *(columns[name] for name in ("rewards", "is_fitted", "discounts", "continues")),
        )

    def _select_state(self, inputs: PolicyInput) -> dict[str, Tensor]:
        alive, mask = inputs.alive, inputs.masks[self._head]
        if self._settings.dead_agent_values:
            alive = torch.ones_like(alive)
        return flatten_sections({"features": inputs.features}) | {"mask": mask, "alive": alive}

    def _compute_team_rewards(self, rollout: Rollout) -> Tensor:
        """Return the mean reward of the agents that the env rewards, shaped [time, envs, 1]."""
        if self._context.spec.rewards_dead_agents:
            return rollout.reward.mean(-1, keepdim=True)
        alive = rollout.inputs.alive
        return (rollout.reward * alive).sum(-1, keepdim=True) / alive.sum(-1, keepdim=True).clamp(1)
