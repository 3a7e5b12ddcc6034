"""The options of the two MOBA modes."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field

from simyard.simulators.base import REWARD_OPTION, EnvOptions
from simyard.simulators.moba.game_data import load_game_data, load_tables

Weight = Annotated[float, Field(ge=-1000, le=1000), REWARD_OPTION]
Marksman = Literal["arbiter", "falconer", "gunner", "tinker", "skirmisher", "trapper", "ember"]
MARKSMEN: tuple[str, ...] = get_args(Marksman)
# The built-in scripts, followed by "agent".
DuelOpponent = Literal["bot", "rusher", "agent"]
MatchOpponent = Literal["easy", "hard", "rusher", "agent"]


class ModeOptions(EnvOptions):
    """The base class of each mode's options."""

    SCRIPTS: ClassVar[tuple[str, ...]]
    """The names of the built-in scripts."""

    advice: bool = False
    """Whether to add an observation `advice_NAME` with each script's action in each head."""

    @abstractmethod
    def build_settings(self) -> dict[str, Any]:
        """Return the settings for the C++ simulator."""


class DuelOptions(ModeOptions):
    """The heroes, opponent and reward weights of moba/1v1."""

    SCRIPTS = get_args(DuelOpponent)[:-1]

    hero: Marksman = "arbiter"
    """The hero that the agent controls."""
    opponent_hero: Marksman = "arbiter"
    """The hero that the opponent controls."""
    opponent: DuelOpponent = "bot"
    """The controller of the opposing hero: a script, or "agent" for a second agent."""
    reward_win: Weight = 5
    """The reward for a win.

    Every reward except reward_advance is negated for the opponent's events.
    """
    reward_kill: Weight = 0.6
    """The reward for the opponent's death."""
    reward_health: Weight = 0.6
    """The weight of the change in the hero's health fraction."""
    reward_damage: Weight = 0.0005
    """The reward per point of damage to the opponent."""
    reward_structure: Weight = 2
    """The weight of the change in the health fraction of each allied structure."""
    reward_gold: Weight = 0.002
    """The reward per unit of gold earned."""
    reward_advance: Weight = 1
    """The reward for approaching the enemy's crystal by the length of the lane."""

    def build_settings(self) -> dict[str, Any]:
        """Return the C++ settings, with heroes as indices."""
        hero_names = list(load_tables("1v1")["heroes"])
        return self.model_dump() | {
            "game_data": load_game_data("1v1"),
            "hero": hero_names.index(self.hero),
            "opponent_hero": hero_names.index(self.opponent_hero),
        }


class MatchOptions(ModeOptions):
    """The opponent, observation capacity and reward weights of moba/5v5."""

    SCRIPTS = get_args(MatchOpponent)[:-1]

    opponent: MatchOpponent = "easy"
    """The controller of the opposing team: a script, or "agent" for five more agents."""
    capacity: int = Field(12, ge=1, le=32)
    """The number of observation rows for each team's units. Neutral units have at most 4."""
    team_weight: float = Field(0.3, ge=0, le=1)
    """The weight of the team's mean reward in each hero's reward (the team spirit).

    The rest is the hero's own reward.
    """
    reward_win: Weight = 5
    """The reward for a win. The enemies' mean reward is subtracted from every reward."""
    reward_death: Weight = -1
    """The reward for the hero's own death."""
    reward_experience: Weight = 0.002
    """The reward per experience point."""
    reward_gold: Weight = 0.006
    """The reward per unit of gold earned."""
    reward_health: Weight = 2
    """The reward for a full health bar. Changes at low health weigh the most."""
    reward_mana: Weight = 0.75
    """The reward for a full mana bar."""
    reward_kill: Weight = -0.6
    """The reward for killing a hero, which offsets the resulting gold and experience."""
    reward_last_hit: Weight = -0.16
    """The reward for killing any other unit, which also offsets gold and experience."""
    reward_outer_tower: Weight = 2.25
    """Each hero's reward for an allied outer tower: 2/3 for its health, and 1/3 while it stands."""
    reward_inner_tower: Weight = 4.5
    """Each hero's reward for an allied inner tower, split like reward_outer_tower."""
    reward_base: Weight = 5
    """Each hero's reward for the health of its base."""
    reward_decay: Annotated[float, REWARD_OPTION] = Field(0.001, ge=0, le=1)
    """The fraction by which every reward but the win decays per step."""

    def build_settings(self) -> dict[str, Any]:
        """Return the C++ settings, with the game data."""
        return self.model_dump() | {"game_data": load_game_data("5v5")}
