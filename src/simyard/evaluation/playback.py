"""Records the actions of a target's first episode, so that a replay can repeat them without it."""

from collections.abc import Sequence
from dataclasses import replace

from simyard.actors.base import Actor
from simyard.errors import UsageError
from simyard.specs import Array, Step
from simyard.targets import EvalTarget

type _Actions = list[list[Array]]  # by step and head, each with one row


class ActionRecorder:
    """Two variants of a target: evaluate `recording_target` once, and then `playback_target`."""

    def __init__(self, target: EvalTarget) -> None:
        assert target.make_actor
        self._make_actor = target.make_actor
        self._actions: _Actions = []
        self.recording_target = replace(target, make_actor=self._create_recording_actor)
        self.playback_target = replace(target, make_actor=lambda *_: _PlaybackActor(self._actions))

    def _create_recording_actor(self, slot_count: int, seed: int, greedy: bool) -> Actor:
        actor = self._make_actor(slot_count, seed, greedy)
        is_first_block = not self._actions
        return _RecordingActor(actor, self._actions) if is_first_block else actor


class _RecordingActor:
    def __init__(self, actor: Actor, actions: _Actions) -> None:
        self._actor, self._actions = actor, actions

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        actions = self._actor.act(step, slots)
        if slots[0] == 0:
            self._actions.append([array[:1].copy() for array in actions])
        return actions


class _PlaybackActor:
    def __init__(self, actions: _Actions) -> None:
        self._actions = iter(actions)

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        actions = next(self._actions, None)
        if actions is None:
            raise UsageError("cannot record a replay: the env does not repeat its first episode")
        return actions
