"""The base class that declares a simulator's env ids, options and scripts."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from pydantic import Field

from simyard.actors.base import Actor
from simyard.config.settings import Settings
from simyard.metrics import Metric
from simyard.registry import Registry
from simyard.simulators.scenes import Scene
from simyard.specs import EnvSpec
from simyard.statistics.metric_ranges import MeasureRange

REWARD_OPTION = object()
"""Marks an option that sets the rewards, as in `Annotated[float, REWARD_OPTION]`."""


class EnvOptions(Settings):
    """The options that every env has."""

    max_steps: int | None = Field(None, ge=1, le=10**12)
    """The number of steps after which an episode is truncated, if it has not ended."""


class Simulator[Options: EnvOptions]:
    """Describes a native simulator. Subclass it to add variants, scripts or derived settings."""

    METRIC_DEFINITIONS: Mapping[str, Metric] = MappingProxyType({})
    """The label, unit and definition of each episode metric beyond `metrics.EPISODE_METRICS`."""
    gymnasium_id: str | None = None
    """The name after "simyard/" in Gymnasium's registry, for a single-agent env."""
    cells_for_planes: Mapping[str, Any] = MappingProxyType({})
    """Options that only replace one-hot planes with one integer per cell.

    A server steps the env with these options and the client expands the planes, which reduces
    computation and traffic.
    """
    diagnostic_options: Mapping[str, Any] = MappingProxyType({})
    """Options that only add episode metrics for a report."""
    two_sided: Mapping[str, Any] | None = None
    """The options that let agents control the opposing team too, for a two-team game.

    Along its first axis, each array then holds the first team's one-team array, followed by the
    second team's in its own coordinate frame. If their other axes differ, the smaller is padded
    with zeros. The metrics remain the first team's and include `won` and `lost`, but `return` is
    the mean over all agents.
    """
    self_play_options: Mapping[str, Any] = MappingProxyType({})
    """The options that give both teams arrays of the same layout, so that one policy fits both."""
    variant_forms: str = ""
    """A description of the variants that `has_variant` accepts beyond `list_variants`."""

    def __init__(self, summary: str, options: type[Options]) -> None:
        self.summary = summary
        self.options = options

    @property
    def reward_options(self) -> frozenset[str]:
        """The names of the options, of any variant, that are marked with REWARD_OPTION.

        A search takes their values from the critic's training.
        """
        return frozenset(
            name
            for variant in self.list_variants()
            for name, field in self.get_options_class(variant).model_fields.items()
            if REWARD_OPTION in field.metadata
        )

    def list_variants(self) -> Sequence[str]:
        """Return the suffixes after the slash in the env ids. An empty string means no suffix."""
        return ("",)

    def has_variant(self, variant: str) -> bool:
        """Return whether `variant` exists. Override this to accept unlisted, parameterized names.

        An override may raise OptionError for a name of the right form with an invalid parameter.
        """
        return variant in self.list_variants()

    def get_second_team_options(self, variant: str, options: Options) -> Mapping[str, Any]:
        """Return the overrides of `options` with which the one-team env is the second team's.

        They are empty if and only if the two teams are interchangeable.
        """
        return {}

    def get_options_class(self, variant: str) -> type[Options]:
        """Return the class that declares the options of `variant`."""
        return self.options

    def read_files(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return `options` with each path replaced by its file's JSON-compatible content.

        This runs on the client. The option classes accept only content, so a service never opens a
        path that a client supplies.
        """
        return options

    def build_settings(self, variant: str, options: Options) -> dict[str, Any]:
        """Return the settings for the C++ simulator, as numbers, strings, lists and dicts."""
        return options.model_dump()

    def compute_table_bytes(self, settings: Mapping[str, Any]) -> int:
        """Return the size of the tables that the C++ Config precomputes from `settings`.

        An env server reserves this much for each pool before it constructs the Config. Override it
        if the tables can be much larger than the settings themselves.
        """
        return 0

    def rewards_dead_agents(self, options: Options) -> bool:
        """Return whether an agent that is no longer alive still receives its team's rewards.

        Training gives such an agent its living teammates' mean value if so, and otherwise 0.
        """
        return True

    def count_instances(self, options: Options) -> int | None:
        """Return the number of fixed instances that consecutive slots cycle through.

        Confidence intervals then count instances and not episodes. None means that every episode
        is an independent draw.
        """
        return None

    def get_measure_ranges(self, variant: str, options: Options) -> Mapping[str, MeasureRange]:
        """Return the range of each numeric metric, by its name or by a glob pattern.

        The first matching key applies. `return` and `length` match only by their exact names.
        """
        return {}

    def describe_scene(self, spec: EnvSpec) -> Scene:
        """Return the legend, entity names and action labels of a replay of the env `spec`."""
        return Scene()

    def get_scripts(self) -> Mapping[str, Callable[[EnvSpec, int], Actor]]:
        """Return the actor factory of each `scripted/NAME`. It takes a spec and a slot count."""
        return {}

    def get_script_options(self, variant: str, script: str) -> Mapping[str, Any]:
        """Return the options that `script` requires. They may only add observations."""
        return {}

    def get_feature_names(self, variant: str) -> Sequence[str]:
        """Return a name for each value of the flattened observation, or none if they have none."""
        return ()


SIMULATORS = Registry[Simulator[Any]]("simulator", "simyard.simulators")
"""Each simulator, by the name that its C++ code registers and that starts its env ids."""
