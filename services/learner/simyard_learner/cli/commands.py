"""`simyard train`, `simyard recipes` and `simyard learner`."""

import json
import os
import shlex
import signal
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.config.documents import parse_assignments
from simyard.errors import OptionError
from simyard_learner.cli import run_commands

if TYPE_CHECKING:
    from simyard_learner.config.recipe import Recipe
    from simyard_learner.service.limit_settings import LimitSettings

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM

app = typer.Typer()
app.add_typer(run_commands.app, name="runs", rich_help_panel=Section.CLIENTS)

EnvServer = Annotated[
    str | None,
    typer.Option(
        "--address",
        metavar="HOST:PORT",
        help="The address of an env server (`simyard serve`), or a comma-separated list of them."
        " By default, the envs run in the training process.",
    ),
]
Evaluator = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="The address of an evaluator (`simyard evaluator`), whose scores select the best"
        " checkpoint. By default, the last checkpoint is used.",
    ),
]


@register_command(
    app,
    "train",
    Section.TRAINING,
    [
        "simyard train battle --env 3m --minutes 1 --out runs/first",
        "simyard train ppo --env gymnasium/CartPole-v1 --steps 100k --out runs/cartpole",
        "simyard train qmix --env mine.toml --set num_envs=64 --out runs/mine",
        "simyard train --resume --minutes 2 --out runs/first",
    ],
)
def train(
    out: Annotated[
        str,
        typer.Option(
            metavar="DIR", help="The run's directory. It must be new or empty, unless you resume."
        ),
    ],
    recipe: Annotated[
        str | None,
        typer.Argument(
            metavar="RECIPE",
            help="The recipe: a name from `simyard recipes`, or a TOML file. It is optional with"
            " --resume.",
        ),
    ] = None,
    env: arguments.RecipeEnv = None,
    minutes: arguments.Minutes = None,
    steps: arguments.Steps = None,
    seed: arguments.TrainingSeed = None,
    init_from: arguments.InitFrom = None,
    assignments: arguments.RecipeAssignments = None,
    resume: arguments.Resume = False,
    address: EnvServer = None,
    evaluator: Evaluator = None,
    loggers: arguments.Loggers = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(
            metavar="PORT",
            min=0,
            max=arguments.MAX_PORT,
            help="Serve Prometheus metrics on this loopback port.",
        ),
    ] = None,
) -> None:
    """Train a policy from a recipe.

    Ctrl-C saves a checkpoint and stops, and --resume continues from it. Under torchrun, the ranks
    train one policy together.
    """
    overrides = arguments.parse_recipe_overrides(
        assignments, env=env, minutes=minutes, steps=steps, seed=seed, init_from=init_from
    )
    with arguments.require_extra("learner"):
        from prometheus_client import CollectorRegistry

        from simyard.wire.address import Address
        from simyard.wire.serving import serve_metrics
        from simyard_learner.distributed import ranks
        from simyard_learner.service.metrics import LearnerMetrics
        from simyard_learner.training import api, data_parallel
        from simyard_learner.training.runner import ServiceAddresses
        from simyard_learner.training.tracking.base import validate_tracker_names
        from simyard_learner.training.trainer import Trainer

    arguments.configure_logging()
    # The world size is 0 unless torchrun started this process.
    world_size = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 0
    if world_size and int(os.environ["RANK"]) != ranks.MAIN_RANK:
        # Ignore the first signal: the main rank receives it too, and saves before it stops.
        with ranks.open_process_group(), api.stop_on_signals(*STOP_SIGNALS):
            data_parallel.run_worker(address)
        return

    tracker_names = validate_tracker_names(loggers or ())
    addresses = ServiceAddresses(address, evaluator, tracker_names=tracker_names)
    # torchrun reruns the command after a failure.
    config = api.prepare_run(recipe, out, overrides, resume, is_restartable=bool(world_size))
    with ExitStack() as stack:
        if world_size > 1:
            data_parallel.check_recipe(config.recipe, world_size)
            stack.enter_context(ranks.open_process_group())
        metrics, registry = LearnerMetrics(), CollectorRegistry()
        registry.register(metrics)
        if metrics_port is not None:
            metrics_url = stack.enter_context(
                serve_metrics(registry, Address("127.0.0.1", metrics_port))
            )
            print(f"metrics at {metrics_url}", flush=True)
        trainer_class = data_parallel.MainRankTrainer if world_size > 1 else Trainer
        runner = stack.enter_context(api.open_runner(config, addresses, trainer_class))
        metrics.runner = runner
        show_progress = stack.enter_context(api.display_run_progress(runner))
        stop_event = stack.enter_context(api.stop_on_signals(*STOP_SIGNALS))
        runner.run(stop_event, show_progress)

    trainer = runner.trainer
    print(f"saved {out} at update {trainer.update:,}, after {trainer.steps:,} steps")
    if trainer.progress < 1:
        print("stopped early; add --resume to continue")
        raise typer.Exit(arguments.INTERRUPTED_EXIT_STATUS)
    run_name = shlex.quote(out)
    print(f"next: simyard eval {run_name}, simyard watch {run_name} or simyard report {run_name}")


@register_command(
    app,
    "recipes",
    Section.START,
    ["simyard recipes", "simyard recipes qmix", "simyard recipes mine.toml"],
)
def recipes(
    recipe: Annotated[
        str | None,
        typer.Argument(
            metavar="RECIPE", help="The recipe to describe: a built-in name or a TOML file."
        ),
    ] = None,
) -> None:
    """List the training recipes, or show one recipe's settings.

    A recipe joins an env, a policy and an algorithm. Each setting's name is a key for --set.
    """
    from simyard.cli.display import print_settings_table, print_table
    from simyard_learner.config.builtin_recipes import RECIPES, read_recipe_text

    if recipe is None:
        summary_rows = (
            (name, read_recipe_text(name, "env"), read_recipe_text(name, "summary"))
            for name in RECIPES.list_names()
        )
        print_table(("recipe", "default env", "summary"), summary_rows)
        print("\nRun `simyard recipes NAME` for a recipe's settings.")
        return
    with arguments.require_extra("learner"):
        from simyard_learner.config import run_config

    source = run_config.load_recipe(recipe)
    parsed = run_config.build_recipe(source, run_config.inline_env_files(source, {}))
    print(f"{recipe}: {parsed.summary}\n" if parsed.summary else f"{recipe}\n")
    print_settings_table("setting", _iter_recipe_rows(parsed))
    print(f"\nRun `simyard envs {parsed.env}` for the other keys of env_options.")


def _iter_recipe_rows(recipe: "Recipe") -> Iterator[tuple[str, str, str]]:
    """Yield the name, value and description of each setting, and of each env option that is set."""
    from simyard import simulators
    from simyard.cli.display import iter_settings_rows

    option_tables = {"env_options": recipe.env_options, "training_options": recipe.training_options}
    for row in iter_settings_rows(recipe):
        if row[0] != "summary" and not option_tables.get(row[0]):
            yield row
        for name, value in option_tables.get(row[0], {}).items():
            field = simulators.get_options_class(recipe.env).model_fields.get(name)
            description = " ".join(((field.description if field else None) or row[2]).split())
            yield f"{row[0]}.{name}", json.dumps(value), description
    yield from iter_settings_rows(recipe.algorithm_settings, f"{recipe.objective}.")


def _import_limits() -> "type[LimitSettings]":
    from simyard_learner.service.limit_settings import LimitSettings

    return LimitSettings


@register_command(
    app,
    "learner",
    Section.SERVICES,
    [
        "simyard learner --store runs",
        "simyard learner --address 127.0.0.1:50051 --evaluator 127.0.0.1:50053",
    ],
    _import_limits,
)
def learner(
    store: arguments.Store = arguments.STORE,
    address: EnvServer = None,
    evaluator: Evaluator = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            metavar="NAME",
            help="The name under which the run queue is stored. The default is the host name.",
        ),
    ] = None,
    assignments: arguments.LimitAssignments = None,
    loggers: arguments.Loggers = None,
    listen: arguments.Listen = arguments.LEARNER,
    metrics_port: arguments.MetricsPort = 0,
    tls_cert: arguments.TlsCert = None,
    tls_key: arguments.TlsKey = None,
    supervised: arguments.Supervised = False,
    store_is_run: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Run a learner, which trains queued runs and serves policies.

    Use `simyard runs` to start and watch its runs. --listen is the learner's own address, and
    --address is that of the env server it uses.
    """
    with arguments.require_extra("learner"):
        from simyard.store import StorePath
        from simyard.wire import serving
        from simyard_learner.service.limits import Limits
        from simyard_learner.service.run_queue_store import RunQueueStore
        from simyard_learner.service.servicer import LearnerService
        from simyard_learner.training.runner import ServiceAddresses
        from simyard_learner.training.tracking.base import validate_tracker_names

    tracker_names = validate_tracker_names(loggers or ())
    if "mlflow" in tracker_names and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise OptionError(
            "--logger mlflow needs MLFLOW_TRACKING_URI on a learner, because MLflow would"
            " otherwise write a database into the working directory"
        )
    addresses = ServiceAddresses(address, evaluator, tracker_names=tracker_names)
    limits = Limits.parse(parse_assignments(assignments), "--set")
    store_path = StorePath.from_location(store)
    serving.require_bindable_address(listen)  # Fail before anything is written.
    # The demo and studies restart their own runs, so their learners do not persist a queue.
    queue_store = None if supervised and name is None else RunQueueStore(store_path, name)
    service = LearnerService(store_path, addresses, limits, queue_store, store_is_run)
    serving.serve(service, serving.Endpoint(listen, metrics_port, tls_cert, tls_key, supervised))
