"""Presents two-sided games to the learner as a batch of single-sided envs."""

from collections.abc import Callable

import numpy as np

from simyard import _native, simulators
from simyard.envs.base import ResetOptions, VectorEnv
from simyard.envs.local import build_env_spec
from simyard.errors import OptionError, UsageError
from simyard.specs import Array, Buffers, EnvSpec, Field, Step
from simyard_learner.collection.opponent_inference import (
    OpponentGames,
    OpponentInference,
    create_opponent_inference,
)
from simyard_learner.collection.opponent_pool import OpponentPool


class SelfPlayEnv(VectorEnv):
    """A vector env in which each slot is one side of a two-sided game.

    The first slots form pairs, each the two sides of one game. Every remaining slot plays against
    a past policy. Both slots of a pair report the two-sided env's episode metrics.
    """

    def __init__(
        self,
        spec: EnvSpec,
        opponent_pool: OpponentPool,
        slots: range,
        make_env: Callable[..., VectorEnv],
    ) -> None:
        """Create the two-sided env by calling `make_env` with `num_envs` and the env options.

        `slots` are this env's indices among the slots of `opponent_pool`.
        """
        super().__init__(spec, len(slots))
        past_fraction = opponent_pool.settings.past_opponent_fraction
        pair_count = int(round(len(slots) * (1 - past_fraction) / (2 - past_fraction), 6))
        game_count = len(slots) - pair_count
        self._opponent_pool = opponent_pool
        self._first_slot = slots.start
        self._unpaired_slots = slice(slots.start + 2 * pair_count, slots.stop)
        # Game g has the sides 2g and 2g + 1.
        sides = np.arange(2 * game_count)
        self._opponent_sides = sides[2 * pair_count + 1 :: 2]
        self._learner_sides = np.setdiff1d(sides, self._opponent_sides)
        options = {**spec.options, **simulators.get_two_sided_options(spec.env_id)}
        _check_equal_layouts(spec, build_env_spec(spec.env_id, options))
        self._env = make_env(num_envs=game_count, **options)
        # The two-sided env may have additional episode metrics.
        two_sided_names = [field.name for field in self._env.spec.fields]
        self._array_indices = [two_sided_names.index(field.name) for field in spec.fields]
        self._output_buffers: Buffers | None = None
        self._opponent_inference: OpponentInference | None = None  # needs a first step's shapes

    def warm_up_opponents(self) -> None:
        """Compile and capture the opponents' inference, unless that is done. It follows a reset.

        Otherwise the first step does this, which is unsafe while other threads run policies.
        """
        self._get_opponent_inference()

    def _reset(self, seed: int | None, out: Buffers | None) -> list[Array]:
        self._assign_opponents(np.ones(len(self._opponent_sides), np.bool_))
        self._discard_prefetched_actions()
        return self._select_learner_sides(self._env.reset(seed=seed), out)

    def _send(self, actions: list[Array], paused: bytes, out: Buffers | None) -> None:
        assert not paused, "slots cannot be paused, because two slots may share one game"
        head_count, game_count = len(actions), self._env.num_envs
        side_actions = np.empty((head_count, 2 * game_count, self.spec.agents), np.int64)
        side_actions[:, self._learner_sides] = actions
        opponent_actions = self._get_opponent_inference().select_actions(self._all_sides_step)
        side_actions[:, self._opponent_sides] = opponent_actions
        game_actions = side_actions.reshape(head_count, game_count, -1)
        self._env.send(self.spec.group_by_head(list(game_actions)))
        self._output_buffers = out
        self._in_flight = True

    def _receive(self) -> list[Array]:
        step = self._env.receive()
        opponent_games = self._opponent_sides // 2
        ended = step.ended[opponent_games]
        if ended.any():
            episode_rows = step.get_final_row_indices(opponent_games[ended])
            wins = step.episodes["won"][episode_rows]
            slots = self._unpaired_slots.start + np.flatnonzero(ended)
            opponent_ids = self._opponent_pool.opponent_ids[slots]
            self._opponent_pool.results += zip(
                slots.tolist(), opponent_ids.tolist(), wins.tolist(), strict=True
            )
            self._assign_opponents(ended)
        arrays = self._select_learner_sides(step, self._output_buffers)
        self._get_opponent_inference().prefetch_actions(self._all_sides_step)
        return arrays

    def _snapshot(self, slots: Array) -> bytes:
        game_snapshots = _native.split_snapshot(self._env.snapshot())
        return b"".join(game_snapshots[game] for game in self._learner_sides[slots] // 2)

    def _restore(
        self, snapshot: bytes, slots: Array, reset_options: ResetOptions, out: Buffers | None
    ) -> list[Array]:
        if len(slots) < self.num_envs:
            raise UsageError(
                f"a self-play env must restore all {self.num_envs} slots at once, not {len(slots)}"
            )
        slot_snapshots = _native.split_snapshot(snapshot)
        first_side_slots = np.flatnonzero(self._learner_sides % 2 == 0)
        game_snapshots = b"".join(slot_snapshots[slot] for slot in first_side_slots)
        step = self._env.restore(game_snapshots, **reset_options.model_dump())
        self._discard_prefetched_actions()
        return self._select_learner_sides(step, out)

    def _sample(self) -> list[Array]:
        actions = self._env.sample_actions()
        head_actions = actions.values() if isinstance(actions, dict) else [actions]
        return [array.reshape(-1, self.spec.agents)[self._learner_sides] for array in head_actions]

    def _draw(self, slot: int | None) -> bytes:
        return self._env.draw(None if slot is None else int(self._learner_sides[slot]) // 2)

    def _close(self) -> None:
        self._env.close()
        self._discard_prefetched_actions()

    def _discard_prefetched_actions(self) -> None:
        if self._opponent_inference:
            self._opponent_inference.discard_prefetched_actions()

    def _get_opponent_inference(self) -> OpponentInference:
        if self._opponent_inference is None:
            slots = np.arange(self._unpaired_slots.start, self._unpaired_slots.stop)
            games = OpponentGames(self.spec, slots, self._opponent_sides, self._first_slot)
            self._opponent_inference = create_opponent_inference(
                self._opponent_pool, games, self._all_sides_step
            )
        return self._opponent_inference

    def _assign_opponents(self, is_new_game: Array) -> None:
        """Assign the current opponent to each unpaired slot for which `is_new_game` is true."""
        pool = self._opponent_pool
        pool.opponent_ids[self._unpaired_slots][is_new_game] = pool.current_opponent_id
        pool.hidden_states.reset_slots(self._unpaired_slots.start + np.flatnonzero(is_new_game))

    def _select_learner_sides(self, step: Step, out: Buffers | None) -> list[Array]:
        """Return the arrays of the learner's sides, and store all sides for the opponents."""
        arrays = step.get_arrays()
        side_arrays = [
            _split_sides(field, arrays[index])
            for field, index in zip(self.spec.fields, self._array_indices, strict=True)
        ]
        self._all_sides_step = self.spec.build_step(side_arrays)
        buffers = out or {}
        step_arrays = [
            array.take(self._learner_sides, axis=0, out=buffers.get(field.name), mode="clip")
            for field, array in zip(self.spec.step_fields, side_arrays, strict=False)
        ]
        final_arrays = side_arrays[len(step_arrays) :]  # a row for each side whose episode ended
        ended_sides = np.flatnonzero(self._all_sides_step.ended)
        if len(ended_sides):
            paired_side_count = self._unpaired_slots.start - self._first_slot
            is_learner_side = (ended_sides % 2 == 0) | (ended_sides < paired_side_count)
            final_arrays = [array[is_learner_side] for array in final_arrays]
        return step_arrays + final_arrays


def _check_equal_layouts(spec: EnvSpec, two_sided_spec: EnvSpec) -> None:
    """Raise OptionError unless each side of `two_sided_spec` has the arrays of `spec`."""
    two_sided_shapes = {field.name: field.shape for field in two_sided_spec.step_fields}
    for field in spec.step_fields:
        if field.shape and two_sided_shapes[field.name] != (2 * field.shape[0], *field.shape[1:]):
            required_options = dict(simulators.get_simulator(spec.env_id).self_play_options)
            raise OptionError(
                f"self_play needs two teams with the same shape of {field.name}; on {spec.env_id},"
                f" set env_options {required_options} and leave the opposing team's options unset"
            )


def _split_sides(field: Field, array: Array) -> Array:
    """Convert a two-sided env's [games, ...] to [2 * games, ...] of the single-sided `field`."""
    return array.reshape(-1, *field.shape) if field.shape else array.repeat(2)
