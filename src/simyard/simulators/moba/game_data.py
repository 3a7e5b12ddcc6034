"""A mode's heroes, units, items and map, from its TOML file, as moba/config.cpp reads them.

Lengths are in cells, and times in steps of half a second unless they say frames.
"""

import functools
import math
from pathlib import Path
from typing import Any

from pydantic import Field

from simyard.config.documents import merge_tables, read_toml
from simyard.config.settings import Settings
from simyard.simulators.exports import get_enum_names

EFFECTS = get_enum_names("moba::Effect")
UNIT_TYPES = get_enum_names("moba::UnitType")[1:]  # Type 0 marks an empty slot.
CONSUMABLES = get_enum_names("moba::Consumable")


class Stats(Settings):
    """The stats of a unit, or the increments from a level or an item."""

    health: int = 0
    mana: int = 0
    damage: int = 0
    attack_period: int = 0
    """Frames from one attack to the next; a step has 15."""
    range: float = 0
    speed: float = 0
    """The speed in cells per step."""
    armor: int = 0
    """The percentage reduction of attack damage."""
    resistance: int = 0
    """The percentage reduction of ability damage."""
    regeneration: int = 0
    """The health regained per step."""


class UnitStats(Stats):
    """The stats and bounties of a non-hero unit type."""

    gold: int = 0
    """The gold for the last hit or, for a structure, for each enemy hero."""
    experience: int = 0


class Item(Stats):
    """The stat increments and the price of an item."""

    price: int


class Ability(Settings):
    """The area, effect and cost of a hero ability."""

    range: float = 0
    angle: float | None = Field(None, gt=0, lt=180)
    """The cone angle in degrees. If None, the area is a disc around the target point."""
    radius: float = 0
    friendly: bool = False
    """Whether it heals allied heroes instead of damaging enemies."""
    power: int = 0
    power_per_rank: int = 0
    effect: str = "stun"
    """One of EFFECTS."""
    duration: int = 0
    """The duration of the effect on heroes; 0 for no effect."""
    windup_steps: int = 0
    cooldown: int = Field(ge=1, le=255)
    mana: int = 0


class Hero(Stats):
    """The base stats, growth per level, abilities and item build of a hero."""

    growth: Stats
    abilities: list[str] = Field(min_length=4, max_length=4)
    skill_order: list[int] = Field(min_length=10)
    """The ability that each point goes to. The last nine come with levels."""
    gear: list[str] = Field(min_length=4, max_length=4)
    """The items to buy, in order."""


@functools.cache
def load_tables(mode: str) -> dict[str, Any]:
    """Return the unvalidated tables of the TOML file of `mode`. The result is cached."""
    return read_toml(Path(__file__).with_name(f"{mode}.toml"))


@functools.cache
def load_game_data(mode: str) -> dict[str, Any]:
    """Return the validated game data of `mode` as C++ settings. The result is cached.

    Embedding indices start at 1, and those of the items follow those of the consumables.
    """
    data = load_tables(mode)
    items = {
        name: Item.parse(item, name).model_dump() | {"embedding_index": embedding_index}
        for embedding_index, (name, item) in enumerate(data["items"].items(), 1 + len(CONSUMABLES))
    }
    abilities = {
        name: _build_ability_settings(Ability.parse(ability, name))
        | {"embedding_index": embedding_index}
        for embedding_index, (name, ability) in enumerate(data["abilities"].items(), 1)
    }
    heroes = [
        Hero.parse(merge_tables(data["hero_defaults"], hero), name)
        for name, hero in data["heroes"].items()
    ]
    return {
        **data["parameters"],
        "map": {"camps": [], "rune_spawns": [], "forests": [], "plateaus": []} | data["map"],
        "units": [
            UnitStats.parse(data["units"].get(name, {}), name).model_dump() for name in UNIT_TYPES
        ],
        "prices": [data.get("prices", {}).get(name, 0) for name in CONSUMABLES],
        "heroes": [
            hero.model_dump()
            | {"abilities": [abilities[name] for name in hero.abilities]}
            | {"gear": [items[name] for name in hero.gear]}
            for hero in heroes
        ],
    }


def _build_ability_settings(ability: Ability) -> dict[str, Any]:
    # Rounding makes the cosine identical on all platforms.
    half_angle_cosine = round(math.cos(math.radians(ability.angle / 2)), 4) if ability.angle else 0
    return ability.model_dump() | {
        "cone_cosine": half_angle_cosine,
        "effect": EFFECTS.index(ability.effect),
    }
