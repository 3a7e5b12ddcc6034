"""Opens a run's envs, and supplies its rollouts, either directly or overlapped with learning."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from simyard import make
from simyard.envs import VectorEnv
from simyard.simulators.python_envs import is_python_env
from simyard.specs import Array, EnvSpec
from simyard_learner.collection.behavior import BehaviorPolicy
from simyard_learner.collection.collector import Collector
from simyard_learner.collection.opponent_pool import OpponentPool
from simyard_learner.collection.overlap import OverlappedCollection
from simyard_learner.collection.self_play import SelfPlayEnv
from simyard_learner.collection.start_states import StartStateSampler
from simyard_learner.config.recipe import Recipe
from simyard_learner.data.rollout import Rollout
from simyard_learner.distributed.thread_pool import ThreadPool
from simyard_learner.execution.executor import Executor
from simyard_learner.training.latency_plan import CollectionPlan


@dataclass(frozen=True)
class TrainingEnvs:
    """Which envs a run trains in, and where they run."""

    recipe: Recipe
    spec: EnvSpec
    address: str | None  # of the env servers; None runs the envs in this process
    first_slot: int
    thread_count: int  # of each group in this process
    opponent_pool: OpponentPool | None

    def open_groups(self, group_count: int, resources: ExitStack) -> list[VectorEnv]:
        """Open the envs as `group_count` vector envs, which `resources` will close."""
        recipe = self.recipe
        boundaries = [recipe.num_envs * group // group_count for group in range(group_count + 1)]
        # An env server's cores are not ours to count, but it caps a Python env's processes itself.
        thread_count = self.thread_count if is_python_env(recipe.env) or not self.address else 1
        envs = []
        for start, end in pairwise(boundaries):
            make_env = partial(
                make,
                recipe.env,
                seed=recipe.seed,
                first_slot=self.first_slot + start,
                address=self.address,
                threads=thread_count,
            )
            env = (
                SelfPlayEnv(self.spec, self.opponent_pool, range(start, end), make_env)
                if self.opponent_pool
                else make_env(num_envs=end - start, **self.spec.options)
            )
            envs.append(resources.enter_context(env))
        return envs


class RolloutSource:
    """A collector with its envs, arranged as `plan` says."""

    def __init__(
        self,
        training_envs: TrainingEnvs,
        plan: CollectionPlan,
        behavior: BehaviorPolicy,
        executor: Executor,
        resources: ExitStack,
    ) -> None:
        """Open and reset the envs, which `resources` will close."""
        recipe, self.plan = training_envs.recipe, plan
        start_states = (
            StartStateSampler(recipe.start_states, training_envs.spec, recipe.num_envs)
            if recipe.start_states.is_enabled
            else None
        )
        self._overlap = OverlappedCollection(behavior, executor.device) if plan.overlap else None
        if self._overlap:
            behavior = self._overlap.behavior
            # In a shared pool, a group that waits for its server would hold up a gradient shard.
            thread_pool = ThreadPool(executor.thread_pool.thread_count)
            executor = replace(executor, thread_pool=resources.enter_context(closing(thread_pool)))
        envs = training_envs.open_groups(plan.group_count, resources)
        self._self_play_envs = [env for env in envs if isinstance(env, SelfPlayEnv)]
        self.collector = Collector(envs, behavior, recipe.rollout_steps, executor, start_states)

    def provide_rollout(
        self, generator: torch.Generator, sample_seed: Callable[[], int]
    ) -> AbstractContextManager[tuple[Rollout, dict[str, Array]]]:
        """Return a context in which to learn from the next rollout and its episodes' metrics.

        Overlapped collection cannot share `generator`, so it calls `sample_seed` instead.
        """
        for env in self._self_play_envs:
            env.warm_up_opponents()
        if self._overlap:
            return self._overlap.exchange_rollout(self.collector, sample_seed())
        return nullcontext(self.collector.collect_rollout(generator))

    def get_pending_rollout(self) -> dict[str, Tensor]:
        """Return the rollout that overlap has collected for the next update, if there is one."""
        return self._overlap.state_dict(self.collector) if self._overlap else {}

    def load_pending_rollout(self, state: Mapping[str, Tensor]) -> None:
        """Load the result of `get_pending_rollout`, after the collector's own state."""
        if self._overlap:
            self._overlap.load_state_dict(self.collector, state)
