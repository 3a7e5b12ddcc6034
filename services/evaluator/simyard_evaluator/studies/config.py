"""The schema of a study file, and its expansion into training runs and evaluations."""

import functools
import hashlib
import itertools
import json
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from simyard import simulators
from simyard.config.documents import (
    BuiltinConfigs,
    merge_tables,
    merge_training_settings,
    read_toml,
)
from simyard.config.settings import Seed, Settings
from simyard.errors import OptionError, format_unknown_name
from simyard.evaluation import MAX_EPISODES
from simyard.simulators.env_names import resolve_env
from simyard.store.migrations import restore_original_keys
from simyard.targets import RANDOM, SCRIPTED, SEARCH, VERSUS
from simyard_evaluator.studies.ignored import NO_TRAINING_MESSAGE, find_ignored_settings
from simyard_evaluator.studies.recipe_files import (
    is_recipe_file,
    read_recipe_file,
)
from simyard_evaluator.studies.selection import select_levels

STUDIES = BuiltinConfigs("study", Path(__file__).parent)
MAX_CELLS = 10_000
MAX_TOTAL_EPISODES = 50_000_000  # Summed over all cells, since their metrics are held in memory.
CHECKPOINT_FACTOR = "checkpoint"  # The implicit factor, if `checkpoints` lists both values.
RUNS_DIRECTORY = "studies/runs"  # In the run store.

Name = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=100)]
Identifier = Annotated[str, Field(pattern=r"^[^\x00-\x1f]+$", max_length=1024)]
LevelNames = dict[Name, Annotated[list[Name], Field(min_length=1)]]  # By factor.
type Condition = dict[str, str]
"""A mapping from factor names to level names."""


def require_unique(key: str, values: Iterable[object]) -> None:
    """Raise ValueError, which names `key` and the value, if a value occurs more than once."""
    for value, count in Counter(map(repr, values)).items():
        if count > 1:
            raise ValueError(f"{key}: one is listed twice: {value}")


class Level(Settings):
    """The settings of one factor level, which override the study's top-level settings."""

    recipe: Identifier | None = None
    """The built-in recipe or the recipe file to train once for each seed. It excludes `target`."""
    target: Identifier | None = None
    """An evaluation target that needs no training: a script, pretrained/NAME or a path."""
    targets: list[Identifier] | None = Field(None, min_length=1)
    """Several targets that count as the training seeds of one condition."""
    env: Identifier | None = None
    """The env for training and evaluation. The default is the recipe's env."""
    train: dict[str, Any] = Field(default_factory=dict)
    """Settings that override the recipe's."""
    evaluate: dict[str, Any] = Field(default_factory=dict)
    """Evaluation options, as accepted by `simyard eval --set`."""
    versus: "Level | None" = None
    """The opponent in a two-team env: a target, or a recipe trained with the same seed."""

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if self.recipe and self.target:
            raise ValueError("give a recipe or a target, not both")
        if self.targets and (self.recipe or self.target):
            raise ValueError("targets: it excludes `recipe` and `target`")
        require_unique("targets", self.targets or ())
        for key in self.train.keys() & {"seed", "env"}:
            raise ValueError(f"train.{key}: give the study's own `seeds` or `env` instead")
        opponent = self.versus
        if opponent and (
            opponent.env
            or opponent.evaluate
            or opponent.versus
            or opponent.targets
            or not (opponent.recipe or opponent.target)
        ):
            raise ValueError("versus: give a target, or a recipe and any `train`, and no more")
        if opponent and opponent.target and opponent.train:
            raise ValueError("versus.train: it has no effect, because a target is not trained")
        return self

    def inline_files(self) -> Self:
        """Return a copy with a full id in `env`, and each env option's file read.

        The services do not read the client's files. A file in `env` becomes an option of the
        training env or, without a recipe, of the evaluation.
        """
        train, evaluate = dict(self.train), self.evaluate
        env_options = train.get("env_options", {})
        env = self.env
        if env and self.recipe is None:
            env, evaluate = resolve_env(env, evaluate)
        elif env and isinstance(env_options, dict):
            env, env_options = resolve_env(env, env_options)
        read_files = functools.partial(simulators.read_files, env or "")
        if env_options and isinstance(env_options, dict):
            train["env_options"] = read_files(env_options)
        return self.model_copy(
            update={"env": env, "train": train, "evaluate": read_files(evaluate)}
        )

    def merge_overrides(self, level: "Level") -> "Level":
        """Return these settings overridden by those of `level`.

        A budget in `level`, in either unit, replaces both `minutes` and `steps`.
        """
        target_source = level if level.recipe or level.target or level.targets else self
        return Level(
            recipe=target_source.recipe,
            target=target_source.target,
            targets=target_source.targets,
            env=level.env or self.env,
            train=merge_training_settings(self.train, level.train),
            evaluate=merge_tables(self.evaluate, level.evaluate),
            versus=level.versus or self.versus,
        )

    def inline_recipe_file(self) -> Self:
        """Return a copy whose `recipe`, if it is a file, is replaced by that file's content.

        `recipe` is then the file's `base`, or "" if it has none, and `train` has its settings.
        """
        if not (self.recipe and is_recipe_file(self.recipe)):
            return self
        file = read_recipe_file(Path(self.recipe))
        train = merge_training_settings(file.settings, self.train)
        return self.model_copy(
            update={"recipe": file.base, "env": self.env or file.env, "train": train}
        )

    def list_targets(self, condition: Condition) -> list[str]:
        """Return `target` or `targets`, with each {FACTOR} replaced by its level in `condition`."""
        targets = self.targets or ([self.target] if self.target else [])
        for factor, level in condition.items():
            targets = [target.replace(f"{{{factor}}}", level) for target in targets]
        return targets

    def create_run_spec(self, seed: int) -> "RunSpec | None":
        """Return the training run for `seed`, or None if this level has no recipe."""
        if self.recipe is None:
            return None
        settings = json.dumps(self.train | ({"env": self.env} if self.env else {}), sort_keys=True)
        return RunSpec(self.recipe, settings, seed)


class Claim(Settings):
    """A hypothesis about the difference in one metric between two sets of conditions."""

    text: str
    metric: Name
    better: Condition = Field(min_length=1)
    """The levels claimed to have the higher mean. Factors not listed here are averaged over."""
    than: Condition = Field(min_length=1)
    """The levels that `better` is compared with."""
    same_within: float | None = Field(None, gt=0)
    """An equivalence margin. If set, the claim is that the means differ by less than this."""

    @model_validator(mode="after")
    def _check_sides(self) -> Self:
        if self.better == self.than:
            raise ValueError(f"`better` and `than` are both {format_condition(self.better)}")
        return self


class QuickOverrides(Settings):
    """The settings that --quick overrides."""

    seeds: list[Seed] = Field([0, 1], min_length=1)
    episodes: int = Field(100, ge=1, le=MAX_EPISODES)
    train: dict[str, Any] = Field({"minutes": 0.05})
    levels: LevelNames = Field(default_factory=dict)
    """The levels to keep of these factors."""

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        require_unique("seeds", self.seeds)
        Level.parse({"train": self.train}, "")
        return self


class StudyConfig(Level):
    """A study file: a full factorial design, with its training seeds, metrics and claims."""

    summary: str = ""
    note: str = ""
    """A caveat, which is shown with the results and in the captions of the exported tables."""
    seeds: list[Seed] = Field([0, 1, 2], min_length=1)
    """The training seeds."""
    episodes: int = Field(1000, ge=1, le=MAX_EPISODES)
    """The number of episodes per checkpoint. All conditions use the same episode seeds."""
    episode_seed: Seed = 0
    checkpoints: list[Literal["best", "last"]] = Field(["best"], min_length=1)
    metrics: list[Name] = Field(min_length=1)
    """The metrics whose effects are displayed. The exported files contain all metrics."""
    factors: dict[Name, Annotated[dict[Name, Level], Field(min_length=1)]] = Field(min_length=1)
    """The levels of each factor. A factor's first level is the baseline for its other levels."""
    default_levels: LevelNames = Field(default_factory=dict)
    """The levels of these factors that run unless others are selected."""
    apart: list[Name] = Field(default_factory=list)
    """Stratifying factors, such as the map. Effects are estimated at each of their levels."""
    tasks: list[Name] | None = None
    """The factors that scores are aggregated across. The default is those that select an env."""
    claims: list[Claim] = Field(default_factory=list)
    relations: list[Annotated[list[Name], Field(min_length=2, max_length=2)]] = Field([])
    """The pairs of metrics to correlate across episodes."""
    quick: QuickOverrides = QuickOverrides()

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        for name in ("seeds", "checkpoints", "metrics", "apart", "tasks"):
            require_unique(name, getattr(self, name) or ())
        for index, pair in enumerate(self.relations):
            require_unique(f"relations.{index}", pair)
        if CHECKPOINT_FACTOR in self.factors:
            raise ValueError(f"factors.{CHECKPOINT_FACTOR}: that name is taken; use `checkpoints`")
        axes = self._get_axes()
        levels: list[Level] = [self]
        for factor_levels in self.factors.values():
            levels += factor_levels.values()
        row_count = max(len(self.seeds), *(len(level.targets or ()) for level in levels))
        cell_count = math.prod(map(len, axes.values())) * row_count
        if cell_count > MAX_CELLS or cell_count * self.episodes > MAX_TOTAL_EPISODES:
            raise ValueError(
                f"{cell_count:,} cells of {self.episodes:,} episodes are over the limit of"
                f" {MAX_CELLS:,} cells, or of {MAX_TOTAL_EPISODES:,} episodes in all"
            )
        references: list[tuple[str, str | None]] = [
            (factor, None) for factor in (*self.apart, *(self.tasks or ()))
        ]
        for factor, names in (*self.default_levels.items(), *self.quick.levels.items()):
            references += [(factor, name) for name in names]
        for claim in self.claims:
            references += _list_claim_levels(claim)
        for factor, level in references:
            if factor not in axes:
                raise ValueError(format_unknown_name("factor", factor, axes))
            if level is not None and level not in axes[factor]:
                raise ValueError(f"{factor}: {format_unknown_name('level', level, axes[factor])}")
        require_unique("factors", map(format_condition, self.list_conditions()))
        for condition in self.list_conditions():
            merged_level = self.resolve_settings(condition)
            has_target = merged_level.target or merged_level.targets
            if not (merged_level.recipe or has_target):
                raise ValueError(f"{format_condition(condition)} has neither a recipe nor a target")
            if has_target and merged_level.versus and merged_level.versus.recipe:
                raise ValueError(
                    f"{format_condition(condition)}: let the recipe play versus the target"
                )
            for key in (VERSUS, SEARCH):
                if merged_level.versus and key in merged_level.evaluate:
                    raise ValueError(
                        f"{format_condition(condition)}: `versus` excludes evaluate.{key}"
                    )
        return self

    @classmethod
    def read(
        cls,
        name: str,
        quick: bool = False,
        train: dict[str, Any] | None = None,
        levels: Mapping[str, Sequence[str]] | None = None,
        steps: int | None = None,
    ) -> Self:
        """Load a study by built-in name or file path.

        `quick` applies the study's `[quick]` table. `steps` and then `train` override every run's
        settings, and `levels` selects the levels of some factors. Raises OptionError if a setting
        is invalid or has no effect.
        """
        path = STUDIES.resolve_name_or_path(name)
        config = cls.parse(read_toml(path), name)
        for problem in itertools.chain(config._find_missing_envs(), find_ignored_settings(config)):
            raise OptionError(f"{name}: {problem}")
        values = config._dump_with_absolute_recipes(path.absolute().parent)
        levels = {
            **config.default_levels,
            **(config.quick.levels if quick else {}),
            **(levels or {}),
        }
        config = cls.parse(select_levels(values, levels) if levels else values, name)
        if train and not config.has_training():
            raise OptionError(f"--set {', '.join(train)}: {NO_TRAINING_MESSAGE}")
        if quick:
            quick_values = config.quick.model_dump(include={"seeds", "episodes"})
            config = cls.parse(
                config._dump_with_train_overrides(config.quick.train) | quick_values, name
            )
        if steps is not None:
            config = config._override_steps(steps)
        return cls.parse(config._dump_with_train_overrides(train), name) if train else config

    def override_seeds(self, seeds: Sequence[int]) -> Self:
        """Return this study with the training `seeds`."""
        if not self.has_training():
            raise OptionError(f"--seeds: {NO_TRAINING_MESSAGE}")
        return self.parse(self.model_dump() | {"seeds": list(seeds)}, "--seeds")

    def _override_steps(self, steps: int) -> Self:
        """Return this study with a budget of `steps` for every run.

        A top-level test interval is scaled with the top-level budget, if that is in steps.
        """
        if not self.has_training():
            raise OptionError(f"--steps: {NO_TRAINING_MESSAGE}")
        train: dict[str, Any] = {"steps": steps}
        match self.train:
            case {"steps": int(old_steps), "evaluation": {"interval_steps": int(interval)}} if (
                old_steps > 0
            ):
                train["evaluation"] = {"interval_steps": max(1, interval * steps // old_steps)}
        return self.parse(self._dump_with_train_overrides(train), "--steps")

    def has_training(self) -> bool:
        """Return whether any condition has a recipe."""
        return any(self.resolve_settings(condition).recipe for condition in self.list_conditions())

    def _find_missing_envs(self) -> Iterator[str]:
        for condition in self.list_conditions():
            merged_level = self.resolve_settings(condition)
            for target in merged_level.list_targets(condition):
                if merged_level.env is None and (target == RANDOM or target.startswith(SCRIPTED)):
                    label = format_condition(condition)
                    yield f"{label}: {target} needs an `env`, in its level or at the top"

    @property
    def task_factors(self) -> list[str]:
        """`tasks`, or else the factors whose levels all set an env, and none a player."""
        if self.tasks is not None:
            return self.tasks
        return [
            factor
            for factor, levels in self.factors.items()
            if all(
                level.env and not (level.recipe or level.target or level.targets)
                for level in levels.values()
            )
        ]

    @property
    def levels(self) -> dict[str, list[str]]:
        """The level names of each factor, including the implicit checkpoint factor."""
        return {factor: list(names) for factor, names in self._get_axes().items()}

    def list_conditions(self, fixed_levels: Condition | None = None) -> list[Condition]:
        """Return the conditions that have the `fixed_levels`, in time linear in their number."""
        axes = self._get_axes() | {factor: [name] for factor, name in (fixed_levels or {}).items()}
        return [dict(zip(axes, names, strict=True)) for names in itertools.product(*axes.values())]

    def _get_axes(self) -> dict[str, Collection[str]]:
        """Return each factor's level names without copying them."""
        axes: dict[str, Collection[str]] = dict(self.factors)
        if len(self.checkpoints) > 1:
            axes[CHECKPOINT_FACTOR] = self.checkpoints
        return axes

    def resolve_settings(self, condition: Condition) -> Level:
        """Return the top-level settings merged with the condition's levels, in factor order."""
        merged_level = Level().merge_overrides(self)
        for factor, levels in self.factors.items():
            merged_level = merged_level.merge_overrides(levels[condition[factor]])
        return merged_level

    def list_cells(self) -> list["Cell"]:
        """Return one cell for each condition and training seed, or for each of its targets."""
        cells = []
        for condition in self.list_conditions():
            level = self.resolve_settings(condition).inline_recipe_file()
            settings = level.inline_files()
            use_last_checkpoint = condition.get(CHECKPOINT_FACTOR, self.checkpoints[0]) == "last"
            if settings.recipe is None:
                for index, target in enumerate(settings.list_targets(condition)):
                    own_settings = settings.model_copy(update={"target": target})
                    seed = index if settings.targets else None
                    cells.append(Cell(condition, own_settings, seed, None, use_last_checkpoint))
                continue
            opponent = Level(env=level.env, train=self.train)
            opponent = opponent.merge_overrides(settings.versus or Level()).inline_recipe_file()
            opponent = opponent.inline_files()
            for seed in self.seeds:
                run, opponent_run = settings.create_run_spec(seed), opponent.create_run_spec(seed)
                cells.append(
                    Cell(condition, settings, seed, run, use_last_checkpoint, opponent_run)
                )
        return cells

    def _dump_with_absolute_recipes(self, directory: Path) -> dict[str, Any]:
        """Return this study as a dict, with its recipe files resolved against `directory`."""
        values = self.model_dump()
        tables = [values]
        for levels in values["factors"].values():
            tables += levels.values()
        tables += [table["versus"] for table in tables if table["versus"]]
        for table in tables:
            if table["recipe"] and is_recipe_file(table["recipe"]):
                table["recipe"] = str(directory / table["recipe"])
        return values

    def _dump_with_train_overrides(self, train: dict[str, Any]) -> dict[str, Any]:
        """Return this study as a dict, with `train` overriding each of its `train` tables."""
        override = Level.parse({"train": train}, "--set")
        values = self.model_dump() | {"train": self.merge_overrides(override).train}
        if self.versus and self.versus.recipe:
            values["versus"]["train"] = self.versus.merge_overrides(override).train
        for factor, levels in self.factors.items():
            for name, level in levels.items():
                level_values = values["factors"][factor][name]
                level_values["train"] = level.merge_overrides(override).train
                if level.versus and level.versus.recipe:
                    level_values["versus"]["train"] = level.versus.merge_overrides(override).train
        return values


@dataclass(frozen=True)
class RunSpec:
    """The identity of one training run. `recipe` and `settings` determine its directory."""

    recipe: str  # A built-in recipe, or "" if `settings` are a whole recipe.
    settings: str  # The recipe overrides, as JSON with sorted keys.
    seed: int

    @property
    def group_path(self) -> str:
        """The directory, in the run store, of the runs that differ from this one only by seed.

        It depends only on the overrides, so a new setting with a default does not change it, and
        on their original keys, so a renamed setting does not either.
        """
        settings = json.dumps(restore_original_keys(json.loads(self.settings)), sort_keys=True)
        digest = hashlib.sha256(settings.encode()).hexdigest()[:12]
        return f"{RUNS_DIRECTORY}/{self.recipe or 'recipe'}-{digest}"

    @property
    def path(self) -> str:
        """The run's directory in the run store. Studies with the same store share equal runs."""
        return f"{self.group_path}/seed-{self.seed}"


@dataclass(frozen=True)
class Cell:
    """One evaluation: a condition at one training seed."""

    condition: Condition
    settings: Level
    seed: int | None  # The training seed, or the index in `targets`. None for a single target.
    training: RunSpec | None
    use_last_checkpoint: bool
    opponent_training: RunSpec | None = None

    @property
    def runs(self) -> list[RunSpec]:
        """The training runs that must finish before this cell is evaluated."""
        return [run for run in (self.training, self.opponent_training) if run]

    @property
    def options(self) -> dict[str, Any]:
        """The options of the evaluation request, including any opponent."""
        versus = self.settings.versus
        if versus is None:
            return self.settings.evaluate
        opponent = self.opponent_training.path if self.opponent_training else versus.target
        return self.settings.evaluate | {VERSUS: opponent}

    @property
    def target(self) -> str:
        """The evaluation target: the training run's path, or the level's untrained target."""
        return self.training.path if self.training else str(self.settings.target)


def format_condition(condition: Condition) -> str:
    """Return the condition's label, such as "map 3m, policy bicnet"."""
    return ", ".join(f"{factor} {level}" for factor, level in condition.items())


def _list_claim_levels(claim: Claim) -> list[tuple[str, str | None]]:
    """Return the (factor, level) pairs on both sides of `claim`."""
    return [*claim.better.items(), *claim.than.items()]
