"""SMAC's methods that convert an agent's action, or its built-in heuristic's, to a command."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simyard.errors import ActionError
from simyard.simulators.battle.scenario import (
    EAST,
    FIRST_TARGET,
    NO_OP,
    NORTH,
    SOUTH,
    STOP,
    WEST,
)
from simyard.smac.base import UnavailableActionError
from simyard.smac.observations import ObservationMethods
from simyard.smac.queries import MOVE_VECTORS
from simyard.smac.units import (
    ATTACK_ABILITY,
    HEAL_ABILITY,
    MOVE_ABILITY,
    STOP_ABILITY,
    Action,
    Position,
    RawAction,
    Unit,
    UnitCommand,
)
from simyard.specs import Actions, Array

MAX_ACTION_MAGNITUDE = 2**31


class CommandMethods(ObservationMethods):
    """Issues commands for the features that the simulator lacks, such as attacks that can fail."""

    _attack_rng: np.random.Generator

    def get_agent_action(self, a_id: int, action: int) -> Action | None:
        """Return the command for `action`, or None if the unit's last order stays in force.

        An action that turns the field of view takes effect in this call.
        """
        self._require_available(a_id, action)
        unit = self.get_unit_by_id(a_id)
        if action == NO_OP:
            return None
        if action == STOP:
            return Action(RawAction(UnitCommand(STOP, STOP_ABILITY, [unit.tag])))
        if action < FIRST_TARGET:
            self._last_moves[a_id] = (action, self._unit_table)
            return self._create_move_command(unit, action)
        if action < self.n_actions_no_attack:
            self.fov_directions[a_id] = self.canonical_fov_directions[action - FIRST_TARGET]
            return None
        probabilities = self.agent_attack_probabilities
        if self.stochastic_attack and self._attack_rng.random() >= probabilities[a_id]:
            return None
        target_index = action - self.n_actions_no_attack
        target = self._get_target_side(unit)[target_index]
        if self._far_targets == "ignored" and not self.get_can_shoot(a_id, target):
            return None
        return self._create_target_command(unit, target_index)

    def get_agent_action_heuristic(self, a_id: int, action: int) -> tuple[Action | None, int]:
        """Return the heuristic's command and its action index, whatever `action` is.

        The agent keeps the nearest enemy as its target until that dies. A healer keeps the nearest
        hurt ally. With `heuristic_rest`, it walks towards a target that is masked.
        """
        unit = self.get_unit_by_id(a_id)
        side = self._get_target_side(unit)
        candidates = [index for index, other in side.items() if self._is_valid_target(unit, other)]
        target_index = self.heuristic_targets[a_id]
        if target_index not in candidates:
            distances = {index: self._compute_distance(unit, side[index]) for index in candidates}
            target_index = min(distances, key=distances.__getitem__, default=None)
        self.heuristic_targets[a_id] = target_index
        if target_index is None:
            return None, NO_OP
        action = self.n_actions_no_attack + target_index
        if not self.heuristic_rest or self.get_avail_agent_actions(a_id)[action]:
            return self._create_target_command(unit, target_index), action
        target = side[target_index].pos
        dx, dy = target.x - unit.pos.x, target.y - unit.pos.y
        move = (EAST if dx > 0 else WEST) if abs(dx) > abs(dy) else (NORTH if dy > 0 else SOUTH)
        return self._create_move_command(unit, move), move

    def _issue_commands(self, indices: list[int], caller_actions: Any) -> Actions:
        """Return the simulator's actions. The heuristic also writes its own to `caller_actions`."""
        if len(indices) != self.n_agents:
            raise ActionError(f"actions must have {self.n_agents} entries, not {len(indices)}")
        for agent, action in enumerate(indices):  # before any command has a side effect
            self._require_available(agent, action, is_mask_checked=not self.heuristic_ai)
        battle_actions = np.full((1, self.n_agents), NO_OP)
        for agent, action in enumerate(indices):
            if self.heuristic_ai:
                command, action = self.get_agent_action_heuristic(agent, action)
                if hasattr(caller_actions, "__setitem__") and len(caller_actions) == len(indices):
                    caller_actions[agent] = action
            else:
                command = self.get_agent_action(agent, action)
            if command and self.agents[agent].health:
                battle_actions[0, agent] = command.action_raw.unit_command.battle_action
        if not self.stochastic_health:
            return battle_actions
        fractions = np.array([[unit.health / unit.health_max for unit in self.agents.values()]])
        is_below_level = fractions < np.ravel(self.agent_health_levels)
        return {"action": battle_actions, "kill": is_below_level.astype(np.int64)}

    def _require_available(self, agent: int, action: int, is_mask_checked: bool = True) -> None:
        if not 0 <= action < self.n_actions:
            raise UnavailableActionError(
                f"agent {agent}: action {action} is not in the range 0 to {self.n_actions - 1}"
            )
        if is_mask_checked and not self.get_avail_agent_actions(agent)[action]:
            available = np.flatnonzero(self.get_avail_agent_actions(agent)).tolist()
            raise UnavailableActionError(
                f"agent {agent}: action {action} is masked; the available actions are {available}"
            )

    def _get_target_side(self, unit: Unit) -> Mapping[int, Unit]:
        return self.agents if self._is_healer(unit) else self.enemies

    def _is_valid_target(self, unit: Unit, other: Unit) -> bool:
        if self._is_healer(unit):
            return not self._is_healer(other) and 0 < other.health < other.health_max
        return other.health > 0

    def _create_move_command(self, unit: Unit, action: int) -> Action:
        east, north = MOVE_VECTORS[action - NORTH]
        distance = self._move_amount
        goal = Position(unit.pos.x + east * distance, unit.pos.y + north * distance)
        command = UnitCommand(action, MOVE_ABILITY, [unit.tag], target_world_space_pos=goal)
        return Action(RawAction(command))

    def _create_target_command(self, unit: Unit, target_index: int) -> Action:
        ability = HEAL_ABILITY if self._is_healer(unit) else ATTACK_ABILITY
        target_tag = self._get_target_side(unit)[target_index].tag
        command = UnitCommand(FIRST_TARGET + target_index, ability, [unit.tag], target_tag)
        return Action(RawAction(command))


def parse_actions(actions: Any) -> list[int]:
    """Convert an iterable, an array or a tensor to action indices. 2.0 is valid, but not 2.9."""
    if type(actions) is np.ndarray and actions.dtype == np.int64:
        indices: list[int] = actions.ravel().tolist()
        return indices
    try:
        values: list[Any] = (
            actions.flatten().tolist() if hasattr(actions, "flatten") else list(actions)
        )
        if set(map(type, values)) == {int} and max(map(abs, values)) <= MAX_ACTION_MAGNITUDE:
            return values
        numbers = [float(value.item() if getattr(value, "ndim", 0) else value) for value in values]
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ActionError(f"actions must be a list of integers, one per agent: {error}") from None
    for agent, number in enumerate(numbers):
        if not number.is_integer() or abs(number) > MAX_ACTION_MAGNITUDE:
            raise ActionError(f"agent {agent}: action {number:g} is not an action index")
    return list(map(int, numbers))


def get_main_head(actions: Actions) -> Array:
    """Return the array of the head `action` from the simulator's actions."""
    return np.asarray(actions["action"] if isinstance(actions, Mapping) else actions)
