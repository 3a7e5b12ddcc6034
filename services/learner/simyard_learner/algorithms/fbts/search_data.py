"""Generates FBTS's training data by running search-guided episodes in the learner's process."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from simyard.envs.base import PoolOptions
from simyard.envs.local import LocalEnv
from simyard.search import RootStatistics, Search
from simyard.search.evaluator import LOGITS, PolicyEvaluator, States
from simyard.specs import Array, EnvSpec


class SearchedRoots(NamedTuple):
    """A batch of states, and the result of a search from each."""

    states: States
    statistics: RootStatistics


@dataclass
class SearchDataGenerator:
    """Runs episodes, and searches each state that has more than one legal action."""

    spec: EnvSpec
    search: Search
    evaluator: PolicyEvaluator
    random_fraction: float  # of the actions, sampled uniformly
    policy_fraction: float  # of the actions, sampled from the policy; the search selects the rest
    env_thread_count: int
    _env: LocalEnv | None = field(default=None, init=False)

    @torch.inference_mode()
    def search_episodes(
        self, snapshots: Sequence[bytes], root_count: int, seed: int
    ) -> list[SearchedRoots]:
        """Continue an episode from each snapshot, until `root_count` states have been searched.

        The result depends only on the arguments and the policy, not on earlier calls.
        """
        env, rng = self._provide_env(len(snapshots)), np.random.default_rng(seed)
        step = env.restore(b"".join(snapshots), seed=seed)
        batches = []
        remaining_count = root_count
        while True:
            actions = step.mask.argmax(-1)
            env_indices = np.flatnonzero(step.mask[:, 0].sum(axis=1) > 1)[:remaining_count]
            if len(env_indices):
                states = States(step.obs, self.spec.get_masks(step)).select_rows(env_indices)
                statistics = self.search(env.snapshot(env_indices), int(rng.integers(2**63)))
                batches.append(SearchedRoots(states, statistics))
                remaining_count -= len(env_indices)
                if not remaining_count:
                    return batches
                actions[env_indices, 0] = self._select_actions(batches[-1], rng)
            step = env.step(actions)

    def _provide_env(self, env_count: int) -> LocalEnv:
        if self._env is None or self._env.num_envs != env_count:
            pool_options = PoolOptions(num_envs=env_count, threads=self.env_thread_count)
            self._env = LocalEnv(self.spec.env_id, self.spec.options, pool_options)
        return self._env

    def _select_actions(self, roots: SearchedRoots, rng: np.random.Generator) -> Array:
        """Select, for each root, a random action, a policy sample or the search's action."""
        actions = roots.statistics.most_visited()
        uniform_samples = rng.random(len(actions))
        indices = np.flatnonzero(uniform_samples < self.random_fraction + self.policy_fraction)
        if len(indices):
            states = roots.states.select_rows(indices)
            (mask,) = states.masks.values()
            uses_policy = uniform_samples[indices, None] >= self.random_fraction
            self.evaluator.bind_states(states)
            logits = self.evaluator.evaluate_states((LOGITS,))[LOGITS] * uses_policy
            scores = logits + rng.gumbel(size=logits.shape)
            actions[indices] = np.where(mask[:, 0], scores, -np.inf).argmax(1)
        return actions


def concatenate_roots(batches: Sequence[SearchedRoots]) -> SearchedRoots:
    """Concatenate `batches` along the root axis."""
    states, statistics = zip(*batches, strict=True)
    obs, masks = (
        {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        for tables in zip(*states, strict=True)
    )
    columns = map(np.concatenate, zip(*statistics, strict=True))
    return SearchedRoots(States(obs, masks), RootStatistics(*columns))
