"""StarCraft-style battles on SMAC's or custom maps. The rules are in native/simulators/battle."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

from simyard.actors.advice import AdviceActor
from simyard.actors.base import Actor
from simyard.config.documents import read_toml
from simyard.simulators.base import SIMULATORS, Simulator
from simyard.simulators.battle import metric_ranges, metrics, scene
from simyard.simulators.battle.generated_maps import NAME_FORMS
from simyard.simulators.battle.maps import Map, is_map_name
from simyard.simulators.battle.memory import compute_path_table_bytes
from simyard.simulators.battle.options import SCRIPTS, BattleOptions
from simyard.simulators.battle.scenario import OTHER_SIDE, Scenario
from simyard.simulators.battle.units import load_builtin_tables
from simyard.simulators.scenes import Scene
from simyard.specs import EnvSpec
from simyard.statistics.metric_ranges import MeasureRange


class Battle(Simulator[BattleOptions]):
    """The battle simulator, which has one variant per map."""

    METRIC_DEFINITIONS = metrics.METRICS
    two_sided = MappingProxyType({"opponent": "agent"})
    self_play_options = MappingProxyType({"shared_layout": True})
    variant_forms = NAME_FORMS

    def list_variants(self) -> Sequence[str]:
        """Return the names of the built-in maps."""
        return list(load_builtin_tables("maps"))

    def has_variant(self, variant: str) -> bool:
        """Return whether `variant` is a listed map, or a name that states its armies."""
        return is_map_name(variant)

    def get_second_team_options(self, variant: str, options: BattleOptions) -> dict[str, Any]:
        """Return the other `side`, unless the map is symmetric."""
        is_symmetric = Scenario(variant, options).map.is_symmetric
        return {} if is_symmetric else {"side": OTHER_SIDE[options.side]}

    def read_files(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Replace a path in the option `map` with the validated content of that TOML file."""
        path = options.get("map")
        if not isinstance(path, str | os.PathLike):
            return options
        content = Map.parse(read_toml(Path(path)), str(path))
        return {**options, "map": content.model_dump(mode="json")}

    def build_settings(self, variant: str, options: BattleOptions) -> dict[str, Any]:
        """Return the C++ settings for the map `variant` under `options`."""
        return Scenario(variant, options).build_settings()

    def compute_table_bytes(self, settings: Mapping[str, Any]) -> int:
        """Return the size of the map's shortest-path table, and of its rotated copy if needed."""
        table_count = 1 if settings["opponent"] == "builtin" else 2
        return table_count * compute_path_table_bytes(settings["terrain"], settings["border"])

    def get_measure_ranges(self, variant: str, options: BattleOptions) -> dict[str, MeasureRange]:
        """Return the metric ranges, which depend on the team sizes and the step limit."""
        return metric_ranges.get_measure_ranges(Scenario(variant, options))

    def rewards_dead_agents(self, options: BattleOptions) -> bool:
        """Return whether the reward has a term that the whole team shares.

        Without one, a dead agent receives only the hit point changes that are credited to no
        agent, such as the enemies' regeneration.
        """
        shared_weights = (
            options.team_weight,
            options.reward_win,
            options.reward_defeat,
            options.reward_health_gap,
            0 if options.reward_only_positive else options.reward_negative_scale,
        )
        return options.reward_form != "smac" or options.reward_sparse or any(shared_weights)

    def describe_scene(self, spec: EnvSpec) -> Scene:
        """Return the map's unit types and each team's actions."""
        return scene.describe_scene(spec)

    def get_scripts(self) -> Mapping[str, Callable[[EnvSpec, int], Actor]]:
        """Return the scripted battle policies, which battle/scripts.cpp implements."""
        return {name: functools.partial(AdviceActor, name) for name in SCRIPTS}

    def get_script_options(self, variant: str, script: str) -> Mapping[str, Any]:
        """Enable the advice observations."""
        return {"advice": True}


SIMULATORS.add_entry(
    "battle",
    Battle(
        "StarCraft-style combat on SMAC's and SMACv2's maps, with one agent per unit.",
        BattleOptions,
    ),
)
