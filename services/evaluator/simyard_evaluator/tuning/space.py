"""The schema of a search file: the recipe, the search space and the training budgets."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from simyard.config.documents import (
    BUDGET_KEYS,
    BuiltinConfigs,
    flatten_tables,
    merge_tables,
    nest_key,
    read_toml,
)
from simyard.config.settings import Seed, Settings
from simyard.evaluation import MAX_EPISODES
from simyard_evaluator.studies.config import (
    MAX_TOTAL_EPISODES,
    Identifier,
    Name,
    require_unique,
)

SEARCHES = BuiltinConfigs("search", Path(__file__).parent)
MAX_TRIALS = 1000
MAX_PARAMETERS = 100
MAX_NESTING_DEPTH = 8
RESERVED_KEYS = {*BUDGET_KEYS, "seed", "env"}  # The search sets these recipe keys.
INEFFECTIVE_KEYS = {"summary", "checkpoints"}  # They cannot affect a run's last checkpoint.
MAX_BOUND = 2**53  # ConfigSpace computes in float64, which holds every integer up to this

type Point = dict[str, Any]
"""A value for each setting, by its dotted name."""


class ParameterRange(Settings):
    """The domain of one hyperparameter: a real or integer interval, or a list of choices."""

    type: Literal["real", "integer", "choice"]
    low: float | None = None
    high: float | None = None
    log: bool = False
    """Whether to sample the interval on a logarithmic scale."""
    values: list[Any] = Field(default_factory=list, max_length=100)
    """The candidate values, if `type` is choice."""

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        low, high = self.low, self.high
        if self.type == "choice":
            if len(self.values) < 2 or (low, high, self.log) != (None, None, False):
                raise ValueError(
                    "a choice requires two or more `values`, and no `low`, `high` or `log`"
                )
            require_unique("values", self.values)
        elif low is None or high is None or self.values or low >= high:
            raise ValueError("an interval requires `low` below `high`, and no `values`")
        elif max(-low, high) > MAX_BOUND:
            raise ValueError(f"low and high must be within ±2**53, not {low:g} and {high:g}")
        elif self.log and low <= 0:
            raise ValueError(f"with log = true, low must be above 0, not {low:g}")
        elif self.type == "integer" and (low % 1 or high % 1):
            raise ValueError(f"an integer's bounds must be integers, not {low:g} and {high:g}")
        return self

    @property
    def extremes(self) -> list[Any]:
        """All values of a choice, or the two bounds of an interval."""
        return self.values or [self.low, self.high]

    def list_check_values(self) -> list[Any]:
        """Return the values to validate before the search starts.

        A real interval also gets an interior value, which an integer setting rejects.
        """
        if self.type != "real":
            return self.extremes
        low, high = self.extremes
        return [low, high, low + min(high - low, 1) / 2]


class TuningConfig(Settings):
    """A search file: the hyperparameters to tune, and the schedule of successive halving."""

    summary: str = ""
    recipe: Identifier
    """The built-in recipe to start from."""
    train: dict[str, Any] = Field(default_factory=dict)
    """Settings that override the recipe's in every run."""
    space: dict[Name, ParameterRange] = Field(max_length=MAX_PARAMETERS)
    """The range of each setting to tune, by dotted name."""
    metric: Name
    maximise: bool = True
    trials: int = Field(27, ge=1, le=MAX_TRIALS)
    """The number of points that SMAC and random search each evaluate at the first budget."""
    at_once: int = Field(2, ge=1, le=MAX_TRIALS)
    """The number of points that SMAC proposes in one batch."""
    unit: Literal["minutes", "steps"] = "minutes"
    budgets: list[float] = Field(min_length=1, max_length=10)
    """The training budget of one run at each stage, in increasing order."""
    keep_one_in: int = Field(3, ge=2)
    """The reduction factor: the best 1 / keep_one_in of a stage's trials advance."""
    seed: Seed = 0
    """The seed of the proposals and of every trial's training run."""
    held_out_seeds: list[Seed] = Field([101, 102, 103], min_length=1)
    """The seeds for retraining the best points and the default recipe at the last budget."""
    episodes: int = Field(200, ge=1, le=MAX_EPISODES)

    @model_validator(mode="before")
    @classmethod
    def _join_dotted_names(cls, values: Any) -> Any:
        """Normalize `space`: TOML parses ppo.clip as nested tables and "ppo.clip" as a key."""
        if isinstance(values, Mapping) and isinstance(values.get("space"), Mapping):
            return {**values, "space": _flatten_space(values["space"])}
        return values

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if not self.space:
            raise ValueError("space: must contain at least one setting")
        for table, keys in (("space", self.space), ("train", self.train)):
            for key in RESERVED_KEYS & {name.partition(".")[0] for name in keys}:
                raise ValueError(f"{table}.{key}: reserved, since the search sets this key")
        for name in self.space:
            if name.partition(".")[0] in INEFFECTIVE_KEYS:
                raise ValueError(f"space.{name}: it has no effect on a trial's last checkpoint")
        self._check_overlaps()
        require_unique("held_out_seeds", self.held_out_seeds)
        for budget in self.budgets:
            if self.unit == "steps" and budget % 1:
                raise ValueError(
                    f"budgets: with unit = steps, each must be an integer, not {budget:g}"
                )
        if self.budgets != sorted(set(self.budgets)) or self.budgets[0] <= 0:
            raise ValueError(f"budgets: must be positive and increasing, not {self.budgets}")
        if max(self.trials, 3 * len(self.held_out_seeds)) * self.episodes > MAX_TOTAL_EPISODES:
            raise ValueError(f"episodes: a stage's total must be at most {MAX_TOTAL_EPISODES:,}")
        if self.seed in self.held_out_seeds:
            raise ValueError(f"held_out_seeds: must not contain the search's seed {self.seed}")
        return self

    def _check_overlaps(self) -> None:
        """Reject a choice of tables that sets a key which another entry of the space varies."""
        varied_by: dict[str, str] = {}
        for name, parameter in self.space.items():
            for value in parameter.extremes:
                for key in flatten_tables(nest_key(name, value)):
                    if varied_by.setdefault(key, name) != name:
                        raise ValueError(f"space: {varied_by[key]} and {name} both set {key}")

    @classmethod
    def read(cls, name: str, overrides: Mapping[str, Any]) -> Self:
        """Load a search by built-in name or file path, with `overrides` applied."""
        return cls.parse(
            merge_tables(read_toml(SEARCHES.resolve_name_or_path(name)), overrides), name
        )

    def build_recipe_overrides(self, point: Point, budget: float) -> dict[str, Any]:
        """Return all recipe overrides for training `point` with `budget`."""
        values = self.train | {self.unit: budget if self.unit == "minutes" else round(budget)}
        for name, value in point.items():
            values = merge_tables(values, nest_key(name, value))
        return values

    def get_promoted_count(self, trial_count: int) -> int:
        """Return how many of a stage's `trial_count` trials advance to the next stage."""
        return math.ceil(trial_count / self.keep_one_in)


def _flatten_space(tables: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested tables into a mapping from each dotted setting name to its range."""
    flattened: dict[str, Any] = {}
    for key, value in tables.items():
        children = value.values() if isinstance(value, Mapping) else ()
        is_nested = children and all(isinstance(child, Mapping) for child in children)
        should_recurse = is_nested and prefix.count(".") <= MAX_NESTING_DEPTH
        ranges = (
            _flatten_space(value, f"{prefix}{key}.") if should_recurse else {prefix + key: value}
        )
        for name, parameter_range in ranges.items():
            if flattened.setdefault(name, parameter_range) is not parameter_range:
                raise ValueError(f"space: {name} is given twice")
    return flattened
