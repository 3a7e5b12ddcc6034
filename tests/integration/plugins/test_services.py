"""Plug-ins and initial weights on the env server, the learner and the evaluator."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

import simyard
from simyard import plugins
from simyard.checkpoints import Checkpoint
from simyard.cli.supervisor import start_all_services
from simyard.errors import OptionError, PluginError, StoreError
from simyard.store import StorePath
from simyard.v1 import learner_pb2
from simyard.wire.served import ServedPolicy
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_learner import train
from tests.support.plugins import POLICY_SOURCE, TINY_RECIPE, write_plugin
from tests.support.programs import ROOT
from tests.support.studies import connect_clients, read_study_config, run_study
from tests.support.training import open_run

EXAMPLE = ROOT / "examples/plugin"
# Every episode has 3 steps, and each pays `reward`.
ENV_SOURCE = """
import gymnasium, numpy as np
from simyard.registry import ENVS

@ENVS.register("countdown")
class Countdown(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 3, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, seed=None, options=None):
        self.count = 3
        return np.float32([3]), {}

    def step(self, action):
        self.count -= 1
        return np.float32([self.count]), self.reward, self.count == 0, False, {}
"""
STUDY = """
recipe = "snake-quick"
metrics = ["return"]
episodes = 4
seeds = [0]
factors.a.b = {}

[train]
steps = 32
num_envs = 4
rollout_steps = 8
checkpoints.episodes = 2
"""


@pytest.fixture(scope="module")
def plugin_store(tmp_path_factory):
    return tmp_path_factory.mktemp("plugin_store")


@pytest.fixture(scope="module")
def plugin_services(tmp_path_factory, plugin_store):
    """Services with the example package installed outside the checkout, and an env's file."""
    directory = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(EXAMPLE, directory / "source")
    options = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
    pip = sys.executable, "-m", "pip", "install", *options, f"--target={directory / 'site'}"
    subprocess.run([*pip, source], check=True)
    shutil.rmtree(source)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PYTHONPATH", str(directory / "site"), prepend=os.pathsep)
        monkeypatch.setenv("SIMYARD_PLUGINS", str(write_plugin(directory, ENV_SOURCE)))
        with start_all_services(str(plugin_store)) as running:
            monkeypatch.undo()
            yield running


def train_on_learner(services, name, settings, resume=False):
    """Train `settings` on the learner to the end, and return the run's status."""
    request = learner_pb2.StartRunRequest(
        run=name, settings_json=json.dumps(settings), resume=resume, queue=True
    )
    with connect_clients(services) as ((learner,), _):
        learner.call(learner.stub.StartRun, request)
        *_, status = learner.stub.WatchRun(learner_pb2.WatchRunRequest(run=name))
    assert status.state == learner_pb2.RUN_STATE_FINISHED, status.error
    return status


def load_last_checkpoint(directory):
    run = open_run(directory)
    return Checkpoint.load(run.get_checkpoint_path(run.list_updates()[-1]))


def test_example_has_under_100_lines():
    paths = [*EXAMPLE.glob("*.toml"), *EXAMPLE.glob("simyard_example/*.py")]
    assert 50 < sum(len(path.read_text().splitlines()) for path in paths) < 100


def test_example_package_and_env_file_run_through_all_services(plugin_services, plugin_store):
    settings = TINY_RECIPE | {"env": "countdown", "env_options": {"reward": 2.5}}
    settings |= {"objective": "quadratic_ppo", "policy": {"kind": "gated", "width": 8}}
    status = train_on_learner(plugin_services, "example", settings)
    assert status.latest["episodes/return"] == 7.5
    assert status.latest["loss/penalty"] > 0
    score = open_run(plugin_store / "example").read_scores()[-1]
    assert score.evaluation.metrics["return"].mean == 7.5

    metadata = load_last_checkpoint(plugin_store / "example").metadata
    names = {role: plugin.name for role, plugin in metadata.plugins.items()}
    assert names == {"env": "mine.py", "policy": "simyard-example", "algorithm": "simyard-example"}
    with pytest.raises(PluginError, match="install the package simyard-example"):
        metadata.require_plugins("snake")


def test_learner_serves_plugin_policy(plugin_services):
    train_on_learner(plugin_services, "served", TINY_RECIPE | {"policy": {"kind": "gated"}})
    with (
        ServedPolicy("served", address=plugin_services.learner.address, num_envs=2) as policy,
        simyard.make("snake", num_envs=2, **policy.spec.options) as env,
    ):
        assert env.step(policy.act(env.reset())).reward.shape[0] == 2


def test_services_load_nothing_that_a_client_or_checkpoint_names(
    plugin_services, plugin_store, isolated_registries
):
    path = write_plugin(plugin_store, name="client.py")
    train(TINY_RECIPE | {"policy": {"kind": "linear"}}, plugin_store / "foreign", plugins=path)
    for settings, expected in (
        ({"policy": {"kind": str(path)}}, "unknown kind"),
        ({"objective": "client:Own"}, "unknown objective"),
        ({"env": "client:Own"}, "unknown env"),
        ({"plugins": [str(path)]}, "unknown key 'plugins'"),
        ({"loggers": ["wandb"]}, "unknown key 'loggers'"),
    ):
        with pytest.raises(OptionError, match=expected):
            train_on_learner(plugin_services, "refused", TINY_RECIPE | settings)
    with pytest.raises(PluginError, match=r"--plugin client\.py"):
        train_on_learner(plugin_services, "foreign", {"steps": 128}, resume=True)
    with (
        connect_clients(plugin_services) as (_, evaluator),
        pytest.raises(PluginError, match=r"--plugin client\.py"),
    ):
        evaluator.submit_job(Request(target="foreign"))


def test_learner_reads_init_from_only_inside_its_store(plugin_services, plugin_store, tmp_path):
    outside = train(TINY_RECIPE, tmp_path / "source")
    (plugin_store / "link").symlink_to(outside.directory)
    for target in (outside.directory, os.path.relpath(outside.checkpoint, plugin_store), "link"):
        with pytest.raises(OptionError, match=r"init_from: .*not a path inside"):
            train_on_learner(plugin_services, "tuned", TINY_RECIPE | {"init_from": target})

    shutil.copytree(outside.directory, plugin_store / "source")
    settings = {"init_from": "source", "seed": 1, "optimiser": {"learning_rate": 1e-30}}
    train_on_learner(plugin_services, "tuned", TINY_RECIPE | settings)
    shutil.rmtree(plugin_store / "source")
    train_on_learner(plugin_services, "tuned", {"steps": 128}, resume=True)
    weights = load_last_checkpoint(plugin_store / "tuned").get_section("policy")
    torch.testing.assert_close(weights, outside.policy.state_dict())


def test_study_run_is_stale_after_its_plugin_or_initial_weights_change(
    plugin_services, plugin_store, tmp_path
):
    source_study = read_study_config(tmp_path, STUDY + 'policy.kind = "gated"')
    source_name = source_study.list_cells()[0].target
    study = read_study_config(
        tmp_path, STUDY + f'policy.kind = "gated"\ninit_from = "{source_name}"'
    )
    for config in (source_study, study):
        assert not run_study(plugin_services, config).errors

    checkpoint = load_last_checkpoint(plugin_store / source_name)
    old_plugins = {"policy": replace(checkpoint.metadata.plugins["policy"], digest="0")}
    metadata = checkpoint.metadata.model_copy(update={"plugins": old_plugins})
    tensors = {**checkpoint.tensors, "policy/value_head.bias": torch.ones(1)}
    Checkpoint(metadata, tensors).save(open_run(plugin_store / source_name).get_checkpoint_path(1))
    with pytest.raises(StoreError, match=r"plug-in .* has changed"):
        run_study(plugin_services, source_study)
    with pytest.raises(StoreError, match=r"init_from .* changed"):
        run_study(plugin_services, study)


def test_edited_plugin_file_invalidates_keyed_job(tmp_path, isolated_registries):
    recipe = TINY_RECIPE | {"policy": {"kind": "linear"}}
    train(recipe, tmp_path / "run", plugins=write_plugin(tmp_path))
    store = StorePath.from_location(tmp_path)
    backend_config = BackendConfig(store, None, None)
    backend_config.local_directory.mkdir()
    database = Database(backend_config)
    database.migrate()
    submitter, request = (
        JobSubmitter(store, JobRepository(database)),
        Request(target="run", key="a"),
    )
    job_ids = [submitter.submit_job(request).id for _ in range(2)]
    plugins.load_plugin(write_plugin(tmp_path, POLICY_SOURCE.replace("[..., 0]", "[..., 1]")))
    job_ids.append(submitter.submit_job(request).id)
    database.engine.dispose()
    assert job_ids == [1, 1, 2]
