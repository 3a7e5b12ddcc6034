"""The Actor adapter for a user's callable, and the checks of the actions that it returns."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simyard.errors import ActionError, OptionError
from simyard.specs import Array, EnvSpec, Field, Step


@dataclass(frozen=True, slots=True)
class AgentBatch:
    """An agent's input. Each array has one row for each episode that is still running.

    Episodes run in consecutive blocks, and a block starts one episode in each of its slots.
    """

    obs: dict[str, Array]
    """The observations by name: [rows, agents, ...], or [rows, ...] if the agents share one."""
    mask: Any
    """The legal actions, bool [rows, agents, choices]. With several heads, it is a dict by head."""
    reward: Array
    """The rewards of the previous step, shaped [rows, agents]."""
    alive: Array
    """Whether each agent is alive, bool [rows, agents]."""
    active: Array
    """Whether each agent must choose an action in this step, bool [rows, agents]."""
    elapsed: Array
    """The game time since the previous step, shaped [rows]."""
    slots: Array
    """Each row's slot. The values are ascending, and less than `slot_count`."""
    slot_count: int
    """The number of slots in the current block."""
    step_index: int
    """The number of steps that the block has taken."""
    state: Any
    """These rows of the state that the agent last returned. It is None at step 0."""
    spec: EnvSpec
    """The spec of the env, or of the agent's team if there is a `versus` opponent."""


type Agent = Callable[[AgentBatch], Any]
"""Returns the actions for a batch, or the tuple (actions, state) if it is recurrent."""


class AgentRunner:
    """Calls an agent, carries its recurrent state between steps, and validates its actions."""

    def __init__(self, agent: Agent, spec: EnvSpec) -> None:
        self._agent, self._spec = agent, spec
        self._state: Any = None
        self._slots: Array = np.arange(0)  # of the rows of `_state`

    def select_actions(
        self, arrays: Sequence[Array], slots: Array, slot_count: int, step_index: int
    ) -> list[Array]:
        """Return one array per head, given the rows of `slots` for each of `spec.step_fields`."""
        spec = self._spec
        if step_index == 0:
            self._state = None
        elif step_index == 1 or len(slots) < len(self._slots):  # step 1 reports a bad state early
            rows = np.searchsorted(self._slots, slots)
            self._state = _select_state_rows(self._state, rows, len(self._slots))
        self._slots = slots
        masks = arrays[spec.mask_fields]
        reward, alive, active, elapsed, *_ = arrays[spec.mask_fields.stop :]
        batch = AgentBatch(
            obs=dict(zip(spec.obs, arrays, strict=False)),
            mask=masks[0] if len(masks) == 1 else dict(zip(spec.heads, masks, strict=True)),
            reward=reward,
            alive=alive,
            active=active,
            elapsed=elapsed,
            slots=slots.copy(),
            slot_count=slot_count,
            step_index=step_index,
            state=self._state,
            spec=spec,
        )
        output = self._agent(batch)
        is_recurrent = isinstance(output, tuple) and len(output) == 2
        actions, self._state = output if is_recurrent else (output, None)
        return _parse_actions(actions, spec, len(slots))


class CallableActor:
    """An Actor that runs `agent` on one block of `slot_count` episodes."""

    def __init__(self, agent: Agent, spec: EnvSpec, slot_count: int) -> None:
        self._runner = AgentRunner(agent, spec)
        self._spec, self._slot_count, self._step_index = spec, slot_count, 0

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return the agent's actions for `slots`. Raise ActionError if any is invalid."""
        arrays = select_step_rows(self._spec, step, slots)
        actions = self._runner.select_actions(arrays, slots, self._slot_count, self._step_index)
        check_actions(actions, self._spec, step, slots, self._step_index)
        self._step_index += 1
        return actions


def select_step_rows(spec: EnvSpec, step: Step, slots: Array) -> list[Array]:
    """Return a copy of the rows of `slots` for each of `spec.step_fields`.

    `step` may have more observation keys than `spec`, for a scripted opponent. They are omitted.
    """
    arrays = [*(step.obs[name] for name in spec.obs), *step.get_arrays()[len(step.obs) :]]
    return [array.take(slots, axis=0) for array in arrays[: len(spec.step_fields)]]


def check_actions(
    actions: Sequence[Array], spec: EnvSpec, step: Step, slots: Array, step_index: int
) -> None:
    """Raise ActionError unless `step` allows `actions`, which have a row for each of `slots`.

    The env checks them too, but its error would name neither the row nor the step.
    """

    def create_error(index: Array, head: str, problem: str) -> ActionError:
        row, agent = index[:2]
        label = f"action of {head!r}" if len(spec.action_names) > 1 else "action"
        return ActionError(
            f"step {step_index}, row {row} (slot {slots[row]}), agent {agent}: {label} {problem}"
        )

    for (head, mask), choices in zip(spec.get_masks(step).items(), actions, strict=False):
        clipped_choices = choices.clip(0, mask.shape[2] - 1)
        is_legal = mask[slots[:, None], np.arange(spec.agents), clipped_choices]
        is_legal &= clipped_choices == choices
        if not is_legal.all():
            index = np.argwhere(~is_legal)[0]
            legal_choices = np.flatnonzero(mask[slots[index[0]], index[1]])
            listing = np.array2string(legal_choices, 1000, separator=", ", threshold=16)
            problem = f"{choices[*index]} is illegal; the mask allows {listing}"
            raise create_error(index, head, problem)
    for field, values in zip(spec.controls, actions[len(spec.heads) :], strict=True):
        low, high = field.bounds
        is_legal = np.isfinite(values) & (low <= values) & (values <= high)
        if not is_legal.all():
            index = np.argwhere(~is_legal)[0]
            bounds = f"{low[*index[1:]]:g} to {high[*index[1:]]:g}"
            problem = f"{values[*index]:g} is illegal; it must be a finite number from {bounds}"
            raise create_error(index, field.name, problem)


def _parse_actions(actions: Any, spec: EnvSpec, row_count: int) -> list[Array]:
    names = spec.action_names
    if not isinstance(actions, Mapping):
        if len(names) > 1:
            raise ActionError(
                f"the agent must return a dict with the heads {list(names)},"
                f" not {type(actions).__name__}"
            )
        actions = {names[0]: actions}
    if actions.keys() != set(names):
        raise ActionError(f"the agent must return the heads {list(names)}, not {list(actions)}")
    fields = [Field(head, np.dtype(np.int64), (spec.agents,)) for head in spec.heads]
    return [
        _parse_action_array(actions[field.name], field, row_count, has_label=len(names) > 1)
        for field in (*fields, *spec.controls)
    ]


def _parse_action_array(values: Any, field: Field, row_count: int, has_label: bool) -> Array:
    label = f"the agent's actions of {field.name!r}" if has_label else "the agent's actions"
    kinds, expected = ("iuf", "real numbers") if field.dtype.kind == "f" else ("iu", "integers")
    torch = sys.modules.get("torch")  # a tensor can exist only if the caller has imported torch
    try:
        is_tensor = torch is not None and isinstance(values, torch.Tensor)
        array = np.asarray(values.numpy(force=True) if is_tensor else values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ActionError(f"{label} are not an array of {expected}: {error}") from None
    if array.dtype.kind not in kinds:
        actual = type(values).__name__ if array.dtype == object else array.dtype
        raise ActionError(f"{label} must be {expected}, not {actual}")
    shape = (row_count, *field.shape)
    omits_agent_axis = field.shape[0] == 1 and array.shape == (row_count, *field.shape[1:])
    if array.shape != shape and not omits_agent_axis:
        axes = "[rows, agents]" if len(shape) == 2 else "[rows, agents, ...]"
        raise ActionError(
            f"{label} must have the shape {axes} = {shape}, not {array.shape};"
            " a batch has one row for each episode that is still running"
        )
    return array.reshape(shape).astype(field.dtype, copy=False)


def _select_state_rows(state: Any, rows: Array, row_count: int) -> Any:
    """Index the first axis of each array or tensor in `state`, which must have `row_count` rows."""
    if state is None:
        return None
    if isinstance(state, Mapping):
        return {name: _select_state_rows(part, rows, row_count) for name, part in state.items()}
    if isinstance(state, tuple | list):
        parts = [_select_state_rows(part, rows, row_count) for part in state]
        return state._make(parts) if hasattr(state, "_make") else type(state)(parts)
    shape = tuple(getattr(state, "shape", ()))
    if shape[:1] != (row_count,):
        raise OptionError(
            f"the agent's state must hold arrays or tensors whose first axis has the batch's"
            f" {row_count} rows, but it holds a {type(state).__name__} of shape {shape}"
        )
    return state[rows]
