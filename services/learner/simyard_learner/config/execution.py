"""The `[execution]` table of a recipe: how the computation runs, not what it computes."""

from pydantic import Field

from simyard.config.settings import Settings


class ExecutionSettings(Settings):
    """Overrides of choices that are otherwise made from the machine and the recipe."""

    compile: bool | None = None
    """Whether to compile acting and the gradient step. The default is true for long runs."""
    cuda_graphs: bool = True
    """Whether to replay CUDA graphs on a GPU. It must be false for data-dependent shapes."""
    env_groups: int | None = Field(None, ge=1, le=256)
    """The number of batches of envs that step independently. The default depends on their size."""
    overlap: bool = False
    """Whether PPO collects the next rollout while it learns. Its data is then one update stale."""
    hide_latency: bool | None = None
    """Whether the env server's measured round trip selects `env_groups` and `overlap`.

    By default it selects only `env_groups`, and only for a budget in wall-clock minutes.
    """
