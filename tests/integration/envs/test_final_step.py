"""The last step of an episode: its masks, each agent's flags, and its frame."""

import pickle

import grpc
import numpy as np
import pytest

import simyard
from simyard.actors.two_team import get_team_step
from simyard.envs.remote import session
from simyard.v1 import env_pb2, env_pb2_grpc
from tests.support.env_contract import step_randomly

STEP_LIMIT = 12  # in battle/3m, an ally that only stops is dead by then


def run_stop_actions(env):
    step = env.reset()
    for _ in range(STEP_LIMIT):
        step = env.step(step.alive.astype(np.int64))
    return step


def test_final_rows_and_agent_flags_include_deaths_at_a_truncation(address):
    expected = run_stop_actions(simyard.make("battle/3m", num_envs=3))
    with simyard.make("battle/3m", num_envs=3, max_steps=STEP_LIMIT, address=address) as env:
        step = run_stop_actions(env)
    assert not expected.alive.all()
    final_step = step.with_final_rows()
    for name in ("obs", "mask", "alive", "active"):
        np.testing.assert_equal(getattr(final_step, name), getattr(expected, name))
    np.testing.assert_equal(step.get_agent_flags(), (~expected.alive, expected.alive))
    assert step.alive.all()  # the next episode's, which with_final_rows did not overwrite


def test_team_step_has_own_final_rows():
    capped, uncapped = (
        simyard.make("moba/5v5", opponent="agent", max_steps=max_steps) for max_steps in (3, None)
    )
    steps, team_spec = [], simyard.make("moba/5v5").spec
    for env in (capped, uncapped):
        env.reset()
        steps.append(get_team_step(list(step_randomly(env, 3))[-1], 1, team_spec))
    np.testing.assert_equal(steps[0].final_mask, steps[1].mask)
    np.testing.assert_equal(steps[0].final_active, steps[1].active)


def test_final_frames_equal_the_frames_of_an_uncapped_env(address):
    uncapped = simyard.make("battle/3m", num_envs=5)
    run_stop_actions(uncapped)
    options = {"num_envs": 5, "threads": 2, "max_steps": STEP_LIMIT, "address": address}
    with simyard.make("battle/3m", **options) as env:
        env.keep_final_frames([0])
        env.keep_final_frames([3, 4])
        with pytest.raises(simyard.UsageError, match="slot 0"):
            env.draw_final(0)
        run_stop_actions(env)
        list(step_randomly(env, 2))
        assert [env.draw_final(slot) for slot in (0, 3, 4)] == [
            uncapped.draw(slot) for slot in (0, 3, 4)
        ]
        np.testing.assert_equal(env.render_final(4, 64), uncapped.render(4, 64))
        with pytest.raises(simyard.UsageError, match="slot 1"):
            env.render_final(1)


def test_copy_inherits_final_frames_and_records_new_ones(address):
    with simyard.make("battle/3m", num_envs=3, max_steps=2, address=address) as env:
        env.keep_final_frames()
        env.reset()
        list(step_randomly(env, 2))
        first_frame = env.draw_final(2)
        with pickle.loads(pickle.dumps(env)) as duplicate:
            list(step_randomly(env, 2))
            assert duplicate.draw_final(2) == first_frame != env.draw_final(2)
            list(step_randomly(duplicate, 2))
            assert duplicate.draw_final(2) == env.draw_final(2)


def test_final_frames_survive_pool_recovery(env_server_address, monkeypatch):
    monkeypatch.setattr(session, "MAX_JOURNAL_COMMANDS", 2)  # snapshot after the first episode
    local = simyard.make("battle/3m", max_steps=4)
    with simyard.make("battle/3m", max_steps=4, address=env_server_address) as remote:
        for env in (local, remote):
            env.keep_final_frames()
            env.reset()
            list(step_randomly(env, 7))
        with grpc.insecure_channel(env_server_address) as channel:
            request = env_pb2.CloseRequest(pool_id=remote._session._connection._pool_id)
            env_pb2_grpc.EnvServiceStub(channel).Close(request)
        np.testing.assert_equal(remote.render_final(0, 64), local.render_final(0, 64))
        for env in (local, remote):
            assert env.step(env.sample_actions()).truncated.all()
        assert remote.draw_final(0) == local.draw_final(0)


@pytest.mark.parametrize("env_id", ["battle/3m", "hosted/speaker"])
def test_final_step_fields_are_omitted_unless_requested(hosted_env_server, env_id):
    with simyard.make(env_id, max_steps=1, address=hosted_env_server.address) as env:
        env.reset()
        actions = env.sample_actions()
        arrays = zip(env.spec.fields, env.step(actions).get_arrays(), strict=True)
    added_prefixes = ("final_mask/", "final_alive", "final_active", "agent_flags/")
    expected = {
        field.name: array.tobytes()
        for field, array in arrays
        if not field.name.startswith(added_prefixes)
    }
    with grpc.insecure_channel(hosted_env_server.address) as channel:
        stub = env_pb2_grpc.EnvServiceStub(channel)
        pool = stub.Open(
            env_pb2.OpenRequest(
                env_id=env_id, options_json='{"max_steps": 1}', num_envs=1, plain=True
            )
        )
        stub.Call(env_pb2.Command(pool_id=pool.pool_id, reset=env_pb2.Reset()))
        step = env_pb2.Step(actions=actions.astype("<i4").tobytes())
        batch = stub.Call(env_pb2.Command(pool_id=pool.pool_id, step=step)).batch
        stub.Close(env_pb2.CloseRequest(pool_id=pool.pool_id))
    assert [field.name for field in pool.spec.fields] == list(expected)
    assert (batch.ended, batch.data) == (1, b"".join(expected.values()))
