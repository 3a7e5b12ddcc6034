"""Adapts one env to a dm_env_rpc world: its specs, tensors and episodes."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import numpy as np
from dm_env_rpc.v1 import dm_env_rpc_pb2 as dm
from dm_env_rpc.v1 import tensor_spec_utils, tensor_utils

from simyard.envs.continuous_actions import get_default_actions
from simyard.errors import ActionError, OptionError, UsageError
from simyard.specs import Array, Field, Step
from simyard.v1 import env_pb2
from simyard.wire import batches
from simyard.wire.reply_chunks import ReplyWithPayload

type CommandExecutor = Callable[[env_pb2.Command], Awaitable[ReplyWithPayload]]
MAX_SETTING_VALUES = 1 << 8
MAX_TEXT_LENGTH = 1 << 16  # characters in one tensor


class World:
    """One env, as dm_env_rpc presents it.

    A single-agent env's arrays have no agent axis. UIDs are 1-based indices into the specs.
    """

    def __init__(self, spec_message: env_pb2.Spec) -> None:
        self._spec = spec = batches.read_spec(spec_message)
        self._codec = batches.create_codec(spec_message, 1)
        observation_fields = [
            field for field in spec.step_fields if field.name not in ("terminated", "truncated")
        ]
        head_fields = [
            Field(head, batches.DISCRETE_ACTION_DTYPE, (spec.agents,), 0, choice_count - 1)
            for head, choice_count in spec.heads.items()
        ]
        self._observation_fields = dict(enumerate(observation_fields, 1))
        self._action_fields = dict(enumerate((*head_fields, *spec.controls), 1))
        self.specs = dm.ActionObservationSpecs(
            actions={
                uid: self._build_tensor_spec(field) for uid, field in self._action_fields.items()
            },
            observations={
                uid: self._build_tensor_spec(field)
                for uid, field in self._observation_fields.items()
            },
        )
        self.is_joined = False
        self._last_step: Step | None = None
        self._is_running = False  # whether an episode is in progress
        # None if an auto-reset has already started the next episode.
        self._pending_reset: env_pb2.Reset | None = env_pb2.Reset()

    def interrupt_episode(self, seed: int | None = None) -> None:
        """Make the next step start a new episode, with `seed` if it is given."""
        if self._is_running or seed is not None:
            self._is_running, self._pending_reset = False, env_pb2.Reset(seed=seed)

    async def step(
        self, request: dm.StepRequest, execute_command: CommandExecutor
    ) -> dm.StepResponse:
        """Step the env or start an episode, and return the requested observations."""
        requested_uids = set(request.requested_observations)
        unknown_uids = requested_uids - self._observation_fields.keys()
        if unknown_uids:
            raise UsageError(f"no observation has the UID {min(unknown_uids)}")
        if self._is_running:
            step = await self._run_command(
                env_pb2.Command(step=self._build_step_command(request.actions)), execute_command
            )
        elif self._pending_reset is not None:
            # The protocol specifies that an episode's first step ignores its actions.
            step = await self._run_command(
                env_pb2.Command(reset=self._pending_reset), execute_command
            )
        else:
            step = self._build_first_step()
        self._is_running = not step.ended.item()
        self._pending_reset = None
        names = (field.name for field in self._spec.fields)
        arrays = dict(zip(names, step.with_final_rows().get_arrays(), strict=True))
        fields = {uid: self._observation_fields[uid] for uid in requested_uids}
        end_state = dm.TERMINATED if step.terminated.item() else dm.INTERRUPTED
        return dm.StepResponse(
            state=dm.RUNNING if self._is_running else end_state,
            observations={
                uid: tensor_utils.pack_tensor(
                    self._squeeze_agent_axis(field, arrays[field.name][0])
                )
                for uid, field in fields.items()
            },
        )

    async def _run_command(
        self, command: env_pb2.Command, execute_command: CommandExecutor
    ) -> Step:
        reply, data = await execute_command(command)
        self._last_step = self._spec.build_step(self._codec.decode(data, reply.batch.ended, None))
        return self._last_step

    def _build_first_step(self) -> Step:
        """Return the first step of the auto-reset episode, with rewards and flags set to zero."""
        assert self._last_step
        step = self._last_step
        outcomes = step.reward, step.elapsed, step.terminated, step.truncated
        for outcome in (*outcomes, *step.agent_flags.values()):
            outcome[...] = 0
        return step

    def _build_step_command(self, tensors: Mapping[int, dm.Tensor]) -> env_pb2.Step:
        """Encode the actions in `tensors`. Omitted actions take their default values."""
        assert self._last_step
        actions = get_default_actions(self._spec, self._last_step)
        for uid, tensor in tensors.items():
            field = self._action_fields.get(uid)
            if not field:
                raise ActionError(f"no action has the UID {uid}")
            actions[field.name] = self._read_action(field, tensor, self.specs.actions[uid].shape)
        return env_pb2.Step(actions=batches.pack_actions(list(actions.values())))

    def _read_action(self, field: Field, tensor: dm.Tensor, extents: Iterable[int]) -> Array:
        shape = tuple(extents)
        try:
            values = np.asarray(unpack_tensor(tensor, math.prod(shape)))
        except OptionError as error:
            raise ActionError(f"{field.name!r}: {error}") from None
        if (values.dtype, values.shape) != (field.dtype, shape):
            raise ActionError(
                f"{field.name!r} must be {field.dtype} {list(shape)},"
                f" not {values.dtype} {list(values.shape)}"
            )
        return np.ascontiguousarray(values)

    def _squeeze_agent_axis(self, field: Field, row: Array) -> Array:
        squeezed: Array = row[0] if field.per_agent and self._spec.agents == 1 else row
        return squeezed

    def _build_tensor_spec(self, field: Field) -> dm.TensorSpec:
        low, high = (self._squeeze_agent_axis(field, bound) for bound in field.bounds)
        dtype = tensor_utils.np_type_to_data_type(field.dtype)
        spec = dm.TensorSpec(name=field.name.replace("/", "."), shape=np.shape(low), dtype=dtype)
        if field.dtype != np.bool_ and np.size(low):
            tensor_spec_utils.set_bounds(spec, _simplify_bound(low), _simplify_bound(high))
        return spec


def _simplify_bound(values: Array) -> Any:
    """Return None if all `values` are infinite, a scalar if all are equal, else an array."""
    if np.isinf(values).all():
        return None
    finite = np.nan_to_num(values)  # the protocol has no infinite bounds
    return finite.flat[0] if (finite == finite.flat[0]).all() else finite


def unpack_tensor(tensor: dm.Tensor, max_values: int = MAX_SETTING_VALUES) -> Any:
    """Unpack `tensor`, raising OptionError if it is malformed or exceeds `max_values`.

    The size is checked first, because a single value is broadcast to any shape that the tensor
    declares.
    """
    kind = tensor.WhichOneof("payload")
    if kind in (None, "protos") or len(tensor.shape) > batches.MAX_AXES:
        raise OptionError("a tensor must be an array of numbers or text")
    payload = getattr(tensor, kind).array
    value_count = max(len(payload), math.prod(max(extent, 1) for extent in tensor.shape))
    if value_count > max_values or (
        kind == "strings" and value_count * max(map(len, payload), default=0) > MAX_TEXT_LENGTH
    ):
        raise OptionError(f"the tensor is larger than the limit of {max_values:,} values")
    if sum(extent < 0 for extent in tensor.shape) > 1:
        raise OptionError("a tensor can have one extent of -1 at most")
    try:
        return tensor_utils.unpack_tensor(tensor)
    except ValueError as error:
        raise OptionError(f"the tensor's values do not fit its shape: {error}") from None
