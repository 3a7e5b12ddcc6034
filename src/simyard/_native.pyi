"""Type stub of the C++ core (native/bindings).

Step outputs are lists of arrays in the order of `Pool.fields`. An `out` argument maps field names
to the caller's buffers; fields that it omits are allocated. A `paused` argument has one byte per
env, nonzero to skip that env, or is empty.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simyard.specs import Array, Buffers

# A field's name, dtype, row shape and `Encoding` value from env.proto.
type _WireField = tuple[str, np.dtype[Any], Sequence[int], int]

class Field:
    """The name, dtype, row shape and value range of one output array."""

    name: str
    dtype: np.dtype[Any]
    shape: list[int]  # Excludes the env axis.
    low: float
    high: float
    per_agent: bool  # Whether `shape` starts with the agent axis.

class ArraySet:
    """An allocator of output arrays that reuses the memory of released arrays."""

    def __init__(self, fields: Sequence[tuple[str, np.dtype[Any], Sequence[int]]], /) -> None: ...
    def provide_arrays(self, row_count: int, out: Buffers | None, /) -> list[Array]:
        """Return one array per field: its validated entry in `out`, or else a new array."""

class Pool:
    """A batch of envs of one simulator. Concurrent calls raise UsageError."""

    version: int  # The simulator's rules version.
    fields: list[Field]  # The fields of a step, followed by those of a final step.
    sampler_state: tuple[int, int]  # The seed and the draw count of `sample`.
    def __init__(
        self,
        simulator: str,
        settings: dict[str, Any],
        num_envs: int,
        seed: int,
        first_slot: int,
        threads: int,
        max_steps: int | None,
    ) -> None: ...
    def reset(self, seed: int | None, out: Buffers | None, /) -> list[Array]:
        """Start the next episode in every slot or, if `seed` is given, its first episode."""
    def step(
        self, actions: list[Array], paused: bytes, out: Buffers | None, result: list[Array], /
    ) -> None:
        """Step with one int64 array [envs, agents] per head, and add the outputs to `result`.

        `result` stays empty if the step is rejected.
        """
    def set_codec(self, codec: Codec, /) -> None:
        """Set the codec that `step_encoded` uses."""
    def step_encoded(self, actions: bytes, paused: bytes, /) -> tuple[int, bytes]:
        """Step with encoded actions. Return the number of ended episodes and the encoded batch."""
    def step_encoded_into(
        self, actions: bytes, paused: bytes, buffer: memoryview, /
    ) -> tuple[int, int]:
        """Step, and encode the batch into `buffer`. Return the ended episode and byte counts."""
    def sample(self) -> list[Array]:
        """Sample uniformly from the legal actions, returning one array per head."""
    def snapshot(self, slots: Array, /) -> bytes:
        """Serialize the states of the envs in `slots`."""
    def restore(
        self,
        snapshot: bytes,
        slots: Array,
        seed: int | None,
        max_steps: int | None,
        out: Buffers | None,
        /,
    ) -> list[Array]:
        """Load `snapshot` into `slots`, and return the outputs of the whole batch.

        `seed` reseeds the restored envs, and `max_steps` truncates them after that many steps.
        """
    def select_final_frames(self, flags: bytes, /) -> None:
        """Select, with one byte per env, the envs to draw before their auto-reset."""
    def get_final_frames(self) -> dict[int, bytes]:
        """Return, by slot, the final frames of the selected envs that ended in the last step."""
    def draw_background(self) -> bytes:
        """Return the static shapes that all envs share, as packed records."""
    def draw_frame(self, slot: int, /) -> bytes:
        """Return the shapes of one env's current state, as packed records."""

class BatchedMcts:
    """Monte Carlo tree search from many roots in lockstep. It is not thread-safe.

    Each call writes to `arrays` the states whose logits or values the next call takes.
    """

    arrays: list[Array]  # The arrays of a step, with one row per lane of each tree.
    def __init__(
        self,
        simulator: str,
        settings: dict[str, Any],
        tree_count: int,
        config: dict[str, Any],
        thread_count: int,
        /,
    ) -> None: ...
    @staticmethod
    def compute_tree_bytes(action_count: int, config: dict[str, Any], /) -> int:
        """Return the maximum memory of one tree and its lanes, excluding their env states."""
    def init_roots(self, snapshot: bytes, tree_count: int, seed: int, first_tree: int, /) -> None:
        """Start a tree at each state in `snapshot`, seeded by its index plus `first_tree`."""
    def set_priors(self, logits: Array, /) -> None:
        """Set the priors of the new nodes from `logits`, shaped [rows, actions]."""
    def select_leaves(self) -> bool:
        """Run the selection phase in each lane. Return False if no simulations remain."""
    def step_rollouts(self, logits: Array, /) -> None:
        """Advance each running rollout by one action sampled from `logits`."""
    def backup_values(self, values: Array, /) -> None:
        """Bootstrap each rollout from `values`, shaped [rows], and back up its return."""
    def get_root_stats(self) -> tuple[Array, Array]:
        """Return the root actions' visit counts and mean returns, each shaped [trees, actions]."""

class ActionValidator:
    """Validates and samples discrete actions for envs that are simulated outside this module."""

    sampler_state: tuple[int, int]  # The seed and the draw count of `sample`.
    def __init__(
        self, heads: Sequence[tuple[str, int]], agents: int, num_envs: int, first_slot: int
    ) -> None: ...
    def seed(self, seed: int, /) -> None:
        """Seed `sample`."""
    def store_masks(self, masks: list[Array], /) -> None:
        """Copy the current action masks, one bool array [envs, agents, choices] per head."""
    def check_actions(self, actions: list[Array], paused: bytes, /) -> None:
        """Raise ActionError unless the stored masks allow the actions of every unpaused env."""
    def sample(self) -> list[Array]:
        """Sample uniformly from the legal actions, returning one array per head."""

class Codec:
    """Encodes and decodes batches in the wire format that env.proto defines."""

    def __init__(
        self, step: Sequence[_WireField], final_step: Sequence[_WireField], num_envs: int, /
    ) -> None: ...
    def get_max_bytes(self, ended_count: int, /) -> int:
        """Return the maximum encoded size of a batch in which `ended_count` episodes ended."""
    def encode(self, arrays: list[Array], ended_count: int, /) -> bytes:
        """Encode the arrays of a step, followed by those of its `ended_count` final steps."""
    def decode(
        self, data: bytes | memoryview, ended_count: int, out: Buffers | None, /
    ) -> list[Array]:
        """Decode a batch. Raise ServiceError if `data` is malformed."""
    def check_buffers(self, out: Buffers | None, /) -> None:
        """Raise UsageError unless `decode` can write to `out`."""

class PollingSocket:
    """Blocking I/O on a stream socket, which the caller must keep open. Errors raise OSError.

    A read polls for up to `spin_seconds` before it sleeps, unless other threads need the core.
    TimeoutError is raised after `timeout_seconds` without progress.
    """

    def __init__(
        self, descriptor: int, spin_seconds: float, timeout_seconds: float | None, /
    ) -> None: ...
    def send_all(self, data: bytes, /) -> None:
        """Send all of `data`."""
    def receive(self, max_bytes: int, /) -> bytes:
        """Wait for data, and return up to `max_bytes` of it, or no bytes at end of file."""

def compute_snake_poses(boards: Array, /) -> Array:
    """Return the head, heading, food, tail and free cell count of each Snake board."""

def compute_snake_features(boards: Array, radius: int, uses_position: bool, /) -> dict[str, Array]:
    """Return the inputs of the `window` policy, or with `uses_position` those of `lanes`."""

def extract_snake_windows(layers: Array, poses: Array, radius: int, padding_value: int, /) -> Array:
    """Return the square window around each head, rotated so that the heading points up."""

def get_simulator_names() -> list[str]:
    """Return the names of the registered simulators."""

def get_exported_definitions() -> dict[str, str]:
    """Return the source text of each exported row and enum, by its qualified C++ name."""

def get_exported_constants() -> dict[str, int]:
    """Return the value of each exported constant, by its qualified C++ name."""

def split_snapshot(snapshot: bytes, /) -> list[bytes]:
    """Split a snapshot into one snapshot per env."""

def create_memory_file(name: str, /) -> int:
    """Return the descriptor of a new, empty memfd. Raise OSError where there is no memfd."""

def seal_memory_file(descriptor: int, /) -> None:
    """Fix the size of a memfd, and forbid writes except through its existing mappings."""

def keep_freed_memory() -> None:
    """Make glibc keep large freed blocks for reuse instead of returning them to the OS."""

def get_simd_levels() -> list[str]:
    """Return the SIMD levels that this processor supports, slowest first."""

def set_simd_level(name: str, /) -> None:
    """Select one of `get_simd_levels()` for this module. The default is the fastest."""

# The task indices in execution order, each with a bit mask of its agents.
type _SchedulingPlan = list[tuple[int, int]]

class SchedulingProblem:
    """A capcoal instance. `paces` are travel times per unit of distance."""

    def __init__(
        self,
        *,
        homes: Sequence[Sequence[float]],
        paces: Sequence[float],
        skills: Sequence[Sequence[int]],
        places: Sequence[Sequence[float]],
        durations: Sequence[float],
        needs: Sequence[Sequence[int]],
    ) -> None: ...
    def run_auction(self) -> _SchedulingPlan:
        """Return the plan of one sequential auction."""

class ScheduleAnnealer:
    """One chain of the large neighborhood search. Only one thread may use it at a time."""

    def __init__(
        self,
        problem: SchedulingProblem,
        initial_plan: _SchedulingPlan,
        seed: int,
        chain_index: int,
        /,
    ) -> None: ...
    def run_iterations(self, iteration_count: int, progress: float, /) -> None:
        """Search without the GIL, at the temperature for `progress`, which is from 0 to 1."""

    def get_best_makespan(self) -> float: ...
    def get_best_plan(self) -> _SchedulingPlan: ...
