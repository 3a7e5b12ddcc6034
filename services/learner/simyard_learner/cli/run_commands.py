"""`simyard runs list`, `start`, `watch` and `stop`: client commands for a running learner."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, SectionedGroup, register_command
from simyard.config.documents import merge_training_settings, read_toml
from simyard.errors import OptionError, TrainingError

if TYPE_CHECKING:
    from simyard.v1.learner_pb2 import RunStatus
    from simyard.v1.learner_pb2_grpc import LearnerServiceStub
    from simyard.wire.client import Client

STOP_TIMEOUT_SECONDS = 600.0  # Covers finishing the current update and saving a checkpoint.

app = typer.Typer(
    cls=SectionedGroup,
    help="Start, list, watch and stop the runs of a learner.",
    no_args_is_help=True,
)

Address = Annotated[
    str, typer.Option(metavar="HOST:PORT", help="The address of the learner (`simyard learner`).")
]
RunName = Annotated[
    str, typer.Argument(metavar="RUN", help="The run's directory, relative to the learner's store.")
]


@register_command(
    app,
    "start",
    Section.CLIENTS,
    [
        "simyard runs start first battle --env 3m --minutes 1 --wait",
        "simyard runs start first --resume --minutes 2",
    ],
)
def start(
    run: RunName,
    recipe: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE",
            help="The recipe: a built-in name or a local TOML file. It is optional with --resume.",
            show_default=False,
        ),
    ] = "",
    env: arguments.RecipeEnv = None,
    minutes: arguments.Minutes = None,
    steps: arguments.Steps = None,
    seed: arguments.TrainingSeed = None,
    init_from: arguments.InitFrom = None,
    assignments: arguments.RecipeAssignments = None,
    resume: arguments.Resume = False,
    wait: Annotated[bool, typer.Option("--wait", help="Watch the run until it ends.")] = False,
    address: Address = arguments.LEARNER,
) -> None:
    """Train a recipe on a learner.

    The run is queued if the learner has no free capacity.
    """
    from simyard.v1.learner_pb2 import StartRunRequest
    from simyard.wire.objects import write_object

    overrides = arguments.parse_recipe_overrides(
        assignments, env=env, minutes=minutes, steps=steps, seed=seed, init_from=init_from
    )
    if Path(recipe).suffix:
        recipe, overrides = _read_recipe_file(Path(recipe), overrides)
    if not (recipe or resume or "env" in overrides):
        raise OptionError("name a recipe to train; `simyard recipes` lists the built-in ones")
    settings_json = write_object(arguments.read_recipe_env_file(overrides), "--set")
    request = StartRunRequest(
        run=run, recipe=recipe, settings_json=settings_json, resume=resume, queue=True
    )
    with _connect_to_learner(address) as learner:
        status = learner.call(learner.stub.StartRun, request, arguments.START_RUN_TIMEOUT_SECONDS)
    _print_status(status)
    if wait:
        watch(run, address)


@register_command(
    app,
    "list",
    Section.CLIENTS,
    ["simyard runs list", "simyard runs list --address 127.0.0.1:50052"],
)
def list_runs(address: Address = arguments.LEARNER) -> None:
    """List the active, queued and most recently ended runs."""
    from simyard.cli.display import print_table
    from simyard.v1.learner_pb2 import ListRunsRequest

    with _connect_to_learner(address) as learner:
        runs = learner.call(learner.stub.ListRuns, ListRunsRequest()).runs
    rows = (
        (status.run, _format_state(status), f"{status.progress:.0%}", status.error)
        for status in runs
    )
    print_table(("run", "state", "progress", "error"), rows)


@register_command(app, "watch", Section.CLIENTS, ["simyard runs watch first"])
def watch(run: RunName, address: Address = arguments.LEARNER) -> None:
    """Show a run's progress until it ends.

    The exit status is 0 only if the run finished. Ctrl-C leaves the run training.
    """
    from simyard.cli.progress import display_training_progress
    from simyard.v1.learner_pb2 import RUN_STATE_FINISHED, WatchRunRequest

    with _connect_to_learner(address) as learner, display_training_progress() as show_progress:
        for status in learner.call_streaming(learner.stub.WatchRun, WatchRunRequest(run=run)):
            show_progress(status.progress, status.latest)
    if status.state != RUN_STATE_FINISHED:
        raise TrainingError(status.error or f"{run} was stopped at {status.progress:.0%}")
    _print_status(status)


@register_command(app, "stop", Section.CLIENTS, ["simyard runs stop first"])
def stop(run: RunName, address: Address = arguments.LEARNER) -> None:
    """Stop a run at a checkpoint, or remove it from the queue."""
    from simyard.v1.learner_pb2 import StopRunRequest

    with _connect_to_learner(address) as learner:
        _print_status(
            learner.call(learner.stub.StopRun, StopRunRequest(run=run), STOP_TIMEOUT_SECONDS)
        )


def _read_recipe_file(path: Path, overrides: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the `base` of the recipe file, and its settings merged with `overrides`.

    A learner does not read a client's files.
    """
    values = read_toml(path)
    base = values.pop("base", "")
    if not isinstance(base, str) or not (base or "env" in values | overrides):
        raise OptionError(f"{path} must name a built-in recipe in `base`, or an env in `env`")
    return base, merge_training_settings(values, overrides)


def _connect_to_learner(address: str) -> "Client[LearnerServiceStub]":
    from simyard.v1.learner_pb2_grpc import LearnerServiceStub
    from simyard.wire.client import Client

    return Client(LearnerServiceStub, "learner", address)


def _format_state(status: "RunStatus") -> str:
    from simyard.v1.learner_pb2 import RunState

    return RunState.Name(status.state).removeprefix("RUN_STATE_").lower()


def _print_status(status: "RunStatus") -> None:
    print(f"{status.run}: {_format_state(status)} at {status.progress:.0%}", flush=True)
