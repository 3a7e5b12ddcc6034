"""The base class of training algorithms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from simyard.config.settings import Settings
from simyard.metrics import Metric
from simyard.plugins import ALGORITHM_GROUP
from simyard.policies import Policy
from simyard.registry import Registry, require_subclass
from simyard.specs import EnvSpec
from simyard.store import StorePath
from simyard_learner.collection.behavior import BehaviorPolicy
from simyard_learner.data.rollout import Rollout
from simyard_learner.execution.executor import Executor
from simyard_learner.optim.gradient_step import GradientStep, LossOutput
from simyard_learner.optim.optimizer import Optimizer


@dataclass(frozen=True)
class AlgorithmContext:
    """The parts of a training run that an algorithm may need besides its rollouts."""

    spec: EnvSpec
    """The spec of the training envs."""
    policy: Policy
    """The policy to train."""
    optimizer: Optimizer
    """The optimizer of the policy. Its `add_module` adds a module such as a mixer."""
    executor: Executor
    """The runner of tensor functions, which may compile them or replay them as CUDA graphs."""
    generator: torch.Generator
    """The random generator on the training device. It is reseeded before each update."""
    rollout_steps: int
    """The number of steps that a rollout has from each env."""
    seed: int = 0
    """The recipe's seed."""
    snapshot_envs: Callable[[], bytes] = bytes
    """A function that returns the envs' state at the end of the last rollout."""
    resolve_path: Callable[[str], StorePath] = StorePath.from_location
    """A function that resolves a file that the recipe names. A service confines it to its store."""
    slots: range = range(0)
    """The indices of this rank's envs among those of all ranks."""


@dataclass(frozen=True)
class TrainingState:
    """How far training had advanced before the current rollout."""

    progress: float
    """The fraction of the budget that is spent."""
    step_count: int
    """The number of env steps collected."""


class AlgorithmSettings(Settings):
    """An algorithm's table in a recipe. Its methods size a run before anything is allocated."""

    HAS_STATIC_SHAPES: ClassVar[bool] = True
    """Whether all gradient steps have the same shapes, so that one compilation serves them all."""

    def count_minibatch_steps(self, rollout_step_count: int) -> int:
        """Return the most env steps in one gradient step, given the env steps in a rollout."""
        return rollout_step_count

    def count_gradient_steps(self, rollout_step_count: int) -> int:
        """Return about how many gradient steps follow a rollout of that many env steps."""
        return 1

    def estimate_replay_bytes(self, step_bytes: int) -> int:
        """Return the memory that the algorithm needs besides a rollout of `step_bytes` per step."""
        return 0


class Algorithm[SettingsT: AlgorithmSettings](ABC):
    """Updates a policy's parameters from rollouts. It computes its own targets."""

    METRIC_DEFINITIONS: ClassVar[Mapping[str, Metric]] = {
        "gradient_norm": Metric(
            "Gradient norm", "L2 norm", "The mean norm of the gradient, before clipping."
        ),
    }
    """The declaration of each metric that `update` returns. A subclass adds its own."""
    SUPPORTS_SELF_PLAY: ClassVar[bool] = False
    """Whether it can learn from both sides of a game, with a recipe's `self_play` table."""
    SUPPORTS_OVERLAP: ClassVar[bool] = False
    """Whether it can learn from a rollout that is one update old, with `execution.overlap`."""
    SUPPORTS_DATA_PARALLEL: ClassVar[bool] = False
    """Whether it reduces all of its statistics across ranks. Its settings must have `minibatch`."""

    def __init__(self, settings: SettingsT, context: AlgorithmContext) -> None:
        """A subclass raises OptionError here if the settings, the env and the policy conflict."""
        self.settings, self.context = settings, context
        self.policy, self.generator = context.policy, context.generator
        self.device = context.executor.device

    def build_behavior_policy(self) -> BehaviorPolicy:
        """Return the policy that collects the rollouts, which declares what they must hold."""
        return BehaviorPolicy(self.policy)

    @abstractmethod
    def update(self, rollout: Rollout, state: TrainingState) -> dict[str, float]:
        """Train on `rollout`, and return the mean of each loss metric."""

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state that persists between updates, for a checkpoint."""
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor], continuous: bool) -> None:  # noqa: B027
        """Load the result of `state_dict`. If `continuous` is false, the envs have been reset."""

    def get_replay_state(self, is_final: bool) -> dict[str, Tensor]:
        """Return the state that differs between ranks, whose tensors a checkpoint concatenates.

        `is_final` is true for the checkpoint at the end of the budget.
        """
        return {}

    def load_replay_state(self, state: Mapping[str, Tensor], continuous: bool) -> None:  # noqa: B027
        """Load this rank's part of the concatenated results of `get_replay_state`."""

    def create_gradient_step(
        self, compute_loss: Callable[..., LossOutput], *other_modules: nn.Module
    ) -> GradientStep:
        """Return the step that minimizes `compute_loss`, which may also read `other_modules`."""
        context = self.context
        return GradientStep(compute_loss, other_modules, context.optimizer, context.executor)


ALGORITHMS = Registry[type[Algorithm[Any]]](
    "objective", "simyard_learner.algorithms", ALGORITHM_GROUP, partial(require_subclass, Algorithm)
)
"""Each algorithm, by the name that a recipe gives as its `objective`."""
