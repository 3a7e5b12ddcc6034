"""The unit type data model. Lengths are in cells, and times in game seconds."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from simyard.config.documents import merge_tables, read_toml
from simyard.config.settings import Settings
from simyard.errors import format_unknown_name

LOOPS_PER_SECOND = 16
MIN_SCAN_RANGE = 5.0
SCAN_MARGIN = 0.5

Tag = Literal["light", "armoured", "biological", "mechanical", "massive", "structure"]
Role = Literal["attack", "support", "scout"]
HitPoints = Annotated[float, Field(ge=0, le=10_000)]
Length = Annotated[float, Field(ge=0, le=100)]
Seconds = Annotated[float, Field(ge=0, le=60)]


@functools.cache
def load_builtin_tables(name: str) -> dict[str, Any]:
    """Return the tables of this package's file `name`.toml. The result is cached."""
    return read_toml(Path(__file__).with_name(f"{name}.toml"))


def resolve_inheritance(values: object, table_name: str) -> object:
    """Merge `values` over the built-in unit or map that its key `like` names, recursively."""
    if not isinstance(values, Mapping) or "like" not in values:
        return values
    overrides, builtin_tables = dict(values), load_builtin_tables(f"{table_name}s")
    base = overrides.pop("like")
    if not isinstance(base, str) or base not in builtin_tables:
        raise ValueError(f"like: {format_unknown_name(table_name, base, builtin_tables)}")
    return resolve_inheritance(merge_tables(builtin_tables[base], overrides), table_name)


class Weapon(Settings):
    """The attack parameters of a unit type."""

    damage: HitPoints = Field(gt=0)
    """The damage per hit."""
    bonus: dict[Tag, HitPoints] = Field(default_factory=dict)
    """The additional damage for each of these tags that the target has."""
    period: float = Field(ge=0.125, le=60)
    """The time between attacks, excluding a random offset of -1/16 to 1/8 s."""
    hits: int = Field(1, ge=1, le=16)
    """The number of hits per attack."""
    hit_interval: Seconds = 0
    """The time between the hits of one attack."""
    hit_delay: Seconds = 0
    """The time from an attack's launch to its first hit. A new order does not cancel such hits."""
    wind_up: Seconds = 0
    """The time from an attack's start to its hit or launch. A new order cancels the attack."""
    backswing: Seconds = 0.5
    """The time after an attack during which the unit moves only on a new order."""
    slack: Length = 1
    """The range that an attack gains once it has begun."""
    grip: Length = 0
    """The additional range against a target that the unit has reached, until the target leaves it.
    """
    missile_speed: Annotated[float, Field(ge=1, le=1000)] | None = None
    """The projectile speed. If None, a hit applies immediately."""
    hits_air: bool = False
    """Whether it can hit fliers."""
    sweep: Length = 0
    """The half-length of a line through the target on which every enemy is hit."""
    burst: Length = 0
    """The radius of the splash damage on the unit's death. Attacking also kills the unit."""
    auto_fire: bool = False
    """Whether an agent that is idle or blocked fires at an enemy in range without an order."""

    @model_validator(mode="after")
    def _validate_auto_fire(self) -> Self:
        if self.auto_fire and self.burst:
            raise ValueError(f"auto_fire requires burst = 0, not {self.burst:g}")
        return self


class Healer(Settings):
    """The healing parameters of a unit type."""

    rate: HitPoints = Field(gt=0)
    """The health restored per second to one biological unit."""
    cost: float = Field(ge=0.001, le=10_000)
    """The energy spent per point of health."""
    first_energy: HitPoints
    """The energy at the start of an episode."""
    most_energy: float = Field(ge=1, le=10_000)
    """The maximum energy."""
    recharge: HitPoints
    """The energy regained per second."""

    @model_validator(mode="after")
    def _validate_initial_energy(self) -> Self:
        if self.first_energy > self.most_energy:
            raise ValueError(
                f"first_energy ({self.first_energy:g}) must not exceed most_energy"
                f" ({self.most_energy:g})"
            )
        return self


class Unit(Settings):
    """A unit type. The key `like`, as in `like = "marine"`, inherits from a built-in type."""

    health: float = Field(ge=1, le=10_000)
    """The maximum health."""
    shield: HitPoints = 0
    """The maximum shield, which absorbs damage before health.

    It regenerates at 2 per second after 10 s without damage.
    """
    armour: HitPoints = 0
    """The amount subtracted from each hit on health."""
    regeneration: HitPoints = 0
    """The health regained per second."""
    radius: float = Field(ge=0.125, le=4)
    """The collision radius in cells."""
    speed: float = Field(ge=0, le=5)
    """The speed in cells per second; 0 for a structure."""
    acceleration: Length = 0
    """The acceleration. With 0, the unit reaches its speed immediately."""
    gait: Literal["walks", "strides", "flies"] = "walks"
    """The movement type. A striding unit crosses cliffs and walkers, and any weapon can hit it."""
    sight: float = Field(9, ge=1, le=100)
    """The center-to-center sight range. For a built-in type, it requires use_unit_ranges."""
    range: Length
    """The edge-to-edge range of the weapon or of healing."""
    scan: Length | None = None
    """The target acquisition range of an enemy. The default is `range` + 0.5, and at least 5."""
    tags: list[Tag] = Field(default_factory=list, max_length=6)
    """The attributes that weapon bonuses and healing refer to."""
    role: Role | None = None
    """The role, for policies that share weights by role.

    The default is support for a healer, and otherwise attack.
    """
    gauge_scale: Annotated[float, Field(ge=1, le=10_000)] | None = None
    """The divisor of the cooldown in loops, or the energy, in the state. Default: its maximum."""
    weapon: Weapon | None = None
    """The unit's weapon, if it can attack."""
    healer: Healer | None = None
    """The unit's healing ability, if it has one."""

    @model_validator(mode="before")
    @classmethod
    def _resolve_like(cls, values: object) -> object:
        return resolve_inheritance(values, "unit")

    @model_validator(mode="after")
    def _validate_weapon_or_healer(self) -> Self:
        if (self.weapon is None) == (self.healer is None):
            raise ValueError("a unit needs a weapon or a healer table, and not both")
        return self

    @property
    def healable(self) -> bool:
        """Whether a healer can target this unit type."""
        return "biological" in self.tags and "structure" not in self.tags

    @property
    def role_index(self) -> int:
        """The index of the unit's role in `Role`."""
        return get_args(Role).index(self.role or ("support" if self.healer else "attack"))

    @property
    def scan_range(self) -> float:
        """The value of `scan`, or its default."""
        return max(MIN_SCAN_RANGE, self.range + SCAN_MARGIN) if self.scan is None else self.scan

    @property
    def cooldown_or_energy_scale(self) -> float:
        """The value of `gauge_scale`, or its default."""
        if self.gauge_scale is not None:
            return self.gauge_scale
        if self.weapon is not None:
            return self.weapon.period * LOOPS_PER_SECOND + 2
        assert self.healer is not None
        return self.healer.most_energy

    def compute_damage(self, target: "Unit") -> float:
        """Return the damage per hit before shields and armor, or 0 if `target` cannot be hit."""
        if self.weapon is None or (target.gait == "flies" and not self.weapon.hits_air):
            return 0
        return self.weapon.damage + sum(self.weapon.bonus.get(tag, 0) for tag in target.tags)
