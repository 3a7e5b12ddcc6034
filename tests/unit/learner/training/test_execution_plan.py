"""The defaults that a run derives from its recipe and the machine."""

import pytest
import torch

from simyard import OptionError
from simyard.envs.local import build_env_spec
from simyard_learner.config.run_config import build_recipe, load_builtin_recipe
from simyard_learner.training import execution_plan
from tests.support.execution import build_small_recipe, run_updates
from tests.support.training import run_training

ACTIVATION_BYTES = 8192


@pytest.fixture
def plan_bicnet(monkeypatch):
    monkeypatch.delenv(execution_plan.COMPILE_VARIABLE)
    monkeypatch.setattr(execution_plan, "count_available_cores", lambda: 16)
    monkeypatch.setattr(execution_plan, "has_compiler", lambda: True)
    monkeypatch.setattr(execution_plan, "supports_bfloat16", lambda device: True)

    def plan_recipe(device="cpu", **overrides):
        recipe = build_recipe(load_builtin_recipe("bicnet"), overrides)
        spec = build_env_spec(recipe.env, recipe.env_options)
        return execution_plan.plan_execution(recipe, spec, torch.device(device), ACTIVATION_BYTES)

    return plan_recipe


def test_default_threads_grow_with_work_up_to_core_count(plan_bicnet):
    plans = [plan_bicnet(num_envs=count, ppo={"minibatch": count}) for count in (8, 512, 65536)]
    assert [plan.shard_count for plan in plans] == [1, 4, 16]
    assert plans[0].thread_count == plans[0].group_count == 1


def test_explicit_thread_count_is_used_exactly(plan_bicnet):
    plan = plan_bicnet(num_envs=8, threads=3)
    assert (plan.thread_count, plan.shard_count, plan.group_count) == (3, 3, 3)


def test_gpu_run_steps_large_batch_on_all_cores(plan_bicnet):
    plan = plan_bicnet("cuda", num_envs=65536)
    assert plan.group_count * plan.env_thread_count == 16


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ({"minutes": 2}, False),
        ({"minutes": 2, "ppo": {"minibatch": 16}}, True),
        ({"minutes": 10}, True),
        ({"steps": 10**5}, False),
        ({"steps": 10**8}, True),
    ],
)
def test_run_is_compiled_only_if_long_or_dominated_by_overhead(plan_bicnet, budget, expected):
    assert plan_bicnet(**budget).use_compiler == expected


def test_variable_disables_only_default_compilation(plan_bicnet, monkeypatch):
    monkeypatch.setenv("SIMYARD_COMPILE", "0")
    assert not plan_bicnet(minutes=10).use_compiler
    assert plan_bicnet(execution={"compile": True}).use_compiler


def test_bfloat16_is_default_only_on_gpu(plan_bicnet):
    assert plan_bicnet("cpu").compute_dtype == torch.float32
    assert plan_bicnet("cuda").compute_dtype == torch.bfloat16
    assert plan_bicnet("cpu", policy={"bfloat16": True}).compute_dtype == torch.bfloat16
    assert plan_bicnet("cuda", policy={"bfloat16": False}).compute_dtype == torch.float32


def test_env_group_count_changes_only_rounding():
    one, three = (run_updates("mlp-gru", 2, execution={"env_groups": count}) for count in (1, 3))
    torch.testing.assert_close(three[0], one[0], atol=1e-4, rtol=1e-3)


def test_overlapped_rollout_lags_by_one_update():
    def get_approximate_kls(overlap):
        changes = {"ppo": {"minibatch": 128}, "execution": {"overlap": overlap}}
        return [losses["loss/kl"] for losses in run_updates("mlp", 3, **changes)[0]]

    # With one gradient step per update, the ratio differs from 1 only if the data is stale.
    assert [kl > 1e-8 for kl in get_approximate_kls(False)] == [False, False, False]
    assert [kl > 1e-8 for kl in get_approximate_kls(True)] == [False, True, True]


def test_overlap_is_refused_for_other_algorithms():
    with pytest.raises(OptionError, match=r"execution\.overlap"):
        build_small_recipe("avi", execution={"overlap": True})


@pytest.mark.parametrize(("steps", "expected_messages"), [(512, 0), (300, 1)])
def test_rounded_step_budget_is_reported(tmp_path, caplog, steps, expected_messages):
    run_training(tmp_path, "snake-quick", steps=steps)
    assert caplog.text.count("is rounded up to 512") == expected_messages
