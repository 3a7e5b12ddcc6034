"""Training and evaluating with plug-ins in this process, and what their faults do to a run."""

import json
import sys

import pytest
from typer.testing import CliRunner

import simyard_learner
from simyard import plugins, targets
from simyard.cli.main import build_app
from simyard.errors import OptionError, PluginError, TrainingError
from tests.support.plugins import POLICY_SOURCE, TINY_RECIPE, unload_plugin_files, write_plugin
from tests.support.training import open_run

pytestmark = pytest.mark.usefixtures("isolated_registries")

LINEAR_RECIPE = TINY_RECIPE | {"policy": {"kind": "linear"}}
# An algorithm that learns nothing. A test replaces FAULT with a statement.
ALGORITHM_SOURCE = """
import torch
from simyard_learner.algorithms.base import ALGORITHMS, Algorithm, AlgorithmSettings

class OwnSettings(AlgorithmSettings):
    fail_at: int = -1

@ALGORITHMS.register("own")
class Own(Algorithm[OwnSettings]):
    def update(self, rollout, state):
        if state.step_count == self.settings.fail_at:
            FAULT
        return {"own": 1.0}
"""


def test_command_trains_and_evaluates_plugin_file(tmp_path):
    option = f"--plugin={write_plugin(tmp_path)}"
    run = str(tmp_path / "run")
    settings = ["policy.kind=linear", "num_envs=4", "rollout_steps=8", "ppo.window=8"]
    arguments = ["train", "snake-quick", "--out", run, "--steps=32", option]
    arguments += [f"--set={setting}" for setting in settings]
    CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    unload_plugin_files()
    arguments = ["eval", run, "--episodes=2", "--set=max_steps=5", "--json", option]
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert json.loads(result.stdout)["episodes"] == 2


def test_checkpoint_names_missing_plugin_and_imports_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    result = simyard_learner.train(LINEAR_RECIPE, "run", plugins=[write_plugin(tmp_path)])
    unload_plugin_files()
    expected = r"policy 'linear' is from the plug-in mine.py.* --plugin mine.py"
    with pytest.raises(PluginError, match=expected):
        targets.load_target(result.checkpoint, None, {})
    with pytest.raises(PluginError, match=expected):
        simyard_learner.train(None, "run", resume=True)
    assert "mine" not in sys.modules
    assert plugins.list_loaded_files() == []


def test_algorithm_plugin_is_needed_to_resume_but_not_to_play(tmp_path):
    path = write_plugin(tmp_path, ALGORITHM_SOURCE)
    result = simyard_learner.train(TINY_RECIPE, tmp_path / "a", {"objective": "own"}, plugins=path)
    unload_plugin_files()
    assert targets.load_target(result.directory, None, {}).spec.env_id == "snake"
    with pytest.raises(PluginError, match=r"algorithm 'own' is from the plug-in mine.py"):
        simyard_learner.train(None, result.directory, resume=True)


def test_policy_that_an_edit_broke_is_not_evaluated(tmp_path):
    result = simyard_learner.train(LINEAR_RECIPE, tmp_path / "run", plugins=write_plugin(tmp_path))
    source = POLICY_SOURCE.replace("heads(hidden,", "heads(hidden * torch.nan,")
    plugins.load_plugin(write_plugin(tmp_path, source))
    with pytest.raises(PluginError, match=r"mine.py: the logits .* NaN"):
        targets.load_target(result.directory, None, {})


def test_resuming_with_edited_plugin_warns(tmp_path, caplog):
    simyard_learner.train(LINEAR_RECIPE, tmp_path / "run", plugins=write_plugin(tmp_path))
    path = write_plugin(tmp_path, POLICY_SOURCE + "# edited")
    simyard_learner.train(None, tmp_path / "run", {"steps": 128}, resume=True, plugins=path)
    assert "mine.py has changed since update 3" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("hidden[..., 0]", "hidden[..., :1]", r"value .* shape \[2, 3, 1\], not \[2, 3, 1, 1\]"),
        ("hidden[..., 0]", "hidden[..., 0].double()", "value must be float32, not torch.float64"),
        ("hidden[..., 0]", "hidden[..., 0] * torch.nan", "value must be finite"),
        ("heads(hidden,", "heads(hidden[:1],", r"logits .* not \[1, 3, 1, 4\]"),
        ("return PolicyOutput(", "return (", "must return a PolicyOutput, not tuple"),
        ("self.heads(hidden, inputs.masks)", "{}", "distributions must be a dict with the keys"),
        ("value, hidden_state)", "value, None)", "hidden state must be a dict"),
        ("self.heads = ", "self.obs_keys = ('bord',); self.heads = ", "observation 'bord'"),
        (".flatten(3)", "", r"RuntimeError: .* \(mine.py, line 19\)"),
        ("return LinearPolicy(spec)", "return torch.nn.Linear(1, 1)", "Policy, not Linear"),
    ],
)
def test_policy_that_breaks_contract_is_named_before_any_output(tmp_path, old, new, expected):
    path = write_plugin(tmp_path, POLICY_SOURCE.replace(old, new))
    with pytest.raises(PluginError, match=f"the plug-in mine.py.*{expected}"):
        simyard_learner.train(LINEAR_RECIPE, tmp_path / "run", plugins=path)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("fault", "error_type", "expected"),
    [
        ("raise KeyError('a')", PluginError, r"mine.py raised KeyError: 'a' \(mine.py, line 12\)"),
        ("return None", PluginError, "the algorithm is from the plug-in mine.py"),
        ("return {'own': torch.nan}", TrainingError, "loss/own is nan.* plug-in mine.py"),
        (
            "next(self.policy.parameters()).data.fill_(torch.nan)",
            TrainingError,
            "not finite.* plug-in mine.py",
        ),
    ],
)
def test_algorithm_fault_is_named_and_keeps_last_checkpoint(tmp_path, fault, error_type, expected):
    path = write_plugin(tmp_path, ALGORITHM_SOURCE.replace("FAULT", fault))
    overrides = {"objective": "own", "own.fail_at": 64}
    with pytest.raises(error_type, match=expected):
        simyard_learner.train(TINY_RECIPE, tmp_path / "run", overrides, plugins=path)
    assert open_run(tmp_path / "run").list_updates() == [1, 2]


@pytest.mark.parametrize(
    ("old", "new", "objective", "expected"),
    [
        ("[OwnSettings]", "", "own", "Own declares no settings class"),
        ('register("own")', 'register("seed")', "seed", "mine.py must rename its algorithm 'seed'"),
    ],
)
def test_unusable_algorithm_affects_only_its_recipes(tmp_path, old, new, objective, expected):
    plugins.load_plugin(write_plugin(tmp_path, ALGORITHM_SOURCE.replace(old, new)))
    with pytest.raises(OptionError, match=expected):
        simyard_learner.train(TINY_RECIPE, tmp_path / "a", {"objective": objective})
    assert simyard_learner.train(TINY_RECIPE, tmp_path / "a", {"seed": 1}).is_finished
