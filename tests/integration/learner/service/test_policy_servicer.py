"""Tests of PolicyService, which serves trained policies."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import torch

import simyard
from simyard.checkpoints import Checkpoint
from simyard.store import StorePath
from simyard.targets import load_target
from simyard.v1 import env_pb2, policy_pb2
from simyard.wire.served import ServedPolicy
from simyard_learner.service.limits import Limits
from simyard_learner.service.policy_session import PolicySession, SessionRequest, answer_requests
from tests.support.programs import install_node_client, read_metric, require_program, wait_until
from tests.support.training import open_run, run_training

ENV_COUNT = 3


@pytest.fixture(scope="module")
def recurrent_target(store, tmp_path_factory):
    """The name of a stored checkpoint whose random weights make its hidden state matter."""
    directory = tmp_path_factory.mktemp("recurrent")
    run = open_run(run_training(directory, "ippo", policy={"width": 16, "memory": 16}, steps=1))
    checkpoint = Checkpoint.load(run.get_checkpoint_path(1))
    generator = torch.Generator().manual_seed(0)
    for name, weight in sorted(checkpoint.get_section("policy").items()):  # loaded in any order
        if name.startswith(("rnn.", "heads.")) and weight.ndim == 2:
            weight.normal_(std=0.5, generator=generator)
    checkpoint.save(StorePath.from_location(store / "recurrent"))
    return "recurrent"


def run_served_episodes(env, act, episode_count):
    """Return the (length, return) pairs of at least `episode_count` episodes."""
    step, finished_episodes = env.reset(seed=1), []
    while len(finished_episodes) < episode_count:
        step = env.step(act(step))
        finished_episodes += zip(step.episodes["length"], step.episodes["return"], strict=True)
    return finished_episodes


def test_hidden_state_is_separate_per_stream_and_episode(services, store, recurrent_target):
    eval_target = load_target(str(store / recurrent_target), None, {})
    address = services.learner.address

    def compare_with_local_actors(seed, env, served, step_count):
        """Compare `served` with local actors that are recreated for each episode.

        After each step, yield how many actions so far differed from those of a stateless actor.
        """
        step = env.reset(seed=seed)
        actors = [eval_target.make_actor(ENV_COUNT, 0, True) for _ in range(ENV_COUNT)]
        stateless_mismatch_count = 0
        for step_index in range(step_count):
            actions = served.act(step, reset=step_index == 0)
            for env_index in range(ENV_COUNT):
                stateless_actor = eval_target.make_actor(ENV_COUNT, 0, True)
                if step.ended[env_index]:
                    actors[env_index] = eval_target.make_actor(ENV_COUNT, 0, True)
                assert (actors[env_index].act(step, [env_index])[0] == actions[env_index]).all()
                stateless_mismatch_count += (
                    stateless_actor.act(step, [env_index])[0] != actions[env_index]
                ).any()
            step = env.step(actions)
            yield stateless_mismatch_count

    with ExitStack() as stack:
        served = [
            ServedPolicy(recurrent_target, address=address, num_envs=ENV_COUNT) for _ in range(2)
        ]
        envs = [
            simyard.make(
                stack.enter_context(policy).spec.env_id, num_envs=ENV_COUNT, **policy.spec.options
            )
            for policy in served
        ]
        # 70 steps reach past the end of every env's first episode.
        for seeds, step_count in (((1, 2), 70), ((3, 4), 10)):
            comparisons = [
                compare_with_local_actors(*arguments, step_count)
                for arguments in zip(seeds, envs, served, strict=True)
            ]
            *_, mismatch_counts = zip(*comparisons, strict=True)
            assert all(mismatch_counts)  # The hidden state affected the actions.


@pytest.mark.parametrize("target", ["trained", "pretrained/bicnet-3m", "pretrained/hatt-gate"])
def test_node_client_forwards_env_batches_to_served_policy(
    services, store, trained_run_directory, target
):
    addresses = services.env_server.address, services.learner.address
    command = [require_program("node"), install_node_client() / "agent.js", *addresses, target, "1"]
    output = subprocess.check_output(command, text=True, timeout=120)

    eval_target = load_target(
        str(trained_run_directory) if target == "trained" else target, None, {}
    )
    actor, spec = eval_target.make_actor(1, 0, True), eval_target.spec
    env = simyard.make(spec.env_id, **spec.options)
    step = env.reset()
    while not step.ended[0]:
        step = env.step(spec.group_by_head(actor.act(step, np.arange(1))))
    assert float(output.rpartition("return ")[2]) == step.episodes["return"][0]


def test_sampled_actions_depend_on_seed(services, trained_run_directory):
    def run_with_seed(seed):
        options = {"address": services.learner.address, "sample": True, "seed": seed}
        with ServedPolicy("trained", **options) as served:
            return run_served_episodes(simyard.make("snake", **served.spec.options), served.act, 2)

    assert run_with_seed(1) == run_with_seed(1) != run_with_seed(2)


def test_invalid_requests_are_rejected_and_stream_stays_open(services, tmp_path):
    address = services.learner.address
    for target, options, message in (
        ("../escape", {}, "not a path inside"),
        (str(tmp_path), {}, "not a path inside"),
        ("absent", {}, "no run or checkpoint"),
        ("scripted/focus", {}, "not a trained policy"),
        ("pretrained/bicnet-3m", {"num_envs": 0}, "num_envs"),
        ("pretrained/bicnet-3m", {"num_envs": 1 << 20}, "max_batch_mb"),
        ("pretrained/fbts", {"search": {}}, "cannot search"),
        ("pretrained/bicnet-3m", {"env_id": "snake"}, "snake"),
    ):
        with pytest.raises(simyard.SimyardError, match=message):
            ServedPolicy(target, address=address, **options)
    with ServedPolicy("pretrained/bicnet-3m", address=address) as served:
        env = simyard.make(served.spec.env_id, **served.spec.options)
        nan_step, fully_masked_step, valid_step = (env.reset(seed=1) for _ in range(3))
        nan_step.obs["agent"][0, 0, 0], fully_masked_step.mask[0, 1] = np.nan, False
        for step, message in ((nan_step, "not finite"), (fully_masked_step, "no legal choice")):
            with pytest.raises(simyard.OptionError, match=message):
                served.act(step)
        with pytest.raises(simyard.OptionError, match="does not fit the spec"):
            served._send_request(policy_pb2.ActRequest(batch=env_pb2.Batch(data=b"short", ended=7)))
        with pytest.raises(simyard.UsageError, match="load a policy"):
            served._send_request(policy_pb2.ActRequest())
        env.step(served.act(valid_step))


def test_max_streams_is_enforced_and_closed_streams_are_released(services):
    def get_stream_count():
        return read_metric(services.learner.metrics_url, "simyard_learner_streams")

    wait_until(lambda: get_stream_count() == 0)
    options = {"target": "pretrained/hatt-capcoal", "address": services.learner.address}
    with ExitStack() as stack:
        for _ in range(Limits().max_streams):
            stack.enter_context(ServedPolicy(**options))
        with pytest.raises(simyard.LimitError, match="max_streams"):
            ServedPolicy(**options)
    wait_until(lambda: get_stream_count() == 0)


def test_concurrent_streams_share_passes_and_get_their_own_actions(services):
    target, client_count, step_count = "pretrained/bicnet-3m", 8, 20
    eval_target = load_target(target, None, {})

    def compare_with_local_actor(seed, served):
        actor = eval_target.make_actor(1, seed, False)
        env = simyard.make(served.spec.env_id, **served.spec.options)
        step = env.reset(seed=seed)
        for _ in range(step_count):
            actor.reset_hidden_state(step.ended)
            (expected_actions,) = actor.act(step, np.arange(1))
            barrier.wait(60)
            assert (served.act(step) == expected_actions).all()
            step = env.step(expected_actions)

    def get_pass_count():
        return read_metric(services.learner.metrics_url, "simyard_learner_forward_passes_total")

    barrier, pass_count_before = threading.Barrier(client_count), get_pass_count()
    options = {"address": services.learner.address, "sample": True}
    with ExitStack() as stack, ThreadPoolExecutor(client_count) as executor:
        seeds = range(client_count)
        streams = [
            stack.enter_context(ServedPolicy(target, seed=seed, **options)) for seed in seeds
        ]
        list(executor.map(compare_with_local_actor, seeds, streams))
    assert step_count <= get_pass_count() - pass_count_before < client_count * step_count


@pytest.mark.parametrize("target", ["trained", "pretrained/bicnet-3m", "pretrained/hatt-gate"])
def test_corrupted_observation_returns_actions_or_option_error(
    store, trained_run_directory, target
):
    load = policy_pb2.Load(target=target, num_envs=2, plain=True)
    session, rng = (
        PolicySession(load, StorePath.from_location(store), Limits()),
        np.random.default_rng(0),
    )
    env = simyard.make(session.env_spec.env_id, num_envs=2, **session.env_spec.options)
    reply_count = 0
    for _ in range(30):
        step = env.reset()
        for array in (*step.obs.values(), step.alive):
            array[...] = np.where(rng.random(array.shape) < 0.1, rng.choice([0, 1, 200]), array)
        batch = env_pb2.Batch(data=session._codec.encode(step.get_arrays(), 0))
        (result,) = answer_requests([SessionRequest(session, policy_pb2.ActRequest(batch=batch))])
        assert isinstance(result, bytes | simyard.OptionError)
        reply_count += isinstance(result, bytes)
    assert reply_count
