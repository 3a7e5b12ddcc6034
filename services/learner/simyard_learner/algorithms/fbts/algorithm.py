"""Feedback-based tree search (Jiang, Ekwedike and Liu, 2018). Each update is one iteration.

Without search rollouts, this is the paper's NR baseline. Without a tree and a value function, it
is direct policy iteration.
"""

import math
from functools import partial
from itertools import chain
from typing import NamedTuple, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from simyard import _native
from simyard.nn.distributions import MASKED_LOGIT, MaskedCategorical
from simyard.nn.tensor_tree import map_tensors
from simyard.policies import PolicyInput
from simyard.policies.actor_critic import LazyPolicyOutput, require_stateless_single_agent
from simyard.search import Search, SearchSettings
from simyard.search.evaluator import PolicyEvaluator, build_state_input
from simyard_learner.algorithms.advantages import TransitionBuilder, Transitions, compute_gae
from simyard_learner.algorithms.base import (
    ALGORITHMS,
    AlgorithmContext,
    AlgorithmSettings,
    TrainingState,
)
from simyard_learner.algorithms.fbts.search_data import SearchDataGenerator, concatenate_roots
from simyard_learner.algorithms.fbts.staged_evaluator import StagedEvaluator
from simyard_learner.algorithms.supervised import LabeledInputs, SupervisedAlgorithm, ValueLossKind
from simyard_learner.collection import collector
from simyard_learner.collection.behavior import BehaviorPolicy
from simyard_learner.collection.exploration import IS_PREFIX, ExplorationPolicy
from simyard_learner.data.rollout import Rollout
from simyard_learner.data.static_buffer import StaticBuffer
from simyard_learner.distributed.thread_pool import ThreadPool

EPSILON = 1e-8
MAX_CPU_SEARCHES = 8  # each has a Python thread, and they share the GIL


class FbtsSettings(AlgorithmSettings):
    """The `[fbts]` table of a recipe."""

    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor for one unit of game time."""
    reward_scale: float = Field(1.0, gt=0)
    """The factor that multiplies rewards. Choose it so that values stay near 1."""
    max_random_prefix_steps: int = Field(20, ge=0, le=100_000)
    """The maximum number of random actions at the start of each of the policy's episodes."""
    value_sample_fraction: float = Field(1 / 3, gt=0, le=1)
    """The fraction of the states after the random prefix on which the value function is fitted."""
    return_lambda: float = Field(1.0, ge=0, le=1)
    """The lambda of the value targets: 0 gives one-step targets, and 1 Monte Carlo returns."""
    value_loss: ValueLossKind = "squared"
    """The value loss. The paper uses cosine distance, which does not learn the values' scale."""
    value_epochs: int = Field(1, ge=1, le=1000)
    """The number of passes over the value function's training states."""
    roots: int = Field(10_000, ge=1, le=10_000_000)
    """The number of states searched in each iteration, limited to the rollout's env steps."""
    random_action_fraction: float = Field(0.1, ge=0, le=1)
    """The fraction of the actions between consecutive roots that are uniformly random."""
    policy_share: float = Field(0.1, ge=0, le=1)
    """The fraction of the actions between consecutive roots that are sampled from the policy.

    The search selects those that are neither sampled nor random.
    """
    search: SearchSettings = SearchSettings()
    """The settings of the tree search from each root."""
    step_size: float | None = Field(None, gt=0, le=100)
    """The step size of the policy update.

    If set, the target logits are the policy's logits plus this times the normalized advantages.
    """
    logit_decay: float = Field(0.0, ge=0, le=1)
    """The fraction by which the policy's log-probabilities shrink before a step_size update."""
    policy_epochs: int = Field(1, ge=1, le=1000)
    """The number of passes over the roots."""
    minibatch: int = Field(256, ge=1)
    """The number of roots in each gradient step of the policy."""
    value_minibatch: int = Field(256, ge=1)
    """The number of states in each gradient step of the value function."""

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.random_action_fraction + self.policy_share > 1:
            raise ValueError("random_action_fraction and policy_share add up to more than 1")
        if self.logit_decay and self.step_size is None:
            raise ValueError("logit_decay would have no effect without a step_size")
        return self

    def count_minibatch_steps(self, rollout_step_count: int) -> int:
        """Return the larger of the two minibatch sizes, limited to the rollout's size."""
        return min(max(self.minibatch, self.value_minibatch), rollout_step_count)

    def count_gradient_steps(self, rollout_step_count: int) -> int:
        """Return the number of gradient steps in one update."""
        return self.policy_epochs * math.ceil(
            min(self.roots, rollout_step_count) / self.minibatch
        ) + self.value_epochs * math.ceil(
            rollout_step_count * self.value_sample_fraction / self.value_minibatch
        )

    def estimate_replay_bytes(self, step_bytes: int) -> int:
        """Return the size of the roots that one iteration stores."""
        return step_bytes * self.roots


class SearchTargets(NamedTuple):
    """The search results for a batch of root states. Each tensor is [roots, actions]."""

    log_probs: Tensor  # of the policy that guided the search
    visits: Tensor
    returns: Tensor


class RootData(NamedTuple):
    """The searched states, and the statistics of their actions, on the training device."""

    inputs: PolicyInput  # [1, roots, ...]
    visits: Tensor  # [roots, actions], like `returns`
    returns: Tensor


@ALGORITHMS.register("fbts")
class Fbts(SupervisedAlgorithm[FbtsSettings]):
    """Alternates between fitting the value to returns and fitting the policy to search results."""

    def __init__(self, settings: FbtsSettings, context: AlgorithmContext) -> None:
        """Create a search for each CPU thread, or one search with native threads for a GPU."""
        super().__init__(settings, context)
        spec, executor = context.spec, context.executor
        require_stateless_single_agent(spec, self.policy, "fbts")
        is_staged = self.device.type in collector.STAGED_DEVICE_TYPES
        search_count = 1 if is_staged else min(executor.core_count, MAX_CPU_SEARCHES)
        self._thread_pool = ThreadPool(search_count)
        self._data_generators = [
            self._create_data_generator(search_count, is_staged) for _ in range(search_count)
        ]
        self._root_buffer = StaticBuffer[RootData]()
        self._value_buffer, self._policy_buffer = StaticBuffer[Tensor](), StaticBuffer[Tensor]()
        self._compute_returns = executor.capture_function(self.compute_returns)
        self._compute_target_policy = executor.capture_function(self.compute_target_policy)
        self._transition_builder = TransitionBuilder(self.policy, spec.rewards_dead_agents)
        self._policy_step = self.create_gradient_step(self.compute_policy_loss)
        self._value_step = self.create_gradient_step(
            partial(self.compute_value_loss, loss_kind=settings.value_loss)
        )

    def build_behavior_policy(self) -> BehaviorPolicy:
        """Return the policy with a random action prefix."""
        settings = self.settings
        return ExplorationPolicy(
            self.policy, settings.max_random_prefix_steps, record_values=settings.search.value
        )

    def update(self, rollout: Rollout, state: TrainingState) -> dict[str, float]:
        """Fit the value to `rollout`, run the searches, and fit the policy to their results."""
        settings = self.settings
        value_metrics = self.fit_value(rollout) if settings.search.value else {}
        roots = self.search_roots(min(settings.roots, rollout.elapsed.numel()))
        target_policy = self._policy_buffer.store_tensors(self._compute_target_policy(roots))
        indices = torch.arange(len(target_policy), device=self.device)
        data = LabeledInputs(roots.inputs, target_policy[None])
        minibatches = self.iter_shuffled_minibatches(
            indices, settings.policy_epochs, min(settings.minibatch, len(indices))
        )
        policy_metrics = self.fit_minibatches(self._policy_step, data, minibatches)
        return value_metrics | policy_metrics

    def fit_value(self, rollout: Rollout) -> dict[str, float]:
        """Fit the value to the returns of states after the random prefix (the paper's rho_0)."""
        settings = self.settings
        transitions = self._transition_builder.build_transitions(rollout)
        returns = self._value_buffer.store_tensors(self._compute_returns(transitions))
        is_prefix = rollout.extras[IS_PREFIX].flatten()
        uniform_samples = torch.rand(len(is_prefix), generator=self.generator, device=self.device)
        indices = (~is_prefix & (uniform_samples < settings.value_sample_fraction)).nonzero()[:, 0]
        data = LabeledInputs(rollout.inputs, returns)
        minibatches = self.iter_shuffled_minibatches(
            indices, settings.value_epochs, min(settings.value_minibatch, len(is_prefix))
        )
        return self.fit_minibatches(self._value_step, data, minibatches)

    def compute_returns(self, transitions: Transitions) -> Tensor:
        """Compute the lambda-returns of the scaled rewards, shaped [time, envs, 1]."""
        settings = self.settings
        scaled = transitions._replace(rewards=transitions.rewards * settings.reward_scale)
        return transitions.values + compute_gae(scaled, settings.gamma, settings.return_lambda)

    @torch.no_grad()
    def compute_target_policy(self, roots: RootData) -> Tensor:
        """Compute the probabilities [roots, actions] that the policy is fitted to."""
        log_probs = LazyPolicyOutput(self.policy, roots.inputs).distribution.log_probs
        targets = SearchTargets(log_probs, roots.visits, roots.returns)
        if self.settings.step_size is None:
            return compute_greedy_policy(targets)
        return compute_improved_policy(targets, self.settings)

    def search_roots(self, root_count: int) -> RootData:
        """Search `root_count` states, visited by following the search (the paper's rho_1).

        The episodes start from the current states of the training envs. The next call
        overwrites the result.
        """
        snapshots = _native.split_snapshot(self.context.snapshot_envs())
        permutation = torch.randperm(
            len(snapshots), generator=self.generator, device=self.device
        ).tolist()
        snapshots = [snapshots[index] for index in permutation[:root_count]]
        thread_count = min(len(self._data_generators), len(snapshots))
        tasks = [
            partial(
                data_generator.search_episodes,
                snapshots=snapshots[thread_index::thread_count],
                root_count=len(range(thread_index, root_count, thread_count)),
                seed=self.sample_seed(),
            )
            for thread_index, data_generator in enumerate(self._data_generators[:thread_count])
        ]
        results = self._thread_pool.map(lambda task: task(), tasks)
        states, statistics = concatenate_roots(list(chain.from_iterable(results)))
        roots = RootData(build_state_input(self.policy, states), *map(torch.from_numpy, statistics))
        return self._root_buffer.store_tensors(
            map_tensors(lambda tensor: tensor.to(self.device), roots)
        )

    def _create_data_generator(self, search_count: int, is_staged: bool) -> SearchDataGenerator:
        settings, spec, executor = self.settings, self.context.spec, self.context.executor
        thread_count = executor.core_count // search_count
        evaluator = PolicyEvaluator(self.policy)
        if is_staged:
            evaluator = StagedEvaluator(self.policy, executor)
        search = Search(
            spec,
            self.policy,
            settings.search,
            gamma=settings.gamma,
            reward_scale=settings.reward_scale,
            roots=settings.roots,
            search_count=search_count,
            thread_count=thread_count,
            evaluator=evaluator,
        )
        fractions = settings.random_action_fraction, settings.policy_share
        return SearchDataGenerator(spec, search, evaluator, *fractions, thread_count)


def compute_greedy_policy(targets: SearchTargets) -> Tensor:
    """Return probabilities [roots, actions], uniform over the best of the visited actions."""
    returns = targets.returns.where(targets.visits > 0, -torch.inf)
    is_best = returns == returns.amax(-1, keepdim=True)
    return is_best / is_best.sum(-1, keepdim=True)


def compute_improved_policy(targets: SearchTargets, settings: FbtsSettings) -> Tensor:
    """Return probabilities [roots, actions]: the policy, reweighted by the search's advantages.

    An unvisited action has an advantage of 0.
    """
    is_visited = targets.visits > 0
    visited_probabilities = MaskedCategorical(targets.log_probs, is_visited).probs
    baseline = (visited_probabilities * targets.returns).sum(-1, keepdim=True)
    advantages = (targets.returns - baseline) * is_visited
    advantage_rms = (advantages.square().sum() / is_visited.sum()).sqrt() + EPSILON
    is_legal = targets.log_probs > MASKED_LOGIT / 2
    logits = (1 - settings.logit_decay) * targets.log_probs
    logits += (settings.step_size or 0) * advantages / advantage_rms
    return MaskedCategorical(logits, is_legal).probs.contiguous()
