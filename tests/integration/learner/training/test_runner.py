"""Tests of complete training runs: learning, resuming, checkpoints and rejected settings."""

import itertools
import shutil
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import simyard
from simyard.checkpoints import Checkpoint
from simyard.evaluation import EvalConfig, evaluate
from simyard.targets import load_target
from simyard_learner.training import trainer
from simyard_learner.training.runner import ServiceAddresses
from tests.support.programs import find_free_address
from tests.support.servers import RestartableServer
from tests.support.training import (
    SMALL_SETTINGS,
    STEPS_PER_UPDATE,
    open_run,
    read_directory_files,
    read_last_tensors,
    run_training,
)

RECURRENT_POLICY = {"kind": "mlp", "width": 8, "memory": 8}


@pytest.mark.parametrize("recipe", ["snake", "snake-quick"])
def test_trained_snake_policy_outscores_random(tmp_path, recipe):
    overrides = {"num_envs": 128, "rollout_steps": 32, "ppo": {"minibatch": 512, "gamma": 0.95}}
    env_options = {"width": 8, "height": 8}
    run_training(
        tmp_path,
        recipe,
        steps=300_000,
        env_options=env_options,
        checkpoints={"every_seconds": 60},
        **overrides,
    )
    trained_score, random_score = (
        evaluate(load_target(target, "snake", env_options), EvalConfig()).metrics["score"]
        for target in (str(tmp_path), "random")
    )
    assert random_score.high < 1
    assert trained_score.low > 12


@pytest.mark.parametrize(
    "overrides", [{}, {"policy": RECURRENT_POLICY}], ids=["lanes", "recurrent"]
)
def test_resumed_run_matches_uninterrupted_run(tmp_path, overrides):
    uninterrupted_run = run_training(tmp_path / "whole", steps=4 * STEPS_PER_UPDATE, **overrides)
    resumed_run = run_training(
        tmp_path / "parts", steps=4 * STEPS_PER_UPDATE, stop_after=2, **overrides
    )
    assert read_last_tensors(resumed_run) != read_last_tensors(uninterrupted_run)
    assert read_last_tensors(run_training(resumed_run, resume=True)) == read_last_tensors(
        uninterrupted_run
    )
    assert [row["update"] for row in open_run(resumed_run).read_history()] == [1, 2, 3, 4]


def test_failure_cost_increases_value_loss(tmp_path):
    def train_and_get_value_loss(cost):
        ppo_settings = {"failure_cost": cost, "failure_cost_after": 0, "failure_cost_by": 1}
        return open_run(run_training(tmp_path / str(cost), ppo=ppo_settings)).read_history()[-1][
            "loss/value"
        ]

    assert train_and_get_value_loss(8000) > 100 * train_and_get_value_loss(0)


def test_weights_depend_on_seed_but_not_on_transport(
    tmp_path, trained_run_directory, env_server_address
):
    remote_run = run_training(
        tmp_path / "remote",
        addresses=ServiceAddresses(f"{env_server_address},{env_server_address}"),
    )
    assert read_last_tensors(remote_run) == read_last_tensors(trained_run_directory)
    assert read_last_tensors(run_training(tmp_path / "other", seed=1)) != read_last_tensors(
        trained_run_directory
    )


@pytest.mark.parametrize(("clock", "updates"), [("wall", [1, 2]), ("cpu", [2, 4])])
def test_budget_and_checkpoint_interval_use_same_clock(tmp_path, monkeypatch, clock, updates):
    monkeypatch.setitem(trainer.CLOCKS, "wall", itertools.count(step=60).__next__)
    monkeypatch.setitem(trainer.CLOCKS, "cpu", itertools.count(step=30).__next__)
    monkeypatch.delitem(SMALL_SETTINGS, "steps")
    run = run_training(tmp_path, minutes=2, clock=clock, checkpoints={"every_seconds": 60})
    assert open_run(run).list_updates() == updates


def test_env_server_restart_does_not_change_weights(tmp_path, trained_run_directory):
    with ExitStack() as stack:
        env_server = RestartableServer(stack)
        run_training(
            tmp_path,
            addresses=ServiceAddresses(env_server.address),
            on_update=lambda _: (env_server.kill(), env_server.start()),
        )
    assert read_last_tensors(tmp_path) == read_last_tensors(trained_run_directory)


def test_resume_extends_budget_but_rejects_other_changes(tmp_path, trained_run_directory):
    run = shutil.copytree(trained_run_directory, tmp_path / "run")
    with pytest.raises(simyard.OptionError, match=r"cannot change ppo\.clip from 0\.2 to 0\.1"):
        run_training(run, resume=True, ppo={"clip": 0.1})
    assert open_run(run_training(run, resume=True, steps=6 * STEPS_PER_UPDATE)).list_updates() == [
        4,
        5,
        6,
    ]


def test_resume_after_env_version_change_starts_new_episodes(
    tmp_path, trained_run_directory, caplog
):
    run = open_run(shutil.copytree(trained_run_directory, tmp_path / "run"))
    checkpoint = Checkpoint.load(run.get_checkpoint_path(3))
    tensors = {
        name: torch.zeros_like(tensor) if "env_snapshots" in name else tensor
        for name, tensor in checkpoint.tensors.items()
    }
    metadata = checkpoint.metadata.model_copy(update={"env_version": 0})
    replace(checkpoint, metadata=metadata, tensors=tensors).save(run.get_checkpoint_path(3))
    assert (
        open_run(
            run_training(tmp_path / "run", resume=True, steps=4 * STEPS_PER_UPDATE)
        ).list_updates()[-1]
        == 4
    )
    assert "starting fresh episodes" in caplog.text


def test_tensorboard_scalars_match_history(trained_run_directory):
    events = EventAccumulator(str(trained_run_directory / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss/entropy")] == [
        (row["steps"], pytest.approx(row["loss/entropy"]))
        for row in open_run(trained_run_directory).read_history()
    ]
    assert "episodes/score" in events.Tags()["scalars"]


def test_non_finite_loss_stops_run_and_keeps_last_checkpoint(tmp_path):
    def inject_nan_rewards(runner):
        if runner.trainer.update == 2:
            runner.trainer._collector.collect_rollout = make_nan_collector(
                runner.trainer._collector.collect_rollout
            )

    def make_nan_collector(collect):
        rollout, episodes = collect(torch.Generator())
        return lambda generator: (replace(rollout, reward=rollout.reward * torch.nan), episodes)

    with pytest.raises(simyard.TrainingError, match="update 3 diverged"):
        run_training(tmp_path, on_update=inject_nan_rewards)
    assert open_run(tmp_path).list_updates() == [1, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ppo": {"gama": 0.9}}, "ppo: unknown key 'gama'; did you mean 'gamma'"),
        ({"num_envs": "8"}, "num_envs: must be a valid integer, not '8'"),
        ({"env": "snak"}, "unknown env 'snak'"),
        ({"training_options": {"crash": 1}}, "unknown key 'crash'"),
        ({"env_options": {"view": "planes"}}, "needs Snake's board with view = 'cells'"),
        ({"policy": {"kind": "mpl"}}, "policy: unknown kind 'mpl'; did you mean 'mlp'"),
        ({"policy": {"widht": 3}}, "policy: unknown key 'widht'"),
        ({"policy": RECURRENT_POLICY, "ppo": {"window": 5}}, "must divide rollout_steps"),
        ({"checkpoints": {"metric": "scor"}}, "unknown metric 'scor'"),
        ({"device": "cuda:99"}, "device 'cuda:99' is not available"),
        ({"minutes": 1}, "either minutes or steps"),
        ({"num_envs": 10**6, "rollout_steps": 10**5}, "training would take about"),
        (
            {"addresses": ServiceAddresses(env_server=find_free_address())},
            "cannot reach the env server",
        ),
        (
            {"addresses": ServiceAddresses(evaluator=find_free_address())},
            "cannot reach the evaluator",
        ),
    ],
)
def test_invalid_settings_are_rejected_before_any_write(tmp_path, overrides, message):
    with pytest.raises(simyard.SimyardError, match=message):
        run_training(tmp_path / "run", **overrides)
    assert not (tmp_path / "run").exists()


def test_new_run_does_not_overwrite_existing_files(tmp_path, trained_run_directory):
    contents_before = read_directory_files(trained_run_directory)
    with pytest.raises(simyard.StoreError, match="holds a run already"):
        run_training(trained_run_directory)
    (tmp_path / "notes.txt").touch()
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(simyard.StoreError, match="not an empty directory"):
            run_training(path)
    assert read_directory_files(trained_run_directory) == contents_before


def test_run_lock_rejects_second_trainer(tmp_path):
    def start_second_trainer(_):
        with pytest.raises(simyard.StoreError, match="being trained by another process"):
            run_training(tmp_path, resume=True)

    assert open_run(
        run_training(tmp_path, steps=STEPS_PER_UPDATE, on_update=start_second_trainer)
    ).list_updates() == [1]


def test_corrupt_checkpoint_fails_resume_without_modifying_run(tmp_path, trained_run_directory):
    run = shutil.copytree(trained_run_directory, tmp_path / "run")
    last_checkpoint_file = run / "checkpoints" / "000003.safetensors"
    last_checkpoint_file.write_bytes(last_checkpoint_file.read_bytes()[:-10])
    contents_before = read_directory_files(run)
    with pytest.raises(simyard.StoreError, match=r"000003\.safetensors is damaged"):
        run_training(run, resume=True)
    assert read_directory_files(run) == contents_before
    last_checkpoint_file.unlink()
    assert read_last_tensors(run_training(run, resume=True)) == read_last_tensors(
        trained_run_directory
    )
