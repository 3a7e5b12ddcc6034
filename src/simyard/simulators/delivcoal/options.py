"""The options of delivcoal. The defaults are frozen, as published scores depend on them."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from simyard.simulators.base import REWARD_OPTION, EnvOptions
from simyard.simulators.delivcoal.gates import MODES, Mode, Override


def _validate_interval(pair: list[float]) -> list[float]:
    if len(pair) != 2 or pair[0] > pair[1]:
        raise ValueError(f"must be [minimum, maximum], not {pair!r:.80}")
    return pair


type Interval[Number] = Annotated[list[Number], AfterValidator(_validate_interval)]
Ticks = Annotated[int, Field(ge=1, le=10_000)]
Payload = Annotated[int, Field(ge=1, le=1000)]
Reward = Annotated[float, Field(ge=0, le=1e6), REWARD_OPTION]


class DelivcoalOptions(EnvOptions):
    """The instance, exploration, reconfiguration and reward options of delivcoal."""

    agents: int = Field(6, ge=1, le=64)
    """The number of agents. They start at the depot, fully loaded."""
    tasks: int = Field(10, ge=1, le=128)
    """The number of tasks. Each occupies a distinct cell of a 16 by 16 grid."""
    speed: Interval[Annotated[float, Field(ge=0.002, le=0.5)]] = Field([0.03, 0.06])
    """The [minimum, maximum] of the agents' speeds, in map side lengths per tick."""
    sensor: Interval[Annotated[float, Field(ge=0.01, le=0.5)]] = Field([0.1, 0.2])
    """The [minimum, maximum] of the agents' sensor radii, in map side lengths."""
    capacity: Interval[Payload] = Field([2, 5])
    """The [minimum, maximum] of the agents' payload capacities."""
    demand: Interval[Payload] = Field([3, 8])
    """The [minimum, maximum] of the tasks' demands, each capped at the team's total capacity."""
    deadline: Interval[Ticks] = Field([40, 90])
    """The [minimum, maximum] of the number of ticks from a task's appearance to its deadline."""

    exploration: Literal["relative", "fixed", "nearest"] = "relative"
    """The destination of an Explore action.

    It is relative to the agent, a fixed region of the map, or the nearest hidden task.
    """
    reach: float = Field(0.3, ge=0.1, le=1.5)
    """The distance to the destination of an Explore action, if exploration is "relative"."""
    coverage: bool = True
    """Whether each Explore slot's observation includes the unsearched area that it would sense."""
    needless_explore: bool = True
    """Whether an agent may select Explore after every task has been found."""
    all_visible: bool = False
    """Whether tasks are visible as soon as they appear."""
    delivery_only: bool = False
    """Whether tasks are visible as soon as they appear, and the Explore actions are masked."""

    idle: Literal["allowed", "forbidden", "limited"] = "allowed"
    """The availability of the Idle action.

    If "forbidden", it is legal for one tick when no other action is. If "limited", it ends after
    idle_limit ticks.
    """
    idle_limit: Ticks = 25
    """The number of ticks after which an Idle action ends, if idle is "limited"."""
    idle_at: Literal["here", "depot", "centre"] = "here"
    """The position at which idle agents wait."""
    second_wave: int = Field(0, ge=0)
    """The number of tasks that appear late. Their appearance resets the search coverage."""
    wave_tick: Ticks = 40
    """The tick at which the second wave appears."""
    energy: float | None = Field(None, ge=0.01, le=1e4)
    """The distance that an agent can travel before it is stranded. The default is unlimited."""
    commitment: int = Field(0, ge=0, le=10_000)
    """The number of ticks for which an agent cannot leave a delivery that it has selected."""
    unloading: Literal["in_order", "proportional", "redistributed"] = "in_order"
    """The rule for which agents keep the surplus payload after a delivery.

    With "in_order" they unload in arrival order. Otherwise the surplus is split in proportion to
    their loads ("proportional") or their capacities ("redistributed").
    """

    reconfiguration: Mode = "event"
    """The rule for when an agent may select a new action before its current one ends.

    It is never ("legacy"), at every tick ("always"), after `period` ticks ("periodic"), when a task
    is found, served or missed ("event"), or while a task is urgent ("urgency"). With "learned",
    "switch" and "hierarchical", a gate in the policy decides.
    """
    gate_override: Override | None = None
    """The rule that replaces the learned gate in the modes learned, switch and hierarchical."""
    period: Ticks = 5
    """The number of ticks between an agent's decisions in the periodic mode."""
    urgent_within: Ticks = 20
    """The number of ticks before its deadline at which a task with unmet demand is urgent."""
    obs_reconfiguration: bool = False
    """Whether to add the observation `reconfiguration`, of task events and the action's status."""

    time_cost: Reward = 0.01
    """The penalty per tick."""
    idle_penalty: Reward = 0
    """The additional penalty per tick in which the agent idles."""
    gate_cost: Reward = 0.05
    """The penalty to an agent that opens the hierarchical gate voluntarily."""
    served_reward: Reward = 1
    """The reward for each task served."""
    success_reward: Reward = 2
    """The reward for serving all tasks."""
    search_cost: Reward = 0
    """The shaping penalty for each tick that ends with a task still hidden."""
    sweep_reward: Reward = 0
    """The shaping reward to an agent per expected task in the area that it senses first."""

    @model_validator(mode="after")
    def _validate_option_combination(self) -> Self:
        if self.second_wave > self.tasks:
            raise ValueError(
                f"second_wave must be at most tasks = {self.tasks}, not {self.second_wave}"
            )
        if self.gate_override and not MODES[self.reconfiguration].learned:
            gated_modes = ", ".join(name for name, gate in MODES.items() if gate.learned)
            raise ValueError(
                f"gate_override: there is no gate to override in the {self.reconfiguration!r} mode;"
                f" the modes with one are {gated_modes}"
            )
        return self
