"""The VectorEnv contract, tested for every env and transport."""

import functools

import numpy as np
import pytest

import simyard
from simyard import simulators
from tests.support import env_contract
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly

ALL_ENVS = simyard.env_ids()
# Tests of shared code use only each simulator's first and last env.
SOME_ENVS = sorted(
    {
        [env_id for env_id in ALL_ENVS if simulators.parse_env_id(env_id)[0] == name][index]
        for name in simulators.SIMULATORS
        for index in (0, -1)
    }
)
parametrize_all_envs = pytest.mark.parametrize("env_id", ALL_ENVS)


@pytest.fixture(params=SOME_ENVS)
def make(request, address):
    """Return `simyard.make`, bound to each of SOME_ENVS and to each transport."""
    return functools.partial(simyard.make, request.param, address=address)


@parametrize_all_envs
def test_steps_match_spec_and_episode_totals(env_id):
    assert env_contract.check_steps(simyard.make(env_id, num_envs=3, max_steps=400)) >= 3


@parametrize_all_envs
def test_trajectory_is_independent_of_transport_and_threads(env_id, env_server_address, transport):
    make = functools.partial(simyard.make, env_id, num_envs=3, seed=4)
    assert make().spec == make(address=env_server_address).spec
    assert (
        record_trajectory(make(), 150)
        == record_trajectory(make(threads=3), 150)
        == record_trajectory(make(address=env_server_address), 150)
    )


@parametrize_all_envs
def test_restored_snapshot_continues_identically(env_id):
    env, restored_env = simyard.make(env_id, num_envs=2), simyard.make(env_id, num_envs=2, seed=9)
    record_trajectory(env, 25)
    restored_env.restore(env.snapshot())
    for _ in range(150):
        actions = env.sample_actions()
        assert compute_digest(env.step(actions)) == compute_digest(restored_env.step(actions))


@pytest.mark.parametrize("env_id", SOME_ENVS)
def test_trajectory_is_independent_of_simd_level(env_id, vector_path, env_server_address):
    make = functools.partial(simyard.make, env_id, num_envs=5)
    assert record_trajectory(make(), 200) == record_trajectory(
        make(address=env_server_address), 200
    )  # the server's SIMD level is unchanged


def test_paused_slots_do_not_advance(make):
    env_contract.check_pausing(functools.partial(make, threads=2))


def test_seed_determines_trajectory(make):
    env_contract.check_repeatable(lambda: make(num_envs=2, seed=1))
    assert record_trajectory(make(seed=1), 100) != record_trajectory(make(seed=2), 100)


def test_seeded_reset_matches_new_env(make):
    env = make(num_envs=2, seed=1)
    record_trajectory(env, 30)
    digests = [compute_digest(env.reset(seed=7)), *map(compute_digest, step_randomly(env, 60))]
    assert digests == record_trajectory(make(num_envs=2, seed=7), 60)


def test_shards_match_one_batch_with_distinct_trajectories(make):
    def collect_trajectories(env):
        steps = [env.reset(), *step_randomly(env, 40)]
        rows = [array for step in steps for array in step.get_arrays()[: len(env.spec.step_fields)]]
        return [b"".join(array[slot].tobytes() for array in rows) for slot in range(env.num_envs)]

    shards = [
        collect_trajectories(make(num_envs=8, seed=3, first_slot=first_slot))
        for first_slot in (0, 8, 16, 24)
    ]
    expected = collect_trajectories(make(num_envs=32, seed=3))
    assert [trajectory for shard in shards for trajectory in shard] == expected
    assert len(set(expected)) == 32


def test_max_steps_truncates_every_episode(make):
    env = make(num_envs=64, max_steps=3)
    env.reset()
    steps = list(step_randomly(env, 6))
    assert [step.truncated.sum() for step in steps] == [0, 0, 64, 0, 0, 64]
    assert not any(step.terminated.any() for step in steps)
    assert (steps[5].episodes["length"] == 3).all()


def test_final_step_matches_uncapped_env_and_obs_starts_next_episode(make):
    capped, uncapped, reset_twice = (
        make(num_envs=2, max_steps=3),
        make(num_envs=2),
        make(num_envs=2),
    )
    for env in (capped, uncapped, reset_twice):
        env.reset()
    *_, truncated_step = step_randomly(capped, 3)
    *_, uncapped_step = step_randomly(uncapped, 3)
    for name in ("obs", "mask", "alive", "active"):
        np.testing.assert_equal(
            getattr(truncated_step, f"final_{name}"), getattr(uncapped_step, name)
        )
    np.testing.assert_equal(truncated_step.obs, reset_twice.reset().obs)


def test_returned_arrays_are_never_modified(make):
    env = make(num_envs=64)
    env.reset()
    retained = [
        (step, compute_digest(step))
        for index, step in enumerate(step_randomly(env, 20))
        if index % 3
    ]
    env.close()
    assert all(compute_digest(step) == original_digest for step, original_digest in retained)


def test_step_writes_to_output_buffers(make):
    env, reference = make(num_envs=3), make(num_envs=3)
    out = {field.name: np.ones((3, *field.shape), field.dtype) for field in env.spec.step_fields}
    assert compute_digest(env.reset(out=out)) == compute_digest(reference.reset())
    step = env.step(env.sample_actions(), out=out)
    assert compute_digest(step) == compute_digest(reference.step(reference.sample_actions()))
    assert all(
        array is buffer for array, buffer in zip(step.get_arrays(), out.values(), strict=False)
    )


def test_send_then_receive_equals_step(make):
    env, reference = make(num_envs=3), make(num_envs=3)
    env.reset(), reference.reset()
    actions = env.sample_actions()
    env.send(actions)
    with pytest.raises(simyard.UsageError, match="in flight; call receive"):
        env.step(actions)
    assert compute_digest(env.receive()) == compute_digest(reference.step(actions))
    with pytest.raises(simyard.UsageError, match="no step is in flight"):
        env.receive()


def test_partial_restore_leaves_other_slots_unchanged(make):
    env = make(num_envs=3)
    record_trajectory(env, 2)
    first, last = env.snapshot([0]), env.snapshot([2])
    middle = env.snapshot([1])
    step = env.restore(first + last, slots=[2, 0])
    assert env.snapshot() == last + middle + first
    assert not step.reward.any()
    assert not step.ended.any()


def test_restore_applies_seed_and_max_steps(make):
    def restore_and_run(**options):
        env.reset(seed=0)
        restored_digest = compute_digest(env.restore(snapshot, **options))
        return restored_digest, [compute_digest(step) for step in step_randomly(env, 300)]

    env = make(num_envs=2)
    record_trajectory(env, 1)
    snapshot = env.snapshot()
    unseeded, reseeded = restore_and_run(), restore_and_run(seed=5)
    assert (unseeded, reseeded) == (restore_and_run(), restore_and_run(seed=5))
    assert unseeded[0] == reseeded[0]
    assert unseeded[1] != reseeded[1]
    env.restore(snapshot, max_steps=2)
    *_, step = step_randomly(env, 2)
    assert step.truncated.all()
    assert step.episodes["length"].tolist() == [3, 3]


def test_render_reflects_env_state(make):
    env = make()
    env.reset()
    before = env.render(width=200)
    list(step_randomly(env, 2))
    assert (before.dtype, before.shape[1:]) == (np.uint8, (200, 3))
    assert (env.render(width=200) != before).any()


@pytest.mark.parametrize("fault", ["nondeterminism", "nan"])
def test_contract_checks_detect_late_faults(fault):
    def make():
        env, step_indices = simyard.make("snake"), iter(range(env_contract.DEFAULT_STEP_COUNT))
        original_step = env.step

        def step(actions):
            result = original_step(actions)
            if next(step_indices) == 400:
                result.elapsed += np.nan if fault == "nan" else next(noise)
            return result

        env.step = step
        return env

    def check_contract():
        if fault == "nan":
            env_contract.check_steps(make())
        else:
            env_contract.check_repeatable(make)

    noise = iter((1, 2))
    with pytest.raises(AssertionError, match=r"not finite|two trajectories"):
        check_contract()
