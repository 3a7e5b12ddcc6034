"""The battle's options. Those that SMAC or SMACv2 also has keep their names there."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from simyard.simulators.base import REWARD_OPTION, EnvOptions
from simyard.simulators.battle.maps import Map
from simyard.simulators.env_names import EnvFile
from simyard.simulators.inheritance import VARIANT_SPECIFIC

Reward = Annotated[float, Field(ge=0, le=1e6), REWARD_OPTION]
SignedReward = Annotated[float, Field(ge=-1e6, le=1e6), REWARD_OPTION]
Script = Literal["attack-closest", "attack-weakest", "focus-fire", "kite"]
SCRIPTS: tuple[str, ...] = get_args(Script)
MAP_FILE = EnvFile((".toml",), (*Map.model_fields, "like"), variant="custom")


class BattleOptions(EnvOptions):
    """The action, observation and reward options of a battle."""

    map: Annotated[Map | None, VARIANT_SPECIFIC, MAP_FILE] = None
    """The map of battle/custom, as the path of a TOML file or as its content."""
    opponent: Literal["builtin", Script, "mixed", "agent"] = "builtin"
    """The controller of the opposing team.

    "builtin" is the game's AI, "mixed" samples that or a script for each episode, and "agent" adds
    the opposing units as agents. The other values are scripts.
    """
    side: Literal["allies", "enemies"] = "allies"
    """The team of the map that the agents control.

    With "enemies", they observe the map rotated by 180 degrees.
    """
    shared_layout: bool = False
    """Whether both teams' arrays are padded to one layout, so that one policy fits both."""
    step_mul: int = Field(8, ge=1, le=64)
    """The number of game loops in one step. A game second has 16 loops."""
    move_amount: float = Field(2, ge=0.25, le=16)
    """The distance from a unit to the destination of its move order, in cells."""
    use_unit_ranges: bool | None = None
    """Whether each unit has its own sight and attack range, instead of 9 and 6.

    The default is true on SMACv2's maps and for custom units.
    """
    min_attack_range: float = Field(2, ge=0, le=100)
    """The lower bound of each unit's targeting range, if use_unit_ranges is true."""
    raw_actions: bool = False
    """Whether a living agent may move toward a wall, or keep its last order with action 0."""
    kill_unit_step_mul: int | None = Field(None, ge=0, le=64)
    """If set, this adds the action head `kill`.

    Its action 1 kills the agent this many game loops before the step ends.
    """
    far_targets: Literal["masked", "ignored", "chased"] = "masked"
    """The handling of an attack or heal order whose target is out of range.

    "masked" makes the action illegal, "ignored" accepts it with no effect, and "chased" moves the
    unit to its target.
    """
    prob_obs_enemy: float = Field(1, ge=0, le=1)
    """The probability that an agent observes an enemy that a teammate saw first.

    This is SMACv2's extended partial observability (EPO).
    """
    retreat_below: float = Field(0, ge=0, le=1)
    """The fraction of health and shield below which an agent that sees an enemy must retreat."""
    behaviours: bool = False
    """Whether to add the team behavior metrics and the observation `engagement`."""

    obs_all_health: bool = True
    """Whether agents observe the health and shields of the units in sight."""
    obs_own_health: bool = True
    """Whether an agent observes its own health and shield, even without obs_all_health."""
    obs_own_pos: bool | None = None
    """Whether an agent observes its own position. The default is true on SMACv2's maps only."""
    obs_last_action: bool = False
    """Whether agents observe the last actions of the allies in sight."""
    obs_pathing_grid: bool = False
    """Whether an agent observes which of eight surrounding points are walkable."""
    obs_terrain_height: bool = False
    """Whether an agent observes the terrain height at itself and at eight surrounding points."""
    obs_timestep_number: bool = False
    """Whether agents observe the elapsed fraction of the time limit."""
    obs_units: bool = False
    """Whether to add the observations `units`, a table of unnormalized values, and `in_range`."""
    obs_roles: bool = False
    """Whether to add the observation `role`: 0 for attack, 1 for support and 2 for a scout."""
    obs_agent_state: bool = False
    """Whether to add the observation `agent_state`, MAPPO's agent-specific global state."""
    advice: bool = False
    """Whether to add an observation `advice_NAME` with each script's action in each head."""
    state_last_action: bool = True
    """Whether the global state includes every agent's last action."""
    state_timestep_number: bool = False
    """Whether the global state includes the elapsed fraction of the time limit."""

    reward_form: Annotated[Literal["smac", "global", "local"], REWARD_OPTION] = "smac"
    """The reward function.

    "smac" is SMAC's. "global" is the enemies' mean loss of health and shield minus the allies', and
    "local" is the same over nearby units, as in the BiCNet paper. Of the other reward options, only
    reward_neighbours, reward_approach, reward_health_gap and reward_death_penalty apply to those
    two.
    """
    reward_neighbours: Annotated[int, REWARD_OPTION] = Field(5, ge=1, le=512)
    """The number of units that an agent's local reward covers, including the agent."""
    reward_approach: Reward = 0
    """The reward per cell that an agent moves toward targeting range of the nearest enemy."""
    reward_health_gap: Reward = 0
    """The weight of the change in the allies' health fraction minus the enemies'."""
    reward_death_penalty: Reward = 0
    """The penalty for each ally's death."""
    team_weight: float = Field(1, ge=0, le=1)
    """The weight of the team's reward in each agent's reward.

    The rest is the agent's own reward for its damage, kills and healing.
    """
    reward_sparse: Annotated[bool, REWARD_OPTION] = False
    """Whether the only rewards are 1 for a win and -1 for a defeat, before scaling."""
    reward_only_positive: Annotated[bool, REWARD_OPTION] = True
    """Whether the reward excludes the allies' losses."""
    reward_regeneration: Annotated[bool, REWARD_OPTION] = False
    """Whether the enemy's net gain of health in a step is rewarded, as it is in SMAC."""
    reward_death_value: SignedReward = 10
    """The reward for each enemy's death, in addition to 1 per point of health and shield."""
    reward_win: SignedReward = 200
    """The reward for a win."""
    reward_defeat: SignedReward = 0
    """The reward for a defeat."""
    reward_negative_scale: SignedReward = 0.5
    """The weight of the allies' losses, if reward_only_positive is false."""
    reward_scale: Annotated[bool, REWARD_OPTION] = True
    """Whether rewards are scaled so that a win without regeneration returns reward_scale_rate."""
    reward_scale_rate: Annotated[float, REWARD_OPTION] = Field(20, gt=0, le=1e6)
    """The return of a win without regeneration, if reward_scale is set."""
