"""Copies and pickles an env, as its constructor's arguments plus a snapshot."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from simyard.envs.base import VectorEnv
from simyard.errors import SnapshotError


class EnvState(NamedTuple):
    """What a newly constructed env needs in order to continue exactly as another would."""

    snapshot: bytes | None  # None before the first reset
    sampler_state: Any  # of `sample_actions`
    final_frame_flags: bytes
    final_frames: dict[int, bytes]


class CopyableEnv(VectorEnv):
    """An env that supports `copy.copy`, `copy.deepcopy` and `pickle`. Every copy is independent."""

    _started = False  # whether a reset or a restore has started episodes

    def __reduce__(self) -> tuple[Callable[[], VectorEnv], tuple[()], EnvState]:
        self._require_idle()
        try:
            snapshot = self.snapshot() if self._started else None
        except SnapshotError as error:
            raise SnapshotError(
                f"cannot copy or pickle this env after its first reset: {error}"
            ) from None
        state = EnvState(
            snapshot, self._get_sampler_state(), self._final_frame_flags, dict(self._final_frames)
        )
        return self._create_factory(), (), state

    def __setstate__(self, state: EnvState) -> None:
        try:
            if state.snapshot is not None:
                self.restore(state.snapshot)
        except BaseException:
            self.close()
            raise
        self._set_sampler_state(state.sampler_state)
        self.select_final_frames(state.final_frame_flags)
        self._final_frames = state.final_frames

    @abstractmethod
    def _create_factory(self) -> Callable[[], "CopyableEnv"]:
        """Return a picklable function that constructs an env with the same arguments."""

    @abstractmethod
    def _get_sampler_state(self) -> Any: ...
    @abstractmethod
    def _set_sampler_state(self, state: Any) -> None: ...
