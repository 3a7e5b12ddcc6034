"""Small training runs, in the test's own process."""

import threading
from pathlib import Path

from simyard.checkpoints import Checkpoint
from simyard.config.documents import merge_tables
from simyard.metrics import MetricCatalog
from simyard.runs import PROGRESS_KEYS, Run
from simyard.store import StorePath
from simyard_learner.config import run_config
from simyard_learner.training.runner import Runner, ServiceAddresses

STEPS_PER_UPDATE = 16 * 16
SMALL_SETTINGS = {
    "steps": 3 * STEPS_PER_UPDATE,
    "num_envs": 16,
    "rollout_steps": 16,
    "device": "cpu",
    "checkpoints": {"every_seconds": 0, "episodes": 4},
}


def get_small_model_settings(recipe):
    """Return the overrides that make a built-in recipe quick and valid at test size."""
    values = run_config.load_builtin_recipe(recipe).values
    if values.get("policy", {}).get("kind") == "residual":
        return {"policy": {"channels": 4, "width": 8}}
    if "value_decomposition" in values:
        return {"value_decomposition": {"minibatch": 4, "episodes_per_step": 4}}
    return (
        {"ppo": {"window": SMALL_SETTINGS["rollout_steps"]}}
        if "window" in values.get("ppo", {})
        else {}
    )


def run_training(
    output_directory,
    recipe="snake",
    *,
    stop_after=None,
    resume=False,
    addresses=None,
    on_start=None,
    on_update=None,
    **overrides,
) -> Path:
    """Train `recipe` at test size with `overrides`, and return `output_directory`.

    Training stops after update `stop_after`, if set. `on_start` receives the Trainer, and
    `on_update` receives the Runner after each update.
    """
    source = run_config.load_builtin_recipe(recipe)
    objective = overrides.get("objective", source.values.get("objective", "ppo"))
    minibatch_settings = {objective: {"minibatch": 64}}
    overrides = (
        overrides if resume else merge_tables(SMALL_SETTINGS | minibatch_settings, overrides)
    )
    config = run_config.create_run_config(
        StorePath.from_location(output_directory), source, overrides, resume
    )
    stop_event = threading.Event()

    def handle_update():
        if on_update:
            on_update(runner)
        if runner.trainer.update == stop_after:
            stop_event.set()

    with Runner(config, addresses or ServiceAddresses()) as runner:
        if on_start:
            on_start(runner.trainer)
        runner.run(stop_event, handle_update)
    return output_directory


def open_run(directory):
    """Open the run that is stored in `directory`."""
    return Run.open(StorePath.from_location(directory))


def read_last_tensors(directory):
    """Return the bytes of every tensor in the run's last checkpoint, by name."""
    run = open_run(directory)
    tensors = Checkpoint.load(run.get_checkpoint_path(run.list_updates()[-1])).tensors
    return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}


def read_directory_files(directory):
    """Return the bytes of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def list_undefined_metrics(run):
    """Return the keys of the run's history that lack a unit or a definition in its metrics.json."""
    stored = run.read_metric_definitions()
    episode_metrics = {f"episodes/{name}": metric for name, metric in stored.episodes.items()}
    catalog = MetricCatalog(stored.training | episode_metrics)
    keys = set().union(*run.read_history()) - set(PROGRESS_KEYS)
    metrics = {key: catalog.get_metric(key) for key in sorted(keys)}
    return [key for key, metric in metrics.items() if not (metric.unit and metric.definition)]
