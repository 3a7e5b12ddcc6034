"""Invalid input raises the same one-line error on every transport, and has no effect."""

import numpy as np
import pytest

import simyard
from simyard import ActionError, OptionError, SnapshotError, UsageError
from tests.support.env_contract import compute_digest

VALID_ACTIONS = np.ones((8, 1), int)


def make_actions_with(value, dtype=np.int64):
    """Return valid actions, except that the env at index 3 has `value`."""
    actions = VALID_ACTIONS.astype(dtype)
    actions[3] = value
    return actions


@pytest.fixture
def env(address):
    """Yield a reset env, and check afterward that the test left its state unchanged."""
    reference = simyard.make("snake", num_envs=8, first_slot=100)
    with simyard.make("snake", num_envs=8, first_slot=100, address=address) as env:
        env.reset(), reference.reset()
        yield env
        assert compute_digest(env.step(VALID_ACTIONS)) == compute_digest(
            reference.step(VALID_ACTIONS)
        )


@pytest.mark.parametrize(
    "paused",
    [[3], np.arange(8), np.ones(7, bool), np.ones((8, 1), bool), True, [[True], [True, False]]],
)
def test_paused_requires_one_boolean_per_env(env, paused):
    with pytest.raises(ActionError, match="paused must be 8 booleans"):
        env.step(VALID_ACTIONS, paused=paused)


def test_unpaused_slot_is_still_validated(env):
    with pytest.raises(ActionError, match="slot 103"):
        env.step(make_actions_with(4), paused=np.arange(8) != 3)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (make_actions_with(4), "slot 103, agent 0: action 4 is out of range; choose from 0 to 3"),
        (make_actions_with(-1), "action -1 is out of range"),
        (make_actions_with(2**32 + 1), "action 4294967297 is out of range"),
        (make_actions_with(2.9, float), "must be integers, not float64"),
        (VALID_ACTIONS.astype(bool), "must be integers, not bool"),
        (VALID_ACTIONS[:7], r"\(8, 1\), not \(7, 1\)"),
        (VALID_ACTIONS[:, 0], r"\(8, 1\), not \(8,\)"),
        (None, "must be integers"),
        ([[1], [1, 2]], "not an array of integers"),
        ({"mve": VALID_ACTIONS}, r"need the heads \['move'\], not \['mve'\]"),
    ],
)
def test_step_rejects_invalid_actions(env, actions, message):
    with pytest.raises(ActionError, match=message):
        env.step(actions)


@pytest.mark.parametrize(
    "actions",
    [
        VALID_ACTIONS.tolist(),
        VALID_ACTIONS.astype(np.uint8),
        np.ones((8, 2), ">i2")[:, :1],
        {"move": VALID_ACTIONS},
    ],
)
def test_step_accepts_any_integer_array_like(address, actions):
    env, reference = (simyard.make("snake", num_envs=8, address=address) for _ in range(2))
    env.reset(), reference.reset()
    assert compute_digest(env.step(actions)) == compute_digest(reference.step(VALID_ACTIONS))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ({"reward": np.zeros((8, 1))}, r"'reward' must be .* float32 array of shape \[8, 1\]"),
        ({"reward": np.zeros((7, 1), np.float32)}, r"shape \[8, 1\]"),
        ({"reward": np.zeros((8, 2), np.float32)[:, :1]}, "C-ordered"),
        ({"reward": np.frombuffer(bytes(32), np.float32).reshape(8, 1)}, "writable"),
        ({"board": np.zeros(1)}, "names 'board', but the fields are: obs/board"),
    ],
)
def test_step_rejects_invalid_output_buffers(env, out, message):
    with pytest.raises(UsageError, match=message):
        env.step(VALID_ACTIONS, out=out)


def test_restore_rejects_invalid_snapshots(env):
    stepped_env = simyard.make("snake", num_envs=8)
    stepped_env.reset(), stepped_env.step(VALID_ACTIONS)
    valid_snapshot = stepped_env.snapshot()
    small_board_env = simyard.make("snake", num_envs=8, width=5)
    small_board_env.reset()
    for snapshot, message in [
        (valid_snapshot[:-1], "ends too soon"),
        (valid_snapshot[:-1] + bytes([valid_snapshot[-1] ^ 1]), "checksum"),
        (b"", "holds 0 env states, but 8"),
        (valid_snapshot + valid_snapshot, "holds 16 env states, but 8"),
        (small_board_env.snapshot(), "board is 5 x 15, but this env's is 20 x 15"),
        ("text", "is bytes, not str"),
    ]:
        with pytest.raises(SnapshotError, match=message):
            env.restore(snapshot)


@pytest.mark.parametrize("slots", [[8], [-1], [], [0.5], 3, [[0], [0, 1]], [10**30], {0}])
def test_snapshot_rejects_invalid_slots(env, slots):
    with pytest.raises(UsageError, match="slot"):
        env.snapshot(slots)


@pytest.mark.parametrize("method", ["render", "render_final", "draw_final"])
def test_slot_must_be_one_integer_in_range(env, method):
    for slot in (8, -1, None, 0.5, "0", [0], [[0], [0, 1]]):
        with pytest.raises(UsageError, match="slot"):
            getattr(env, method)(slot)


def test_image_width_must_be_integer_in_range(env):
    for width in (0, -5, 10**6, 2.5, None, "64"):
        with pytest.raises(OptionError, match=f"width: .*{width}"):
            env.render(0, width)


@pytest.mark.parametrize("env_id", [None, 3, b"snake", ["snake"], "sn\ud800ke"], ids=ascii)
def test_env_id_must_be_string(address, env_id):
    with pytest.raises(OptionError, match="env_id"):
        simyard.make(env_id, address=address)


def test_batch_exceeding_memory_is_rejected_before_allocation():
    with pytest.raises(simyard.LimitError, match="num_envs = 1,048,576"):
        simyard.make("snake", num_envs=1 << 20, width=256, height=256)


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("snak", {}, "unknown env 'snak'; did you mean 'snake'"),
        ("snake", {"sead": 1}, "unknown option 'sead'; did you mean 'seed'"),
        ("snake", {"veiw": "cells"}, "did you mean 'view'"),
        ("snake", {"view": "pixels"}, "view: must be 'planes' or 'cells', not 'pixels'"),
        ("snake", {"width": 2.9}, "width: must be a valid integer, not 2.9"),
        ("snake", {"width": 10**6}, "width: must be less than or equal to 256"),
        ("snake", {"food_reward": float("nan")}, "food_reward: must be a finite number"),
        ("snake", {"num_envs": 0}, "num_envs: must be greater than or equal to 1"),
        ("snake", {"wait": "long"}, "wait: must be a valid number"),
        ("snake", {"token": 5}, "token: must be a valid string"),
        ("snake", {"seed": -1}, "seed: must be greater than or equal to 0"),
    ],
)
def test_make_rejects_invalid_env_id_and_options(address, env_id, options, message):
    with pytest.raises(OptionError, match=message):
        simyard.make(env_id, address=address, **options)


def test_options_accept_numpy_scalars(address):
    env = simyard.make("snake", num_envs=np.int64(2), width=np.int32(6), address=address)
    assert env.reset(seed=np.uint8(1)).obs["board"].shape == (2, 1, 6, 17, 8)


def test_calls_before_reset_and_after_close_raise(address):
    env = simyard.make("snake", num_envs=8, address=address)
    for call in (lambda: env.step(VALID_ACTIONS), env.sample_actions, env.snapshot, env.render):
        with pytest.raises(UsageError, match=r"call reset\(\) first"):
            call()
    env.close()
    env.close()
    with pytest.raises(UsageError, match="closed"):
        env.reset()
