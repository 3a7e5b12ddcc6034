"""How a target's name resolves, which options it inherits, and how an imported agent samples."""

import shutil

import numpy as np
import pytest
import torch

import simyard
from simyard import simulators
from simyard.envs.local import build_env_spec
from simyard.simulators.inheritance import select_shared_options
from simyard.store import StorePath
from simyard.targets import load_target
from simyard.v1 import policy_pb2
from simyard_learner.service.limits import Limits
from simyard_learner.service.policy_session import PolicySession
from tests.support.training import run_training

SLOT_COUNT = 2000
LOGITS = [5.0, 0, 1, -1, 2, 0.5, 9, 9, 9]  # of 3m's actions. Only 1 to 5 are legal at the start


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["v1.th", "./random", "./scripted/kite", "./pretrained/a"])
def test_directory_is_a_run_whatever_its_name(tmp_path, trained_run_directory, name):
    shutil.copytree(trained_run_directory, name)
    expected_file = tmp_path / name / "checkpoints/000003.safetensors"
    assert load_target(name, None, {}, read_files=True).name == str(expected_file)


@pytest.mark.parametrize("name", ["random", "scripted/bot", "scripted/a", "pretrained/a"])
def test_built_in_name_that_is_also_a_run_is_rejected(trained_run_directory, name):
    shutil.copytree(trained_run_directory, name)
    for target, options in ((name, {}), ("scripted/rusher", {"versus": name})):
        with pytest.raises(simyard.OptionError, match=rf"\./{name}"):
            load_target(target, "moba/1v1", options, read_files=True)


def test_served_policy_with_ambiguous_name_is_rejected(tmp_path, trained_run_directory):
    shutil.copytree(trained_run_directory, "store/pretrained/bicnet-3m")
    load = policy_pb2.Load(target="pretrained/bicnet-3m", num_envs=1)
    with pytest.raises(simyard.OptionError, match=r"\./pretrained/bicnet-3m"):
        PolicySession(load, StorePath.from_location(tmp_path / "store"), Limits())


def test_other_env_id_inherits_all_options_but_the_map():
    options = {"map": {"like": "3m"}, "step_mul": 4}
    run_training(
        "run", "ippo", env="battle/custom", env_options=options, steps=1, policy={"width": 8}
    )
    spec = load_target("run", "battle/3m", {}).spec
    assert (spec.env_id, spec.options["map"], spec.options["step_mul"]) == ("battle/3m", None, 4)
    trained_map = build_env_spec("battle/custom", options).options["map"]
    assert load_target("run", "battle/custom", {}).spec.options["map"] == trained_map


def test_given_instances_drop_inherited_options_of_random_instances():
    options = {"agents": 5, "tasks": 6, "wait_timeout": 3}
    run_training("run", "hatt-capcoal", env_options=options, steps=1)
    for instances, expected in (("dcmrta", [20, 50, 3]), ("random", [5, 6, 3])):
        spec = load_target("run", None, {"instances": instances}).spec
        assert [spec.options[name] for name in options] == expected
    with pytest.raises(simyard.OptionError, match="tasks"):
        load_target("run", None, {"instances": "dcmrta", "tasks": 6})


def test_modes_share_only_their_common_options():
    options = {"max_steps": 9, "advice": True, "hero": "ember", "reward_kill": 1, "opponent": "bot"}
    modes = simulators.get_options_class("moba/1v1"), simulators.get_options_class("moba/5v5")
    assert select_shared_options(options, *modes) == {"max_steps": 9, "advice": True}


@pytest.fixture
def sample_actions():
    """A function from a seed to a PyMARL agent's sampled first actions on 3m."""
    layers = {"fc1": torch.nn.Linear(33, 4), "rnn": torch.nn.GRUCell(4, 4)}
    weights = torch.nn.ModuleDict(layers).state_dict()
    weights |= {"fc2.weight": torch.zeros(9, 4), "fc2.bias": torch.tensor(LOGITS)}
    torch.save(weights, "agent.th")
    target = load_target("agent.th", "battle/3m", {})
    with simyard.make("battle/3m", num_envs=SLOT_COUNT) as env:
        step = env.reset()
    assert (step.mask == [0, 1, 1, 1, 1, 1, 0, 0, 0]).all()
    slots = np.arange(SLOT_COUNT)
    return lambda seed: target.make_actor(SLOT_COUNT, seed, False).act(step, slots)[0]


def test_pymarl_agent_samples_from_softmax_over_legal_actions(sample_actions):
    frequencies = np.bincount(sample_actions(0).ravel(), minlength=9) / (3 * SLOT_COUNT)
    weights = np.exp(LOGITS[1:6])
    assert frequencies[1:6] == pytest.approx(weights / weights.sum(), abs=0.02)
    assert not frequencies[[0, 6, 7, 8]].any()


def test_pymarl_sampling_is_seeded(sample_actions):
    assert np.array_equal(sample_actions(1), sample_actions(1))
    assert not np.array_equal(sample_actions(1), sample_actions(2))
