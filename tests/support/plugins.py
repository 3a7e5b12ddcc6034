"""Plug-in files and packages for tests, and a fixture that unloads them."""

import os
import textwrap

import pytest

from simyard import plugins
from simyard.policies import POLICIES
from simyard.registry import ENVS
from simyard_learner.algorithms.base import ALGORITHMS

POLICY_SOURCE = """
import torch
from simyard.policies import POLICIES, Policy, PolicyOutput, PolicySettings
from simyard.policies.action_heads import ActionHeads

@POLICIES.register("linear")
class LinearSettings(PolicySettings):
    def build(self, spec):
        return LinearPolicy(spec)

class LinearPolicy(Policy):
    def __init__(self, spec):
        super().__init__(spec)
        self.obs_keys = (next(iter(spec.obs)),)
        self.layer = torch.nn.Linear(spec.obs[self.obs_keys[0]].bounds[0][0].size, 4)
        self.heads = ActionHeads(4, spec)

    def forward(self, inputs, hidden_state):
        hidden = self.layer(inputs.features[self.obs_keys[0]].flatten(3).float())
        value = hidden[..., 0]
        return PolicyOutput(self.heads(hidden, inputs.masks), value, hidden_state)
"""

TINY_RECIPE = {
    "env": "snake",
    "env_options": {"width": 4, "height": 4},
    "steps": 96,
    "num_envs": 4,
    "rollout_steps": 8,
    "device": "cpu",
    "threads": 1,
    "policy": {"width": 8},
    "checkpoints": {"every_seconds": 0, "episodes": 2},
}


def write_plugin(directory, source=POLICY_SOURCE, name="mine.py"):
    """Write `source` to a file in `directory`, and return its path."""
    path = directory / name
    path.write_text(textwrap.dedent(source))
    return path


def unload_plugin_files():
    """Unload every plug-in file, as if the process had been started without any."""
    for file in plugins.list_loaded_files():
        plugins.unload_file(file.path)
    os.environ.pop(plugins.FILES_VARIABLE, None)


@pytest.fixture
def isolated_registries(monkeypatch):
    """Undo the test's registrations. Each registry loads plug-ins again at its next lookup."""
    for registry in (ENVS, POLICIES, ALGORITHMS):
        monkeypatch.setattr(registry, "_entries", dict(registry))
        monkeypatch.setattr(registry, "_plugins", dict(registry._plugins))
        monkeypatch.setattr(registry, "_failures", {})
        monkeypatch.setattr(registry, "_has_plugins", False)
    plugins.list_entry_points.cache_clear()
    yield
    unload_plugin_files()
    plugins.list_entry_points.cache_clear()
