"""Trains a recipe in this process. `simyard train` and `simyard_learner.train` share this."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from simyard.cli.progress import display_training_progress
from simyard.config.documents import merge_tables, nest_key
from simyard.errors import OptionError
from simyard.metrics import MetricCatalog
from simyard.plugins import load_plugin
from simyard.policies import Policy
from simyard.runs import EVALUATOR_DIRECTORY, LEARNER_DIRECTORY, Row
from simyard.store import StorePath
from simyard_learner.config import run_config
from simyard_learner.training.plugin_checks import name_plugins_in_errors
from simyard_learner.training.runner import Runner, ServiceAddresses
from simyard_learner.training.tracking.base import validate_tracker_names
from simyard_learner.training.trainer import Trainer

type PathArgument = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainingResult:
    """The state of a run when `train` returns."""

    directory: str
    """The run's directory. It is a target for evaluation and for `init_from`."""
    checkpoint: str
    """The file that the run resolves to: its best checkpoint, or else its last."""
    update: int
    """The number of completed updates."""
    steps: int
    """The number of env steps that were collected."""
    seconds: float
    """The training time, summed over all resumptions."""
    is_finished: bool
    """Whether the whole budget was used."""
    history: list[Row] = field(repr=False)
    """The training curves, as one dict of metrics for each row."""
    policy: Policy = field(repr=False)
    """The torch module with the last weights, on the training device."""


def train(
    recipe: PathArgument | Mapping[str, Any] | None,
    output_directory: PathArgument,
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    address: str | None = None,
    evaluator: str | None = None,
    plugins: Iterable[PathArgument] = (),
    loggers: Iterable[str] = (),
    on_update: Callable[[Row], object] | None = None,
    show_progress: bool = True,
) -> TrainingResult:
    """Train `recipe` into `output_directory`, as `simyard train` does.

    `recipe` is a built-in name, a TOML file or a dict with such a file's content. With `resume`,
    it may be None. `overrides` holds settings, as nested dicts or with dotted keys. `address` lists
    env servers, `evaluator` scores the checkpoints, `plugins` are files to load, and `loggers` may
    hold "wandb" and "mlflow".

    `on_update` receives the newest row of metrics after each update. Raising StopIteration in it
    ends training early. A KeyboardInterrupt, or any other exception of `on_update`, is raised once
    the update has finished and a checkpoint is saved. torch's global settings are restored.
    """
    for path in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
        load_plugin(path)
    tracker_names = validate_tracker_names([loggers] if isinstance(loggers, str) else loggers)
    addresses = ServiceAddresses(address, evaluator, tracker_names=tracker_names)
    config = prepare_run(recipe, output_directory, _nest_overrides(overrides or {}), resume)
    callback_error: BaseException | None = None
    with ExitStack() as stack:
        stack.enter_context(_isolate_torch_settings())
        runner = stack.enter_context(open_runner(config, addresses))
        display = stack.enter_context(display_run_progress(runner)) if show_progress else None
        stop_event = stack.enter_context(stop_on_signals(signal.SIGINT))

        def handle_update() -> None:
            nonlocal callback_error
            if display:
                display()
            try:
                if on_update:
                    on_update(dict(runner.latest_metrics))
            except BaseException as error:
                callback_error = error
                stop_event.set()

        runner.run(stop_event, handle_update)
    if stop_event.is_set() and not isinstance(callback_error, StopIteration):
        raise callback_error or KeyboardInterrupt(f"saved a checkpoint in {config.run.directory}")
    run, trainer = config.run, runner.trainer
    return TrainingResult(
        directory=str(run.directory),
        checkpoint=str(run.get_checkpoint_path(run.get_best_update())),
        update=trainer.update,
        steps=trainer.steps,
        seconds=trainer.seconds,
        is_finished=trainer.progress >= 1,
        history=run.read_history(),
        policy=trainer.policy,
    )


def prepare_run(
    recipe: PathArgument | Mapping[str, Any] | None,
    output_directory: PathArgument,
    overrides: Mapping[str, Any],
    resume: bool,
    is_restartable: bool = False,
) -> run_config.RunConfig:
    """Read the user's recipe and the files that it names, and validate the output directory.

    If `is_restartable`, a run of exactly this recipe in `output_directory` is resumed.
    """
    if not recipe and not resume:
        raise OptionError("name a recipe to train; `simyard recipes` lists the built-in ones")
    if not isinstance(output_directory, str | os.PathLike):
        raise OptionError(f"output_directory must be a path, not {output_directory!r:.80}")
    directory = StorePath.from_location(os.fspath(output_directory))
    source = run_config.load_recipe(recipe) if recipe else None
    overrides = run_config.inline_env_files(None if resume else source, overrides)
    if source and not resume and is_restartable:
        parsed_recipe = run_config.build_recipe(source, overrides)
        config = run_config.resume_or_create_run(directory, parsed_recipe, source.origin)
    else:
        config = run_config.create_run_config(directory, source, overrides, resume)
    if not config.resume:
        config.run.require_not_store(LEARNER_DIRECTORY, EVALUATOR_DIRECTORY)
    return config


@contextmanager
def open_runner(
    config: run_config.RunConfig,
    addresses: ServiceAddresses,
    trainer_class: type[Trainer] = Trainer,
) -> Iterator[Runner]:
    """Yield the runner of `config`. Errors of its setup and of the block name its plug-ins."""
    with name_plugins_in_errors(config.recipe), Runner(config, addresses, trainer_class) as runner:
        yield runner


@contextmanager
def display_run_progress(runner: Runner) -> Iterator[Callable[[], None]]:
    """Yield a function that displays the current progress of `runner` on standard error."""
    trainer = runner.trainer
    catalog = MetricCatalog(trainer.metric_definitions.episodes)
    with display_training_progress(catalog, trainer.recipe.checkpoints.metric) as show_progress:
        yield lambda: show_progress(trainer.progress, runner.latest_metrics)


@contextmanager
def stop_on_signals(*signal_numbers: int) -> Iterator[threading.Event]:
    """Yield an event that the signals set, so that the current update can finish.

    A repeated signal has its usual effect. Only the main thread receives signals, so in any other
    thread this changes no handler.
    """
    stop_event = threading.Event()
    previous_handlers: dict[int, Any] = {}

    def handle_signal(signal_number: int, _: object) -> None:
        stop_event.set()
        signal.signal(signal_number, previous_handlers[signal_number])

    try:
        if threading.current_thread() is threading.main_thread():
            for number in signal_numbers:
                previous_handlers[number] = signal.signal(number, handle_signal)
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def _isolate_torch_settings() -> Iterator[None]:
    """Train with torch's default modes, and then restore the caller's settings and random state."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        yield


def _nest_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Expand the dotted keys of `overrides`, and convert its paths to strings."""
    if not isinstance(overrides, Mapping):
        raise OptionError(f"overrides must be a dict of settings, not {overrides!r:.80}")
    tables: dict[str, Any] = {}
    for key, value in overrides.items():
        plain_value = os.fspath(value) if isinstance(value, os.PathLike) else value
        tables = merge_tables(tables, nest_key(str(key), plain_value))
    return tables
