"""Self-play with PPO, including the imitation warm start and the win probability loss."""

import functools
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import simyard
from simyard.config.documents import parse_assignments
from simyard.envs.local import build_env_spec
from simyard.evaluation import EvalConfig, collect_episode_metrics
from simyard.policies import parse_policy
from simyard.targets import load_target
from simyard_learner.algorithms.auxiliary_losses import Outcomes, compute_win_targets
from simyard_learner.collection import collector
from simyard_learner.collection.opponent_pool import OpponentPool, SelfPlaySettings
from simyard_learner.collection.self_play import SelfPlayEnv
from simyard_learner.config import run_config
from simyard_learner.training.trainer import Trainer
from tests.support import env_contract
from tests.support.bare_training import run_training
from tests.support.training import STEPS_PER_UPDATE, open_run, read_last_tensors
from tests.support.training import run_training as train_recipe

DUEL_SPEC = build_env_spec("moba/1v1", {"max_steps": 20})


def build_duel_policy():
    return parse_policy({"kind": "mlp", "width": 8, "memory": 4}).build(DUEL_SPEC)


def make_opponent_pool(slot_count=18, policy=None, **settings):
    policy = policy or build_duel_policy()
    return OpponentPool(SelfPlaySettings(**settings), policy, slot_count, seed=0)


def make_self_play_env(pool):
    return SelfPlayEnv(DUEL_SPEC, pool, range(18), functools.partial(simyard.make, "moba/1v1"))


def test_slots_are_split_between_paired_games_and_past_opponents():
    pool = make_opponent_pool()
    env = make_self_play_env(pool)
    two_sided_obs = simyard.make("moba/1v1", num_envs=10, opponent="agent").reset().obs["agent"]
    obs = env.reset().obs["agent"][:, 0]
    np.testing.assert_equal(
        obs, np.concatenate([two_sided_obs[:8].reshape(16, -1), two_sided_obs[8:, 0]])
    )
    assert pool.opponent_ids.tolist() == [-1] * 16 + [0] * 2
    for _ in range(20):
        assert not pool.results
        step = env.step(env.sample_actions())
        env_contract.check_step(env, step)
        assert pool.hidden_states.arrays["gru"][16:].any() != step.ended.all()
    assert pool.results == [(16, 0, False), (17, 0, False)]


def test_self_play_trains_one_policy_for_both_uneven_battle_teams(tmp_path):
    run = str(run_training(tmp_path, env="battle/3s_vs_5z", policy={"width": 16}, self_play={}))
    target = load_target(run, None, {"versus": run, "max_steps": 5})
    assert (target.spec.agents, target.spec.options["shared_layout"]) == (10, True)
    assert collect_episode_metrics(target, EvalConfig(episodes=2))["length"].tolist() == [5, 5]


def test_self_play_rejects_teams_with_different_layouts():
    spec = build_env_spec("battle/5m_vs_6m", {})
    with pytest.raises(simyard.OptionError, match="shared_layout"):
        SelfPlayEnv(
            spec, make_opponent_pool(), range(18), functools.partial(simyard.make, spec.env_id)
        )


def test_defeated_opponent_loses_quality_and_new_one_gets_maximum():
    pool = make_opponent_pool(snapshot_interval=1, pool_size=4)
    pool.update_opponents()
    pool.current_opponent_id = 0
    pool.opponents[0].probability = 0.25
    pool.results += [(0, 0, True), (1, 0, False), (2, 0, True)]
    assert pool.update_opponents()["self_play/won_against_past"] == pytest.approx(2 / 3)
    qualities = [opponent.quality for opponent in pool.opponents.values()]
    assert qualities == pytest.approx([-2 * 0.01 / (2 * 0.25), 0, 0])
    assert pool.compute_probabilities() == pytest.approx(
        np.exp(qualities) / np.exp(qualities).sum()
    )


def test_full_pool_evicts_lowest_quality_and_samples_by_quality():
    pool = make_opponent_pool(snapshot_interval=1, pool_size=3)
    pool.update_opponents()
    pool.update_opponents()
    pool.current_opponent_id = 0
    pool.opponents[1].quality = -30
    pool.opponents[2].quality = -20
    pool.update_opponents()
    assert list(pool.opponents) == [0, 2, 3]
    pool.settings = SelfPlaySettings(snapshot_interval=1000)
    sampled_ids = []
    for _ in range(40):
        pool.update_opponents()
        sampled_ids.append(pool.current_opponent_id)
    assert set(sampled_ids) == {0, 3}


def test_each_slot_uses_the_weights_of_its_opponent():
    policy = build_duel_policy()
    pool = make_opponent_pool(2, policy, snapshot_interval=1, pool_size=3)
    torch.nn.init.zeros_(next(policy.parameters()))
    pool.opponents[0].weights = {
        name: tensor.clone() for name, tensor in policy.state_dict().items()
    }
    pool.load_state_dict(pool.state_dict(), continuous=True)
    pool.opponent_ids[:], assigned_ids = 0, set()
    for update in range(1, 20):
        torch.nn.init.constant_(next(policy.parameters()), update)
        pool.update_opponents()
        pool.opponent_ids[update % 2] = pool.current_opponent_id
        assigned_ids.add(pool.current_opponent_id)
        residents = [pool.resident_policies[i] for i in pool.get_resident_indices(np.arange(2))]
        weights = [next(resident.parameters()).flatten()[0].item() for resident in residents]
        assert weights == pool.opponent_ids.tolist()
    assert len(assigned_ids) > 3


def run_games_against_two_opponents():
    """Return the last observations, and the opponents' hidden states after each step."""
    torch.manual_seed(0)
    policy = build_duel_policy()
    pool = make_opponent_pool(policy=policy, snapshot_interval=1, past_opponent_fraction=1)
    env, hidden_states = make_self_play_env(pool), []
    env.reset()
    policy.load_state_dict(build_duel_policy().state_dict())
    while pool.current_opponent_id == 0:
        pool.update_opponents()
    pool.opponent_ids[::3] = pool.current_opponent_id
    for step_index in range(25):
        step = env.step(env.sample_actions())
        hidden_states.append(pool.hidden_states.arrays["gru"].copy())
        if step_index % 4 == 3:
            pool.update_opponents()
    return step.obs, hidden_states


def test_staged_opponents_match_direct_opponents(monkeypatch):
    expected = run_games_against_two_opponents()
    monkeypatch.setattr(collector, "STAGED_DEVICE_TYPES", {"cpu"})
    assert_close(run_games_against_two_opponents(), expected)


def test_win_targets_match_hand_computed():
    probabilities = torch.tensor([0.2, 0.4, 0.6, 0.8, 0.9]).view(5, 1, 1)
    ended = torch.tensor([False, True, False, False, False]).view(5, 1)
    targets = compute_win_targets(probabilities, Outcomes(ended, ended), gae_lambda=0.5)
    assert_close(targets.flatten(), torch.tensor([0.7, 1, 0.85, 0.9, 0.9]))
    defeat_targets = compute_win_targets(
        probabilities, Outcomes(ended, torch.zeros_like(ended)), gae_lambda=1
    )
    assert defeat_targets[:2].tolist() == [[[0]]] * 2


def test_five_resumes_exactly_with_warm_start_and_opponent_pool(tmp_path):
    settings = {
        "steps": 4 * STEPS_PER_UPDATE,
        "self_play": {"snapshot_interval": 1, "past_opponent_fraction": 0.5},
        "training_options": {"max_steps": 20},
        "ppo": {"teach_until": 0.3},
    }
    uninterrupted_run = train_recipe(tmp_path / "uninterrupted", "five", **settings)
    train_recipe(tmp_path / "resumed", "five", stop_after=3, **settings)
    assert read_last_tensors(
        train_recipe(tmp_path / "resumed", "five", resume=True)
    ) == read_last_tensors(uninterrupted_run)
    history = open_run(uninterrupted_run).read_history()
    assert ["loss/imitation" in row for row in history] == [True, True, False, False]
    assert all("loss/win" in row for row in history)
    assert (history[-1]["self_play/pool"], history[-1]["loss/kl"] > 0) == (5, True)


def test_imitation_in_self_play_learns_duel_from_bot(tmp_path):
    run = run_training(
        tmp_path,
        env="moba/1v1",
        steps=120_000,
        num_envs=64,
        training_options={"advice": True},
        policy={"width": 64, "obs_keys": ["agent"]},
        self_play={},
        ppo={"teacher": "bot", "teach_until": 1, "epochs": 1, "minibatch": 256},
        optimiser={"learning_rate": 0.008, "muon_rate": 0.03},
        checkpoints={"every_seconds": 1000},
    )
    episodes = collect_episode_metrics(
        load_target(str(run), None, {"opponent": "rusher"}), EvalConfig(episodes=50)
    )
    assert episodes["won"].mean() > 0.7


def make_trainer(stack, **overrides):
    overrides |= {"execution": {"compile": False}}
    return Trainer(
        run_config.build_recipe(run_config.load_builtin_recipe("five"), overrides), None, stack
    )


def test_paper_size_model_completes_update():
    small_settings = {
        "num_envs": 2,
        "rollout_steps": 2,
        "threads": 1,
        "ppo": {"window": 2, "minibatch": 4},
    }
    small_settings["ppo"] |= {"teacher": None}
    overrides = {"policy": {"widths": "paper"}, "optimiser": {"muon_rate": None}, "self_play": None}
    with ExitStack() as stack:
        trainer = make_trainer(stack, **small_settings, **overrides)
        core = trainer.policy.lstm
        previous_weight = core.weight_hh_l0.detach().clone()
        trainer.run_update()
    assert (core.input_size, core.hidden_size) == (2048, 2048)
    assert (core.weight_hh_l0 != previous_weight).any()


DUEL_MLP = {
    "env": "moba/1v1",
    "policy": {"kind": "mlp"},
    "ppo": {"teacher": "bot", "win_weight": 0},
}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            {"num_envs": 2**17, "ppo": {"minibatch": 2**21}},
            r"would take about [\d,]{3,}\.\d GB",
        ),
        ({"ppo": {"teacher": "harder"}}, "did you mean 'hard'"),
        ({"training_options": {"advice": False}}, "training_options.advice=true"),
        (DUEL_MLP, "the policy would read the advice"),
        (DUEL_MLP | {"ppo": {}}, "predicts no win probability"),
        ({"objective": "ddpg"}, "self_play needs objective = ppo"),
    ],
)
def test_invalid_recipe_is_rejected_before_training(overrides, message):
    with ExitStack() as stack, pytest.raises(simyard.SimyardError, match=message):
        make_trainer(stack, **overrides)


def test_teacher_on_env_without_advice_names_supported_envs(tmp_path):
    with pytest.raises(simyard.OptionError, match=r"snake .* one of: battle\b.*, moba\b"):
        run_training(tmp_path, env="snake", ppo={"teacher": "attack-closest"})


def test_teacher_errors_give_settings_that_train(tmp_path):
    settings = {"env": "moba/1v1", "ppo": {"teacher": "bot"}}
    for _ in range(2):
        with pytest.raises(simyard.OptionError, match="set ") as raised:
            run_training(tmp_path, **settings)
        settings |= parse_assignments([str(raised.value).partition("set ")[2]])
    assert open_run(run_training(tmp_path, **settings)).list_updates() == [1, 2, 3]


def test_self_play_requires_two_sided_env(tmp_path):
    with pytest.raises(simyard.OptionError, match="snake has only one team"):
        run_training(tmp_path, env="snake", self_play={})
