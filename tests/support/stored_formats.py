"""Writes one file of each stored kind in the current format, for tests/data/formats.

Run `python -m tests.support.stored_formats DIRECTORY` once, when format N is final, and move the
directory to tests/data/formats/N. The files record that path, so choose a neutral one.
"""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from simyard.checkpoints import Checkpoint
from simyard.cli.supervisor import ServiceProcess
from simyard.config.documents import merge_tables
from simyard.envs.local import build_env_spec
from simyard.evaluation import EvalConfig
from simyard.evaluation.replays import Replay
from simyard.policies import parse_policy
from simyard.store import StorePath
from simyard.targets import load_target
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.cli.study_command import connect_services
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_evaluator.service.client import EvaluatorClient
from simyard_evaluator.studies.runner import StudyRunner
from simyard_learner.training.runner import ServiceAddresses
from tests.support.programs import DATA_DIRECTORY
from tests.support.studies import read_study_config
from tests.support.training import open_run, run_training

FORMAT_DIRECTORIES = sorted((DATA_DIRECTORY / "formats").glob("[0-9]*"))

SMALL_BOARD = {"width": 4, "height": 4}
TINY_RUN = {"steps": 16, "num_envs": 4, "rollout_steps": 2, "threads": 1}

# A built-in recipe and its overrides, for each kind of training state that `store/run` lacks.
TRAINING_STATES = {
    "self_play": (
        "ppo-moba",
        {
            "policy": {"kind": "mlp", "width": 2, "memory": 2},
            "ppo": {"window": 2},
            "self_play": {"snapshot_interval": 1},
        },
    ),
    "ddpg": (
        "bicnet-paper",
        {
            "env": "battle/3m",
            "policy": {"width": 2, "message_width": 2},
            "ddpg": {"buffer": 8, "minibatch": 4},
        },
    ),
    "avi": (
        "snake",
        {
            "objective": "avi",
            "env_options": SMALL_BOARD | {"starvation_timeout": 7},
            "policy": {"radius": 1, "width": 1, "collision_loss_weight": 0.5},
            "avi": {"buffer": 8, "epsilon": 0.25},
        },
    ),
    "advantage_rms": (
        "hatt-capcoal",
        {
            "env_options": {"agents": 2, "tasks": 2, "wait_timeout": 3},
            "policy": {"width": 4, "critic_width": 2},
            "ppo": {"spread_over": 10},
        },
    ),
    "sl": (
        "sl",
        {"policy": {"actor_widths": [2], "critic_widths": [2]}, "sl": {"demonstration_count": 8}},
    ),
}

# An env, its options and a policy, chosen so that every optional layer occurs.
_SNAKE = ("snake", {"view": "cells", "body_order": True})
_GATED = ("delivcoal", {"reconfiguration": "learned", "obs_reconfiguration": True})
POLICY_CASES = [
    ("battle/3m", {}, {"kind": "mlp", "memory": 4, "critic_reads": ["agent", "state"]}),
    ("moba/1v1", {}, {"kind": "twin", "actor_widths": [4]}),
    ("battle/3m", {}, {"kind": "bicnet", "memory": 4, "obs_keys": ["agent"]}),
    ("battle/3m", {}, {"kind": "bicnet", "links": "mean", "layers": 2}),
    ("battle/3m", {}, {"kind": "bicnet", "links": "full"}),
    ("battle/3m", {}, {"kind": "bicnet_paper", "initial_attack_bias": 1}),
    (*_GATED, {"kind": "flat", "memory": 4}),
    (*_GATED, {"kind": "hatt", "special": "typed", "memory": 4}),
    ("delivcoal", {}, {"kind": "hatt", "special": "split_head", "critic_reads": ["tasks"]}),
    ("moba/5v5", {}, {"kind": "five"}),
    *(
        (*_SNAKE, {"kind": kind, "collision_loss_weight": 1})
        for kind in ("window", "lanes", "residual")
    ),
]

STUDY = """
recipe = "snake-article"
metrics = ["length"]
episodes = 4
seeds = [0]
factors.start_states.quarter.train.start_states = { failure_fraction = 0.25, pool_size = 4 }

[train]
steps = 8
num_envs = 4
rollout_steps = 2
threads = 1
env_options = { width = 4, height = 4, starvation_timeout = 2 }
policy = { channels = 2, blocks = 0, width = 2, mask_reverse_move = true }
checkpoints.episodes = 1
"""


def get_weight_shapes(env_id, env_options, policy_table):
    """Return the shape of each tensor of a new policy by its checkpoint key, in module order."""
    policy = parse_policy(policy_table).build(build_env_spec(env_id, env_options))
    return {f"policy/{key}": list(tensor.shape) for key, tensor in policy.state_dict().items()}


def write_weight_shapes(directory):
    """Write the tensor keys and shapes of every policy kind, whose weights would be too large."""
    cases = [
        {
            "metadata": {"env": env_id, "env_options": env_options, "policy": policy_table},
            "tensors": get_weight_shapes(env_id, env_options, policy_table),
        }
        for env_id, env_options, policy_table in POLICY_CASES
    ]
    (directory / "weight_shapes.jsonl").write_text(
        "".join(f"{json.dumps(case)}\n" for case in cases)
    )


def write_training_states(directory, scratch_directory):
    """Write the last checkpoint of a two-update run of each of `TRAINING_STATES`."""
    (directory / "training_states").mkdir()
    for name, (recipe, overrides) in TRAINING_STATES.items():
        run = open_run(
            run_training(scratch_directory / name, recipe, **merge_tables(TINY_RUN, overrides))
        )
        output_path = directory / "training_states" / f"{name}.safetensors"
        shutil.copy(run.get_checkpoint_path(2).local, output_path)


def queue_job(store_directory, request):
    """Store a queued job while no evaluator is running, and delete the services' runtime files."""
    store = StorePath.from_location(store_directory)
    database = Database(BackendConfig(store, None, None))
    JobSubmitter(store, JobRepository(database)).submit_job(request)
    database.engine.dispose()
    with closing(sqlite3.connect(store_directory / ".evaluator/jobs.sqlite")) as connection:
        connection.execute("VACUUM")
    for path in store_directory.rglob("*.lock"):
        path.unlink()


def write_run_store(directory):
    """Write a scored run with three finished jobs and a queued one, and export its policy."""
    store_directory = directory / "store"
    overrides = {
        "steps": 512,
        "num_envs": 8,
        "rollout_steps": 32,
        "env_options": SMALL_BOARD,
        "policy": {"kind": "mlp", "width": 8, "memory": 4},
        "ppo": {"minibatch": 128},
        "start_states": {"failure_fraction": 0.25, "opening_fraction": 0, "pool_size": 4}
        | {"snapshot_interval": 1, "min_steps_before_end": 1, "max_steps_before_end": 2},
    }
    request = Request(target="run", trial=EvalConfig(episodes=8))
    with (
        ServiceProcess("evaluator", f"--store={store_directory}") as service,
        EvaluatorClient(service.address) as evaluator,
    ):
        addresses = ServiceAddresses(evaluator=service.address)
        run = open_run(
            run_training(store_directory / "run", "snake", addresses=addresses, **overrides)
        )
        job = evaluator.submit_job(request.model_copy(update={"key": "kept"}))
        list(evaluator.watch_job(job.id))
        total_length = int(evaluator.get_episodes(job.id)[0]["length"].sum())
    queue_job(store_directory, request)
    (directory / "expected.json").write_text(json.dumps({"total_length": total_length}) + "\n")
    checkpoint = Checkpoint.load(run.get_checkpoint_path(run.get_best_update()))
    policy_path = StorePath.from_location(directory / "policy.safetensors")
    checkpoint.extract_policy_checkpoint().save(policy_path)


def write_study_store(directory, scratch_directory):
    """Write the store of a finished `STUDY`, with a queued job that sets an env option."""
    config = read_study_config(scratch_directory, STUDY)
    with connect_services(str(directory / "study"), None, None, 1, 1) as clients:
        StudyRunner(config, *clients).run(lambda _: None)
    request = Request(
        target=config.list_cells()[0].target,
        options={"starvation_timeout": 1},
        trial=EvalConfig(episodes=4),
    )
    queue_job(directory / "study", request)


def main():
    directory = Path(sys.argv[1]).absolute()
    directory.mkdir()  # Fails if it exists: the files of a format are never regenerated.
    replay = Replay.record(load_target("scripted/kite", "battle/3m", {}), EvalConfig())
    replay.save(StorePath.from_location(directory / "replay.json"))
    write_weight_shapes(directory)
    write_run_store(directory)
    with tempfile.TemporaryDirectory() as scratch_directory:
        write_training_states(directory, Path(scratch_directory))
        write_study_store(directory, Path(scratch_directory))


if __name__ == "__main__":
    main()
