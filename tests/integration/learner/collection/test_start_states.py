"""Start states: replays of failures, wins and late episodes, and openings."""

import numpy as np
import pytest

import simyard
from simyard_learner.collection.start_states import StartStateSampler, StartStateSettings
from simyard_learner.training.runner import ServiceAddresses
from tests.support.training import STEPS_PER_UPDATE, open_run, read_last_tensors, run_training

SHORT_REPLAYS = {
    "snapshot_interval": 2,
    "min_steps_before_end": 3,
    "max_steps_before_end": 6,
    "max_steps": 8,
}
SMALL_BOARD = {"width": 4, "height": 4, "view": "cells"}
ROLLOUT_STEPS = 10


def run_sampler(settings, select_actions, step_count, env_count=8, env_id="snake", **options):
    """Return each step before and after the sampler processed it, and the last metrics."""
    env = simyard.make(env_id, num_envs=env_count, **options)
    sampler = StartStateSampler(StartStateSettings(**settings), env.spec, env_count)
    columns = slice(0, env_count)
    step = env.reset()
    step_pairs = []
    for _ in range(step_count // ROLLOUT_STEPS):
        sampler.begin_rollout(columns, seed=0)
        for row in range(1, ROLLOUT_STEPS + 1):
            raw_step = env.step(select_actions(env, step))
            step = sampler.process_step(env, columns, row, raw_step, {})
            step_pairs.append((raw_step, step))
        metrics = sampler.end_rollout(ROLLOUT_STEPS)
    return step_pairs, metrics


def sample_random_actions(env, _):
    return env.sample_actions()


def follow_hamiltonian_cycle(_, step):
    """Visit every cell of the 4 x 4 board in a cycle, which always wins."""
    action_by_cell = np.array([[1, 1, 1, 2], [0, 2, 3, 3], [0, 1, 1, 2], [0, 3, 3, 3]])
    _, _, y, x = (step.obs["board"] == 1).nonzero()
    return action_by_cell[y - 1, x - 1][:, None]


def find_restarted_slots(raw_step, step):
    return np.flatnonzero((raw_step.obs["board"] != step.obs["board"]).any(axis=(1, 2, 3)))


def test_failure_replay_starts_in_range_is_truncated_and_is_not_reported():
    board_histories = [[] for _ in range(8)]
    pre_failure_boards = set()
    replay_step_counts = {}
    truncation_count = 0
    step_pairs, metrics = run_sampler(
        SHORT_REPLAYS | {"failure_fraction": 0.5}, sample_random_actions, 2000, view="cells"
    )
    for raw_step, step in step_pairs:
        replay_step_counts = {slot: steps + 1 for slot, steps in replay_step_counts.items()}
        ended = np.flatnonzero(raw_step.ended)
        assert len(step.episodes["score"]) == len(set(ended) - replay_step_counts.keys())
        for slot in ended:
            if raw_step.terminated[slot]:
                pre_failure_boards |= set(board_histories[slot][-6:-2])
            else:
                truncation_count += 1
                assert replay_step_counts[slot] == 8
            board_histories[slot] = []
            replay_step_counts.pop(slot, None)
        for slot in find_restarted_slots(raw_step, step):
            assert step.obs["board"][slot].tobytes() in pre_failure_boards
            replay_step_counts[slot] = 0
        for slot in range(8):
            board_histories[slot].append(step.obs["board"][slot].tobytes())
    assert truncation_count > 20
    assert metrics["share"] == 0.5


def test_empty_pool_starts_normal_episodes():
    step_pairs, metrics = run_sampler(
        SHORT_REPLAYS | {"failure_fraction": 1}, follow_hamiltonian_cycle, 300, **SMALL_BOARD
    )
    assert sum(len(step.episodes["won"]) for _, step in step_pairs) > 8
    assert all(
        raw_step is step or not len(find_restarted_slots(raw_step, step))
        for raw_step, step in step_pairs
    )
    assert metrics == {"share": 0, "failure_pool": 0}


@pytest.mark.parametrize(
    ("settings", "min_length"),
    [
        (SHORT_REPLAYS | {"win_fraction": 0.5}, 11),
        ({"late_fraction": 0.5, "late_after": 9, "snapshot_interval": 1}, 12),
    ],
)
def test_wins_and_late_states_are_replayed(settings, min_length):
    step_pairs, _ = run_sampler(settings, follow_hamiltonian_cycle, 400, **SMALL_BOARD)
    lengths = [
        np.isin(step.obs["board"][slot], (1, 2, 3, 4)).sum()
        for raw_step, step in step_pairs
        for slot in find_restarted_slots(raw_step, step)
    ]
    assert len(lengths) > 20
    assert min(lengths) >= min_length


def test_openings_are_truncated_new_episodes_and_are_not_reported():
    truncation_counts = np.zeros(8, int)
    reported_wins = []
    step_pairs, _ = run_sampler(
        {"opening_fraction": 0.25, "max_steps": 5}, follow_hamiltonian_cycle, 400, **SMALL_BOARD
    )
    for raw_step, step in step_pairs:
        assert not len(find_restarted_slots(raw_step, step))
        truncation_counts += raw_step.truncated
        assert (raw_step.episodes["length"][raw_step.truncated[raw_step.ended]] == 5).all()
        reported_wins += step.episodes["won"].tolist()
    assert np.count_nonzero(truncation_counts) == 2
    assert truncation_counts[truncation_counts > 0].min() > 50
    assert len(reported_wins) > 20
    assert all(reported_wins)


def test_replay_supports_multi_agent_env():
    step_pairs, metrics = run_sampler(
        SHORT_REPLAYS | {"failure_fraction": 0.5}, sample_random_actions, 300, env_id="battle/3m"
    )
    assert metrics["share"] == 0.5
    assert any((raw_step.alive != step.alive).any() for raw_step, step in step_pairs)


def test_replay_is_identical_with_remote_envs_and_after_resume(tmp_path, env_server_address):
    overrides = {"steps": 6 * STEPS_PER_UPDATE, "threads": 2, "env_options": SMALL_BOARD}
    overrides["start_states"] = SHORT_REPLAYS | {
        "failure_fraction": 0.5,
        "max_steps_before_end": 40,
    }
    uninterrupted_run = run_training(tmp_path / "uninterrupted", **overrides)
    assert open_run(uninterrupted_run).read_history()[-1]["replay/share"] > 0.4
    remote_run = run_training(
        tmp_path / "remote", addresses=ServiceAddresses(env_server_address), **overrides
    )
    assert read_last_tensors(remote_run) == read_last_tensors(uninterrupted_run)
    for stop in (1, 4):  # before and after the snapshot ring buffer wraps
        stopped_run = run_training(tmp_path / str(stop), stop_after=stop, **overrides)
        assert read_last_tensors(run_training(stopped_run, resume=True)) == read_last_tensors(
            uninterrupted_run
        )


@pytest.mark.parametrize(
    ("replay", "message"),
    [
        (
            {"failure_fraction": 1.5},
            "start_states.failure_fraction: must be less than or equal to 1",
        ),
        (
            {"failure_fraction": -0.1},
            "start_states.failure_fraction: must be greater than or equal to 0",
        ),
        ({"failure_fraction": 0.6, "win_fraction": 0.6}, "add up to 1.25"),
        ({"failure_fraction": 0.01}, "0.01 is not one slot of 16"),
        ({"failure_fraction": 0.5, "success_metric": "wan"}, "did you mean 'won'"),
        ({"min_steps_before_end": 49}, "there may be none"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, replay, message):
    with pytest.raises(simyard.OptionError, match=message):
        run_training(tmp_path, start_states=replay)
