"""The settings that define a critic's return targets, and their schedules over a run."""

from typing import NamedTuple

from pydantic import Field

from simyard.config.settings import Settings


class CriticConfig(NamedTuple):
    """The return settings that were in effect at a critic's last update."""

    gamma: float
    failure_cost: float
    reward_scale: float


class ReturnSettings(Settings):
    """The discount, failure cost and reward scale that define the returns."""

    gamma: float = Field(0.99, ge=0, le=1)
    """The discount factor for one unit of game time."""
    final_gamma: float | None = Field(None, ge=0, lt=1)
    """The discount factor at the end of the budget.

    If set, the horizon 1 / (1 - gamma) is annealed geometrically to it.
    """
    failure_cost: float = Field(0, ge=0)
    """An additional penalty for a termination whose reward is negative."""
    failure_cost_after: int = Field(0, ge=0)
    """The number of env steps at the start of training without `failure_cost`."""
    failure_cost_by: int = Field(1, ge=1)
    """The number of further env steps over which the cost rises linearly to `failure_cost`."""
    reward_scale: float = Field(1.0, gt=0)
    """The factor that multiplies rewards. Choose it so that values stay near 1."""

    def compute_discount(self, progress: float) -> float:
        """Return the discount at `progress`, the used fraction of the training budget."""
        if self.final_gamma is None:
            return self.gamma
        return 1 - interpolate_geometric(1 - self.gamma, 1 - self.final_gamma, progress)

    def compute_failure_cost(self, steps: int) -> float:
        """Return the failure cost after `steps` env steps of training."""
        ramp_steps = max(0, steps - self.failure_cost_after)
        return self.failure_cost * min(1, ramp_steps / self.failure_cost_by)


def interpolate_geometric(start: float, end: float, progress: float) -> float:
    """Interpolate geometrically from `start` at `progress` 0 to `end` at `progress` 1."""
    return float(start ** (1 - progress) * end**progress)


def compute_budget_fraction(
    steps: float, seconds: float, budget_steps: int | None, budget_minutes: float | None
) -> float:
    """Return the used fraction, from 0 to 1, of `budget_minutes` or else `budget_steps`."""
    return min(
        1.0, seconds / (60 * budget_minutes) if budget_minutes else steps / (budget_steps or 1)
    )
