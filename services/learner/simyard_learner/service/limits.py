"""Resource limits of the learner service. A request that exceeds one is rejected immediately."""

import torch

from simyard.config.cores import count_available_cores
from simyard.config.documents import merge_tables
from simyard.config.limits import MEGABYTE
from simyard.envs.local import build_env_spec
from simyard.envs.memory import get_host_limit
from simyard_learner.config.recipe import Recipe
from simyard_learner.service.limit_settings import LimitSettings
from simyard_learner.service.scheduling import Capacity
from simyard_learner.training.memory import estimate_collection_bytes
from simyard_learner.training.plugin_checks import name_plugins_in_errors

SERVICE_MEMORY_BYTES = 1024 * MEGABYTE  # For the learner's own process and its fork server.


class Limits(LimitSettings):
    """Checks recipes against the limits, and derives the machine's capacity from them."""

    def compute_capacity(self) -> Capacity:
        """Return the resources that the active runs may reserve on this machine."""
        if self.max_memory_mb:
            memory_bytes = self.max_memory_mb * MEGABYTE
        else:
            memory_bytes = max(0, get_host_limit().byte_count - SERVICE_MEMORY_BYTES)
        return Capacity(
            core_count=self.max_cores or count_available_cores(),
            memory_bytes=memory_bytes,
            gpu_count=torch.cuda.device_count(),
            max_runs_per_gpu=self.max_runs_per_gpu,
            max_default_threads=self.max_default_threads,
        )

    def check_recipe(self, recipe: Recipe) -> None:
        """Raise LimitError if the policy or rollout of `recipe` is too large. Allocates neither."""
        spec = build_env_spec(recipe.env, merge_tables(recipe.env_options, recipe.training_options))
        with name_plugins_in_errors(recipe), torch.device("meta"):
            policy = recipe.policy.build(spec)
            parameter_count = sum(parameter.numel() for parameter in policy.parameters())
        self.require("max_weights", parameter_count, "the policy")
        with name_plugins_in_errors(recipe):
            byte_count = estimate_collection_bytes(recipe, spec, policy)
        self.require("max_rollout_mb", byte_count / MEGABYTE, "the rollout")
