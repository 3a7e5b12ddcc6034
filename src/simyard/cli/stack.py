"""`simyard demo` and `simyard up`: all three services at once."""

import importlib.util
import os
import shlex
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.env_access import allow_named_envs
from simyard.errors import TrainingError

if TYPE_CHECKING:
    from simyard.runs import Run

POLL_INTERVAL_SECONDS = 0.5

app = typer.Typer()


@register_command(
    app,
    "demo",
    Section.START,
    ["simyard demo", "simyard demo --recipe battle --env 2s3z --minutes 1"],
)
def demo(
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="The run's directory, which must be new or empty. The default is runs/demo-TIME.",
        ),
    ] = None,
    recipe: Annotated[
        str, typer.Option(metavar="NAME", help="The built-in recipe to train.")
    ] = "snake-quick",
    env: arguments.RecipeEnv = None,
    minutes: Annotated[
        float, typer.Option(metavar="N", help="The training budget in minutes.")
    ] = 3.0,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed of training.")] = 0,
    assignments: arguments.RecipeAssignments = None,
    loggers: arguments.Loggers = None,
) -> None:
    """Train a policy, evaluate it and write a report.

    The command starts the env server, the learner and the evaluator on free local ports, and stops
    them when it ends.
    """
    _prepare_supervisor()
    from simyard.cli.supervisor import start_all_services
    from simyard.runs import LEARNER_DIRECTORY, Run
    from simyard.store import StorePath

    out = out or time.strftime(f"{arguments.STORE}/demo-%Y%m%d-%H%M%S")
    run = Run(StorePath.from_location(out))
    run.require_unused()
    run.require_not_store(LEARNER_DIRECTORY)  # a refused demo leaves its evaluator's directory
    overrides = arguments.parse_recipe_overrides(assignments, env=env)
    overrides = arguments.read_recipe_env_file(overrides)
    allow_named_envs([overrides.get("env")])
    settings = {"seed": seed} | ({} if "steps" in overrides else {"minutes": minutes}) | overrides
    try:
        with start_all_services(out, store_is_run=True, loggers=loggers or ()) as services:
            for service in services:
                print(service.ready_line, flush=True)
            _train_on_learner(services.learner.address, run, recipe, settings)
    except KeyboardInterrupt:
        if run.list_updates():
            print(f"stopped early; to resume: simyard train --resume --out {shlex.quote(out)}")
        raise
    print(f"run: {out}\nscoring its best checkpoint on fresh episodes", flush=True)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "simyard", "report", "--", out])


@register_command(
    app, "up", Section.SERVICES, ["simyard up", "simyard up --store runs --metrics-port 9051"]
)
def up(
    store: arguments.Store = arguments.STORE,
    env_server: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The address on which the env server listens.")
    ] = arguments.ENV_SERVER,
    learner: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The address on which the learner listens.")
    ] = arguments.LEARNER,
    evaluator: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The address on which the evaluator listens.")
    ] = arguments.EVALUATOR,
    metrics_port: Annotated[
        int,
        typer.Option(
            metavar="PORT",
            min=0,
            max=arguments.MAX_PORT - 2,
            help="The first of three consecutive ports for Prometheus metrics. Port 0 selects free"
            " ports.",
        ),
    ] = 0,
    hosted: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The TOML file that lists the envs to serve as hosted/NAME."
        ),
    ] = None,
    loggers: arguments.Loggers = None,
) -> None:
    """Run the env server, the learner and the evaluator together.

    They run until Ctrl-C, and need no broker or database server.
    """
    _prepare_supervisor()
    from simyard.cli.supervisor import start_all_services
    from simyard.store import StorePath

    StorePath.from_location(store)  # refuses an unsupported URL before any service starts
    with (
        suppress(KeyboardInterrupt),
        start_all_services(
            store,
            env_server,
            learner,
            evaluator,
            metrics_port,
            "up",
            hosted_file=hosted,
            loggers=loggers or (),
        ) as services,
    ):
        for service in services:
            print(service.ready_line, flush=True)
        while True:
            time.sleep(POLL_INTERVAL_SECONDS)
            for service in services:
                service.require_running()


def _prepare_supervisor() -> None:
    """Handle SIGTERM like Ctrl-C, and check that the services' dependencies are installed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with arguments.require_extra("all"):  # only the services import these slow modules
        for module in ("torch", "tensorboard", "celery"):
            if importlib.util.find_spec(module) is None:
                raise ModuleNotFoundError(name=module)


def _train_on_learner(address: str, run: "Run", recipe: str, settings: dict[str, object]) -> None:
    """Start `run` on the learner at `address`, and show its progress until it ends."""
    from simyard.cli.progress import display_training_progress
    from simyard.simulators import get_metric_catalog
    from simyard.v1 import learner_pb2, learner_pb2_grpc
    from simyard.wire.client import Client
    from simyard.wire.objects import write_object

    request = learner_pb2.StartRunRequest(
        run=".", recipe=recipe, settings_json=write_object(settings, "--set")
    )
    with Client(learner_pb2_grpc.LearnerServiceStub, "learner", address) as client:
        status = client.call(client.stub.StartRun, request, arguments.START_RUN_TIMEOUT_SECONDS)
        catalog = get_metric_catalog(run.read_metadata()["recipe"]["env"])
        with display_training_progress(catalog) as show_progress:
            while status.state == learner_pb2.RUN_STATE_RUNNING:
                time.sleep(POLL_INTERVAL_SECONDS)
                status = client.call(client.stub.GetRun, learner_pb2.GetRunRequest(run=request.run))
                show_progress(status.progress, status.latest)
    if status.state != learner_pb2.RUN_STATE_FINISHED:
        raise TrainingError(status.error or "the learner was stopped before the run finished")
