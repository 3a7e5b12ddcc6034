"""The game's records of units and commands, with the fields that SMAC's programs read."""

from dataclasses import dataclass

from simyard.simulators.battle.scenario import Scenario
from simyard.simulators.exports import get_column_names
from simyard.specs import Array

# The columns of the battle's observation `units`.
KIND, X, Y, HEALTH, SHIELD, ENERGY, COOLDOWN, TARGET = map(
    get_column_names("battle::UnitRow").index,
    ("kind", "x", "y", "health", "shield", "energy", "cooldown", "target"),
)

# The game's own type ids, which enemy units have. SMAC's allies are copies with ids of their own.
GAME_TYPE_IDS = {
    "colossus": 4,
    "baneling": 9,
    "marine": 48,
    "marauder": 51,
    "medivac": 54,
    "zealot": 73,
    "stalker": 74,
    "spine_crawler": 98,
    "zergling": 105,
    "hydralisk": 107,
}
FIRST_ALLY_TYPE_ID, FIRST_CUSTOM_TYPE_ID = 1970, 3000
SMACV2_UNIT_NAMES = sorted(GAME_TYPE_IDS.keys() - {"spine_crawler"})
STOP_ABILITY, MOVE_ABILITY, ATTACK_ABILITY, HEAL_ABILITY = 4, 16, 23, 386
ABILITY_IDS = {
    "move": MOVE_ABILITY,
    "attack": ATTACK_ABILITY,
    "stop": STOP_ABILITY,
    "heal": HEAL_ABILITY,
}
RACE_IDS = {"T": 1, "Z": 2, "P": 3, "R": 4}
DIFFICULTY_IDS = {name: index for index, name in enumerate("123456789A", start=1)}


@dataclass(frozen=True)
class Position:
    """A point on the map, in cells. The battle has no altitude, so `z` is 0."""

    x: float
    y: float
    z: float = 0.0


@dataclass(frozen=True)
class Unit:
    """The game's record of a unit, and the unit's name."""

    name: str
    tag: int
    owner: int  # 1 for an ally, 2 for an enemy
    unit_type: int
    pos: Position
    radius: float
    is_flying: bool
    health: float
    health_max: float
    shield: float
    shield_max: float
    energy: float
    energy_max: float
    weapon_cooldown: float


@dataclass(frozen=True)
class UnitCommand:
    """An order for one unit, and the battle action that carries it out."""

    battle_action: int
    ability_id: int
    unit_tags: list[int]
    target_unit_tag: int = 0
    target_world_space_pos: Position = Position(0.0, 0.0)
    queue_command: bool = False


@dataclass(frozen=True)
class RawAction:
    """The game's envelope of a UnitCommand."""

    unit_command: UnitCommand


@dataclass(frozen=True)
class Action:
    """The game's envelope of a RawAction."""

    action_raw: RawAction


@dataclass(frozen=True)
class Line:
    """A line segment."""

    p0: Position
    p1: Position


@dataclass(frozen=True)
class DebugLine:
    """The game's envelope of a Line to draw."""

    line: Line


def assign_ally_type_ids(scenario: Scenario, is_generated: bool) -> dict[str, int]:
    """Return consecutive ids in the order of the names. A generated map defines all nine units."""
    names = scenario.map.team_unit_names[0] | set(SMACV2_UNIT_NAMES if is_generated else ())
    return {name: FIRST_ALLY_TYPE_ID + index for index, name in enumerate(sorted(names))}


def read_units(
    scenario: Scenario, table: Array, ally_type_ids: dict[str, int]
) -> tuple[dict[int, Unit], dict[int, Unit]]:
    """Convert the observation `units` to the allies' and the enemies' records, by index."""
    kinds = list(scenario.unit_types.items())
    units = []
    for index, row in enumerate(table.tolist()):
        kind_index = int(row[KIND])
        name, kind = kinds[kind_index]
        is_ally = index < scenario.ally_count
        type_ids = ally_type_ids if is_ally else GAME_TYPE_IDS
        unit = Unit(
            name=name,
            tag=index + 1,
            owner=1 if is_ally else 2,
            unit_type=type_ids.get(name, FIRST_CUSTOM_TYPE_ID + kind_index),
            pos=Position(row[X], row[Y]),
            radius=kind.radius,
            is_flying=kind.gait == "flies",
            health=row[HEALTH],
            health_max=kind.health,
            shield=row[SHIELD],
            shield_max=kind.shield,
            energy=row[ENERGY],
            energy_max=kind.healer.most_energy if kind.healer else 0,
            weapon_cooldown=row[COOLDOWN],
        )
        units.append(unit)
    return dict(enumerate(units[: scenario.ally_count])), dict(
        enumerate(units[scenario.ally_count :])
    )
