"""The logic of the GPU path, run on a CPU: static shapes, staged steps and bfloat16."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

import simyard
from simyard.nn import packing
from simyard.nn.tensor_tree import list_tensors, map_tensors
from simyard_learner.collection import collector
from simyard_learner.execution.executor import Executor
from simyard_learner.optim import adam, muon
from simyard_learner.training import execution_plan
from tests.support.algorithms import collect_rollout
from tests.support.execution import (
    RECIPE_VARIANTS,
    assert_similar_training,
    build_small_recipe,
    run_updates,
)

# These need a tensor's values on the host, or give a result whose shape depends on them.
SYNCHRONIZING_FUNCTIONS = {
    "__bool__", "__float__", "__index__", "__int__", "bincount", "item", "masked_select", "nonzero",
    "numpy", "tensor", "tolist", "unique",
}  # fmt: skip


class RejectSynchronization(TorchFunctionMode):
    """Fails at any call that a CUDA graph could not capture."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = getattr(function, "__name__", "")
        assert name not in SYNCHRONIZING_FUNCTIONS, f"{name} cannot be captured"
        if name in ("__getitem__", "__setitem__"):
            indices = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:2]
            assert not any(isinstance(index, list) for index in indices), "a list is uploaded"
            assert all(getattr(index, "dtype", None) != torch.bool for index in indices)
        return function(*arguments, **keywords or {})


class RejectHostTensors(TorchFunctionMode):
    """Fails at any call on a CPU tensor, which a GPU would have to upload."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        assert not any(tensor.is_cpu for tensor in list_tensors((arguments, keywords))), function
        return function(*arguments, **keywords or {})


def capture_function(executor, function, stream=None):
    def run_checked(*arguments):
        with RejectSynchronization():
            return function(*arguments)

    return run_checked


def use_gpu_logic(monkeypatch):
    monkeypatch.setattr(packing, "PADDED_DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(collector, "STAGED_DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(adam, "NATIVE_DEVICE_TYPES", set())
    monkeypatch.setitem(muon.MAX_BATCHED_SIZES, "cpu", muon.MAX_BATCHED_SIZES["cuda"])
    monkeypatch.setattr(Executor, "capture_function", capture_function)


@pytest.mark.parametrize("variant", RECIPE_VARIANTS)
def test_static_path_never_synchronizes_and_matches_cpu_path(variant, monkeypatch):
    expected = run_updates(variant, 2)
    use_gpu_logic(monkeypatch)
    assert_similar_training(run_updates(variant, 2), expected)


@pytest.mark.parametrize("variant", RECIPE_VARIANTS)
def test_bfloat16_update_is_close_to_float32(variant, monkeypatch):
    changes = {"num_envs": 4, "rollout_steps": 4, "optimiser": {"muon_rate": None}}
    (expected,), _ = run_updates(variant, 1, **changes)
    use_gpu_logic(monkeypatch)
    monkeypatch.setattr(execution_plan, "supports_bfloat16", lambda device: True)
    (losses,), weights = run_updates(variant, 1, policy={"bfloat16": True}, **changes)
    assert weights.dtype == torch.float32
    assert losses != expected
    assert losses == pytest.approx(expected, rel=0.3, abs=0.05)


@pytest.mark.parametrize("variant", RECIPE_VARIANTS)
def test_policy_creates_every_tensor_on_its_own_device(variant, monkeypatch):
    recipe = build_small_recipe(variant)
    env = simyard.make(recipe.env, num_envs=2, **recipe.env_options)
    policy = recipe.policy.build(env.spec)
    rollout = map_tensors(lambda tensor: tensor.to("meta"), collect_rollout([env], policy, 2))
    monkeypatch.setattr(packing, "PADDED_DEVICE_TYPES", {"meta"})
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)  # it rejects "meta"
    hidden_state = policy.to("meta").create_hidden_state(2)
    first_step = rollout.inputs.map(lambda tensor: tensor[:1])
    noise = torch.empty(*first_step.alive.shape, policy.noise_size, device="meta")
    with RejectHostTensors():
        sample = policy.act(first_step, hidden_state, noise)
        evaluation = policy.evaluate_actions(rollout.inputs, hidden_state, rollout.actions)
        (evaluation.log_prob + evaluation.value).sum().backward()
    assert all(tensor.is_meta for tensor in list_tensors(sample))


def test_synchronization_check_rejects_compact_packing(monkeypatch):
    monkeypatch.setattr(Executor, "capture_function", capture_function)
    with pytest.raises(AssertionError, match="nonzero"):
        run_updates("mlp", 1)
