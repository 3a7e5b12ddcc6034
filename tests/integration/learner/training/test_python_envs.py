"""Training, resuming and evaluating on Python envs, alone and through the services."""

import dataclasses

import pytest

import simyard
from simyard import env_access
from simyard.checkpoints import Checkpoint
from simyard.evaluation import EvalConfig, evaluate
from simyard.store import StorePath
from simyard.targets import load_target
from simyard.v1 import learner_pb2, learner_pb2_grpc
from simyard.wire.client import Client
from simyard.wire.objects import write_object
from simyard_learner.training.runner import ServiceAddresses
from tests.support.env_access import isolate_env_access  # noqa: F401
from tests.support.python_envs import COUNTER_ID
from tests.support.training import SMALL_SETTINGS, open_run, read_last_tensors, run_training

CARTPOLE_ID = "gymnasium/CartPole-v1"


def record_first_observations(observations):
    """Return an `on_start` callback that appends the first rollout's initial observations."""
    return lambda trainer: observations.append(
        trainer._collector._groups[0].inference.get_buffers(-1)["obs/observation"].tobytes()
    )


def test_resumed_run_starts_new_episodes_and_says_so(tmp_path, caplog):
    observations = []
    on_start = record_first_observations(observations)
    run_training(tmp_path, "ppo", env=CARTPOLE_ID, stop_after=1, on_start=on_start)
    run_training(tmp_path, "ppo", resume=True, on_start=on_start)
    assert observations[0] != observations[1]
    assert f"{CARTPOLE_ID} has no snapshots: starting fresh episodes" in caplog.text
    assert open_run(tmp_path).list_updates()[-1] == 3


def test_env_fault_ends_run_with_cause_and_keeps_last_checkpoint(tmp_path):
    options = {"fault": "nan_obs", "fault_step": SMALL_SETTINGS["rollout_steps"] + 3}
    with pytest.raises(simyard.EnvLostError, match=f"{COUNTER_ID} failed: .* not finite"):
        run_training(tmp_path, "ppo", env=COUNTER_ID, env_options=options)
    assert open_run(tmp_path).list_updates()[-1] == 1
    result = evaluate(load_target(str(tmp_path), None, {}), EvalConfig(episodes=3))
    assert (result.metrics["return"].mean, result.metrics["cost_sum"].mean) == (4, 8)


def test_stored_module_is_imported_only_with_consent(tmp_path, trained_run_directory):
    run = open_run(trained_run_directory)
    checkpoint = Checkpoint.load(run.get_checkpoint_path(run.list_updates()[-1]))
    env_id, path = "gymnasium/absent_module:A-v0", tmp_path / "foreign.safetensors"
    metadata = checkpoint.metadata.model_copy(update={"env": env_id, "env_options": {}})
    dataclasses.replace(checkpoint, metadata=metadata).save(StorePath.from_location(path))
    with pytest.raises(simyard.OptionError, match=f"add --allow-env '{env_id}'"):
        load_target(str(path), None, {})
    env_access.allow_env(env_id)
    with pytest.raises(simyard.OptionError, match="No module named 'absent_module'"):
        load_target(str(path), None, {})


def test_hosted_env_trains_as_in_process_and_its_checkpoint_loads_without_server(
    tmp_path, hosted_env_server, monkeypatch
):
    addresses = ServiceAddresses(hosted_env_server.address)
    hosted = run_training(tmp_path / "hosted", "ppo", env="hosted/cartpole", addresses=addresses)
    local = run_training(tmp_path / "local", "ppo", env=CARTPOLE_ID)
    assert read_last_tensors(hosted) == read_last_tensors(local)
    results = [
        evaluate(load_target(str(run), None, {}), EvalConfig(episodes=3)) for run in (hosted, local)
    ]
    assert results[0].metrics == results[1].metrics

    monkeypatch.delenv(env_access.HOSTED_ADDRESS_VARIABLE)
    target = load_target(str(hosted), None, {})
    assert target.spec.heads == {"action": 2}
    with pytest.raises(simyard.OptionError, match="--hosted-address"):
        evaluate(target, EvalConfig(episodes=3))


def test_local_services_train_standard_env_and_refuse_other_modules(services, store):
    def create_request(env_id):
        settings = SMALL_SETTINGS | {"env": env_id, "ppo": {"minibatch": 64}}
        return learner_pb2.StartRunRequest(
            run="python-env", recipe="ppo", settings_json=write_object(settings, "settings")
        )

    with Client(learner_pb2_grpc.LearnerServiceStub, "learner", services.learner.address) as client:
        with pytest.raises(simyard.OptionError, match="operator has not enabled"):
            client.call(client.stub.StartRun, create_request(COUNTER_ID))
        client.call(client.stub.StartRun, create_request(CARTPOLE_ID))
        watch_request = learner_pb2.WatchRunRequest(run="python-env")
        *_, status = client.call_streaming(client.stub.WatchRun, watch_request)
    assert (status.state, status.error) == (learner_pb2.RUN_STATE_FINISHED, "")
    assert open_run(store / "python-env").read_scores()[0].evaluation.env == CARTPOLE_ID
