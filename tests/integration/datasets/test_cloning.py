"""Behavior cloning from recorded datasets."""

import h5py
import numpy as np
import pytest
import torch

from simyard.cli.export import record_dataset
from simyard.envs.local import build_env_spec
from simyard.errors import OptionError
from simyard.policies import parse_policy
from simyard.policies.actor import build_policy_input
from simyard.store import StorePath
from simyard_learner.algorithms.behavior_cloning import BehaviorCloning, SlSettings
from simyard_learner.algorithms.episode_cloning import EpisodeCloning
from simyard_learner.data.episode_dataset import read_episodes
from tests.support.algorithms import build_context
from tests.support.training import run_training


@pytest.fixture
def battle_file(tmp_path):
    record_dataset("scripted/kite", str(tmp_path / "a.h5"), "battle/3m", episodes=6)
    return tmp_path / "a.h5"


def create_algorithm(file, env_id, policy_values, **env_options):
    spec = build_env_spec(env_id, env_options)
    torch.manual_seed(0)
    policy = parse_policy({"width": 32} | policy_values).build(spec)
    settings = SlSettings(file=str(file), gradient_steps=40, minibatch=128)
    return BehaviorCloning(settings, build_context(spec, policy, 1))


@pytest.mark.parametrize("values", [{"kind": "mlp"}, {"kind": "q_network"}], ids=str)
def test_team_loss_falls(battle_file, values):
    algorithm = create_algorithm(battle_file, "battle/3m", values)
    losses = [algorithm.update(None, None)["policy"] for _ in range(3)]
    assert losses[-1] < losses[0] / 2


def test_continuous_policy_learns_demonstrated_function(tmp_path):
    env_id, path = "gymnasium/Pendulum-v1", tmp_path / "a.h5"
    record_dataset("random", str(path), env_id, 8, assignments=["max_steps=20", "workers=0"])
    with h5py.File(path, "r+") as file:
        obs = file["obs/observation"][:]
        file["action/action"][:] = obs[..., 1:2]
    algorithm = create_algorithm(path, env_id, {"kind": "general"})
    for _ in range(3):
        algorithm.update(None, None)
    inputs = build_policy_input(algorithm.policy, {"observation": obs}, {}, np.ones((160, 1), bool))
    actions = algorithm.policy.act(inputs, {}, None).actions["action"][0].detach().numpy()
    assert np.abs(actions - obs[..., 1:2]).mean() < 0.1


def test_recurrent_loss_is_mean_over_decisions_of_whole_episodes(battle_file):
    spec = build_env_spec("battle/3m", {})
    policy = parse_policy({"kind": "q_network", "width": 8}).build(spec)
    episodes = read_episodes(StorePath.from_location(battle_file), spec, policy.obs_keys)
    offsets = episodes.episode_offsets
    longest = int(np.diff(offsets).max())
    cloning = EpisodeCloning(episodes, policy, 600 * longest, torch.device("cpu"))
    minibatch = cloning.sample_minibatch(torch.Generator().manual_seed(0))
    _, first_rows = np.unique(minibatch.indices[:, 0], return_index=True)
    each_once = minibatch._make([minibatch.indices[first_rows], 100 * minibatch.weights[:6]])

    log_probs = []
    for rows in map(slice, offsets[:-1], offsets[1:]):
        inputs = cloning.data.inputs.map(lambda tensor, rows=rows: tensor[0, rows, None])
        actions = {"action": torch.from_numpy(episodes.actions["action"][rows, None])}
        evaluation = policy.evaluate_actions(inputs, policy.create_hidden_state(1), actions)
        log_probs.append(evaluation.log_prob[inputs.alive])
    loss, _ = cloning.compute_loss(cloning.data, each_once)
    torch.testing.assert_close(loss, -torch.cat(log_probs).mean())


@pytest.mark.parametrize(
    ("env_id", "options", "expected_text"),
    [
        ("battle/8m", {}, "recorded on battle/3m"),
        ("battle/3m", {"obs_last_action": True}, "obs/agent.*obs_last_action=False and not True"),
        ("battle/3m", {"obs_agent_state": True}, "no array 'obs/agent_state'"),
    ],
)
def test_dataset_of_other_env_is_refused(battle_file, env_id, options, expected_text):
    critic_keys = ["agent_state"] if "obs_agent_state" in options else []
    with pytest.raises(OptionError, match=expected_text):
        create_algorithm(
            battle_file, env_id, {"kind": "general", "critic_obs_keys": critic_keys}, **options
        )


@pytest.mark.parametrize(
    ("name", "value"), [("obs/agent", np.nan), ("action/action", 0), ("action/action", 9)]
)
def test_invalid_value_is_refused_with_its_row(battle_file, name, value):
    with h5py.File(battle_file, "r+") as file:
        file[name][2] = value
    with pytest.raises(OptionError, match=f"row 2 of the array '{name}'"):
        create_algorithm(battle_file, "battle/3m", {"kind": "mlp"})


def test_run_does_not_resume_with_changed_dataset(battle_file, tmp_path):
    settings = {"file": str(battle_file), "gradient_steps": 1}
    overrides = {"env": "battle/3m", "objective": "sl", "sl": settings}
    run_training(tmp_path / "run", "ippo", stop_after=1, **overrides)
    with h5py.File(battle_file, "r+") as file:
        file["action/action"][0] = 1
    with pytest.raises(OptionError, match="has changed"):
        run_training(tmp_path / "run", "ippo", resume=True)
