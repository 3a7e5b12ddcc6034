"""The replay scenes of both MOBA modes. native/simulators/moba/render.hpp draws their entities."""

import math

from simyard.simulators import outlines
from simyard.simulators.exports import get_enum_names
from simyard.simulators.moba import match
from simyard.simulators.moba.game_data import load_tables
from simyard.simulators.scenes import Choice, Head, Scene, Symbol, Team, get_color, make_entity_id
from simyard.specs import EnvSpec

COMPASS = ("east", "northeast", "north", "northwest", "west", "southwest", "south", "southeast")
MINOR_UNITS = {
    "melee": Symbol(label="Melee minion"),
    "ranged": Symbol(label="Ranged minion", outline=outlines.TRIANGLE),
    "beast": Symbol(label="Beast", outline=outlines.INVERTED_TRIANGLE),
    "brute": Symbol(label="Brute", outline=outlines.BURST),
}
HERO_OUTLINES = (
    outlines.PENTAGON,
    outlines.DIAMOND,
    outlines.STAR,
    outlines.HEXAGON,
    *outlines.SPARE_OUTLINES[1:],
)
DUEL_AIMS = ("at the hero", "at the wave", "ahead")
DUEL_SKILL_COUNT = 3


def describe_duel_scene(spec: EnvSpec) -> Scene:
    """Return the scene of moba/1v1."""
    teams = []
    for side in range(spec.agents):
        choices = [
            Choice(label="Wait"),
            *_create_moves("Move {}", side),
            Choice(label="Attack", target=make_entity_id(1 - side, 0)),
            *(Choice(label=label) for label in ("Attack minion", "Attack structure", "Heal")),
        ]
        for skill in range(DUEL_SKILL_COUNT):
            choices += [Choice(label=f"Cast {skill} {aim}") for aim in DUEL_AIMS]
        heads = {"action": Head(choices=choices)}
        teams.append(Team(agent_count=1, first_entity=make_entity_id(side, 0), heads=heads))
    return _build_scene("1v1", teams)


def describe_match_scene(spec: EnvSpec) -> Scene:
    """Return the scene of moba/5v5."""
    teams = [
        Team(
            agent_count=match.TEAM_SIZE,
            first_entity=make_entity_id(side, 0),
            heads=_create_match_heads(spec, side),
        )
        for side in range(spec.agents // match.TEAM_SIZE)
    ]
    return _build_scene("5v5", teams)


def _create_moves(label_format: str, side: int) -> list[Choice]:
    """Return the eight moves. The view of side 1 is rotated by 180 degrees."""
    moves = []
    for value in range(len(COMPASS)):
        index = (value + side * len(COMPASS) // 2) % len(COMPASS)
        name, angle = COMPASS[index], math.tau * index / len(COMPASS)
        direction = round(math.cos(angle), 3), round(-math.sin(angle), 3)
        moves.append(Choice(label=label_format.format(name), direction=direction))
    return moves


def _create_match_heads(spec: EnvSpec, side: int) -> dict[str, Head]:
    allied_heroes, enemy_heroes, *minor_groups = match.GROUPS
    targets = []
    for hero_side, group in ((side, allied_heroes), (1 - side, enemy_heroes)):
        hero_ids = [make_entity_id(hero_side, index) for index in range(spec.obs[group].shape[1])]
        targets += [Choice(label="", target=hero_id) for hero_id in hero_ids]
    for group in minor_groups:
        noun = group.replace("_", " ").removesuffix("s")
        targets += [Choice(label=f"{noun} {row}") for row in range(spec.obs[group].shape[1])]
    choices = {"target": targets, "move": _create_moves("{}", side)}
    for axis in "xy":
        count = spec.heads[f"offset_{axis}"]
        offsets = range(-(count // 2), count // 2 + 1)
        choices[f"offset_{axis}"] = [Choice(label=f"{axis}{offset:+d}") for offset in offsets]
    for head, label in (("teleport", "to structure"), ("delay", "delay")):
        choices[head] = [Choice(label=f"{label} {value}") for value in range(spec.heads[head])]
    actions = [Choice(label=name.replace("_", " ").capitalize()) for name in match.ACTIONS]
    heads = {"action": Head(choices=actions)}
    for head, action_names in match.ACTIONS_BY_HEAD.items():
        used_by = [match.ACTIONS.index(name) for name in action_names]
        heads[head] = Head(choices=choices[head], used_by=used_by)
    return heads


def _build_scene(mode: str, teams: list[Team]) -> Scene:
    heroes = [
        Symbol(label=name.capitalize(), outline=HERO_OUTLINES[index % len(HERO_OUTLINES)])
        for index, name in enumerate(load_tables(mode)["heroes"])
    ]
    other_types = [
        MINOR_UNITS.get(name) or Symbol(label=name) for name in get_enum_names("moba::UnitType")
    ]
    return Scene(
        group_names=["Blue", "Red"],
        entity_types=other_types + heroes,
        legend=[
            Symbol(label="Blue", color=get_color("moba::kBlueColor"), outline=outlines.SQUARE),
            Symbol(label="Red", color=get_color("moba::kRedColor"), outline=outlines.SQUARE),
            *heroes,
            *MINOR_UNITS.values(),
            Symbol(label="Tower or base", outline=outlines.SQUARE),
            Symbol(label="Health", color=get_color("moba::kHealthColor"), outline=outlines.BAR),
            Symbol(label="Mana", color=get_color("moba::kManaColor"), outline=outlines.BAR),
        ],
        teams=teams,
    )
