"""Proximal policy optimization (Schulman et al., 2017), shared by every PPO recipe."""

import math
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from simyard.checkpoints import extract_section, flatten_sections
from simyard.config.returns import ReturnSettings, interpolate_geometric
from simyard.errors import OptionError
from simyard.metrics import PERCENT, Metric
from simyard.policies import HiddenState, Policy, PolicyInput
from simyard.policies.base import ActionEvaluation
from simyard.policies.bicnet.deterministic import DeterministicPolicy
from simyard.policies.normalization import MIN_UPDATE_RATE, RunningNormalizer
from simyard.policies.protocols import DeadAgentCritic, HasNormalization, WinPredictor
from simyard_learner.algorithms.advantages import TransitionBuilder, Transitions, compute_gae
from simyard_learner.algorithms.auxiliary_losses import Outcomes, compute_win_losses, find_outcomes
from simyard_learner.algorithms.base import (
    ALGORITHMS,
    Algorithm,
    AlgorithmContext,
    AlgorithmSettings,
    TrainingState,
)
from simyard_learner.algorithms.imitation import Teacher
from simyard_learner.algorithms.loss_weights import (
    MinibatchStatistics,
    RunningRms,
    compute_minibatch_statistics,
    compute_step_sums,
)
from simyard_learner.algorithms.reward_transforms import RewardTransform
from simyard_learner.collection.behavior import LOG_PROB, VALUE, BehaviorPolicy
from simyard_learner.collection.correlated_noise import CorrelatedNoisePolicy
from simyard_learner.data.minibatch import Minibatch, list_sequences
from simyard_learner.data.rollout import Rollout
from simyard_learner.distributed import ranks
from simyard_learner.optim.gradient_step import LossOutput

NORMALIZATION_ENV_COUNT = 8  # envs sampled from a rollout to update the policy's input statistics


class PpoSettings(ReturnSettings, AlgorithmSettings):
    """The `[ppo]` table of a recipe."""

    epochs: int = Field(4, ge=1, le=100)
    """The number of passes over each rollout."""
    minibatch: int = Field(2048, ge=1)
    """The number of env steps in each gradient step. An env step includes all of its agents."""
    window: int = Field(16, ge=1)
    """The sequence length for backpropagation through time, if the policy is recurrent."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """The lambda of GAE: 0 gives one-step TD errors, and 1 gives Monte Carlo advantages."""
    spread_over: int | None = Field(None, ge=1)
    """The number of rollouts over which the advantages' RMS is averaged to normalize them.

    By default, advantages are standardized in each minibatch.
    """
    clip: float = Field(0.2, gt=0)
    """The clip range: the maximum distance from 1 of the ratio of new to old probability."""
    entropy_weight: float = Field(0.01, ge=0)
    """The weight of the entropy bonus."""
    final_entropy_weight: float | None = Field(None, gt=0)
    """If set, entropy_weight is annealed geometrically to this value over the budget."""
    correlated_noise_steps: int = Field(0, ge=0, le=10_000_000)
    """The number of initial steps of each env with temporally correlated action noise."""
    value_weight: float = Field(0.5, ge=0)
    """The weight of the value loss, which is a mean squared error."""
    normalize_returns: bool = False
    """Whether the critic predicts returns that are standardized by their running statistics."""
    return_update_rate: float = Field(MIN_UPDATE_RATE, gt=0, le=1)
    """The minimum weight of each rollout in the running statistics of `normalize_returns`."""
    value_clip: float | None = Field(None, gt=0)
    """The clip range of the value loss, around the rollout's values. The default is no clipping."""
    huber_delta: float | None = Field(None, gt=0)
    """The error above which the value loss is linear. By default, the loss is quadratic."""
    team_spirit_by: float | None = Field(None, gt=0)
    """The fraction of the budget over which each agent's reward is annealed to the team's mean.

    By default, rewards are not mixed.
    """
    win_weight: float = Field(0, ge=0)
    """The weight of the win probability's cross-entropy loss, if the policy predicts one."""
    teacher: str | None = None
    """The script to imitate at the start of training, in the states that the policy visits.

    It requires the env option `advice`.
    """
    teach_until: float = Field(0.1, gt=0, le=1)
    """The fraction of the budget that is spent imitating the teacher."""
    imitation_lr_scale: float = Field(1, gt=0)
    """The factor that multiplies the learning rates during imitation."""

    def compute_entropy_weight(self, progress: float) -> float:
        """Return the entropy weight once the fraction `progress` of the budget is spent."""
        if self.final_entropy_weight is None:
            return self.entropy_weight
        return interpolate_geometric(self.entropy_weight, self.final_entropy_weight, progress)

    def count_minibatch_steps(self, rollout_step_count: int) -> int:
        """Return the minibatch size, limited to the rollout's size."""
        return min(self.minibatch, rollout_step_count)

    def count_gradient_steps(self, rollout_step_count: int) -> int:
        """Return the number of minibatches in all epochs."""
        return self.epochs * math.ceil(rollout_step_count / self.minibatch)


class PpoData(NamedTuple):
    """The constant inputs of the loss, each shaped [time, envs, ...]."""

    inputs: PolicyInput
    active: Tensor
    actions: dict[str, Tensor]
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    outcomes: Outcomes | None  # None unless the win probability is trained
    values: Tensor | None = None  # as recorded in the rollout; None unless `value_clip` is set


class PpoBatch(NamedTuple):
    """One shard of a minibatch, evaluated under the current policy."""

    data: PpoData  # [sequence length, sequences, ...], with normalized advantages
    evaluation: ActionEvaluation
    value_loss_weights: Tensor  # zero for dead agents, unless the policy is a `DeadAgentCritic`
    policy_loss_weights: Tensor  # zero for dead agents and for inactive agents


class PpoRollout(NamedTuple):
    """What the gradient steps of one update share."""

    data: PpoData
    hidden_states: HiddenState
    entropy_weight: Tensor


@ALGORITHMS.register("ppo")
class Ppo(Algorithm[PpoSettings]):
    """PPO with a clipped surrogate loss, optionally preceded by imitation of a script."""

    METRIC_DEFINITIONS: ClassVar[Mapping[str, Metric]] = {
        "policy": Metric("Policy loss", "loss", "The negated clipped surrogate objective."),
        "kl": Metric(
            "KL divergence",
            "nats",
            "An estimate of how far the policy has moved from the one that acted.",
        ),
        "clipped": Metric(
            "Clipped ratios", PERCENT, "The share of probability ratios outside the clip range."
        ),
        "value": Metric("Value loss", "loss", "The error of the critic against its value targets."),
        "own": Metric(
            "Auxiliary loss", "loss", "The weighted auxiliary loss that the policy defines."
        ),
        "win": Metric(
            "Win prediction loss", "nats", "The cross-entropy of the predicted win probability."
        ),
        "imitation": Metric(
            "Imitation loss", "nats", "The negative log-likelihood of the teacher's actions."
        ),
        "entropy": Metric("Entropy", "nats", "The mean entropy of the action distributions."),
    }
    SUPPORTS_SELF_PLAY = SUPPORTS_OVERLAP = SUPPORTS_DATA_PARALLEL = True

    def __init__(self, settings: PpoSettings, context: AlgorithmContext) -> None:
        super().__init__(settings, context)
        _validate_policy(settings, self.policy, context.rollout_steps)
        self._teacher = None
        if settings.teacher is not None:
            self._teacher = Teacher(settings.teacher, context.spec, self.policy)
        self._sequence_length = settings.window if self.policy.hidden_sizes else 1
        self._advantage_rms = None
        if settings.spread_over:
            self._advantage_rms = RunningRms(settings.spread_over, self.device)
        self._return_normalizer = None
        if settings.normalize_returns:
            normalizer = RunningNormalizer(min_update_rate=settings.return_update_rate)
            self._return_normalizer = normalizer.to(self.device)
        self._predicts_dead_agent_values = isinstance(self.policy, DeadAgentCritic)
        self._transition_builder = TransitionBuilder(
            self.policy, context.spec.rewards_dead_agents, self._return_normalizer
        )
        self._coefficients = torch.zeros(5, device=self.device)  # see `_update_coefficients`
        self._compute_targets = context.executor.capture_function(self.compute_targets)
        self._ppo_step = self.create_gradient_step(self.compute_loss)
        self._imitation_step = self.create_gradient_step(self.compute_imitation_loss)

    def build_behavior_policy(self) -> BehaviorPolicy:
        """Return the trained policy itself, set to record the teacher's actions if there is one."""
        step_limit = self.settings.correlated_noise_steps
        extra_obs_keys = [self._teacher.obs_key] if self._teacher else []
        if step_limit:
            return CorrelatedNoisePolicy(self.policy, extra_obs_keys, step_limit)
        return BehaviorPolicy(self.policy, extra_obs_keys)

    def update(self, rollout: Rollout, state: TrainingState) -> dict[str, float]:
        """Compute advantages, then take a gradient step on each minibatch of each epoch."""
        settings = self.settings
        ppo_rollout, step_sums = self.prepare_rollout(rollout, state)
        advantage_scale = self._advantage_rms.update_rms(step_sums) if self._advantage_rms else None
        gradient_step = self._ppo_step
        if self._teacher and state.progress < settings.teach_until:
            self.context.optimizer.update_learning_rates(
                state.progress, settings.imitation_lr_scale
            )
            gradient_step = self._imitation_step

        step_count, env_count = rollout.elapsed.shape
        sequences = list_sequences(step_count, env_count, self._sequence_length, self.device)
        sequence_sums = step_sums.view(-1, self._sequence_length, env_count, 4).sum(1).view(-1, 4)
        minibatch_size = min(settings.minibatch // self._sequence_length, len(sequences))
        for _ in range(settings.epochs):
            order = torch.randperm(len(sequences), generator=self.generator, device=self.device)
            statistics = compute_minibatch_statistics(
                sequence_sums.index_select(0, order), minibatch_size, advantage_scale
            )
            minibatches = torch.split(sequences.index_select(0, order), minibatch_size)
            for indices, minibatch_statistics in zip(minibatches, statistics, strict=True):
                gradient_step.minimize_loss(ppo_rollout, Minibatch(indices), minibatch_statistics)

        if isinstance(self.policy, HasNormalization):
            env_stride = max(1, env_count // NORMALIZATION_ENV_COUNT)
            sampled_inputs = rollout.inputs.map(lambda tensor: tensor[:, ::env_stride])
            self.policy.update_normalization(sampled_inputs, ranks.all_reduce_mean)
        return gradient_step.pop_metrics()

    def prepare_rollout(self, rollout: Rollout, state: TrainingState) -> tuple[PpoRollout, Tensor]:
        """Return the loss's inputs, and the result of `compute_step_sums` for their advantages."""
        self._update_coefficients(state)
        transitions = self._transition_builder.build_transitions(rollout)
        advantages, returns, outcomes, step_sums = self._compute_targets(
            (transitions, rollout.inputs.alive, rollout.active)
        )
        if self._return_normalizer:
            value_mask = self._get_value_mask(rollout.inputs.alive)
            self._return_normalizer.update_normalization(returns, ranks.all_reduce_mean, value_mask)
            returns.copy_(self._return_normalizer(returns))  # A CUDA graph reads this address.
        data = PpoData(
            rollout.inputs,
            rollout.active,
            rollout.actions,
            rollout.extras[LOG_PROB],
            advantages,
            returns,
            outcomes,
            rollout.extras[VALUE] if self.settings.value_clip else None,
        )
        return PpoRollout(data, rollout.hidden_states, self._coefficients[0]), step_sums

    def compute_targets(
        self, tensors: tuple[Transitions, Tensor, Tensor]
    ) -> tuple[Tensor, Tensor, Outcomes | None, Tensor]:
        """Compute the advantages, returns, outcomes and step sums from the transformed rewards."""
        transitions, alive, active = tensors
        _, gamma, *reward_coefficients = self._coefficients
        terminated, truncated = transitions.terminated, transitions.truncated
        transform = RewardTransform(*reward_coefficients)
        rewards = transform.transform_rewards(transitions.rewards, terminated)
        advantages = compute_gae(
            transitions._replace(rewards=rewards), gamma, self.settings.gae_lambda
        )
        outcomes = (
            find_outcomes(rewards, terminated, truncated) if self.settings.win_weight else None
        )
        step_sums = compute_step_sums(self._get_value_mask(alive), alive & active, advantages)
        return advantages, advantages + transitions.values, outcomes, step_sums

    def compute_loss(
        self, rollout: PpoRollout, minibatch: Minibatch, statistics: Tensor
    ) -> LossOutput:
        """Compute the policy loss, plus the prediction losses, minus the weighted entropy."""
        batch = self._evaluate_minibatch(rollout, minibatch, statistics)
        policy_loss, policy_metrics = self.compute_policy_loss(batch)
        prediction_loss, prediction_metrics = self._compute_prediction_loss(batch)
        entropy = (batch.evaluation.entropy * batch.policy_loss_weights).sum()
        loss = policy_loss + prediction_loss - rollout.entropy_weight * entropy
        return loss, {**policy_metrics, **prediction_metrics, "entropy": entropy}

    def compute_policy_loss(self, batch: PpoBatch) -> LossOutput:
        """Compute the clipped surrogate loss. A subclass can replace it with another."""
        advantages, weights = batch.data.advantages, batch.policy_loss_weights

        log_ratio = batch.evaluation.log_prob - batch.data.log_probs
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - self.settings.clip, 1 + self.settings.clip)
        surrogate = torch.min(ratio * advantages, clipped_ratio * advantages)
        policy_loss = -(surrogate * weights).sum()
        with torch.no_grad():
            return policy_loss, {
                "policy": policy_loss,
                "kl": ((ratio - 1 - log_ratio) * weights).sum(),
                "clipped": ((ratio != clipped_ratio) * weights).sum(),
            }

    def compute_imitation_loss(
        self, rollout: PpoRollout, minibatch: Minibatch, statistics: Tensor
    ) -> LossOutput:
        """Compute the teacher actions' negative log-likelihood, plus the prediction losses."""
        batch = self._evaluate_minibatch(rollout, minibatch, statistics, self._teacher)
        imitation_loss = -(batch.evaluation.log_prob * batch.policy_loss_weights).sum()
        prediction_loss, prediction_metrics = self._compute_prediction_loss(batch)
        return imitation_loss + prediction_loss, {"imitation": imitation_loss, **prediction_metrics}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the running statistics of the advantages and of the returns, where in use."""
        state = {"advantage_rms": self._advantage_rms.sums} if self._advantage_rms else {}
        if self._return_normalizer:
            state |= flatten_sections({"returns": self._return_normalizer.state_dict()})
        return state

    def load_state_dict(self, state: Mapping[str, Tensor], continuous: bool) -> None:
        """Load the result of `state_dict`."""
        if self._advantage_rms:
            self._advantage_rms.sums.copy_(state["advantage_rms"])
        if self._return_normalizer:
            self._return_normalizer.load_state_dict(extract_section(state, "returns"))

    def _get_value_mask(self, alive: Tensor) -> Tensor:
        """Return where the critic is trained."""
        return torch.ones_like(alive) if self._predicts_dead_agent_values else alive

    def _update_coefficients(self, state: TrainingState) -> None:
        """Write the scheduled values to a tensor, since a compiled function would freeze floats."""
        settings = self.settings
        values = [
            settings.compute_entropy_weight(state.progress),
            settings.compute_discount(state.progress),
            settings.compute_failure_cost(state.step_count),
            min(1, state.progress / settings.team_spirit_by) if settings.team_spirit_by else 0,
            settings.reward_scale,
        ]
        self._coefficients.copy_(torch.tensor(values))

    def _evaluate_minibatch(
        self,
        rollout: PpoRollout,
        minibatch: Minibatch,
        statistics: Tensor,
        teacher: Teacher | None = None,
    ) -> PpoBatch:
        """Evaluate the minibatch's own actions, or those of `teacher`."""
        data = minibatch.gather(rollout.data)
        actions = teacher.get_actions(data.inputs) if teacher else data.actions
        initial_state = minibatch.gather_first_steps(rollout.hidden_states)
        evaluation = self.policy.evaluate_actions(data.inputs, initial_state, actions)
        value_weight, policy_weight, mean, scale = MinibatchStatistics(*statistics)
        return PpoBatch(
            data._replace(advantages=(data.advantages - mean) / scale),
            evaluation,
            self._get_value_mask(data.inputs.alive) * value_weight,
            (data.inputs.alive & data.active) * policy_weight,
        )

    def _compute_prediction_loss(self, batch: PpoBatch) -> LossOutput:
        """Compute the weighted sum of the value loss, and of any auxiliary loss and win loss."""
        settings, (data, evaluation, weights, _) = self.settings, batch
        value_losses = compute_value_losses(evaluation.value, data, settings)
        metrics = {"value": (value_losses * weights).sum()}
        loss = settings.value_weight * metrics["value"]
        if evaluation.auxiliary_loss is not None:
            metrics["own"] = (evaluation.auxiliary_loss * weights).sum()
            loss = loss + metrics["own"]
        if evaluation.win_logit is not None and data.outcomes:
            win_losses = compute_win_losses(
                evaluation.win_logit, data.outcomes, settings.gae_lambda
            )
            metrics["win"] = (win_losses * weights).sum()
            loss = loss + settings.win_weight * metrics["win"]
        return loss, metrics


def compute_value_losses(values: Tensor, data: PpoData, settings: PpoSettings) -> Tensor:
    """Return the squared error of each value, as modified by `value_clip` and `huber_delta`."""
    errors = values - data.returns
    if settings.value_clip and data.values is not None:
        change = values - data.values
        excess = change - change.clamp(-settings.value_clip, settings.value_clip)
        errors = torch.maximum(errors.abs(), (errors - excess).abs())
    if settings.huber_delta is None:
        return errors.square()
    clipped_errors = errors.clamp(-settings.huber_delta, settings.huber_delta)
    return clipped_errors * (2 * errors - clipped_errors)


def _validate_policy(settings: PpoSettings, policy: Policy, rollout_steps: int) -> None:
    """Reject a deterministic policy, an invalid `window` or a missing win head."""
    window = settings.window
    if isinstance(policy, DeterministicPolicy):
        raise OptionError("PPO cannot train a deterministic policy; its objective is ddpg")
    if policy.hidden_sizes and (rollout_steps % window or settings.minibatch % window):
        raise OptionError(f"ppo.window = {window} must divide rollout_steps and ppo.minibatch")
    if settings.win_weight and not isinstance(policy, WinPredictor):
        raise OptionError("ppo.win_weight: this kind of policy predicts no win probability")
