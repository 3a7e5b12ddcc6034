"""Tests of forward passes that several policy sessions share."""

import asyncio

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, Counter

import simyard
from simyard.checkpoints import Checkpoint
from simyard.store import StorePath
from simyard.targets import checkpoint_file, load_target
from simyard.v1 import env_pb2, policy_pb2
from simyard.wire import batches
from simyard_learner.service.limits import Limits
from simyard_learner.service.policy_batcher import PolicyBatcher
from simyard_learner.service.policy_session import PolicySession, SessionRequest, answer_requests

TARGETS = [f"pretrained/{name}" for name in ("snake", "bicnet-3m", "hatt-gate", "hatt", "five")]


def create_session(target, env_count=1, store="absent", **fields):
    load = policy_pb2.Load(target=target, num_envs=env_count, plain=True, final_step=True, **fields)
    return PolicySession(load, StorePath.from_location(store), Limits())


def create_env(session):
    spec = session.env_spec
    return simyard.make(spec.env_id, num_envs=session.env_count, **spec.options)


def encode_request(session, step):
    ended_count = int(step.ended.sum())
    codec = batches.create_codec(session.spec_message, session.env_count)
    batch = env_pb2.Batch(data=codec.encode(step.get_arrays(), ended_count), ended=ended_count)
    return SessionRequest(session, policy_pb2.ActRequest(batch=batch))


def assert_equal_hidden_states(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_merged_sessions_sample_what_local_actors_sample(target):
    eval_target, env_counts = load_target(target, None, {}), (1, 3, 2)
    seeds = range(len(env_counts))
    sessions = [create_session(target, env_counts[seed], sample=True, seed=seed) for seed in seeds]
    actors = [eval_target.make_actor(env_counts[seed], seed, False) for seed in seeds]
    envs = list(map(create_env, sessions))
    steps = [envs[seed].reset(seed=seed) for seed in seeds]
    for _ in range(6):
        replies = answer_requests(list(map(encode_request, sessions, steps)))
        for index, actor in enumerate(actors):
            actor.reset_hidden_state(steps[index].ended)
            actions = actor.act(steps[index], np.arange(env_counts[index]))
            assert replies[index] == batches.pack_actions(actions)
            assert_equal_hidden_states(sessions[index].hidden_state, actor.hidden_states.arrays)
            steps[index] = envs[index].step(eval_target.spec.group_by_head(actions))


@pytest.mark.parametrize("target", TARGETS)
def test_corrupted_request_does_not_affect_the_others_in_its_pass(target):
    corrupted, merged, separate = (create_session(target, 2, sample=True) for _ in range(3))
    env, rng = create_env(merged), np.random.default_rng(0)
    for seed in range(12):
        corrupted_step, valid_step = env.reset(seed=seed), env.reset(seed=seed + 100)
        for array in (*corrupted_step.obs.values(), corrupted_step.alive):
            values = [0, 1, 200, *([-200, 3e38] if array.dtype.kind == "f" else [])]
            array[...] = np.where(rng.random(array.shape) < 0.1, rng.choice(values), array)
        requests = [encode_request(merged, valid_step), encode_request(corrupted, corrupted_step)]
        position = seed % 2
        replies = answer_requests(requests[::-1] if position else requests)
        assert isinstance(replies[1 - position], bytes | simyard.OptionError)
        assert [replies[position]] == answer_requests([encode_request(separate, valid_step)])
        assert_equal_hidden_states(merged.hidden_state, separate.hidden_state)


def test_refused_request_changes_neither_hidden_state_nor_noise(monkeypatch):
    refused, reference = (create_session("pretrained/five", sample=True) for _ in range(2))
    step = create_env(refused).reset()
    for session in (refused, reference):
        answer_requests([encode_request(session, step)])
    failing_request = encode_request(refused, step)
    failing_request.request.reset = True
    monkeypatch.setattr(refused.policy, "act", lambda *_: [][0])
    (error,) = answer_requests([failing_request])
    assert isinstance(error, simyard.OptionError)
    assert any(array.any() for array in reference.hidden_state.values())
    assert_equal_hidden_states(refused.hidden_state, reference.hidden_state)
    assert refused.noise.equal(reference.noise)


def test_only_equal_weights_envs_and_sampling_modes_are_merged(tmp_path):
    target, faults = "pretrained/bicnet-3m", '{"message_drop": 0.5}'
    checkpoint = Checkpoint.load(checkpoint_file(target))
    checkpoint.save(StorePath.from_location(tmp_path / "copy"))
    next(iter(checkpoint.get_section("policy").values())).add_(1)
    checkpoint.save(StorePath.from_location(tmp_path / "changed"))
    sessions = [
        create_session(target),
        create_session(target, sample=True),
        create_session(target, options_json='{"step_mul": 4}'),
        create_session(target, options_json=faults),
        create_session(target, options_json=faults),
        create_session("changed", store=tmp_path),
    ]
    assert len({session.merge_key for session in sessions}) == len(sessions)
    assert create_session("copy", 5, tmp_path, seed=9).merge_key == sessions[0].merge_key


@pytest.mark.parametrize(("max_merged_envs", "expected_count"), [(256, 1), (4, 3), (1, 5)])
def test_concurrent_requests_share_passes_up_to_the_row_limit(max_merged_envs, expected_count):
    sessions = [create_session("pretrained/bicnet-3m", 2) for _ in range(5)]
    env, registry = create_env(sessions[0]), CollectorRegistry()
    requests = [encode_request(sessions[seed], env.reset(seed=seed)) for seed in range(5)]
    counter = Counter("passes", "Forward passes.", registry=registry)
    batcher = PolicyBatcher(sessions[0].policy, max_merged_envs, counter)
    for session in sessions:
        batcher.add_session(session)

    async def send_requests():
        return await asyncio.gather(*(batcher.answer_request(*request) for request in requests))

    replies = asyncio.run(send_requests())
    assert registry.get_sample_value("passes_total") == expected_count
    for _, request in requests:
        request.reset = True
    assert replies == [answer_requests([request])[0] for request in requests]


def test_cancelled_request_does_not_block_the_others():
    sessions = [create_session("pretrained/bicnet-3m") for _ in range(2)]
    step = create_env(sessions[0]).reset()
    batcher = PolicyBatcher(sessions[0].policy, 256, Counter("passes", "", registry=None))
    for session in sessions:
        batcher.add_session(session)

    async def send_and_cancel():
        first, second = (
            asyncio.create_task(batcher.answer_request(*encode_request(session, step)))
            for session in sessions
        )
        await asyncio.sleep(0)
        first.cancel()
        return await asyncio.wait_for(second, 60)

    assert isinstance(asyncio.run(send_and_cancel()), bytes)
