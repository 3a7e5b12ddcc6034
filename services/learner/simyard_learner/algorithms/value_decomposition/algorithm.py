"""Q-learning on replayed episodes, with a mixer that decomposes the team's value."""

import copy
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from simyard.checkpoints import extract_section, flatten_sections
from simyard.metrics import Metric
from simyard.nn.distributions import MASKED_LOGIT
from simyard.policies.protocols import HasNormalization
from simyard.policies.q_network import require_single_discrete_head
from simyard_learner.algorithms.advantages import compute_discounted_sums
from simyard_learner.algorithms.base import ALGORITHMS, Algorithm, AlgorithmContext, TrainingState
from simyard_learner.algorithms.value_decomposition.epsilon_greedy import (
    EpsilonGreedyPolicy,
)
from simyard_learner.algorithms.value_decomposition.mixers import build_mixer
from simyard_learner.algorithms.value_decomposition.q_values import compute_episode_q_values
from simyard_learner.algorithms.value_decomposition.replay import EpisodeReplay, EpisodeSteps
from simyard_learner.algorithms.value_decomposition.settings import ValueDecompositionSettings
from simyard_learner.collection.behavior import BehaviorPolicy
from simyard_learner.data.minibatch import Minibatch
from simyard_learner.data.rollout import Rollout
from simyard_learner.distributed import ranks
from simyard_learner.optim.gradient_step import LossOutput


@ALGORITHMS.register("value_decomposition")
class ValueDecomposition(Algorithm[ValueDecompositionSettings]):
    """IQL, VDN or QMIX. The policy's logits are trained as each agent's Q-values."""

    METRIC_DEFINITIONS: ClassVar[Mapping[str, Metric]] = {
        "value": Metric("TD loss", "loss", "The mean squared TD error of the mixed Q-values."),
        "q": Metric("Mean Q-value", "reward", "The mean mixed Q-value of the stored actions."),
    }
    SUPPORTS_DATA_PARALLEL = True

    def __init__(self, settings: ValueDecompositionSettings, context: AlgorithmContext) -> None:
        super().__init__(settings, context)
        require_single_discrete_head(context.spec, "value_decomposition")
        self.mixer = build_mixer(context.spec, settings).to(self.device)
        context.optimizer.add_module(self.mixer)
        self._networks = nn.ModuleDict({"policy": self.policy, "mixer": self.mixer})
        self.target_policy = copy.deepcopy(self.policy).requires_grad_(False)
        self.target_mixer = copy.deepcopy(self.mixer).requires_grad_(False)
        self._target_networks = nn.ModuleDict(
            {"policy": self.target_policy, "mixer": self.target_mixer}
        )
        self._behavior = EpsilonGreedyPolicy(
            self.policy, self.mixer.obs_keys, settings.initial_epsilon
        )
        self.replay = EpisodeReplay(settings, context)
        self._gradient_step = self.create_gradient_step(self.compute_loss, self._target_networks)
        self._episode_count = 0  # collected by all ranks since the first gradient step
        self._gradient_step_count = 0

    def build_behavior_policy(self) -> BehaviorPolicy:
        """Return the epsilon-greedy policy, which also records the mixer's observations."""
        return self._behavior

    def update(self, rollout: Rollout, state: TrainingState) -> dict[str, float]:
        """Store the episodes of `rollout`, and take a gradient step for every few that ended."""
        settings = self.settings
        episode_count = self.replay.add_rollout(rollout)
        counts = torch.tensor([episode_count, self.replay.is_ready], dtype=torch.float64)
        mean_episode_count, ready_fraction = ranks.all_reduce_mean(counts).tolist()
        if ready_fraction == 1:
            self._episode_count += round(mean_episode_count * ranks.get_world_size())
        seed = torch.randint(2**62, (), generator=self.generator, device=self.device)
        generator = np.random.default_rng(int(seed))
        while (self._gradient_step_count + 1) * settings.episodes_per_step <= self._episode_count:
            self._take_gradient_step(generator)

        if isinstance(self.policy, HasNormalization):
            self.policy.update_normalization(rollout.inputs, ranks.all_reduce_mean)
        step_count = state.step_count + rollout.elapsed.numel() * ranks.get_world_size()
        self._behavior.epsilon.fill_(settings.compute_epsilon(step_count))
        return self._gradient_step.pop_metrics()

    def compute_loss(self, records: Tensor, minibatch: Minibatch, weight: Tensor) -> LossOutput:
        """Compute the mean squared TD error. `weight` is 1 / the number of values in all shards."""
        steps = self.replay.decode_steps(minibatch.gather(records))
        q_values = compute_episode_q_values(self.policy, steps.inputs, steps.actions)
        (actions,) = steps.actions.values()
        values = self.mixer(q_values.gather(-1, actions[..., None])[..., 0], steps.inputs)
        with torch.no_grad():
            targets = self.compute_targets(steps, q_values)
        weights = steps.is_fitted * weight
        loss = ((values - targets).square() * weights).sum()
        return loss, {"value": loss, "q": (values.detach() * weights).sum()}

    def compute_targets(self, steps: EpisodeSteps, q_values: Tensor) -> Tensor:
        """Compute the lambda-returns, given the trained network's `q_values` for `steps`."""
        (mask,) = steps.inputs.masks.values()
        target_q_values = compute_episode_q_values(self.target_policy, steps.inputs, steps.actions)
        selecting_values = q_values if self.settings.double_q else target_q_values
        best_actions = selecting_values.where(mask, MASKED_LOGIT).max(-1, keepdim=True).indices
        values = self.target_mixer(target_q_values.gather(-1, best_actions)[..., 0], steps.inputs)
        return compute_lambda_returns(
            steps.rewards * self.settings.reward_scale,
            values.roll(-1, 0),
            steps.discounts[..., None],
            steps.continues[..., None],
            self.settings.td_lambda,
        )

    def state_dict(self) -> dict[str, Tensor]:
        """Return the mixer, the target networks, epsilon and the counters."""
        networks = {"mixer": self.mixer.state_dict(), "target": self._target_networks.state_dict()}
        return flatten_sections(networks) | {
            "epsilon": self._behavior.epsilon,
            "counts": torch.tensor([self._episode_count, self._gradient_step_count]),
        }

    def load_state_dict(self, state: Mapping[str, Tensor], continuous: bool) -> None:
        """Load the mixer, the target networks, epsilon and the counters."""
        self.mixer.load_state_dict(extract_section(state, "mixer"))
        self._target_networks.load_state_dict(extract_section(state, "target"))
        self._behavior.epsilon.copy_(state["epsilon"])
        self._episode_count, self._gradient_step_count = state["counts"].tolist()

    def get_replay_state(self, is_final: bool) -> dict[str, Tensor]:
        """Return this rank's episodes."""
        is_saved = self.settings.save_final_buffer or not is_final
        return self.replay.buffer.state_dict() if is_saved else {}

    def load_replay_state(self, state: Mapping[str, Tensor], continuous: bool) -> None:
        """Load this rank's episodes."""
        self.replay.buffer.load_state_dict(state, self.device, continuous)

    def _take_gradient_step(self, generator: np.random.Generator) -> None:
        records, minibatch, value_count = self.replay.sample_minibatch(generator)
        weight = ranks.all_reduce_mean(value_count).clamp(min=1).reciprocal()
        self._gradient_step.minimize_loss(records, minibatch, weight)
        self._gradient_step_count += 1
        settings = self.settings
        steps_per_copy = max(1, round(settings.target_interval / settings.episodes_per_step))
        if self._gradient_step_count % steps_per_copy == 0:
            self._target_networks.load_state_dict(self._networks.state_dict())


def compute_lambda_returns(
    rewards: Tensor, next_values: Tensor, discounts: Tensor, continues: Tensor, td_lambda: float
) -> Tensor:
    """Compute TD(lambda) targets along the first axis.

    `discounts` is 0 at termination. `continues` is false at an episode's last step, where the
    target bootstraps from `next_values` alone.
    """
    if td_lambda == 0:
        return rewards + discounts * next_values
    trace_decays = discounts * continues * td_lambda
    return compute_discounted_sums(rewards + (discounts - trace_decays) * next_values, trace_decays)
