"""Compiled training equals eager training, resumes exactly, and is optional."""

import pytest
import torch

from simyard import OptionError
from simyard.policies.mlp import MlpPolicy
from simyard_learner.training import execution_plan
from tests.support.execution import RECIPE_VARIANTS, assert_similar_training, run_updates
from tests.support.training import read_last_tensors, run_training

COMPILED = {"compile": True}
QUICK_VARIANT = "mlp-gru"  # it has ragged rows, a custom operator and a hidden state


@pytest.fixture(autouse=True)
def allow_default_compilation(monkeypatch):
    monkeypatch.delenv(execution_plan.COMPILE_VARIABLE)


@pytest.mark.parametrize("variant", RECIPE_VARIANTS)
def test_traced_graph_matches_eager(variant, monkeypatch):
    expected = run_updates(variant, 2)
    monkeypatch.setattr(torch, "compile", lambda graph, **_: graph)
    assert_similar_training(run_updates(variant, 2, execution=COMPILED), expected)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(name, marks=() if name == QUICK_VARIANT else pytest.mark.full)
        for name in RECIPE_VARIANTS
    ],
)
def test_compiled_matches_eager(variant):
    expected = run_updates(variant, 2, threads=2)
    assert_similar_training(run_updates(variant, 2, threads=2, execution=COMPILED), expected)


@pytest.mark.full
def test_compiled_run_resumes_exactly(tmp_path):
    settings = {"threads": 2, "execution": COMPILED}
    run_training(tmp_path / "whole", "ippo", **settings)
    run_training(tmp_path / "resumed", "ippo", stop_after=1, **settings)
    run_training(tmp_path / "resumed", "ippo", resume=True)
    assert read_last_tensors(tmp_path / "resumed") == read_last_tensors(tmp_path / "whole")


@pytest.fixture
def untraceable_policy(monkeypatch):
    original_forward = MlpPolicy.forward

    def branch_on_values(policy, inputs, hidden_state):
        assert inputs.alive.any()
        return original_forward(policy, inputs, hidden_state)

    monkeypatch.setattr(MlpPolicy, "forward", branch_on_values)


@pytest.mark.usefixtures("untraceable_policy")
def test_untraceable_policy_trains_eagerly_by_default(caplog):
    expected = run_updates("mlp", 2, steps=10**9)
    actual = run_updates("mlp", 2, steps=10**9, execution={"compile": None})
    assert actual[1].equal(expected[1])
    assert "cannot be compiled" in caplog.text


@pytest.mark.usefixtures("untraceable_policy")
def test_untraceable_policy_is_refused_if_compilation_is_required():
    with pytest.raises(OptionError, match=r"execution\.compile"):
        run_updates("mlp", 1, execution=COMPILED)


def test_long_run_needs_no_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "missing-compiler")
    assert not execution_plan.has_compiler()
    expected = run_updates("mlp", 1, steps=10**9)
    assert run_updates("mlp", 1, steps=10**9, execution={"compile": None})[1].equal(expected[1])
    with pytest.raises(OptionError, match=r"C\+\+ compiler"):
        run_updates("mlp", 1, execution=COMPILED)
