"""The battle recipes, from training to evaluation."""

import logging

import pytest

from simyard import OptionError
from simyard.errors import TrainingError
from simyard.evaluation import EvalConfig, evaluate, health
from simyard.targets import load_target
from tests.support.programs import run_cli
from tests.support.training import (
    STEPS_PER_UPDATE,
    open_run,
    read_directory_files,
    read_last_tensors,
    run_training,
)

SMALL_POLICY = {"width": 16, "message_width": 8}


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        (
            "bicnet",
            {"env": "battle/MMM", "policy": SMALL_POLICY | {"memory": 8, "sharing": "by_role"}},
        ),
        ("bicnet-paper", {"policy": SMALL_POLICY, "ddpg": {"buffer": 600}}),
    ],
)
def test_two_thread_run_resumes_exactly(tmp_path, recipe, overrides):
    overrides = overrides | {"steps": 4 * STEPS_PER_UPDATE, "threads": 2}
    run_training(tmp_path / "resumed", recipe, stop_after=2, **overrides)
    resumed = run_training(tmp_path / "resumed", recipe, resume=True)
    assert read_last_tensors(resumed) == read_last_tensors(
        run_training(tmp_path / "uninterrupted", recipe, **overrides)
    )


def test_resume_with_different_thread_count_preserves_env_state(tmp_path):
    snapshots = read_last_tensors(run_training(tmp_path, "ippo", stop_after=1))[
        "collector/env_snapshots"
    ]
    checkpoints = []
    run_training(
        tmp_path,
        "ippo",
        resume=True,
        threads=3,
        on_start=lambda trainer: checkpoints.append(trainer.create_checkpoint()),
    )
    assert checkpoints[0].tensors["collector/env_snapshots"].numpy().tobytes() == snapshots
    assert open_run(tmp_path).list_updates()[-1] == 3


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("bicnet", {"objective": "ddpg"}, "ddpg needs a deterministic policy"),
        ("bicnet-paper", {"objective": "ppo"}, "PPO cannot train a deterministic policy"),
        ("bicnet-paper", {"ppo": {"clip": 0.1}}, "ppo: it would have no effect"),
        ("snake", {"policy": {"kind": "bicnet_paper"}}, "aims at units, so it cannot play snake"),
        ("snake", {"policy": {"kind": "bicnet", "sharing": "by_role"}}, "needs the observation"),
        ("mappo", {"policy": {"critic_reads": ["stat"]}}, "critic_reads: .*'state'"),
        ("bicnet", {"policy": {"obs_keys": ["state"]}}, "policy.obs_keys: .*'state'"),
    ],
)
def test_invalid_recipe_is_rejected_before_writing_run(tmp_path, recipe, overrides, message):
    with pytest.raises(OptionError, match=message):
        run_training(tmp_path, recipe, **overrides)
    assert not read_directory_files(tmp_path)


@pytest.mark.parametrize("recipe", ["bicnet", "bicnet-paper"])
def test_non_finite_loss_reports_update_and_keeps_last_checkpoint(tmp_path, recipe):
    def set_weights_to_nan(trainer):
        next(trainer.policy.parameters()).data.mul_(float("nan"))

    run_training(tmp_path, recipe, policy=SMALL_POLICY, stop_after=1)
    with pytest.raises(TrainingError, match="update 2 diverged"):
        run_training(tmp_path, recipe, resume=True, on_start=set_weights_to_nan)
    assert open_run(tmp_path).list_updates() == [1]
    assert evaluate(load_target(str(tmp_path), None, {}), EvalConfig(episodes=2)).episodes == 2


def make_history(returns, variances):
    return [
        {health.RETURN_KEY: mean_return, health.MESSAGE_VARIANCE_KEY: variance}
        for mean_return, variance in zip(returns, variances, strict=True)
    ]


def test_communication_warning_requires_rising_return_and_vanishing_variance():
    rising_returns = range(8)
    vanishing_variances = [0.1] * 6 + [1e-5] * 2
    warnings = health.find_warnings(make_history(rising_returns, vanishing_variances))
    assert "communication has died" in warnings[0]
    assert not health.find_warnings(make_history(rising_returns, [0.1] * 8))
    assert not health.find_warnings(make_history([1] * 8, vanishing_variances))
    assert not health.find_warnings(make_history(rising_returns, vanishing_variances)[-3:])


def test_training_records_health_metrics_and_warns_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(health, "find_warnings", lambda rows: ["silence"] * (len(rows) > 1))
    with caplog.at_level(logging.WARNING):
        run_training(tmp_path, "bicnet", policy=SMALL_POLICY, steps=4 * STEPS_PER_UPDATE)
    assert caplog.messages == ["silence"]
    keys = {key for row in open_run(tmp_path).read_history() for key in row}
    assert {*health.COMMUNICATION_KEYS, "episodes/blocked", "policy/relay_change_in_calm"} <= keys


def test_messages_option_requires_communicating_policy(trained_run_directory):
    with pytest.raises(OptionError, match="messages is for a policy of kind bicnet; this one is"):
        load_target(str(trained_run_directory), None, {"messages": "cut"})


def test_exported_policy_matches_run_metrics(tmp_path, trained_run_directory):
    path = tmp_path / "policy.safetensors"
    run_cli("export", trained_run_directory, path)
    exported_result, run_result = (
        evaluate(load_target(str(target), None, {}), EvalConfig(episodes=4))
        for target in (path, trained_run_directory)
    )
    assert exported_result.metrics == run_result.metrics
    assert (
        path.stat().st_size < len(open_run(trained_run_directory).get_checkpoint_path(3).read()) / 2
    )
