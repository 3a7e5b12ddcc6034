"""Approximate value iteration (fitted Q-iteration): batch Q-learning with fixed targets."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor

from simyard.checkpoints import extract_section, flatten_sections
from simyard.metrics import Metric
from simyard.policies import PolicyInput
from simyard.policies.actor_critic import LazyPolicyOutput, require_stateless_single_agent
from simyard_learner.algorithms.base import (
    ALGORITHMS,
    AlgorithmContext,
    AlgorithmSettings,
    TrainingState,
)
from simyard_learner.algorithms.supervised import SupervisedAlgorithm
from simyard_learner.collection.behavior import BehaviorPolicy
from simyard_learner.collection.exploration import ExplorationPolicy
from simyard_learner.data.minibatch import Minibatch
from simyard_learner.data.replay_buffer import ReplayBuffer
from simyard_learner.data.rollout import Rollout
from simyard_learner.optim.gradient_step import LossOutput


class AviSettings(AlgorithmSettings):
    """The `[avi]` table of a recipe."""

    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor for one unit of game time."""
    reward_scale: float = Field(1.0, gt=0)
    """The factor that multiplies rewards. Choose it so that values stay near 1."""
    temperature: float = Field(0.02, gt=0)
    """The scale of the logits: Q = value - temperature * (largest logit - action's logit)."""
    epsilon: float = Field(0.05, ge=0, le=1)
    """The fraction of training actions that are uniform. The rest are sampled from the logits."""
    buffer: int = Field(65_536, ge=1)
    """The replay buffer's capacity in env steps. Checkpoints include the buffer."""
    sweeps: int = Field(1, ge=1, le=10_000)
    """The number of times that the targets are recomputed in each iteration."""
    gradient_steps: int = Field(16, ge=1, le=100_000)
    """The number of gradient steps in each sweep."""
    minibatch: int = Field(256, ge=1, le=1_000_000)
    """The number of env steps in each gradient step."""

    def count_minibatch_steps(self, rollout_step_count: int) -> int:
        """Return the minibatch size, which does not depend on the rollout's size."""
        return self.minibatch

    def count_gradient_steps(self, rollout_step_count: int) -> int:
        """Return the number of gradient steps in one update."""
        return self.sweeps * self.gradient_steps

    def estimate_replay_bytes(self, step_bytes: int) -> int:
        """Return the size of the full replay buffer."""
        return step_bytes * self.buffer


@ALGORITHMS.register("avi")
class FittedQIteration(SupervisedAlgorithm[AviSettings]):
    """Fits a dueling Q-function, whose maximum is the policy's value and advantages its logits."""

    METRIC_DEFINITIONS: ClassVar[Mapping[str, Metric]] = {
        "value": Metric(
            "Q loss", "loss", "The mean squared error of the Q-values against their targets."
        ),
        "q": Metric("Mean Q-value", "reward", "The mean predicted Q-value of the stored actions."),
    }

    def __init__(self, settings: AviSettings, context: AlgorithmContext) -> None:
        super().__init__(settings, context)
        require_stateless_single_agent(context.spec, self.policy, "avi")
        (self._head_name,) = context.spec.heads
        self.replay_buffer = ReplayBuffer(settings.buffer, self._select_state)
        self._target_q: Tensor | None = None  # [rows, envs], current only at the sampled indices
        self._compute_targets = context.executor.capture_function(self.compute_targets)
        self._gradient_step = self.create_gradient_step(self.compute_loss)

    def build_behavior_policy(self) -> BehaviorPolicy:
        """Return the policy with random actions mixed in."""
        return ExplorationPolicy(self.policy, epsilon=self.settings.epsilon)

    def update(self, rollout: Rollout, state: TrainingState) -> dict[str, float]:
        """Add `rollout` to the replay buffer, run the sweeps, and return the last one's metrics."""
        settings, buffer = self.settings, self.replay_buffer
        buffer.add_rollout(rollout, {"action": rollout.actions[self._head_name]}, settings.gamma)
        if self._target_q is None:
            self._target_q = torch.zeros_like(buffer.columns["discount"])
        data = buffer.columns | {"target_q": self._target_q}
        shape = settings.sweeps, settings.gradient_steps * settings.minibatch
        metrics: dict[str, float] = {}
        for index_pairs in buffer.sample_transitions(shape, self.generator):
            indices = index_pairs[:, 0].contiguous()
            self._target_q.view(-1)[indices] = self._compute_targets(buffer.columns, index_pairs)
            minibatches = self.split_minibatches(indices, settings.minibatch)
            metrics = self.fit_minibatches(self._gradient_step, data, minibatches)
        return metrics

    @torch.no_grad()
    def compute_targets(self, columns: dict[str, Tensor], index_pairs: Tensor) -> Tensor:
        """Compute reward + discount * max Q(next state), for each transition of `index_pairs`."""
        transitions = Minibatch(index_pairs)
        rewards, discounts = transitions.gather_first_steps(
            (columns["reward"], columns["discount"])
        )
        next_inputs = self._build_inputs(Minibatch(index_pairs[:, 1:]).gather(columns))
        next_values = LazyPolicyOutput(self.policy, next_inputs).value
        return rewards[:, 0] * self.settings.reward_scale + discounts * next_values

    def compute_loss(self, columns: dict[str, Tensor], minibatch: Minibatch) -> LossOutput:
        """Compute the mean squared error between the stored actions' Q-values and "target_q"."""
        steps = minibatch.gather(columns)
        actions, target_q = steps["action"], steps["target_q"]
        output = LazyPolicyOutput(self.policy, self._build_inputs(steps))
        log_probs = output.distribution.log_probs
        logit_gaps = log_probs.amax(-1) - log_probs.gather(1, actions[0])[:, 0]
        q_values = output.value - self.settings.temperature * logit_gaps
        loss = minibatch.sum_weighted((q_values - target_q[0]).square())
        return loss, {"value": loss, "q": minibatch.sum_weighted(q_values)}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the replay buffer."""
        return self.replay_buffer.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor], continuous: bool) -> None:
        """Load the replay buffer."""
        self.replay_buffer.load_state_dict(state, self.device, continuous)

    def _select_state(self, inputs: PolicyInput) -> dict[str, Tensor]:
        features = flatten_sections({"features": inputs.features})
        return features | {"mask": inputs.masks[self._head_name]}

    def _build_inputs(self, steps: Mapping[str, Tensor]) -> PolicyInput:
        alive = torch.ones_like(steps["action"], dtype=torch.bool)
        masks = {self._head_name: steps["mask"]}
        return PolicyInput(extract_section(steps, "features"), masks, alive, ~alive[..., 0])
