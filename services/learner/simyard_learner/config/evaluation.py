"""The `evaluation` table of a recipe, which schedules test episodes during training."""

from pydantic import Field

from simyard.config.settings import Settings

MAX_TEST_EPISODES = 1024  # They all run in one batch.
MAX_CURVE_POINTS = 10_000


class EvaluationSettings(Settings):
    """How often the policy plays greedy test episodes during training, and how many."""

    interval_steps: int | None = Field(None, ge=1)
    """The number of env steps between tests, which also run at step 0 and at the end.

    By default, no tests run.
    """
    episodes: int = Field(32, ge=1, le=MAX_TEST_EPISODES)
    """The number of greedy episodes in each test."""

    def check_point_count(self, budget_steps: int | None, rollout_size: int) -> None:
        """Raise ValueError if `interval_steps` is too short for the budget.

        `budget_steps` is None for a budget in minutes, whose number of steps is unknown.
        """
        if self.interval_steps is None:
            return
        if budget_steps is None:
            minimum, reason = rollout_size, "num_envs x rollout_steps, with a budget in minutes"
        else:
            minimum = -(-max(budget_steps, rollout_size) // MAX_CURVE_POINTS)
            reason = f"a run has at most {MAX_CURVE_POINTS:,} test intervals"
        if self.interval_steps < minimum:
            raise ValueError(
                f"evaluation.interval_steps must be at least {minimum} ({reason}),"
                f" not {self.interval_steps}"
            )
