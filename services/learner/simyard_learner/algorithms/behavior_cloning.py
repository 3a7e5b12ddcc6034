"""Supervised learning from demonstrations. Rollouts are used only for the episode metrics."""

import hashlib
from collections.abc import Mapping

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from simyard.datasets import DATASET_SUFFIXES
from simyard.errors import OptionError
from simyard.interchange import get_suffix
from simyard.nn.tensor_tree import map_tensors
from simyard.policies import Policy
from simyard.policies.actor import build_policy_input
from simyard.policies.actor_critic import require_stateless_single_agent
from simyard.store import StorePath
from simyard_learner.algorithms.base import (
    ALGORITHMS,
    AlgorithmContext,
    AlgorithmSettings,
    TrainingState,
)
from simyard_learner.algorithms.episode_cloning import EpisodeCloning
from simyard_learner.algorithms.supervised import LabeledInputs, SupervisedAlgorithm
from simyard_learner.data.demonstration_csv import MAX_ROWS
from simyard_learner.data.demonstrations import read_demonstrations, record_demonstrations
from simyard_learner.data.episode_dataset import read_episodes
from simyard_learner.data.rollout import Rollout


class SlSettings(AlgorithmSettings):
    """The `[sl]` table of a recipe."""

    file: str | None = None
    """The demonstrations, which replace `script`.

    They are an .h5 file from `simyard dataset`, or a CSV file of states and actions.
    """
    script: str = "bot"
    """The name of the env's script that generates the demonstrations."""
    demonstration_count: int = Field(100_000, ge=1, le=MAX_ROWS)
    """The number of state-action pairs to record from the script."""
    gradient_steps: int = Field(100, ge=1, le=100_000)
    """The number of gradient steps after each rollout."""
    minibatch: int = Field(256, ge=1, le=1_000_000)
    """The number of env steps in each gradient step."""

    def count_minibatch_steps(self, rollout_step_count: int) -> int:
        """Return the minibatch size, which does not depend on the rollout's size."""
        return self.minibatch

    def count_gradient_steps(self, rollout_step_count: int) -> int:
        """Return the number of gradient steps in one update."""
        return self.gradient_steps


@ALGORITHMS.register("sl")
class BehaviorCloning(SupervisedAlgorithm[SlSettings]):
    """Maximizes the likelihood of the actions in a fixed data set."""

    def __init__(self, settings: SlSettings, context: AlgorithmContext) -> None:
        """Record or read the demonstrations."""
        super().__init__(settings, context)
        self._data_digest = hashlib.sha256()
        self._episode_cloning: EpisodeCloning | None = None
        path = None if settings.file is None else context.resolve_path(settings.file)
        if path and get_suffix(path) in DATASET_SUFFIXES:
            self._episode_cloning = self._load_episodes(path)
            self._gradient_step = self.create_gradient_step(self._episode_cloning.compute_loss)
        else:
            self._data = self._load_pairs(path)
            self._gradient_step = self.create_gradient_step(self.compute_policy_loss)

    def update(self, rollout: Rollout, state: TrainingState) -> dict[str, float]:
        """Train on demonstrations sampled with replacement. `rollout` is not used."""
        settings, cloning = self.settings, self._episode_cloning
        if cloning:
            samples = (
                cloning.sample_minibatch(self.generator) for _ in range(settings.gradient_steps)
            )
            return self.fit_minibatches(self._gradient_step, cloning.data, samples)
        shape = (settings.gradient_steps * settings.minibatch,)
        indices = torch.randint(
            self._data.targets.shape[1], shape, generator=self.generator, device=self.device
        )
        minibatches = self.split_minibatches(indices, settings.minibatch)
        return self.fit_minibatches(self._gradient_step, self._data, minibatches)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the SHA-256 digest of the data that was read from `file`."""
        return {"data_digest": torch.tensor(list(self._data_digest.digest()), dtype=torch.uint8)}

    def load_state_dict(self, state: Mapping[str, Tensor], continuous: bool) -> None:
        """Raise OptionError if the data's digest differs from the checkpoint's."""
        if not state["data_digest"].equal(self.state_dict()["data_digest"]):
            raise OptionError(f"{self.settings.file} has changed since this run began")

    def _load_episodes(self, path: StorePath) -> EpisodeCloning:
        spec, policy = self.context.spec, self.policy
        has_preprocessing = type(policy).preprocess_obs is not Policy.preprocess_obs
        episodes = read_episodes(path, spec, spec.obs if has_preprocessing else policy.obs_keys)
        obs, masks, actions, *other_arrays = episodes
        for array in (*obs.values(), *masks.values(), *actions.values(), *other_arrays):
            self._data_digest.update(array.data)
        return EpisodeCloning(episodes, policy, self.settings.minibatch, self.device)

    def _load_pairs(self, path: StorePath | None) -> LabeledInputs:
        """Read the CSV file at `path`, or record the script. Tensors are [1, pairs, ...]."""
        settings, spec = self.settings, self.context.spec
        try:
            require_stateless_single_agent(spec, self.policy, "sl from a script or a CSV file")
        except OptionError as error:
            raise OptionError(f"{error}; set sl.file to an .h5 file of `simyard dataset`") from None
        if path is None:
            dataset = record_demonstrations(
                spec, settings.script, settings.demonstration_count, self.context.seed
            )
        else:
            dataset = read_demonstrations(spec, path)
            for array in (*dataset.obs.values(), dataset.masks, dataset.actions):
                self._data_digest.update(array.tobytes())
        alive = np.ones((len(dataset.actions), 1), np.bool_)
        inputs = build_policy_input(
            self.policy, dataset.obs, dict.fromkeys(spec.heads, dataset.masks), alive
        )
        action_indices = torch.arange(dataset.masks.shape[-1])
        one_hot_actions = torch.from_numpy(dataset.actions)[None, :, None] == action_indices
        data = LabeledInputs(inputs, one_hot_actions)
        return map_tensors(lambda tensor: tensor.to(self.device), data)
