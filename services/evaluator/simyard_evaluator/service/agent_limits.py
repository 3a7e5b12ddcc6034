"""The limits of the agents that connect to an evaluator."""

from pydantic import Field

from simyard.config.limits import NamedLimits


class AgentLimits(NamedLimits):
    """The limits that `simyard evaluator --set` configures."""

    max_agents: int = Field(8, ge=0, le=1024)
    """The maximum number of agents that play at once. Each has a thread that steps its envs."""
    max_batch_mb: int = Field(128, ge=1, le=1024)
    """The maximum size of one batch as plain arrays."""
    max_step_seconds: float = Field(60.0, gt=0, le=86_400)
    """The maximum time that an agent may take to answer a batch, or to start its job."""
    max_job_seconds: float = Field(3600.0, gt=0, le=30 * 86_400)
    """The maximum duration of an agent's job."""
