"""The recipe schema: an env, a policy and an algorithm. Variants are TOML files."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, SerializeAsAny, field_validator, model_validator

from simyard.checkpoints import PluginRole
from simyard.config.documents import merge_training_settings
from simyard.config.plain_data import check_plain_data
from simyard.config.returns import compute_budget_fraction
from simyard.config.settings import Seed, Settings
from simyard.envs.base import MAX_ENVS, MAX_THREADS
from simyard.errors import OptionError
from simyard.evaluation import MAX_EPISODES
from simyard.plugins import Plugin
from simyard.policies import POLICIES, PolicySettings, parse_policy
from simyard.registry import ENVS
from simyard.simulators import SIMULATORS
from simyard.store.migrations import get_renamed_recipe_keys
from simyard_learner.algorithms.base import ALGORITHMS, Algorithm, AlgorithmSettings
from simyard_learner.collection.opponent_pool import SelfPlaySettings
from simyard_learner.collection.start_states import StartStateSettings
from simyard_learner.config.algorithm_table import (
    DEFAULT_OBJECTIVE,
    get_settings_class,
    parse_algorithm_table,
)
from simyard_learner.config.evaluation import EvaluationSettings
from simyard_learner.config.execution import ExecutionSettings
from simyard_learner.config.key_suggestions import (
    describe_misplaced_key,
    list_env_option_keys,
    list_setting_keys,
)
from simyard_learner.optim.optimizer import OptimizerSettings


class CheckpointSettings(Settings):
    """How often checkpoints are saved, how many are kept and how the best is selected."""

    every_seconds: float = Field(30.0, ge=0)
    """The training time between checkpoints. One is also saved at the end and on Ctrl-C."""
    keep: int = Field(3, ge=1)
    """The number of most recent checkpoints to keep, in addition to the best one."""
    keep_best: bool = True
    """Whether to keep the best checkpoint once it is no longer among the most recent."""
    metric: str = "return"
    """The episode metric that selects the best checkpoint. It requires an evaluator."""
    maximise: bool = True
    """Whether a higher value of the selection metric is better."""
    episodes: int = Field(100, ge=1, le=MAX_EPISODES)
    """The number of episodes on which an evaluator scores each checkpoint."""


class Recipe(Settings):
    """The complete, validated settings of a training run."""

    model_config = ConfigDict(extra="allow")
    # The only extra key is the algorithm's table, which `objective` names.
    __pydantic_extra__: dict[str, SerializeAsAny[AlgorithmSettings]] = Field(init=False)

    RENAMED_KEYS: ClassVar[Mapping[str, str]] = get_renamed_recipe_keys("")

    summary: str = ""
    """The one-line description that `simyard recipes` shows."""
    env: str
    """The id of the env, such as "battle/3m"."""
    env_options: dict[str, Any] = Field(default_factory=dict)
    """The env's options, which evaluation inherits."""
    training_options: dict[str, Any] = Field(default_factory=dict)
    """The env options that apply only in training, such as reward shaping."""
    seed: Seed = 0
    """The random seed of the envs, the initial weights and all sampling."""
    minutes: float | None = Field(None, gt=0)
    """The training budget in minutes. Set either this or `steps`."""
    clock: Literal["wall", "cpu"] = "wall"
    """The clock that measures `minutes`.

    CPU time, summed over threads, keeps budgets equal on a busy machine.
    """
    steps: int | None = Field(None, ge=1)
    """The training budget in env steps. With it, a run repeats and resumes bit for bit."""
    num_envs: int = Field(256, ge=2, le=MAX_ENVS)
    """The number of envs that are stepped in parallel."""
    rollout_steps: int = Field(128, ge=1, le=100_000)
    """The number of steps that are collected from each env per update."""
    device: str = "auto"
    """The training device: "auto", "cpu", "cuda" or "cuda:N"."""
    threads: int | None = Field(None, ge=1, le=MAX_THREADS)
    """The number of CPU threads. The default is as many available cores as the work can use."""
    execution: ExecutionSettings = ExecutionSettings()
    """The settings of how the computation runs, such as compilation."""
    policy: SerializeAsAny[PolicySettings] = Field(
        default_factory=lambda: parse_policy({"kind": "mlp"})
    )
    """The settings of the network. They depend on its `kind`."""
    init_from: str | None = Field(None, min_length=1)
    """The run, checkpoint or pretrained/NAME from whose weights the policy starts."""
    objective: str = DEFAULT_OBJECTIVE
    """The training algorithm. Its settings are in the table of the same name."""
    self_play: SelfPlaySettings | None = None
    """The settings of self-play. If the table is present, PPO controls both teams."""
    start_states: StartStateSettings = StartStateSettings()
    """The settings for starting episodes from states of past episodes."""
    optimiser: OptimizerSettings = OptimizerSettings()
    """The settings of the optimizer."""
    checkpoints: CheckpointSettings = CheckpointSettings()
    """The settings for saving checkpoints and selecting the best one."""
    evaluation: EvaluationSettings = EvaluationSettings()
    """The settings of the test episodes during training."""

    @classmethod
    def list_keys(cls) -> Collection[str]:
        """Return the names of the fields and of the registered algorithms."""
        return [*cls.model_fields, *ALGORITHMS]

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        """Validate `values`. The error for an unknown key suggests one from any table."""
        check_plain_data(values, source)
        try:
            return super().parse(values, source)
        except OptionError:
            known_keys = cls._list_dotted_keys(values)
            problem = known_keys and describe_misplaced_key(values, known_keys)
            if not problem:
                raise
        raise OptionError(": ".join(filter(None, (source, problem))))

    @classmethod
    def _list_dotted_keys(cls, values: Mapping[str, Any]) -> list[str]:
        """Return every key that applies to the env, the algorithm and the policy of `values`.

        The result is empty if the algorithm or the policy is unknown.
        """
        objective, policy = values.get("objective", DEFAULT_OBJECTIVE), values.get("policy", {})
        kind = policy.get("kind", "mlp") if isinstance(policy, Mapping) else None
        if str(objective) not in ALGORITHMS or str(kind) not in POLICIES:
            return []
        keys = [
            *list_setting_keys(get_settings_class(ALGORITHMS[objective]), f"{objective}."),
            *list_setting_keys(POLICIES[str(kind)], "policy."),
            *list_env_option_keys(values.get("env")),
            *list_setting_keys(cls),
        ]
        return list(dict.fromkeys(keys))

    @model_validator(mode="before")
    @classmethod
    def _parse_algorithm_table(cls, values: object) -> object:
        if not isinstance(values, Mapping):
            return values
        return parse_algorithm_table(values, cls.model_fields)

    @model_validator(mode="before")
    @classmethod
    def _add_self_play_options(cls, values: object) -> object:
        """Store the env options that self-play needs by default, so evaluation inherits them."""
        if not isinstance(values, Mapping) or values.get("self_play") is None:
            return values
        simulator = SIMULATORS.get(str(values.get("env")).partition("/")[0])
        env_options = values.get("env_options", {})
        if simulator is None or not isinstance(env_options, Mapping):
            return values
        return {**values, "env_options": {**simulator.self_play_options, **env_options}}

    @field_validator("policy", mode="before")
    @classmethod
    def _parse_policy_by_kind(cls, values: object) -> PolicySettings:
        if not isinstance(values, Mapping):
            raise ValueError(f"must be a table with a kind, not {values!r:.80}")
        return parse_policy({"kind": "mlp", **values})

    @model_validator(mode="after")
    def _validate_budget(self) -> Self:
        if (self.minutes is None) == (self.steps is None):
            raise ValueError("give a budget as either minutes or steps")
        self.evaluation.check_point_count(self.steps, self.rollout_size)
        return self

    @model_validator(mode="after")
    def _validate_algorithm_settings(self) -> Self:
        if self.self_play and not self.algorithm_class.SUPPORTS_SELF_PLAY:
            names = [name for name, entry in ALGORITHMS.items() if entry.SUPPORTS_SELF_PLAY]
            raise ValueError(
                f"self_play needs objective = {' or '.join(names)}, not {self.objective}"
            )
        if self.self_play and self.start_states.is_enabled:
            raise ValueError(
                "start_states cannot be used with self_play, where a failure is also a win"
            )
        if self.execution.overlap and (not self.algorithm_class.SUPPORTS_OVERLAP or self.self_play):
            names = [name for name, entry in ALGORITHMS.items() if entry.SUPPORTS_OVERLAP]
            raise ValueError(
                f"execution.overlap needs objective = {' or '.join(names)}, without self_play"
            )
        return self

    @property
    def algorithm_settings(self) -> AlgorithmSettings:
        """The table that `objective` selects."""
        return self.__pydantic_extra__[self.objective]

    @property
    def algorithm_class(self) -> type[Algorithm[Any]]:
        """The algorithm that `objective` selects."""
        return ALGORITHMS[self.objective]

    @property
    def rollout_size(self) -> int:
        """The number of env steps in one update."""
        return self.num_envs * self.rollout_steps

    def find_plugins(self) -> dict[PluginRole, Plugin]:
        """Return the plug-in of the env, of the policy and of the algorithm, where there is one."""
        candidates: dict[PluginRole, Plugin | None] = {
            "env": ENVS.get_plugin(self.env),
            "policy": POLICIES.get_plugin(self.policy.kind),
            "algorithm": ALGORITHMS.get_plugin(self.objective),
        }
        return {role: plugin for role, plugin in candidates.items() if plugin}

    def compute_digest(self) -> str:
        """Return a SHA-256 digest of the settings that determine what a run learns, but `seed`.

        Settings at their defaults are omitted, so a new setting changes no digest.
        """
        # Parsing again normalizes numeric types, for example 0 to 0.0.
        speed_settings = {"threads": True, "execution": {"compile", "cuda_graphs", "env_groups"}}
        values = self.model_dump(exclude={"seed": True, "summary": True} | speed_settings)  # type: ignore[arg-type]
        recipe = self.parse(values, "")
        changed_values = recipe.model_dump(exclude_defaults=True)
        serialized = json.dumps([recipe.policy.kind, changed_values], sort_keys=True)
        return hashlib.sha256(serialized.encode()).hexdigest()

    def compute_progress(self, steps: float, seconds: float) -> float:
        """Return the fraction of the budget used by `steps` or `seconds`, from 0 to 1."""
        return compute_budget_fraction(steps, seconds, self.steps, self.minutes)


def apply_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the recipe `values` with `overrides` merged in.

    Overriding `minutes` or `steps` discards the old budget. Selecting another `objective` or policy
    `kind` discards the settings of the old one.
    """
    discarded_keys: set[str] = set()
    objective = values.get("objective", DEFAULT_OBJECTIVE)
    if overrides.get("objective", objective) != objective:
        discarded_keys.add(str(objective))
    old_policy, new_policy = values.get("policy"), overrides.get("policy")
    if isinstance(old_policy, Mapping) and isinstance(new_policy, Mapping):
        old_kind = old_policy.get("kind", "mlp")
        if new_policy.get("kind", old_kind) != old_kind:
            discarded_keys.add("policy")
    kept_values = {key: value for key, value in values.items() if key not in discarded_keys}
    return merge_training_settings(kept_values, overrides)
