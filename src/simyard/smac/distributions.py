"""SMACv2's distributions, which draw an episode's teams, start positions and capabilities."""

import itertools
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from simyard.config.settings import Settings
from simyard.errors import OptionError, format_unknown_name
from simyard.simulators.battle.maps import Count
from simyard.smac.base import UnknownNameError
from simyard.specs import Array

type EpisodeConfig = dict[str, dict[str, Any]]
type DistributionFactory = Callable[[dict[str, Any]], Any]

MAX_TEAM_COMBINATIONS = 100_000
MIN_FIGHTER_PROBABILITY = 1e-3  # bounds the expected number of redraws of a team
REFLECTION_GAP = 1  # cells between the allies' area and the line of reflection
SURROUND_OFFSET = 2  # cells from the center, on both axes, to the nearest start of an enemy group
DIAGONALS = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)])

Probability = Annotated[float, Field(ge=0, le=1)]

logger = logging.getLogger(__name__)


class DistributionSettings(Settings):
    """The keys of all built-in distributions. Each distribution requires some of them."""

    dist_type: str = ""
    env_key: str = ""
    observe: Any = True
    n_units: Count = 1
    n_enemies: Count = 1
    items: list[list[Any]] = Field(default_factory=list, min_length=1)
    test_mode: bool | int = False
    unit_types: list[str] = Field(default_factory=list, min_length=1)
    exception_unit_types: list[str] = Field(default_factory=list)
    weights: list[Annotated[float, Field(ge=0)]] = Field(default_factory=list)
    lower_bound: list[float] | float = 0
    upper_bound: list[float] | float = 1
    mask_probability: Probability = 0
    p: Probability = 0.5
    map_x: float = Field(32, ge=2 * SURROUND_OFFSET)
    map_y: float = Field(32, ge=2 * SURROUND_OFFSET)


class Distribution(ABC):
    """A source of entries for `StarCraft2Env.reset(episode_config)`.

    If an instance has a NumPy generator in its attribute `rng`, the env seeds that generator.
    """

    @abstractmethod
    def generate(self) -> EpisodeConfig:
        """Draw the entries for one episode."""

    @property
    @abstractmethod
    def n_tasks(self) -> float:
        """The number of distinct results."""


class BuiltInDistribution(Distribution):
    """Validates `config`, which must have the keys in `required_keys`."""

    required_keys: tuple[str, ...] = ()

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        self._source = f"capability_config: {config.get('env_key', type(self).__name__)}"
        for key in self.required_keys:
            if key not in config:
                raise OptionError(f"{self._source}: {key}: it must be given")
        known_keys = DistributionSettings.model_fields.keys()
        for key in config.keys() - known_keys:  # SMACv2 accepts these too
            logger.warning(
                "%s: ignoring %s", self._source, format_unknown_name("key", key, known_keys)
            )
        values = {key: convert_to_plain(config[key]) for key in config.keys() & known_keys}
        self.settings = DistributionSettings.parse(values, self._source)
        self.env_key = self.settings.env_key
        self.n_units, self.n_enemies = self.settings.n_units, self.settings.n_enemies
        self.map_x, self.map_y = self.settings.map_x, self.settings.map_y
        self.units, self.exceptions = self.settings.unit_types, self.settings.exception_unit_types
        self.rng = np.random.default_rng()

    @property
    def n_tasks(self) -> float:
        """The number of distinct results."""
        return math.inf

    def _shuffle(self, items: Any) -> list[Any]:
        return [items[index] for index in self.rng.permutation(len(items))]

    def _has_only_exceptions(self, team: Any) -> bool:
        return set(team) <= set(self.exceptions)


class FixedDistribution(BuiltInDistribution):
    """Selects one of `items` and shuffles it: in order with `test_mode`, otherwise at random."""

    required_keys = ("env_key", "items")

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.teams, self.test_mode = self.settings.items, bool(self.settings.test_mode)
        self.index = 0

    def generate(self) -> EpisodeConfig:
        """Return the selected item and its index."""
        if self.test_mode:
            index, self.index = self.index, (self.index + 1) % len(self.teams)
        else:
            index = int(self.rng.integers(len(self.teams)))
        return {self.env_key: {"item": self._shuffle(self.teams[index]), "id": index}}

    @property
    def n_tasks(self) -> int:
        """The number of items."""
        return len(self.teams)


class AllTeamsDistribution(BuiltInDistribution):
    """Selects one team for both sides, uniformly among the multisets of `unit_types`."""

    required_keys = ("env_key", "unit_types", "n_units")

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        count = math.comb(len(self.units) + self.n_units - 1, self.n_units)
        if count > MAX_TEAM_COMBINATIONS:
            raise OptionError(
                f"{self._source}: unit_types and n_units give {count:,} teams, over the limit of"
                f" {MAX_TEAM_COMBINATIONS:,}; use dist_type 'weighted_teams'"
            )
        if self._has_only_exceptions(self.units):
            raise OptionError(f"{self._source}: exception_unit_types has all of unit_types")
        self.combinations = list(itertools.combinations_with_replacement(self.units, self.n_units))
        self._valid_indices = [
            index
            for index, team in enumerate(self.combinations)
            if not self._has_only_exceptions(team)
        ]

    def generate(self) -> EpisodeConfig:
        """Return the team, shuffled, and its index in `combinations`."""
        index = self._valid_indices[self.rng.integers(len(self._valid_indices))]
        team = self._shuffle(self.combinations[index])
        return {self.env_key: {"ally_team": team, "enemy_team": team, "id": index}}

    @property
    def n_tasks(self) -> int:
        """The number of teams that do not consist of `exception_unit_types` alone."""
        return len(self._valid_indices)


class WeightedTeamsDistribution(BuiltInDistribution):
    """Draws each unit by `weights`. The enemies copy the allies, truncated or extended."""

    required_keys = ("env_key", "unit_types", "weights", "n_units", "n_enemies")

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        weights = np.array(self.settings.weights)
        if len(weights) != len(self.units):
            raise OptionError(
                f"{self._source}: weights has {len(weights)} entries, but unit_types has"
                f" {len(self.units)}"
            )
        is_fighter = [name not in self.exceptions for name in self.units]
        if weights[is_fighter].sum() <= MIN_FIGHTER_PROBABILITY * weights.sum():
            raise OptionError(
                f"{self._source}: weights: the units outside exception_unit_types need over"
                f" {MIN_FIGHTER_PROBABILITY:.1%} of the total, not {self.settings.weights}"
            )
        self.weights = weights / weights.sum()

    def generate(self) -> EpisodeConfig:
        """Return both teams as lists of unit names."""
        ally_team = self._draw_team(self.n_units)
        enemy_team = ally_team[: self.n_enemies]
        if self.n_enemies > self.n_units:
            enemy_team += self._draw_team(self.n_enemies - self.n_units)
        return {self.env_key: {"ally_team": ally_team, "enemy_team": enemy_team, "id": 0}}

    def _draw_team(self, size: int) -> list[str]:
        while True:
            indices = self.rng.choice(len(self.units), size, p=self.weights)
            team = [self.units[index] for index in indices.tolist()]
            if not self._has_only_exceptions(team):
                return team


class PerAgentUniformDistribution(BuiltInDistribution):
    """Draws a vector for each agent, uniformly between `lower_bound` and `upper_bound`."""

    required_keys = ("env_key", "lower_bound", "upper_bound", "n_units")

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.lower_bound = lower = np.atleast_1d(self.settings.lower_bound)
        self.upper_bound = upper = np.atleast_1d(self.settings.upper_bound)
        if len(upper) not in (1, len(lower)) or (upper < lower).any():
            raise OptionError(
                f"{self._source}: upper_bound={upper.tolist()} must have the length of"
                f" lower_bound={lower.tolist()}, and no smaller entry"
            )

    def generate(self) -> EpisodeConfig:
        """Return an array of shape [n_units, len(lower_bound)]."""
        shape = (self.n_units, len(self.lower_bound))
        values = self.rng.uniform(self.lower_bound, self.upper_bound, shape)
        return {self.env_key: {"item": values, "id": 0}}


class MaskDistribution(BuiltInDistribution):
    """Draws which enemies' health and type each agent cannot observe."""

    required_keys = ("mask_probability", "n_units", "n_enemies")

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.mask_probability = self.settings.mask_probability

    def generate(self) -> EpisodeConfig:
        """Return a matrix whose entries are 0 (observed) with `mask_probability`, as in SMACv2."""
        is_hidden = self.rng.random((self.n_units, self.n_enemies)) >= self.mask_probability
        return {"enemy_mask": {"item": is_hidden.astype(np.int64), "id": 0}}


class PositionDistribution(BuiltInDistribution):
    """The base of the distributions of start positions."""

    required_keys = ("n_units", "n_enemies")

    def generate(self) -> EpisodeConfig:
        """Return each side's positions, as an array of shape [units, 2]."""
        ally_positions, enemy_positions = self._draw_positions()
        return {
            "ally_start_positions": {"item": ally_positions, "id": 0},
            "enemy_start_positions": {"item": enemy_positions, "id": 0},
        }

    @abstractmethod
    def _draw_positions(self) -> tuple[Array, Array]: ...

    def _draw_reflected(self) -> tuple[Array, Array]:
        width, height = self.map_x, self.map_y
        allies = self.rng.random((self.n_units, 2)) * (width / 2 - REFLECTION_GAP, height)
        mirrored = allies[: self.n_enemies] * (-1, 1) + (width, 0)
        extra = self.rng.random((self.n_enemies - len(mirrored), 2)) * (width / 2, height)
        return allies, np.concatenate([mirrored, extra + np.array([width / 2, 0])])

    def _draw_surrounded(self) -> tuple[Array, Array]:
        center = np.array([self.map_x, self.map_y]) / 2
        group_count = int(self.rng.integers(len(DIAGONALS))) + 1
        directions = self.rng.permutation(DIAGONALS)[:group_count]
        distances = SURROUND_OFFSET + self.rng.random((group_count, 1)) * (center - SURROUND_OFFSET)
        group_indices = np.sort(self.rng.integers(group_count, size=self.n_enemies))
        return np.full((self.n_units, 2), center), (center + directions * distances)[group_indices]


class ReflectPositionDistribution(PositionDistribution):
    """Places the allies uniformly in the west, and the enemies at their mirror images."""

    def _draw_positions(self) -> tuple[Array, Array]:
        return self._draw_reflected()


class SurroundedPositionDistribution(PositionDistribution):
    """Places the allies at the center, and the enemies in up to four groups on the diagonals."""

    def _draw_positions(self) -> tuple[Array, Array]:
        return self._draw_surrounded()


class SurroundedAndReflectPositionDistribution(PositionDistribution):
    """Draws reflected positions with probability `p`, and otherwise surrounded ones."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config)
        self.p_threshold = self.settings.p

    def _draw_positions(self) -> tuple[Array, Array]:
        is_reflected = self.rng.random() < self.p_threshold
        return self._draw_reflected() if is_reflected else self._draw_surrounded()


DISTRIBUTION_MAP: dict[str, DistributionFactory] = {
    "fixed": FixedDistribution,
    "all_teams": AllTeamsDistribution,
    "weighted_teams": WeightedTeamsDistribution,
    "per_agent_uniform": PerAgentUniformDistribution,
    "mask": MaskDistribution,
    "reflect_position": ReflectPositionDistribution,
    "surrounded": SurroundedPositionDistribution,
    "surrounded_and_reflect": SurroundedAndReflectPositionDistribution,
}


def register_distribution(key: str, cls: DistributionFactory) -> None:
    """Make `key` a valid `dist_type`. `cls` is called with that entry of `capability_config`."""
    DISTRIBUTION_MAP[key] = cls


def get_distribution(key: str) -> DistributionFactory:
    """Return the class that is registered for the `dist_type` `key`."""
    if not isinstance(key, str) or key not in DISTRIBUTION_MAP:
        raise UnknownNameError(format_unknown_name("dist_type", key, DISTRIBUTION_MAP))
    return DISTRIBUTION_MAP[key]


def convert_to_plain(value: Any) -> Any:
    """Convert arrays, tuples and sets to lists, and NumPy scalars to Python's, recursively."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        return [convert_to_plain(item) for item in value]
    return value
