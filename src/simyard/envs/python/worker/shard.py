"""The commands that simyard gives to the envs of one process."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .batch import EnvBatch, SlotFactory
from .factories import UnknownEnvError
from .frames import Frame
from .snapshots import RecordingBatch

if TYPE_CHECKING:
    from .spaces import Array

MAX_ERROR_CHARACTERS = 500
EMPTY_FRAME = Frame({}, b"")


class Shard:
    """The consecutive slots of a pool that one process steps.

    Each command method takes a frame's body and, as keyword arguments, the keys of its header.
    """

    def __init__(
        self,
        definition: Mapping[str, Any],
        make_env: Callable[..., Any],
        on_progress: Callable[[], object],
    ) -> None:
        self._factory = SlotFactory(definition, make_env, on_progress)
        self._batch: Any = None  # created at the first reset, after a server has checked its limits
        self._columns: Mapping[str, Array] = {}
        self._seed, self._first_slot = 0, 0

    @property
    def description(self) -> Mapping[str, Any]:
        """The description of the env's fields."""
        return self._factory.description

    def execute_command(self, command: Frame) -> Frame:
        """Call the method that `command` names. An empty header, which is fastest, means a step."""
        if not command.header:
            self._batch.step()
            return _pack_images(self._batch.final_frames)
        arguments = dict(command.header)
        return getattr(self, arguments.pop("method"))(command.body, **arguments) or EMPTY_FRAME

    def probe(self, body: bytes) -> Frame:
        """Reply with the `info` keys and the step duration of a trial episode."""
        return Frame(self._factory.probe_env(), b"")

    def describe(self, body: bytes, info_metrics: Mapping[str, str]) -> Frame:
        """Reply with the description of the env's fields, with `info_metrics` among them."""
        self._factory.set_info_metrics(info_metrics)
        return Frame(self._factory.description, b"")

    def attach_columns(self, columns: Mapping[str, Array], seed: int, first_slot: int) -> None:
        """Set the shard's rows of the pool's buffers, and what seeds its first episodes."""
        self._columns, self._seed, self._first_slot = columns, seed, first_slot

    def reset(self, body: bytes, seed: int | None) -> None:
        """Start a new episode in every env, reseeding if `seed` is given."""
        if self._batch is None:
            self._batch = self._create_batch(self._factory.take_slots(self._count_envs()))
            seed = self._seed if seed is None else seed
        self._batch.reset(seed, self._first_slot)

    def snapshot(self, body: bytes, slots: list[int]) -> Frame:
        """Reply with the snapshot records of the envs at the indices `slots`."""
        return Frame({}, self._batch.create_snapshot(slots))

    def restore(self, body: bytes, slots: list[int], max_steps: int | None) -> None:
        """Restore the snapshot `body` into `slots`, which must be all before the first reset."""
        batch = self._batch or self._create_batch([None] * self._count_envs())
        batch.restore_snapshot(body, slots, max_steps)
        self._batch = batch

    def render(self, body: bytes, slot: int) -> Frame:
        """Reply with the current frame of the env at the index `slot`."""
        return _pack_images({slot: self._batch.render_frame(slot)})

    def close(self) -> None:
        """Close all envs."""
        self._factory.close()

    def _count_envs(self) -> int:
        return len(self._columns["reward"])

    def _create_batch(self, slots: list[Any]) -> Any:
        batch_class = RecordingBatch if self._factory.definition["snapshots"] else EnvBatch
        return batch_class(self._factory, slots, self._columns)


def describe_exception(error: BaseException) -> str:
    """Describe `error` on one line, with the line that raised it unless this package did."""
    if isinstance(error, UnknownEnvError):
        return str(error)
    message = " ".join(f"{type(error).__name__}: {error}".split())[:MAX_ERROR_CHARACTERS]
    if isinstance(error, ModuleNotFoundError):
        return f"{message}; install its package, or add its directory to PYTHONPATH"
    origin = traceback.extract_tb(error.__traceback__)[-1]
    origin_path = Path(origin.filename)
    if origin_path.parent == Path(__file__).parent or not origin_path.is_file():
        return message
    return f"{message} (at {origin_path.name}:{origin.lineno}, in {origin.name})"


def _pack_images(images: Mapping[int, Array]) -> Frame:
    if not images:
        return EMPTY_FRAME
    header = {"images": [[index, *image.shape] for index, image in images.items()]}
    return Frame(header, b"".join(image.tobytes() for image in images.values()))
