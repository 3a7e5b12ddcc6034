"""The interfaces of action selection, which policies, searches and scripts implement."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from simyard.specs import Array, Step


class Actor(Protocol):
    """Selects actions for one batch.

    An actor plays one episode in each slot, so it never needs to reset its hidden state.
    """

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return each head's actions, [len(slots), agents], for the unfinished `slots`."""


@runtime_checkable
class Planner(Actor, Protocol):
    """An actor that simulates actions on copies of the envs' states."""

    def set_snapshot_function(self, snapshot: Callable[[Array], bytes]) -> None:
        """Receive the function that snapshots given slots. Called before the first `act`."""


class StepAnnotation(NamedTuple):
    """A policy's predictions for one step. Positions are in the env's rendering coordinates."""

    win: Array  # [slots]: the predicted win probability of the policy's team
    agents: Array  # [slots, agents, 2]: agent positions
    targets: Array  # [slots, agents, targets, 2]: target positions
    attention: Array  # [slots, agents, targets]: sums to 1 if the agent has a target, else 0


@runtime_checkable
class Annotator(Protocol):
    """An actor that can report its predictions, for replays and calibration."""

    def annotate_step(self, step: Step, slots: Array) -> StepAnnotation | None:
        """Return the predictions for `slots`, if any. Called before `act`; changes no state."""
