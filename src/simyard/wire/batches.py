"""Converts specs, steps and actions to and from the messages of env.proto."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simyard import _native
from simyard.errors import ActionError, OptionError, ServiceError
from simyard.specs import AGENT_FLAGS, FINAL_STATUS, STATUS, Array, EnvSpec, Field, Step
from simyard.v1 import env_pb2
from simyard.wire.objects import read_object

DISCRETE_ACTION_DTYPE = np.dtype("<i4")
SUPPORTED_DTYPES = ("bool", "uint8", "int32", "int64", "float32", "float64")
MIN_SPARSE_ROW_VALUES = 32
MAX_AXES = 16
# Prefixes of the fields that a client receives only if it sets OpenRequest.final_step.
FINAL_STEP_FIELDS = (*AGENT_FLAGS, "final_mask/", *FINAL_STATUS)
MAX_ROW_VALUES = 1 << 28


def build_spec_message(
    spec: EnvSpec,
    simulated_spec: EnvSpec | None = None,
    *,
    final_step: bool = True,
    sparse: bool = True,
) -> env_pb2.Spec:
    """Build the Spec message for `spec`.

    Fields use the plain encoding or, given `simulated_spec`, compact encodings. `simulated_spec`
    describes the env that the server steps, which may have cell indices where `spec` has one-hot
    planes. If `final_step` is false, the FINAL_STEP_FIELDS are omitted. If `sparse` is false, no
    field uses ENCODING_SPARSE.
    """
    message = env_pb2.Spec(
        env_id=spec.env_id,
        version=spec.version,
        options_json=json.dumps(spec.options),
        fields=map(_build_field_message, spec.fields),
        controls=map(_build_field_message, spec.controls),
        agent_names=spec.agent_names,
        dead_agents_unrewarded=not spec.rewards_dead_agents,
    )
    if simulated_spec:
        for field_message, field, simulated_field in zip(
            message.fields, spec.fields, simulated_spec.fields, strict=True
        ):
            field_message.encoding = _select_compact_encoding(field, simulated_field, sparse)
    if not final_step:
        for field_message in list(message.fields):
            if field_message.name.startswith(FINAL_STEP_FIELDS):
                message.fields.remove(field_message)
    return message


def _build_field_message(field: Field) -> env_pb2.Field:
    return env_pb2.Field(
        name=field.name,
        dtype=field.dtype.name,
        shape=field.shape,
        low=field.low,
        high=field.high,
        per_agent=field.per_agent,
        encoding=env_pb2.ENCODING_PLAIN,
        lows=field.lows,
        highs=field.highs,
    )


def _select_compact_encoding(
    field: Field, simulated_field: Field, sparse: bool
) -> "env_pb2.Encoding.ValueType":
    if field.shape != simulated_field.shape:
        return env_pb2.ENCODING_PLANES
    if field.dtype == np.bool_ or (field.dtype == np.uint8 and field.high <= 1):
        return env_pb2.ENCODING_BITS
    if field.dtype == np.uint8 and field.high < 2**4:
        return env_pb2.ENCODING_NIBBLES
    if sparse and field.dtype == np.float32 and math.prod(field.shape) >= MIN_SPARSE_ROW_VALUES:
        return env_pb2.ENCODING_SPARSE
    return env_pb2.ENCODING_PLAIN


def read_spec(message: env_pb2.Spec) -> EnvSpec:
    """Parse a Spec message. Raise ServiceError unless it has the layout that env.proto defines.

    The C++ code relies on this validation.
    """
    try:
        spec = EnvSpec(
            message.env_id,
            message.version,
            read_object(message.options_json, "options_json"),
            tuple(map(_read_field, message.fields)),
            tuple(map(_read_field, message.controls)),
            tuple(message.agent_names),
            rewards_dead_agents=not message.dead_agents_unrewarded,
        )
        _check_layout(spec)
    except OptionError as error:
        raise ServiceError(f"the spec of {message.env_id} is not valid: {error}") from None
    return spec


def _read_field(field: env_pb2.Field) -> Field:
    shape, lows, highs = tuple(field.shape), tuple(field.lows), tuple(field.highs)
    if field.dtype not in SUPPORTED_DTYPES:
        raise OptionError(f"{field.name} has dtype {field.dtype!r}, not one of {SUPPORTED_DTYPES}")
    if len(shape) > MAX_AXES or math.prod(max(extent, 1) for extent in shape) > MAX_ROW_VALUES:
        raise OptionError(f"{field.name} exceeds {MAX_AXES} axes or {MAX_ROW_VALUES:,} values")
    if {len(lows), len(highs)} - {0, math.prod(shape)}:
        raise OptionError(f"the bounds of {field.name} do not fit its shape")
    dtype = np.dtype(field.dtype)
    return Field(field.name, dtype, shape, field.low, field.high, field.per_agent, lows, highs)


def has_final_step(spec: EnvSpec) -> bool:
    """Return whether a spec from the wire includes the FINAL_STEP_FIELDS."""
    return any(field.name in FINAL_STATUS for field in spec.fields)


def decode_step(
    spec: EnvSpec, batch_codec: _native.Codec, data: bytes | memoryview, ended_count: int
) -> Step:
    """Decode a native env's batch. Trailing fields that `batch_codec` omits get zero rows."""
    arrays = batch_codec.decode(data, ended_count, None)
    omitted_fields = spec.fields[len(arrays) :]
    return spec.build_step(
        arrays + [np.empty((0, *field.shape), field.dtype) for field in omitted_fields]
    )


def _check_layout(spec: EnvSpec) -> None:
    masks = [field for field in spec.fields if field.name.startswith("mask/")]
    expected_names = [
        *(f"obs/{name}" for name in spec.obs),
        *dict.fromkeys(mask.name for mask in masks),
        *STATUS,
        *(AGENT_FLAGS if spec.agent_flags else ()),
        *(f"final_obs/{name}" for name in spec.obs),
        *(f"episodes/{name}" for name in spec.episode_metrics),
    ]
    if has_final_step(spec):
        expected_names += [*(f"final_{mask.name}" for mask in masks), *FINAL_STATUS]
    if [
        field.name for field in spec.fields
    ] != expected_names or "length" not in spec.episode_metrics:
        raise OptionError("its fields are missing, repeated or out of order")
    if any(mask.dtype != np.bool_ or len(mask.shape) != 2 or not all(mask.shape) for mask in masks):
        raise OptionError("a mask is not bool [agents, choices]")
    # These are the masks, the reward that follows them, and the continuous actions.
    per_agent_fields = (*spec.fields[len(spec.obs) :][: len(masks) + 1], *spec.controls)
    if not all(field.shape and field.shape[0] == spec.agents > 0 for field in per_agent_fields):
        raise OptionError("its fields disagree on the number of agents")
    if not (masks or spec.controls) or any(field.dtype.kind != "f" for field in spec.controls):
        raise OptionError("it has no actions, or a control whose dtype is not floating point")


def create_codec(message: env_pb2.Spec, num_envs: int) -> _native.Codec:
    """Create the codec that converts a step's arrays to and from Batch.data."""
    step_field_count = len(read_spec(message).step_fields)
    fields = _describe_fields(message)
    return _native.Codec(fields[:step_field_count], fields[step_field_count:], num_envs)


def create_row_codec(message: env_pb2.Spec, max_row_count: int) -> _native.Codec:
    """Create a codec of `EnvSpec.step_fields` alone, for batches of up to `max_row_count` rows.

    Each call takes its batch's row count as `ended_count`.
    """
    step_field_count = len(read_spec(message).step_fields)
    return _native.Codec([], _describe_fields(message)[:step_field_count], max_row_count)


def _describe_fields(message: env_pb2.Spec) -> list[tuple[str, np.dtype[Any], Sequence[int], int]]:
    return [
        (field.name, np.dtype(field.dtype), field.shape, field.encoding) for field in message.fields
    ]


def pack_actions(actions: Sequence[Array]) -> bytes:
    """Serialize `actions`, which has one array for each of `EnvSpec.action_names`."""
    return b"".join(
        [
            (array if array.dtype.kind == "f" else array.astype(DISCRETE_ACTION_DTYPE)).tobytes()
            for array in actions
        ]
    )


class ActionReader:
    """Deserializes the output of `pack_actions`."""

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        self._spec = spec
        self._layouts: list[tuple[np.dtype[Any], tuple[int, ...]]] = [
            (DISCRETE_ACTION_DTYPE, (num_envs, spec.agents)) for _ in spec.heads
        ]
        self._layouts += [(field.dtype, (num_envs, *field.shape)) for field in spec.controls]
        self.byte_count = sum(dtype.itemsize * math.prod(shape) for dtype, shape in self._layouts)

    def read(self, data: bytes) -> Any:
        """Return the actions in `data`, in the form that `VectorEnv.step` accepts."""
        return self._spec.group_by_head(self.read_arrays(data))

    def read_arrays(self, data: bytes) -> list[Array]:
        """Return the actions in `data`, with one array for each of `EnvSpec.action_names`."""
        if len(data) != self.byte_count:
            expected = ", then ".join(f"{dtype} {list(shape)}" for dtype, shape in self._layouts)
            raise ActionError(
                f"actions must be {expected}: {self.byte_count} bytes, not {len(data)}"
            )
        arrays: list[Array] = []
        offset = 0
        for dtype, shape in self._layouts:
            arrays.append(np.ndarray(shape, dtype, data, offset))
            offset += arrays[-1].nbytes
        return arrays
