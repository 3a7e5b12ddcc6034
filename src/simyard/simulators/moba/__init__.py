"""A small MOBA with two modes. The rules are in native/simulators/moba."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from simyard.actors.advice import AdviceActor
from simyard.actors.base import Actor
from simyard.errors import OptionError, format_unknown_name
from simyard.simulators.base import SIMULATORS, Simulator
from simyard.simulators.moba import metric_ranges, metrics, scene
from simyard.simulators.moba.duel import FEATURES
from simyard.simulators.moba.options import DuelOptions, MatchOptions, ModeOptions
from simyard.simulators.scenes import Scene
from simyard.specs import EnvSpec
from simyard.statistics.metric_ranges import MeasureRange

MODES: dict[str, type[ModeOptions]] = {"1v1": DuelOptions, "5v5": MatchOptions}
SCENES = {"1v1": scene.describe_duel_scene, "5v5": scene.describe_match_scene}


class Moba(Simulator[ModeOptions]):
    """The MOBA simulator, which has one variant per mode."""

    METRIC_DEFINITIONS = metrics.METRICS
    two_sided = MappingProxyType({"opponent": "agent"})

    def list_variants(self) -> Sequence[str]:
        """Return the names of the modes."""
        return list(MODES)

    def get_options_class(self, variant: str) -> type[ModeOptions]:
        """Return the options class of the mode `variant`."""
        return MODES[variant]

    def build_settings(self, variant: str, options: ModeOptions) -> dict[str, Any]:
        """Return the C++ settings, including the mode's game data."""
        return options.build_settings() | {"mode": variant}

    def get_feature_names(self, variant: str) -> Sequence[str]:
        """Return the names of the 1v1 features. The 5v5 mode has none."""
        return FEATURES if MODES[variant] is DuelOptions else ()

    def get_measure_ranges(self, variant: str, options: ModeOptions) -> dict[str, MeasureRange]:
        """Return the metric ranges of the mode `variant`."""
        return metric_ranges.get_measure_ranges(variant)

    def describe_scene(self, spec: EnvSpec) -> Scene:
        """Return the unit types and actions of the mode of `spec`."""
        return SCENES[spec.env_id.partition("/")[2]](spec)

    def get_scripts(self) -> Mapping[str, Callable[[EnvSpec, int], Actor]]:
        """Return the scripts of both modes."""
        names = (name for mode in MODES.values() for name in mode.SCRIPTS)
        return {name: functools.partial(AdviceActor, name) for name in names}

    def get_script_options(self, variant: str, script: str) -> Mapping[str, Any]:
        """Enable the advice observations. Raises OptionError if `variant` lacks `script`."""
        scripts = MODES[variant].SCRIPTS
        if script not in scripts:
            raise OptionError(f"moba/{variant}: {format_unknown_name('script', script, scripts)}")
        return {"advice": True}


SIMULATORS.add_entry(
    "moba",
    Moba(
        "A MOBA game: heroes fight past minions and towers to destroy the enemy's base.",
        DuelOptions,
    ),
)
