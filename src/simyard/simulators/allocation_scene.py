"""The replay scenes of capcoal and delivcoal, which share allocation/palette.hpp."""

from collections.abc import Mapping

from simyard.simulators.outlines import BAR, DIAMOND, SQUARE
from simyard.simulators.scenes import Choice, Head, Scene, Symbol, Team, get_color, make_entity_id
from simyard.specs import EnvSpec

TASK_GROUP = 1
SECTORS = ("east", "southeast", "south", "southwest", "west", "northwest", "north", "northeast")

AGENT = Symbol(label="Agent", color=get_color("allocation::kAgentColor"))
TASK = Symbol(label="Task", color=get_color("allocation::kOpenTaskColor"), outline=DIAMOND)
ACTIVE_AGENT = Symbol(label="Must choose", color=get_color("allocation::kActiveAgentColor"))
DEPOT = Symbol(label="Depot", color=get_color("allocation::kDepotColor"), outline=SQUARE)
COMPLETED_COLOR = get_color("allocation::kCompletedColor")
WAITING_COLOR = get_color("allocation::kWaitingColor")


def describe_capcoal_scene(spec: EnvSpec) -> Scene:
    """Return the scene of a capcoal env."""
    legend = [
        AGENT,
        Symbol(label="Waiting for a coalition", color=WAITING_COLOR),
        TASK,
        Symbol(label="Started or completed", color=COMPLETED_COLOR, outline=DIAMOND),
    ]
    return _build_scene(spec, "Join", ["Go home"], legend, {})


def describe_delivcoal_scene(spec: EnvSpec) -> Scene:
    """Return the scene of a delivcoal env."""
    legend = [
        AGENT,
        Symbol(label="Load", color=COMPLETED_COLOR, outline=BAR),
        Symbol(label="Hidden task", color=get_color("delivcoal::kHiddenColor"), outline=DIAMOND),
        TASK,
        Symbol(label="Served", color=COMPLETED_COLOR, outline=DIAMOND),
        Symbol(label="Missed", color=WAITING_COLOR, outline=DIAMOND),
        Symbol(label="Searched", color=get_color("delivcoal::kSearchedColor"), outline=SQUARE),
        Symbol(label="Gate triggered", color=get_color("delivcoal::kTriggeredColor")),
        Symbol(label="Gate opened by choice", color=get_color("delivcoal::kVoluntaryColor")),
    ]
    other_labels = [*(f"Explore {sector}" for sector in SECTORS), "Resupply", "Idle"]
    gate = Head(choices=[Choice(label="Keep slot"), Choice(label="Open gate")])
    return _build_scene(spec, "Deliver to", other_labels, legend, {"gate": gate})


def _build_scene(
    spec: EnvSpec,
    task_verb: str,
    other_labels: list[str],
    legend: list[Symbol],
    other_heads: Mapping[str, Head],
) -> Scene:
    """Return a scene whose head `task` has one choice for each task, and then `other_labels`."""
    choices = [
        Choice(label=task_verb, target=make_entity_id(TASK_GROUP, index))
        for index in range(spec.heads["task"] - len(other_labels))
    ]
    choices += [Choice(label=label) for label in other_labels]
    return Scene(
        group_names=[AGENT.label, TASK.label],
        entity_types=[AGENT, TASK],
        legend=[*legend, ACTIVE_AGENT, DEPOT],
        teams=[Team(agent_count=spec.agents, heads={"task": Head(choices=choices), **other_heads})],
    )
