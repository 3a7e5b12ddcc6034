"""Registries, and the stored names that they must keep."""

import pytest

import simyard
from simyard import _native
from simyard.policies import POLICIES
from simyard.registry import Registry
from simyard.simulators import SIMULATORS
from simyard_learner.algorithms.base import ALGORITHMS


def test_names_stored_in_format_1_are_registered():
    policy_kinds = "bicnet bicnet_paper five flat hatt lanes mlp residual twin window"
    assert set(POLICIES) >= set(policy_kinds.split())
    assert set(ALGORITHMS) >= {"avi", "ddpg", "fbts", "ppo", "sl"}
    assert list(SIMULATORS) == sorted(_native.get_simulator_names())


def test_duplicate_name_is_rejected_and_keeps_first_entry():
    registry = Registry("policy", "simyard.v1")
    assert registry.register("mine")(int) is int
    with pytest.raises(simyard.OptionError, match="policy 'mine'"):
        registry.add_entry("mine", float)
    assert dict(registry) == {"mine": int}


@pytest.mark.parametrize(("name", "message"), [("mpl", "did you mean 'mlp'"), ([], "choose from")])
def test_unknown_name_is_option_error(name, message):
    with pytest.raises(simyard.OptionError, match=message):
        POLICIES.get_entry(name)
