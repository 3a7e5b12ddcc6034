"""The VectorEnv interface, and the argument validation that every transport shares."""

import copy
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field

from simyard import simulators
from simyard.config.settings import Seed, Settings
from simyard.errors import ActionError, EnvLostError, SnapshotError, UsageError
from simyard.simulators.outlines import Outline
from simyard.specs import Actions, Array, Buffers, EnvSpec, Step

MAX_ENVS = 1 << 20
MAX_THREADS = 256
DEFAULT_WAIT_SECONDS = 30.0  # for an env server to respond again after a failure
MIN_IMAGE_WIDTH, MAX_IMAGE_WIDTH = 8, 8192  # pixels
# The exceptions that np.asarray can raise.
_CONVERSION_ERRORS = (ValueError, TypeError, RuntimeError, OverflowError, MemoryError)

type Slots = Sequence[int] | Array | None
"""Zero-based indices into a batch. None selects every slot."""


class PoolOptions(Settings):
    """The arguments of `make` that set a batch's size, seed, slot numbers and thread count."""

    num_envs: int = Field(1, ge=1, le=MAX_ENVS)
    seed: Seed = 0
    first_slot: Seed = 0
    threads: int = Field(1, ge=1, le=MAX_THREADS)


class ConnectionOptions(Settings):
    """The arguments of `make` that apply to every env server."""

    token: str | None = Field(repr=False)
    wait: float = Field(ge=0)  # seconds


class ResetOptions(Settings):
    """The arguments of `reset` and `restore`."""

    seed: Seed | None = None
    max_steps: int | None = Field(None, ge=1, le=10**12)


class ImageOptions(Settings):
    """The arguments of `render` and `render_final`."""

    width: int = Field(ge=MIN_IMAGE_WIDTH, le=MAX_IMAGE_WIDTH)


class VectorEnv(ABC):
    """A batch of envs. Returned arrays are never modified, and a rejected call has no effect.

    `reset`, `step`, `send` and `restore` accept `out`, a mapping from field names to arrays that
    the caller owns. Results are written to them instead of to new arrays. Its keys may be any of
    `spec.step_fields`.
    """

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        self.spec = spec
        """The env's id, options and array layout."""
        self.num_envs = num_envs
        """The number of envs in the batch."""
        self._action_layouts = {  # (shape, dtype) by head name
            **dict.fromkeys(spec.heads, ((num_envs, spec.agents), np.dtype(np.int64))),
            **{field.name: ((num_envs, *field.shape), field.dtype) for field in spec.controls},
        }
        layouts = list(self._action_layouts.values())
        self._single_action_layout = layouts[0] if len(layouts) == 1 else None
        self._in_flight = False
        self._interrupted_arguments: list[bytes] = []  # of a `step` call that did not return
        self._closed_message = ""  # the error message for calls after `close`
        self._lost_message = ""  # why the episodes are unrecoverable, if they are
        self._final_frame_flags = b""  # a byte for each env, or empty if no final frame is kept
        self._final_frames: dict[int, bytes] = {}  # by slot: the last episode's final drawing

    def reset(self, *, seed: int | None = None, out: Buffers | None = None) -> Step:
        """Start the next episode in each slot or, with `seed`, the first one under that seed."""
        self._require_idle()
        return self.spec.build_step(
            self._reset(ResetOptions.parse({"seed": seed}, "reset").seed, out)
        )

    def step(
        self, actions: Actions, *, paused: Array | None = None, out: Buffers | None = None
    ) -> Step:
        """Advance every env by one step. An env whose episode ends is reset in the same step.

        Envs that are set in `paused`, bool [envs], do not advance, and their actions are ignored.
        If the call is interrupted, repeat it with the same actions; the step is applied only once.
        """
        arrays = self._parse_actions(actions)
        paused_flags = b"" if paused is None else self._parse_paused(paused)
        is_retry = (
            self._interrupted_arguments
            and self._interrupted_arguments == _serialize_step_arguments(arrays, paused_flags)
        )
        if not is_retry:
            self._require_idle()
        try:
            if not is_retry:
                self._send(arrays, paused_flags, out)
            return self.receive()
        except BaseException:
            self._interrupted_arguments = (
                _serialize_step_arguments(arrays, paused_flags) if self._in_flight else []
            )
            raise

    def send(
        self, actions: Actions, *, paused: Array | None = None, out: Buffers | None = None
    ) -> None:
        """Validate `actions` and start a step, so that a server and the caller run concurrently."""
        self._require_idle()
        self._send(
            self._parse_actions(actions), b"" if paused is None else self._parse_paused(paused), out
        )

    def receive(self) -> Step:
        """Return the step that `send` started. If the call is interrupted, repeat it."""
        if not self._in_flight:
            self._require_idle()  # a closed or lost env has its own error
            raise UsageError("no step is in flight; call send() before receive()")
        step = self.spec.build_step(self._receive())
        if self._final_frame_flags:
            self._final_frames.update(self.get_final_frames())
        # This must follow every call above, because an interrupt can be raised in any call.
        self._in_flight, self._interrupted_arguments = False, []
        return step

    def sample_actions(self) -> Any:
        """Sample legal actions uniformly. The random stream depends only on the seed and slot."""
        self._require_idle()
        return self.spec.group_by_head(self._sample())

    def snapshot(self, slots: Slots = None) -> bytes:
        """Serialize the full state of `slots`. Concatenated snapshots form a valid snapshot."""
        self._require_idle()
        return self._snapshot(self._parse_slots(slots))

    def restore(
        self,
        snapshot: bytes,
        slots: Slots = None,
        *,
        seed: int | None = None,
        max_steps: int | None = None,
        out: Buffers | None = None,
    ) -> Step:
        """Load the snapshot's env states into `slots`, in order, and return the whole batch.

        The envs continue exactly as the originals would, unless `seed` reseeds them or `max_steps`
        truncates their current episodes after that many more steps.
        """
        self._require_idle()
        if not isinstance(snapshot, bytes):
            raise SnapshotError(f"a snapshot is bytes, not {type(snapshot).__name__}")
        slot_indices = self._parse_slots(slots)
        if len(set(slot_indices.tolist())) < len(slot_indices):
            raise UsageError("slots to restore must differ from each other")
        reset_options = ResetOptions.parse({"seed": seed, "max_steps": max_steps}, "restore")
        return self.spec.build_step(self._restore(snapshot, slot_indices, reset_options, out))

    def draw(self, slot: int | None) -> bytes:
        """Return the state of `slot` as shapes (simyard.rendering) or, for None, the background."""
        self._require_idle()
        return self._draw(None if slot is None else self._parse_slot(slot))

    def render(self, slot: int = 0, width: int = 512) -> Array:
        """Return the state of `slot` as an RGB image: uint8 [height, width, 3]."""
        return self._rasterize(self.draw(None) + self.draw(self._parse_slot(slot)), width)

    def keep_final_frames(self, slots: Slots = None) -> None:
        """Keep the last frame of each later episode in `slots`, for `render_final`.

        Each call adds to the slots that are already selected.
        """
        self._require_idle()
        flags = np.frombuffer(self._final_frame_flags or bytes(self.num_envs), np.bool_).copy()
        flags[self._parse_slots(slots)] = True
        self.select_final_frames(flags.tobytes())

    def draw_final(self, slot: int) -> bytes:
        """Return the frame on which the last episode in `slot` ended, as `draw` encodes it."""
        self._require_idle()
        index = self._parse_slot(slot)
        if index not in self._final_frames:
            raise UsageError(
                f"slot {index} has no final frame; call keep_final_frames([{index}]) before the"
                " step that ends its episode"
            )
        return self._final_frames[index]

    def render_final(self, slot: int = 0, width: int = 512) -> Array:
        """Return the frame on which the last episode in `slot` ended: uint8 [height, width, 3]."""
        return self._rasterize(self.draw(None) + self.draw_final(slot), width)

    def close(self) -> None:
        """Release the env's resources. Closing it again has no effect."""
        if not self._closed_message:
            self._mark_closed("the env is closed")
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        # A shallow copy would share the simulators, but not the Python state that tracks them.
        return copy.deepcopy(self)

    # Each transport implements these. A step is a list of arrays, in the order of `spec.fields`.
    # An interrupt can be raised in any call. Therefore `_send` sets `_in_flight` itself, exactly
    # when the step is certain to be applied, and `_receive` is idempotent. `paused` has one byte
    # per env, or is empty if no env is paused.

    @abstractmethod
    def _reset(self, seed: int | None, out: Buffers | None) -> list[Array]: ...
    @abstractmethod
    def _send(self, actions: list[Array], paused: bytes, out: Buffers | None) -> None: ...
    @abstractmethod
    def _receive(self) -> list[Array]: ...
    @abstractmethod
    def _sample(self) -> list[Array]: ...
    @abstractmethod
    def _snapshot(self, slots: Array) -> bytes: ...
    @abstractmethod
    def _restore(
        self, snapshot: bytes, slots: Array, reset_options: ResetOptions, out: Buffers | None
    ) -> list[Array]: ...
    @abstractmethod
    def _draw(self, slot: int | None) -> bytes: ...
    @abstractmethod
    def _close(self) -> None: ...

    def select_final_frames(self, flags: bytes) -> None:
        """Replace the selection of `keep_final_frames` with a byte per env, or with none."""
        self._final_frame_flags = flags

    def get_final_frames(self) -> Mapping[int, bytes]:
        """Return, by slot, the selected final frames of the last step."""
        return {}

    def _mark_closed(self, message: str) -> None:
        self._closed_message, self._in_flight, self._interrupted_arguments = message, False, []

    def _require_idle(self) -> None:
        if self._closed_message:
            raise UsageError(self._closed_message)
        if self._lost_message:
            raise EnvLostError(self._lost_message)
        if self._in_flight:
            raise UsageError("a step is in flight; call receive() to get its result first")

    def _parse_actions(self, actions: Actions) -> list[Array]:
        layouts = self._action_layouts
        if type(actions) is np.ndarray:
            layout = actions.shape, actions.dtype
            if layout == self._single_action_layout and actions.flags.carray:
                return [actions]
        elif isinstance(actions, Mapping):
            if actions.keys() == layouts.keys():
                return [
                    _parse_action_array(actions[head], f"actions of {head!r}", *layouts[head])
                    for head in layouts
                ]
            raise ActionError(
                f"actions need the heads {list(layouts)}, not {describe_value(list(actions))}"
            )
        if len(layouts) > 1:
            raise ActionError(f"actions must be a dict with the heads {list(layouts)}")
        return [_parse_action_array(actions, "actions", *layout) for layout in layouts.values()]

    def _parse_paused(self, paused: Array) -> bytes:
        flags = _convert_to_array(paused)
        if flags.dtype != np.bool_ or flags.shape != (self.num_envs,):
            raise ActionError(
                f"paused must be {self.num_envs} booleans, one for each env,"
                f" not {describe_value(paused)}"
            )
        return flags.tobytes() if np.count_nonzero(flags) else b""

    def _rasterize(self, drawing: bytes, width: int) -> Array:
        from simyard.rendering import rasterize  # Pillow is slow to import, and rarely needed

        width = ImageOptions.parse({"width": width}, "render").width
        return rasterize(drawing, width, self._entity_outlines)

    @cached_property
    def _entity_outlines(self) -> list[Outline]:
        return simulators.get_entity_outlines(self.spec)

    def _parse_slot(self, slot: int) -> int:
        array = _convert_to_array(slot)
        if array.ndim or array.dtype.kind not in "iu":
            raise UsageError(
                f"slot must be an integer from 0 to {self.num_envs - 1}, not {describe_value(slot)}"
            )
        return int(self._parse_slots(array[None])[0])

    def _parse_slots(self, slots: Slots) -> Array:
        array = np.arange(self.num_envs) if slots is None else _convert_to_array(slots)
        if array.ndim != 1 or not len(array) or array.dtype.kind not in "iu":
            raise UsageError(
                f"slots must be a list of one or more integers, not {describe_value(slots)}"
            )
        # Negative values wrap around to large ones.
        out_of_range = array[array.astype(np.uint64) >= self.num_envs]
        if len(out_of_range):
            raise UsageError(f"no slot {out_of_range[0]}; this env's are 0 to {self.num_envs - 1}")
        return array.astype(np.int64)


def _convert_to_array(value: object) -> Array:
    """Convert `value` to an array. If NumPy rejects it, return a scalar of dtype object."""
    try:
        return np.asarray(value)
    except _CONVERSION_ERRORS:
        return np.empty((), object)


def describe_value(value: object) -> str:
    """Describe an invalid argument on one short line."""
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    return " ".join(reprlib.repr(value).split())


def _serialize_step_arguments(actions: list[Array], paused: bytes) -> list[bytes]:
    return [*(array.tobytes() for array in actions), paused]


def _parse_action_array(
    values: object, label: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Array:
    dtype_kinds, expected = ("iuf", "real numbers") if dtype.kind == "f" else ("iu", "integers")
    try:
        array = np.asarray(values)
    except _CONVERSION_ERRORS as error:
        raise ActionError(f"{label} are not an array of {expected}: {error}") from None
    if array.dtype.kind not in dtype_kinds:
        raise ActionError(f"{label} must be {expected}, not {array.dtype}")
    if array.shape != shape:
        axes = "[envs, agents]" if len(shape) == 2 else "[envs, agents, ...]"
        raise ActionError(f"{label} must have the shape {axes} = {shape}, not {array.shape}")
    return np.ascontiguousarray(array, dtype)
