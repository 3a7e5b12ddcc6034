"""Tests of the scripted policies, imported PyMARL agents, and the golden episodes."""

import hashlib
import itertools
import os

import numpy as np
import pytest
import torch

import simyard
from simyard.evaluation import EvalConfig, evaluate
from simyard.simulators.battle.options import SCRIPTS
from simyard.targets import load_target
from tests.support.programs import DATA_DIRECTORY

GOLDEN_PATH = DATA_DIRECTORY / "golden" / "battle.txt"


def evaluate_mean(target, name, metric="won", episodes=64):
    """Evaluate `target` on the map `name`, and return the mean of `metric`."""
    player = load_target(str(target), f"battle/{name}", {})
    return evaluate(player, EvalConfig(episodes=episodes)).metrics[metric].mean


@pytest.mark.parametrize("script", SCRIPTS)
@pytest.mark.parametrize("name", ["MMM2", "3s_vs_5z", "terran_5_vs_5", "zerg_10_vs_11"])
def test_every_script_outscores_random_policy(script, name):
    assert evaluate_mean(f"scripted/{script}", name, "score", 16) > evaluate_mean(
        "random", name, "score", 16
    )


def test_focus_fire_and_kiting_outperform_simpler_scripts():
    assert evaluate_mean("scripted/focus-fire", "8m") > evaluate_mean(
        "scripted/attack-closest", "8m"
    )
    assert (
        evaluate_mean("scripted/kite", "3s_vs_4z")
        > evaluate_mean("scripted/attack-weakest", "3s_vs_4z") + 0.5
    )


def make_agent_weights(inputs=30 + 9 + 3, recurrent=True):
    """Return PyMARL weights for 3m that attack the first legal target, or else move east."""
    rnn = torch.nn.GRUCell(4, 4) if recurrent else torch.nn.Linear(4, 4)
    layers = {"fc1": torch.nn.Linear(inputs, 4), "rnn": rnn, "fc2": torch.nn.Linear(4, 9)}
    weights = {name: 0 * value for name, value in torch.nn.ModuleDict(layers).state_dict().items()}
    return weights | {"fc2.bias": torch.tensor([0, 0, 0, 0, 1, 0, 4, 3, 2.0])}


@pytest.mark.parametrize(("inputs", "recurrent"), [(42, True), (33, True), (30, False)])
def test_pymarl_agent_variants_load_and_win(tmp_path, inputs, recurrent):
    path = tmp_path / "agent.th"
    torch.save(make_agent_weights(inputs, recurrent), path)
    assert evaluate_mean(path, "3m") > 0.5


def test_pymarl_agent_uses_hidden_state_last_action_and_agent_id(tmp_path):
    torch.manual_seed(0)
    weights = {name: torch.randn_like(value) for name, value in make_agent_weights().items()}
    path = tmp_path / "agent.th"
    torch.save(weights, path)
    actor = load_target(str(path), "battle/3m", {}).make_actor(1, 0, True)
    cell = torch.nn.GRUCell(4, 4)
    cell.load_state_dict(
        {key[4:]: value for key, value in weights.items() if key.startswith("rnn.")}
    )
    env = simyard.make("battle/3m")
    step, hidden_state, last_actions = env.reset(), torch.zeros(3, 4), torch.zeros(3, 9)
    for _ in range(12):
        inputs = torch.cat([torch.tensor(step.obs["agent"][0]), last_actions, torch.eye(3)], dim=1)
        hidden_state = cell(
            (inputs @ weights["fc1.weight"].T + weights["fc1.bias"]).relu(), hidden_state
        )
        q_values = hidden_state @ weights["fc2.weight"].T + weights["fc2.bias"]
        expected = q_values.masked_fill(~torch.tensor(step.mask[0]), -torch.inf).argmax(dim=1)
        (actions,) = actor.act(step, np.array([0]))
        assert actions[0].tolist() == expected.tolist()
        step, last_actions = env.step(actions), torch.eye(9)[expected]


def test_pymarl_agent_for_other_map_is_rejected_with_both_shapes(tmp_path):
    path = tmp_path / "agent.th"
    torch.save(make_agent_weights(), path)
    message = "has 42 inputs and 9 actions, but battle/8m has 102 inputs .* and 14 actions"
    with pytest.raises(simyard.OptionError, match=message):
        evaluate_mean(path, "8m")


class DirectoryCreatingPickle:
    """An object that creates `directory` when it is unpickled."""

    def __init__(self, directory):
        self.directory = directory

    def __reduce__(self):
        return os.mkdir, (str(self.directory),)


def test_invalid_agent_file_is_rejected_without_executing_code(tmp_path):
    path = tmp_path / "agent.th"
    for content, message in [
        (DirectoryCreatingPickle(tmp_path / "ran"), "holds more than weights"),
        ({"hyper_w_1.weight": torch.zeros(2)}, "is not a PyMARL agent.*hyper_w_1"),
        (torch.zeros(2), "is not a PyMARL agent"),
        (make_agent_weights() | {"fc1.bias": torch.full([4], torch.nan)}, "not finite"),
    ]:
        torch.save(content, path)
        with pytest.raises(simyard.StoreError, match=message):
            evaluate_mean(path, "3m")
    assert not (tmp_path / "ran").exists()


def format_golden_episodes():
    """Return a full trace of one 3m episode, then a summary line of a random episode per map."""
    env = simyard.make("battle/3m", obs_units=True)
    step, lines = env.reset(), [f"rules version {env.spec.version}", "3m: x,y:health of each unit"]
    while not step.ended[0]:
        units = step.obs["units"][0]
        lines.append(" ".join(f"{x:5.2f},{y:5.2f}:{health:<2.0f}" for _, x, y, health, *_ in units))
        step = env.step(step.mask.shape[2] - 1 - step.mask[..., ::-1].argmax(axis=2))
    for env_id in (
        candidate_id for candidate_id in simyard.env_ids() if candidate_id.startswith("battle/")
    ):
        env, digest = simyard.make(env_id, seed=1), hashlib.sha256()
        env.reset()
        for step in (env.step(env.sample_actions()) for _ in itertools.count()):
            digest.update(b"".join(array.tobytes() for array in step.get_arrays()))
            if step.ended[0]:
                break
        metrics = ", ".join(f"{name} {value.item():.4g}" for name, value in step.episodes.items())
        lines.append(f"{env_id}: {metrics}, bytes {digest.hexdigest()[:8]}")
    return "".join(f"{line.rstrip()}\n" for line in lines)


def test_episodes_match_golden_file(vector_path):
    """After an intended change, increment kRulesVersion and run this module to update the file."""
    assert format_golden_episodes() == GOLDEN_PATH.read_text()


if __name__ == "__main__":
    GOLDEN_PATH.write_text(format_golden_episodes())
