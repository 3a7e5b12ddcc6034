"""A study reuses a run or a job only if its inputs are unchanged."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from simyard.checkpoints import Checkpoint
from simyard.config.documents import merge_tables
from simyard.envs.local import build_env_spec
from simyard.errors import StoreError
from simyard.evaluation import EvalConfig, collect_episode_metrics, evaluate
from simyard.runs import CheckpointScore
from simyard.targets import load_target
from simyard_evaluator.studies import runner
from tests.support.studies import connect_clients, get_newest_job_ids, read_study_config, run_study
from tests.support.training import open_run, read_directory_files

STUDY = """
recipe = "snake"
metrics = ["length"]
episodes = 8
seeds = [%d]
factors.a.b = {}

[train]
steps = 8
num_envs = 2
rollout_steps = 4
env_options = { width = 11, height = 5, max_steps = 20 }
checkpoints.episodes = 1
"""
IMITATION = """
objective = "sl"
sl = { file = "%s", gradient_steps = 20, minibatch = 4 }
policy = { kind = "mlp", width = 8 }
optimiser.learning_rate = 0.1
start_states.opening_fraction = 0
"""


@pytest.fixture(autouse=True)
def fast_polling(monkeypatch):
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.02)


def measure_lengths(target):
    return collect_episode_metrics(load_target(str(target), None, {}), EvalConfig(episodes=8))[
        "length"
    ].tolist()


def get_lengths(outcome):
    return outcome.condition_episodes[0].episode_metrics["length"][0].tolist()


def write_demonstrations(path, action):
    fields = build_env_spec("snake", {"width": 11, "height": 5, "view": "cells"}).obs.values()
    feature_count = sum(int(np.prod(field.shape)) for field in fields)
    path.write_text("0," * feature_count + f"{action}\n")


def test_changed_demonstrations_invalidate_stored_run_and_job(tmp_path, services, store):
    demonstrations = store / "study-demonstrations.csv"
    config = read_study_config(tmp_path, STUDY % 11 + IMITATION % demonstrations.name)
    run_directory = store / config.list_cells()[0].target
    write_demonstrations(demonstrations, action=0)
    old_lengths = get_lengths(run_study(services, config))

    write_demonstrations(demonstrations, action=1)
    with pytest.raises(StoreError, match=f"{config.list_cells()[0].target}.*demonstrations"):
        run_study(services, config)
    shutil.move(run_directory.parent, tmp_path / "moved")
    assert get_lengths(run_study(services, config)) == measure_lengths(run_directory) != old_lengths


def test_finished_run_is_reused_until_its_recipe_or_rules_change(tmp_path, services, store):
    config = read_study_config(tmp_path, STUDY % 12)
    lengths = get_lengths(run_study(services, config))
    run_directory = store / config.list_cells()[0].target
    (run_directory / "history.json").unlink()
    files, job_ids = read_directory_files(run_directory), get_newest_job_ids(services)
    assert get_lengths(run_study(services, config)) == lengths
    assert (read_directory_files(run_directory), get_newest_job_ids(services)) == (files, job_ids)

    run = open_run(run_directory)
    checkpoint = Checkpoint.load(run.get_checkpoint_path(1))
    metadata = checkpoint.metadata.model_copy(update={"env_version": 99})
    replace(checkpoint, metadata=metadata).save(run.get_checkpoint_path(1))
    with pytest.raises(StoreError, match="rules have changed from version 99"):
        run_study(services, config)

    checkpoint.save(run.get_checkpoint_path(1))
    run.write_metadata(
        "built-in:snake", merge_tables(run.read_metadata()["recipe"], {"ppo": {"clip": 0.1}})
    )
    with pytest.raises(StoreError, match="the recipe snake has changed"):
        run_study(services, config)


def test_run_path_equals_that_of_the_first_release(tmp_path):
    assert (
        read_study_config(tmp_path, STUDY % 3).list_cells()[0].target
        == "studies/runs/snake-213b6f41ba2a/seed-3"
    )


def test_checkpoints_apply_to_a_run_that_is_a_target(
    tmp_path, services, store, trained_run_directory
):
    run = open_run(shutil.copytree(trained_run_directory, store / "study-target"))
    evaluation = evaluate(load_target("random", "snake", {}), EvalConfig(episodes=1))
    for update in run.list_updates():
        run.write_score(
            CheckpointScore(update=update, steps=0, selection_score=-update, evaluation=evaluation)
        )
    text = 'metrics = ["length"]\nepisodes = 1\nevaluate.max_steps = 5\n'
    text += 'checkpoints = ["best", "last"]\n[factors.player]\n'
    text += f'run.target = "study-target"\nfile.target = "{run.get_checkpoint_path(2)}"'
    assert not run_study(services, read_study_config(tmp_path, text)).errors
    with connect_clients(services) as (_, evaluator):
        targets = [job.request.target for job in reversed(evaluator.list_jobs(3))]
    assert targets == [str(run.get_checkpoint_path(update)) for update in (1, 3, 2)]


@pytest.mark.parametrize(("keep_best", "expected"), [(True, [1, 3]), (False, [3])])
def test_best_checkpoint_is_pruned_without_keep_best(
    tmp_path, trained_run_directory, keep_best, expected
):
    run = open_run(shutil.copytree(trained_run_directory, tmp_path / "run"))
    evaluation = evaluate(load_target("random", "snake", {}), EvalConfig(episodes=1))
    run.delete_scores_after(0)
    run.write_score(CheckpointScore(update=1, steps=0, selection_score=1, evaluation=evaluation))
    run.prune(1, (), keep_best)
    assert run.list_updates() == expected
