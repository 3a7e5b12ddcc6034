"""CUDA graphs, compilation and bfloat16 against eager execution, and the GPU against the CPU."""

from contextlib import ExitStack

import pytest
import torch
from torch.testing import assert_close

import simyard
from simyard.nn.tensor_tree import map_tensors
from simyard_learner.training.trainer import Trainer
from tests.support.algorithms import collect_rollout
from tests.support.execution import (
    RECIPE_VARIANTS,
    assert_similar_training,
    build_small_recipe,
    run_updates,
)

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("variant", RECIPE_VARIANTS)
def test_policy_outputs_and_gradients_match_cpu(variant):
    recipe = build_small_recipe(variant)
    env = simyard.make(recipe.env, num_envs=8, **recipe.env_options)
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")
    policy = recipe.policy.build(env.spec)
    rollout = collect_rollout([env], policy, rollout_steps=8, rollout_count=4)
    arguments = (
        rollout.inputs,
        map_tensors(lambda tensor: tensor[0], rollout.hidden_states),
        rollout.actions,
    )

    def evaluate_on(device):
        policy.to(device)
        evaluation = policy.evaluate_actions(
            *map_tensors(lambda tensor: tensor.to(device), arguments)
        )
        outputs = torch.stack([evaluation.entropy, evaluation.value]) * rollout.inputs.alive.to(
            device
        )
        gradients = torch.autograd.grad(
            outputs.sum(), list(policy.parameters()), materialize_grads=True
        )
        return outputs.cpu(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()

    (expected_outputs, expected_gradient), (outputs, gradient) = map(evaluate_on, ("cpu", "cuda"))
    assert_close(outputs, expected_outputs, atol=5e-3, rtol=5e-3)
    assert (gradient - expected_gradient).norm() < 0.02 * expected_gradient.norm()


@pytest.mark.parametrize("variant", RECIPE_VARIANTS)
def test_cuda_graphs_match_eager(variant):
    expected = run_updates(variant, 3, device="cuda", execution={"cuda_graphs": False})
    assert_similar_training(run_updates(variant, 3, device="cuda"), expected, tolerance=0.01)


@pytest.mark.parametrize("variant", ["mlp-gru", "lanes", "hatt"])
def test_compiled_matches_eager(variant):
    expected = run_updates(variant, 1, device="cuda")
    assert_similar_training(
        run_updates(variant, 1, device="cuda", execution={"compile": True}),
        expected,
        tolerance=0.01,
    )


@pytest.mark.parametrize("overlap", [False, True])
def test_default_precision_learns_battle(overlap):
    changes = {
        "num_envs": 512,
        "steps": 150 * 512 * 16,
        "ppo": {"minibatch": 1024},
        "policy": {"bfloat16": None},
    }
    recipe = build_small_recipe(
        "bicnet", env="battle/3m", device="cuda", execution={"overlap": overlap}, **changes
    )
    with ExitStack() as resources:
        trainer = Trainer(recipe, None, resources)
        while trainer.progress < 1:
            _, episodes = trainer.run_update()
    assert episodes["won"].mean() > 0.8
