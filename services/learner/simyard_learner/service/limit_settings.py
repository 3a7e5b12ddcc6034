"""Declares the learner's limits without importing torch, so that its help can list them."""

from pydantic import Field

from simyard.config.limits import NamedLimits
from simyard.envs.base import MAX_THREADS


class LimitSettings(NamedLimits):
    """The limits that `simyard learner --set` configures."""

    max_queued: int = Field(16, ge=0, le=1000)
    """The maximum number of queued runs, excluding the active runs."""
    max_cores: int | None = Field(None, ge=1)
    """The maximum total `threads` of the active runs. The default is the available cores."""
    max_memory_mb: int | None = Field(None, ge=1)
    """The maximum total estimated memory of the active runs.

    The default is the host's memory minus 1,024 MB.
    """
    max_runs_per_gpu: int = Field(1, ge=1)
    """The maximum number of active runs on each GPU."""
    max_default_threads: int = Field(MAX_THREADS, ge=1, le=MAX_THREADS)
    """The maximum number of threads for a run whose recipe does not set `threads`."""
    max_weights: int = Field(50_000_000, ge=1)
    """The maximum number of parameters in a recipe's policy."""
    max_rollout_mb: int = Field(4096, ge=1)
    """The maximum estimated size of a recipe's rollout, including its start state snapshots."""
    max_streams: int = Field(64, ge=0)
    """The maximum number of open policy streams."""
    max_batch_mb: int = Field(32, ge=1, le=1024)
    """The maximum size of one stream's batch as plain arrays, including the hidden state."""
    max_merged_envs: int = Field(256, ge=1, le=4096)
    """The maximum number of rows in a forward pass that streams share. 1 disables sharing."""
