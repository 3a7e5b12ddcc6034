"""Coalitions that match skills to needs. The rules are in native/simulators/capcoal."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from simyard.actors.base import Actor
from simyard.simulators.allocation_scene import describe_capcoal_scene
from simyard.simulators.base import SIMULATORS, Simulator
from simyard.simulators.capcoal import metrics, scenario
from simyard.simulators.capcoal.instance_files import READERS, read_instance
from simyard.simulators.capcoal.options import CapcoalOptions
from simyard.simulators.capcoal.scripted import SCRIPTS
from simyard.simulators.scenes import Scene
from simyard.specs import EnvSpec
from simyard.statistics.metric_ranges import NON_NEGATIVE, PROPORTION, MeasureRange


class Capcoal(Simulator[CapcoalOptions]):
    """The capcoal simulator, which has a single env id."""

    METRIC_DEFINITIONS = metrics.METRICS

    def read_files(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """Replace a file's path in the option `instances` with its validated content."""
        source = options.get("instances")
        if not isinstance(source, str | os.PathLike):
            return options
        path = Path(source)
        if path.suffix.lower() not in READERS:
            return {**options, "instances": str(source)}
        return {**options, "instances": read_instance(path).model_dump()}

    def build_settings(self, variant: str, options: CapcoalOptions) -> dict[str, Any]:
        """Return the C++ settings, with instances normalized to the unit square."""
        return scenario.build_settings(options)

    def count_instances(self, options: CapcoalOptions) -> int | None:
        """Return the number of fixed instances, or None if instances are random."""
        return len(scenario.get_fixed_instances(options)) or None

    def get_measure_ranges(self, variant: str, options: CapcoalOptions) -> dict[str, MeasureRange]:
        """Return the metric ranges, which depend on the time limit."""
        time_limit = scenario.compute_time_settings(options).time_limit
        ranges = {
            "completion": PROPORTION,
            "makespan": MeasureRange(0, time_limit),
            "*": NON_NEGATIVE,
        }
        return ranges if options.shaping else ranges | {"return": MeasureRange(-time_limit, 0)}

    def describe_scene(self, spec: EnvSpec) -> Scene:
        """Return the legend and the labels of the slots."""
        return describe_capcoal_scene(spec)

    def get_scripts(self) -> Mapping[str, Callable[[EnvSpec, int], Actor]]:
        """Return the scripted capcoal policies."""
        return SCRIPTS


SIMULATORS.add_entry(
    "capcoal",
    Capcoal(
        "Coalition scheduling: agents pool their skills at tasks to minimize the makespan.",
        CapcoalOptions,
    ),
)
