"""The replay scene of a battle. native/simulators/battle/render.cpp draws its entities."""

import zlib
from collections.abc import Iterable

from simyard.simulators import outlines
from simyard.simulators.battle.scenario import MOVE_DIRECTIONS, OTHER_SIDE, Scenario
from simyard.simulators.scenes import Choice, Head, Scene, Symbol, Team, get_color, make_entity_id
from simyard.specs import EnvSpec

ALLY_GROUP, SECOND_TEAM_GROUP = 0, 2  # A team's opponents are in the group after its own.
MIN_VIEW_CELLS = 12
MOVE_NAMES = {(0, 1): "north", (0, -1): "south", (1, 0): "east", (-1, 0): "west"}
UNIT_OUTLINES = {
    "marine": outlines.DISC,
    "marauder": outlines.SQUARE,
    "medivac": outlines.CROSS,
    "stalker": outlines.DIAMOND,
    "zealot": outlines.PENTAGON,
    "colossus": outlines.STAR,
    "hydralisk": outlines.TRIANGLE,
    "zergling": outlines.INVERTED_TRIANGLE,
    "baneling": outlines.BURST,
    "spine_crawler": outlines.HEXAGON,
}


def describe_scene(spec: EnvSpec) -> Scene:
    """Return the scene of the battle that `spec` describes."""
    scenario = Scenario.from_spec(spec)
    options, units = scenario.options, scenario.unit_types.values()
    teams = [_describe_team(scenario, ALLY_GROUP)]
    if options.opponent == "agent":
        second_team_options = options.model_copy(update={"side": OTHER_SIDE[options.side]})
        second_team = Scenario(scenario.variant, second_team_options)
        teams.append(_describe_team(second_team, SECOND_TEAM_GROUP))
    unit_symbols = _create_unit_symbols(scenario.unit_types)
    legend = [
        Symbol(label="Allies", color=get_color("battle::kAllyColor"), outline=outlines.SQUARE),
        Symbol(label="Enemies", color=get_color("battle::kEnemyColor"), outline=outlines.SQUARE),
        *unit_symbols,
        Symbol(label="Shot", outline=outlines.STROKE),
        Symbol(label="Health", color=get_color("battle::kHealthColor"), outline=outlines.BAR),
    ]
    if any(unit.shield for unit in units):
        shield_color = get_color("battle::kShieldColor")
        legend.append(Symbol(label="Shield", color=shield_color, outline=outlines.BAR))
    if any(unit.healer for unit in units):
        healing_color = get_color("battle::kHealingColor")
        legend.append(Symbol(label="Healing", color=healing_color, outline=outlines.STROKE))
    return Scene(
        group_names=["Ally", "Enemy"],
        entity_types=unit_symbols,
        legend=legend,
        teams=teams,
        min_view_size=MIN_VIEW_CELLS,
    )


def _create_unit_symbols(type_names: Iterable[str]) -> list[Symbol]:
    """Return each type's symbol. A custom type's name selects its outline, if that is unused."""
    symbols, spare_outlines = [], outlines.SPARE_OUTLINES
    unused_outlines: list[outlines.Outline] = []
    for name in type_names:
        outline = UNIT_OUTLINES.get(name)
        if outline is None:
            unused_outlines = unused_outlines or list(spare_outlines)
            preferred = spare_outlines[zlib.crc32(name.encode()) % len(spare_outlines)]
            outline = preferred if preferred in unused_outlines else unused_outlines[0]
            unused_outlines.remove(outline)
        symbols.append(Symbol(label=name.replace("_", " ").capitalize(), outline=outline))
    return symbols


def _describe_team(scenario: Scenario, group: int) -> Team:
    """Return the allies of `scenario`, whose entities are in `group`."""
    rotation = 1 if group == ALLY_GROUP else -1  # The second team's view is rotated by 180 degrees.
    choices = [Choice(label="No-op"), Choice(label="Stop")]
    for x, y in (rotation * MOVE_DIRECTIONS).tolist():
        choices.append(Choice(label=f"Move {MOVE_NAMES[x, y]}", direction=(x, -y)))
    kill_head = Head(choices=[Choice(label="Stay alive"), Choice(label="Self-destruct")])

    def create_heads(verb: str, target_group: int, target_count: int) -> dict[str, Head]:
        targets = [
            Choice(label=verb, target=make_entity_id(target_group, index))
            for index in range(target_count)
        ]
        return {"action": Head(choices=choices + targets), "kill": kill_head}

    return Team(
        agent_count=scenario.ally_count,
        first_entity=make_entity_id(group, 0),
        heads=create_heads("Attack", group + 1, scenario.enemy_count),
        heads_by_type={
            type_index: create_heads("Heal", group, scenario.ally_count)
            for type_index, unit in enumerate(scenario.unit_types.values())
            if unit.healer
        },
    )
