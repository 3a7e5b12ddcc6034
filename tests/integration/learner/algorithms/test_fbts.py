"""Feedback-based tree search and its baselines, on a small Snake board."""

import threading
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import simyard
from simyard.config.documents import merge_tables
from simyard.evaluation import EvalConfig, evaluate
from simyard.nn.distributions import MASKED_LOGIT
from simyard.nn.tensor_tree import list_tensors
from simyard.store import StorePath
from simyard.targets import load_checkpoint_target
from simyard_learner.algorithms.fbts.algorithm import (
    FbtsSettings,
    SearchTargets,
    compute_greedy_policy,
    compute_improved_policy,
)
from simyard_learner.algorithms.supervised import LabeledInputs
from simyard_learner.collection import collector
from simyard_learner.collection.exploration import IS_PREFIX
from simyard_learner.config import run_config
from simyard_learner.optim.gradient_step import GradientStep
from simyard_learner.training.runner import Runner, ServiceAddresses
from simyard_learner.training.trainer import Trainer
from tests.support.training import read_last_tensors

BASE_RECIPE = {
    "env": "snake",
    "env_options": {"width": 5, "height": 5, "view": "cells", "starvation_timeout": 10},
    "training_options": {"food_reward": 1, "crash_reward": -1},
    "steps": 3 * 256,
    "num_envs": 32,
    "rollout_steps": 8,
    "device": "cpu",
    "policy": {"kind": "window", "radius": 1, "width": 32, "depth": 1},
    "optimiser": {"learning_rate": 0.01},
    "checkpoints": {"every_seconds": 0},
}
SEARCH = {"simulations": 12, "depth": 3, "rollout": 2}
FBTS = {"gamma": 0.9, "max_random_prefix_steps": 2, "roots": 128, "minibatch": 32, "search": SEARCH}
FLAT_SEARCH = {"depth": 1, "rollout": 4, "value": False, "exploration": 1000, "prior_weight": 0}
METHODS = {
    "fbts": {"objective": "fbts", "fbts": FBTS},
    "nr": {
        "objective": "fbts",
        "fbts": merge_tables(FBTS, {"search": {"rollout": 0}, "step_size": 1}),
    },
    "dpi": {"objective": "fbts", "fbts": merge_tables(FBTS, {"search": FLAT_SEARCH})},
    "avi": {"objective": "avi", "avi": {"gamma": 0.9, "temperature": 0.1, "minibatch": 64}},
}
TWIN_POLICY = {"kind": "twin", "actor_widths": [8], "critic_widths": [8]}


@pytest.fixture
def make_trainer():
    with ExitStack() as stack:

        def build_trainer(method, **overrides):
            recipe = run_config.build_recipe(
                run_config.RecipeSource("", "", BASE_RECIPE | METHODS[method]), overrides
            )
            return Trainer(recipe, None, stack)

        yield build_trainer


def train(run_directory, overrides, resume=False, peers=None):
    config = run_config.create_run_config(
        StorePath.from_location(run_directory), None, overrides, resume
    )
    with Runner(config, peers or ServiceAddresses()) as training:
        training.run(threading.Event())
    return read_last_tensors(run_directory)


def evaluate_score(trainer):
    target = load_checkpoint_target("", trainer.create_checkpoint(), None, {})
    return evaluate(target, EvalConfig(episodes=64)).metrics["score"].mean


@pytest.mark.parametrize("method", METHODS)
def test_each_method_improves_snake_score(make_trainer, method):
    trainer = make_trainer(method, steps=25 * 256)
    assert evaluate_score(trainer) < 1
    while trainer.progress < 1:
        trainer.run_update()
    assert evaluate_score(trainer) > 4


@pytest.mark.parametrize(("method", "threads"), [("fbts", 1), ("fbts", 2), ("avi", 1)])
def test_run_resumes_exactly(tmp_path, method, threads):
    recipe = BASE_RECIPE | METHODS[method] | {"threads": threads}
    recipe["optimiser"] = {"schedule": "constant"}
    train(tmp_path / "resumed", recipe | {"steps": 256})
    resumed = train(tmp_path / "resumed", {"steps": 3 * 256}, resume=True)
    assert resumed == train(tmp_path / "uninterrupted", recipe)


@pytest.mark.parametrize("method", ["fbts", "nr", "dpi"])
def test_staged_search_with_native_threads_matches_direct_search(make_trainer, monkeypatch, method):
    expected = make_trainer(method, threads=1)._algorithm.search_roots(70)
    monkeypatch.setattr(collector, "STAGED_DEVICE_TYPES", {"cpu"})
    actual = make_trainer(method, threads=3)._algorithm.search_roots(70)
    assert_close(list_tensors(actual), list_tensors(expected))


@pytest.mark.parametrize("method", ["fbts", "avi"])
def test_gradient_steps_read_data_at_static_addresses(make_trainer, monkeypatch, method):
    addresses = set()

    def record_addresses(gradient_step, data, minibatch):
        tensors = list_tensors(data)
        referenced_tensors.extend(tensors)  # so that no address is reused
        addresses.add((gradient_step, *(tensor.data_ptr() for tensor in tensors)))

    referenced_tensors = []
    monkeypatch.setattr(GradientStep, "minimize_loss", record_addresses)
    trainer = make_trainer(method)
    trainer.run_update()
    first_addresses = set(addresses)
    trainer.run_update()
    assert addresses == first_addresses != set()


def test_remote_envs_match_local_run(tmp_path, services):
    recipe = BASE_RECIPE | METHODS["fbts"]
    remote = ServiceAddresses(services.env_server.address)
    assert train(tmp_path / "remote", recipe, peers=remote) == train(tmp_path / "local", recipe)


def test_random_prefix_is_uniform_and_excluded_from_value_fit(make_trainer):
    policy = TWIN_POLICY | {
        "initial_action_probabilities": [1e-9, 1, 1e-9, 1e-9]
    }  # always to the right
    options = {"width": 64, "height": 64}
    overrides = {"num_envs": 600, "rollout_steps": 6, "fbts": {"max_random_prefix_steps": 3}}
    trainer = make_trainer("fbts", policy=policy, env_options=options, **overrides)
    rollout, _ = trainer._collector.collect_rollout(torch.Generator().manual_seed(0))
    is_prefix = rollout.extras[IS_PREFIX][..., 0]
    moves = rollout.actions["move"][..., 0]
    assert (is_prefix[:-1] >= is_prefix[1:]).all()
    assert is_prefix.sum(0).bincount() / 600 == pytest.approx([0.25] * 4, abs=0.06)
    assert moves[is_prefix].bincount() / is_prefix.sum() == pytest.approx([0.25] * 4, abs=0.06)
    assert (moves[~is_prefix] == 1).all()

    trainer._algorithm.fit_minibatches = lambda gradient_step, data, minibatches: torch.cat(
        [minibatch.indices[minibatch.weights > 0, 0] for minibatch in minibatches]
    )
    indices = trainer._algorithm.fit_value(rollout)
    assert not is_prefix.flatten()[indices].any()
    assert len(indices) / (~is_prefix).sum() == pytest.approx(1 / 3, abs=0.03)


def test_roots_follow_search_unless_other_actions_are_mixed_in(make_trainer):
    def count_initial_states(**fractions):
        """Count the roots that are an episode's first state. Better actions give fewer."""
        options = {"width": 4, "height": 4}
        trainer = make_trainer("fbts", policy=TWIN_POLICY, env_options=options, fbts=fractions)
        targets = trainer._algorithm.search_roots(300)
        assert (targets.visits.sum(1) == 12).all()
        assert len(targets.visits) == 300
        boards = targets.inputs.features["board"][0, 32:, 0]
        return (boards[:, 3, 1:4] == torch.tensor([4, 2, 1])).all(1).sum()

    search_only_count = count_initial_states(random_action_fraction=0, policy_share=0)
    assert count_initial_states(random_action_fraction=1, policy_share=0) > 3 * search_only_count
    assert count_initial_states(random_action_fraction=0, policy_share=1) > 3 * search_only_count


def test_value_fit_updates_only_critic_despite_momentum(make_trainer):
    trainer = make_trainer(
        "fbts", policy=TWIN_POLICY, optimiser={"muon_rate": 0.03, "muon_decay": 0.1}
    )
    trainer.run_update()
    previous_weights = {name: weight.clone() for name, weight in trainer.policy.named_parameters()}
    trainer._algorithm.fit_value(
        trainer._collector.collect_rollout(torch.Generator().manual_seed(0))[0]
    )
    updated_names = {
        name
        for name, weight in trainer.policy.named_parameters()
        if not weight.equal(previous_weights[name])
    }
    assert updated_names == {name for name in previous_weights if name.startswith("critic")}


def test_cosine_loss_is_scale_invariant(make_trainer):
    trainer = make_trainer("fbts", policy=TWIN_POLICY)
    rollout, _ = trainer._collector.collect_rollout(torch.Generator().manual_seed(0))
    (minibatch,) = trainer._algorithm.split_minibatches(torch.arange(200), 256)

    def compute_loss(loss_kind, scale):
        data = LabeledInputs(rollout.inputs, rollout.extras["value"] * scale)
        return trainer._algorithm.compute_value_loss(data, minibatch, loss_kind)[0]

    assert compute_loss("cosine", 50) < 1e-5 < compute_loss("squared", 50)
    assert compute_loss("cosine", -1).item() == pytest.approx(2)


@pytest.mark.parametrize(
    ("index_count", "expected_indices"),
    [(0, []), (3, [[0, 1, 2]]), (7, [[0, 3, 6], [1, 4], [2, 5]])],
)
def test_minibatches_are_padded_with_zero_weights(make_trainer, index_count, expected_indices):
    algorithm = make_trainer("avi", policy=TWIN_POLICY)._algorithm
    minibatches = algorithm.split_minibatches(torch.arange(index_count), 3)
    for (indices, weights), expected in zip(minibatches, expected_indices, strict=True):
        assert indices[: len(expected), 0].tolist() == expected
        padding = [0] * (3 - len(expected))
        assert weights.tolist() == pytest.approx([1 / len(expected)] * len(expected) + padding)


def test_avi_targets_bootstrap_from_final_state_after_truncation(make_trainer):
    options = {"width": 40, "height": 40, "max_steps": 1}
    overrides = {"rollout_steps": 1, "avi": {"reward_scale": 2, "buffer": 128}}
    trainer = make_trainer("avi", policy=TWIN_POLICY, env_options=options, **overrides)
    avi = trainer._algorithm
    rollout, _ = trainer._collector.collect_rollout(torch.Generator().manual_seed(0))
    avi.update(rollout, None)
    assert rollout.truncated.all()

    def sum_board_indices(inputs):
        return (inputs.features["board"].flatten(3) > 0).mul(torch.arange(42**2)).sum(-1).float()

    trainer.policy.compute_value = sum_board_indices
    expected = (2 * rollout.reward + 0.9 * sum_board_indices(rollout.truncations.inputs)).flatten()
    index_pairs = torch.arange(64).view(2, 32).T
    assert_close(avi.compute_targets(avi.replay_buffer.columns, index_pairs), expected)


def test_target_policies_match_hand_computed():
    log_probs = torch.tensor([[*np.log([0.25, 0.25, 0.5]), MASKED_LOGIT]] * 2).float()
    visits = torch.tensor([[3, 1, 0, 0], [1, 2, 0, 0]])
    targets = SearchTargets(log_probs, visits, torch.tensor([[-3.0, -1, 0, 0], [-2, -2, 0, 0]]))
    assert compute_greedy_policy(targets).tolist() == [[0, 1, 0, 0], [0.5, 0.5, 0, 0]]
    # The advantages are -1, 1, 0 and 0, so their root mean square is sqrt(0.5).
    improved_policy = compute_improved_policy(targets, FbtsSettings(step_size=np.log(2) * 0.5**0.5))
    assert_close(improved_policy, torch.tensor([[1 / 9, 4 / 9, 4 / 9, 0], [0.25, 0.25, 0.5, 0]]))


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"fbts": {"search": {"simulations": 10**7}}}, simyard.LimitError, "search.memory_mb"),
        ({"fbts": {"random_action_fraction": 0.95}}, simyard.OptionError, "more than 1"),
        ({"fbts": {"logit_decay": 0.1}}, simyard.OptionError, "without a step_size"),
        ({"policy": {"kind": "mlp", "memory": 4}}, simyard.OptionError, "without memory"),
        (
            {"policy": TWIN_POLICY | {"initial_action_probabilities": [1]}},
            simyard.OptionError,
            "snake has 4 actions",
        ),
    ],
)
def test_invalid_recipe_is_rejected_before_writing_run(tmp_path, overrides, error, message):
    recipe = run_config.apply_overrides(BASE_RECIPE | METHODS["fbts"], overrides)
    with pytest.raises(error, match=message):
        train(tmp_path / "run", recipe)
    assert not (tmp_path / "run").exists()
