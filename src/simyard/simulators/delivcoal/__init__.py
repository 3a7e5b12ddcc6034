"""Coalitions that search and deliver. The rules are in native/simulators/delivcoal."""

from collections.abc import Callable, Mapping
from typing import Any

from simyard.actors.base import Actor
from simyard.simulators.allocation_scene import describe_delivcoal_scene
from simyard.simulators.base import SIMULATORS, Simulator
from simyard.simulators.delivcoal import metric_ranges, metrics
from simyard.simulators.delivcoal.gates import resolve_gate
from simyard.simulators.delivcoal.options import DelivcoalOptions
from simyard.simulators.delivcoal.scripted import SCRIPTS
from simyard.simulators.scenes import Scene
from simyard.specs import EnvSpec
from simyard.statistics.metric_ranges import MeasureRange


class Delivcoal(Simulator[DelivcoalOptions]):
    """The delivcoal simulator, which has a single env id."""

    METRIC_DEFINITIONS = metrics.METRICS

    def build_settings(self, variant: str, options: DelivcoalOptions) -> dict[str, Any]:
        """Return the C++ settings: the options and the gate that they select."""
        gate = resolve_gate(options.reconfiguration, options.gate_override)
        return options.model_dump() | {"gate": gate._asdict()}

    def rewards_dead_agents(self, options: DelivcoalOptions) -> bool:
        """Return whether the reward has a term that the whole team shares."""
        return any(
            (options.time_cost, options.search_cost, options.served_reward, options.success_reward)
        )

    def get_measure_ranges(
        self, variant: str, options: DelivcoalOptions
    ) -> dict[str, MeasureRange]:
        """Return the metric ranges, which depend on the latest possible deadline."""
        return metric_ranges.get_measure_ranges(options)

    def describe_scene(self, spec: EnvSpec) -> Scene:
        """Return the legend and the labels of the slots."""
        return describe_delivcoal_scene(spec)

    def get_scripts(self) -> Mapping[str, Callable[[EnvSpec, int], Actor]]:
        """Return the scripted delivcoal policies."""
        return SCRIPTS


SIMULATORS.add_entry(
    "delivcoal",
    Delivcoal(
        "Cooperative delivery: agents find hidden tasks and supply each before its deadline.",
        DelivcoalOptions,
    ),
)
