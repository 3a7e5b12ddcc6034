"""Run the batched MCTS of native/mcts, supplying it with a policy's logits and values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field

from simyard import _native, simulators
from simyard.config.limits import MEGABYTE
from simyard.config.settings import Settings
from simyard.envs.local import build_native_settings
from simyard.errors import LimitError, OptionError, TrainingError
from simyard.policies import Policy
from simyard.policies.actor_critic import require_stateless_single_agent
from simyard.search.evaluator import LOGITS, VALUES, PolicyEvaluator, States
from simyard.specs import Array, EnvSpec, sum_row_bytes


class SearchSettings(Settings):
    """The hyperparameters and resource limits of a search."""

    simulations: int = Field(64, ge=1, le=10_000_000)
    """The number of simulations from each root."""
    depth: int = Field(7, ge=1, le=1000)
    """The maximum number of steps that a simulation takes inside the tree."""
    rollout: int = Field(5, ge=0, le=100_000)
    """The number of policy rollout steps from a leaf."""
    value: bool = True
    """Whether to bootstrap from the critic's value at the end of a rollout."""
    exploration: float = Field(0.5, ge=0, le=1e4)
    """The weight of the UCB exploration bonus, relative to the range of a node's returns."""
    temperature: float = Field(0.2, ge=1e-4, le=1e4)
    """The temperature of the softmax over UCB scores from which actions are sampled."""
    prior_weight: float = Field(1.0, ge=0, le=100)
    """The exponent of the policy's probabilities, which multiply that softmax."""
    lanes: int = Field(4, ge=1, le=4096)
    """The number of simulations per tree in one forward pass."""
    batch: int = Field(512, ge=1, le=65_536)
    """The number of simulations in one forward pass over all trees. Further roots are queued."""
    memory_mb: int = Field(1024, ge=1)
    """The memory limit in MB. A search whose trees could exceed it is rejected."""


class RootStatistics(NamedTuple):
    """Per-action statistics at the search roots, shaped [roots, choices]."""

    visits: Array
    returns: Array  # The mean scaled, discounted return, or 0 for an unvisited action.

    def most_visited(self) -> Array:
        """Return each root's most visited action, breaking ties by mean return."""
        is_most_visited = self.visits == self.visits.max(axis=1, keepdims=True)
        actions: Array = np.where(is_most_visited, self.returns, -np.inf).argmax(axis=1)
        return actions


class Search:
    """A batched, policy-guided Monte Carlo tree search. It is not thread-safe."""

    def __init__(
        self,
        spec: EnvSpec,
        policy: Policy,
        settings: SearchSettings,
        *,
        gamma: float,
        reward_scale: float = 1.0,
        failure_cost: float = 0.0,
        roots: int = 1 << 30,
        search_count: int = 1,
        thread_count: int = 1,
        evaluator: PolicyEvaluator | None = None,
    ) -> None:
        """Allocate at most `roots` trees, or raise LimitError if they could exceed `memory_mb`.

        `gamma`, `reward_scale` and `failure_cost` must be those that the critic was trained with.
        `search_count` is the number of searches that share the memory limit. `thread_count` threads
        advance the trees, which changes no result. `evaluator` replaces the eager evaluation of
        `policy`.
        """
        require_stateless_single_agent(spec, policy, "search")
        if thread_count < 1:
            raise OptionError(f"thread_count must be at least 1, not {thread_count}")
        self._settings = settings
        self._evaluator = evaluator or PolicyEvaluator(policy)
        self._lane_count = min(settings.lanes, settings.simulations)
        self._tree_count = min(roots, math.ceil(settings.batch / self._lane_count))
        native_settings = settings.model_dump() | {
            "lanes": self._lane_count,
            "gamma": gamma,
            "reward_scale": reward_scale,
            "failure_cost": failure_cost,
        }
        (action_count,) = spec.heads.values()
        bytes_per_tree = _native.BatchedMcts.compute_tree_bytes(action_count, native_settings)
        bytes_per_tree += self._lane_count * sum_row_bytes(spec.step_fields)
        required_mb = bytes_per_tree * self._tree_count * search_count / MEGABYTE
        if required_mb > settings.memory_mb:
            raise LimitError(
                f"{self._tree_count * search_count:,} trees of {settings.simulations:,} simulations"
                f" could take {math.ceil(required_mb):,} MB,"
                f" and search.memory_mb is {settings.memory_mb:,};"
                " raise search.memory_mb, or lower search.simulations or search.batch"
            )
        simulator_and_settings = build_native_settings(
            spec.env_id, simulators.parse_options(spec.env_id, spec.options)
        )
        self._mcts = _native.BatchedMcts(
            *simulator_and_settings, self._tree_count, native_settings, thread_count
        )
        names = (field.name for field in spec.step_fields)
        arrays = dict(zip(names, self._mcts.arrays, strict=True))
        self._states = States(
            {name: arrays[f"obs/{name}"] for name in spec.obs},
            {head: arrays[f"mask/{head}"] for head in spec.heads},
        )

    def __call__(self, snapshot: bytes, seed: int) -> RootStatistics:
        """Search from every env state in `snapshot`, independently of the envs' own RNG states."""
        env_snapshots = _native.split_snapshot(snapshot)
        if not env_snapshots:
            raise OptionError("the snapshot holds no env states to search from")
        batch_count = math.ceil(len(env_snapshots) / self._tree_count)
        batch_size = math.ceil(len(env_snapshots) / batch_count)
        batch_results = [
            self._search_batch(env_snapshots[start : start + batch_size], seed, start)
            for start in range(0, len(env_snapshots), batch_size)
        ]
        roots = RootStatistics(*map(np.concatenate, zip(*batch_results, strict=True)))
        if not np.isfinite(roots.returns).all():
            raise TrainingError("the policy's outputs are not finite")
        return roots

    @torch.inference_mode()
    def _search_batch(
        self, env_snapshots: Sequence[bytes], seed: int, first_root_index: int
    ) -> tuple[Array, Array]:
        mcts, settings, evaluate_states = (
            self._mcts,
            self._settings,
            self._evaluator.evaluate_states,
        )
        mcts.init_roots(b"".join(env_snapshots), len(env_snapshots), seed, first_root_index)
        row_count = len(env_snapshots) * self._lane_count
        self._evaluator.bind_states(self._states.select_rows(slice(row_count)))

        # A leaf and each rollout step are evaluated once, for all the outputs that they need.
        has_leaf_priors = settings.prior_weight > 0 and settings.depth > 1
        last_output_names: tuple[str, ...] = (VALUES,) if settings.value else ()
        if has_leaf_priors and not settings.rollout:
            last_output_names += (LOGITS,)
        leaf_output_names, *rollout_output_names = [(LOGITS,)] * settings.rollout + [
            last_output_names
        ]

        zero_values = np.zeros(row_count, np.float32)
        if settings.prior_weight:
            mcts.set_priors(evaluate_states((LOGITS,))[LOGITS])
        while mcts.select_leaves():
            outputs = evaluate_states(leaf_output_names)
            if has_leaf_priors:
                mcts.set_priors(outputs[LOGITS])
            for output_names in rollout_output_names:
                mcts.step_rollouts(outputs[LOGITS])
                outputs = evaluate_states(output_names)
            mcts.backup_values(outputs.get(VALUES, zero_values))
        return mcts.get_root_stats()
