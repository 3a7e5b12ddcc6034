"""The deterministic actor-critic of Peng et al. (2017): DDPG with a Q-value for each agent."""

import copy
from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from simyard.checkpoints import extract_section, flatten_sections
from simyard.errors import OptionError
from simyard.metrics import Metric
from simyard.policies import PolicyInput
from simyard.policies.bicnet.deterministic import RAW, DeterministicPolicy
from simyard_learner.algorithms.advantages import fill_dead_agent_values
from simyard_learner.algorithms.base import (
    ALGORITHMS,
    Algorithm,
    AlgorithmContext,
    AlgorithmSettings,
    TrainingState,
)
from simyard_learner.data.minibatch import Minibatch
from simyard_learner.data.replay_buffer import ReplayBuffer
from simyard_learner.data.rollout import Rollout
from simyard_learner.optim.gradient_step import LossOutput


class DdpgSettings(AlgorithmSettings):
    """The `[ddpg]` table of a recipe."""

    buffer: int = Field(65_536, ge=1)
    """The replay buffer's capacity in env steps. Checkpoints include the buffer."""
    minibatch: int = Field(256, ge=1, le=1_000_000)
    """The number of env steps in each gradient step. An env step includes all of its agents."""
    gradient_steps: int = Field(8, ge=1, le=10_000)
    """The number of gradient steps after each rollout."""
    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor for one unit of game time."""
    tau: float = Field(0.01, gt=0, le=1)
    """The Polyak averaging rate of the target networks, applied after each gradient step."""
    reward_scale: float = Field(1.0, gt=0)
    """The factor that multiplies rewards. Choose it so that values stay near 1."""
    saturation_weight: float = Field(0.001, ge=0)
    """The weight of an L2 penalty on the actor's pre-tanh outputs, which prevents saturation."""

    def count_minibatch_steps(self, rollout_step_count: int) -> int:
        """Return the minibatch size, which does not depend on the rollout's size."""
        return self.minibatch

    def count_gradient_steps(self, rollout_step_count: int) -> int:
        """Return the number of gradient steps in one update."""
        return self.gradient_steps

    def estimate_replay_bytes(self, step_bytes: int) -> int:
        """Return the size of the full replay buffer."""
        return step_bytes * self.buffer


@ALGORITHMS.register("ddpg")
class Ddpg(Algorithm[DdpgSettings]):
    """Multi-agent DDPG with a replay buffer and target networks."""

    METRIC_DEFINITIONS: ClassVar[Mapping[str, Metric]] = {
        "value": Metric("Critic loss", "loss", "The mean squared TD error of the living agents."),
        "q": Metric("Mean Q-value", "reward", "The critic's mean Q-value of the actor's actions."),
        "saturation": Metric(
            "Action saturation", "loss", "The mean squared norm of an agent's action before tanh."
        ),
    }
    policy: DeterministicPolicy

    def __init__(self, settings: DdpgSettings, context: AlgorithmContext) -> None:
        super().__init__(settings, context)
        if not isinstance(self.policy, DeterministicPolicy):
            raise OptionError("ddpg needs a deterministic policy, such as bicnet_paper")
        self.target_policy = copy.deepcopy(self.policy).requires_grad_(False)
        self.replay_buffer = ReplayBuffer(settings.buffer, self._select_state)
        self._gradient_step = self.create_gradient_step(self.compute_loss, self.target_policy)
        self._update_target = context.executor.capture_function(self._average_target_weights)
        self._average_weights = get_ema_multi_avg_fn(decay=1 - settings.tau)  # type: ignore[no-untyped-call]
        self._weights = list(self.target_policy.parameters()), list(self.policy.parameters())

    def update(self, rollout: Rollout, state: TrainingState) -> dict[str, float]:
        """Add `rollout` to the replay buffer, then train on sampled transitions."""
        settings, buffer = self.settings, self.replay_buffer
        buffer.add_rollout(rollout, {RAW: rollout.actions[RAW]}, settings.gamma)
        shape = settings.gradient_steps, settings.minibatch
        index_pairs = buffer.sample_transitions(shape, self.generator)
        alive = buffer.columns["alive"].flatten(0, 1)[index_pairs[..., 0]]
        for indices, alive_count in zip(index_pairs, alive.sum((1, 2)).clamp(min=1), strict=True):
            self._gradient_step.minimize_loss(buffer.columns, Minibatch(indices), alive_count)
            self._update_target(None)
        return self._gradient_step.pop_metrics()

    def compute_targets(
        self, steps: Mapping[str, Tensor], next_steps: Mapping[str, Tensor]
    ) -> Tensor:
        """Compute reward + discount * the target networks' Q-value of the next state."""
        next_inputs = self._build_inputs(next_steps)
        next_actions = self.target_policy.compute_raw_actions(next_inputs).tanh()
        next_q = fill_dead_agent_values(
            self.target_policy.compute_q_values(next_inputs, next_actions),
            next_inputs.alive,
            self.context.spec.rewards_dead_agents,
        )
        return steps["reward"] * self.settings.reward_scale + steps["discount"][..., None] * next_q

    def compute_loss(
        self, columns: dict[str, Tensor], minibatch: Minibatch, alive_count: Tensor
    ) -> LossOutput:
        """Compute the sum of the critic loss, the actor loss and the saturation penalty.

        Each sequence of `minibatch` is a transition and its next state. `alive_count` is the
        number of living agents in all shards of the minibatch.
        """
        steps, next_steps = (
            Minibatch(indices).gather(columns) for indices in minibatch.indices.chunk(2, dim=1)
        )
        policy, inputs = self.policy, self._build_inputs(steps)
        target_q = self.compute_targets(steps, next_steps)
        q_values = policy.compute_q_values(inputs, steps[RAW])
        critic_loss = ((q_values - target_q).square() * inputs.alive).sum() / alive_count

        # Each action gets the gradient of every agent's Q-value. That gradient is taken with
        # respect to a detached copy of the actions, so the actor loss does not train the critic.
        pre_tanh_actions = policy.compute_raw_actions(inputs)
        actions = pre_tanh_actions.tanh()
        action_input = actions.detach().requires_grad_()
        mean_q = (policy.compute_q_values(inputs, action_input) * inputs.alive).sum() / alive_count
        (action_gradient,) = torch.autograd.grad(mean_q, action_input)
        actor_loss = -(action_gradient * actions).sum()
        saturation = (pre_tanh_actions.square() * inputs.alive[..., None]).sum() / alive_count
        loss = critic_loss + actor_loss + self.settings.saturation_weight * saturation
        metrics = {"value": critic_loss, "q": mean_q, "saturation": saturation}
        return loss, {name: value.detach() for name, value in metrics.items()}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the target networks and the replay buffer."""
        return flatten_sections(
            {"target": self.target_policy.state_dict(), "buffer": self.replay_buffer.state_dict()}
        )

    def load_state_dict(self, state: Mapping[str, Tensor], continuous: bool) -> None:
        """Load the target networks and the replay buffer."""
        self.target_policy.load_state_dict(extract_section(state, "target"))
        self.replay_buffer.load_state_dict(
            extract_section(state, "buffer"), self.device, continuous
        )

    def _average_target_weights(self, _: None) -> None:
        self._average_weights(*self._weights, None)

    def _select_state(self, inputs: PolicyInput) -> dict[str, Tensor]:
        obs = {f"obs/{name}": inputs.features[name] for name in self.policy.obs_keys}
        return obs | {"alive": inputs.alive}

    def _build_inputs(self, steps: Mapping[str, Tensor]) -> PolicyInput:
        features = {name: steps[f"obs/{name}"] for name in self.policy.obs_keys}
        alive = steps["alive"]
        return PolicyInput(features, {}, alive, alive.new_zeros(alive.shape[:2]))
