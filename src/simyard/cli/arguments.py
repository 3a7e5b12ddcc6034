"""Options that several commands share, the check for missing extras, and logging setup."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from simyard.cli.counts import parse_count
from simyard.config.documents import parse_assignments
from simyard.errors import OptionError, UsageError

ENV_SERVER, LEARNER, EVALUATOR = "127.0.0.1:50051", "127.0.0.1:50052", "127.0.0.1:50053"
STORE = "runs"
INTERRUPTED_EXIT_STATUS = 130  # after Ctrl-C
MAX_PORT = 65535
START_RUN_TIMEOUT_SECONDS = 600.0  # A learner's first run imports torch, on a possibly busy host.
ENV_FORMS = (
    "It is an id such as battle/3m or gymnasium/CartPole-v1, a map's name alone such as 3m, or the"
    " file of a battle map or of a capcoal instance."
)

Listen = Annotated[
    str,
    typer.Option(metavar="HOST:PORT", help="The address to listen on. Port 0 selects a free port."),
]
MetricsPort = Annotated[
    int,
    typer.Option(
        metavar="PORT",
        min=0,
        max=MAX_PORT,
        help="The port for Prometheus metrics, on the same host. Port 0 selects a free port.",
    ),
]
TlsCert = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Serve over TLS with this PEM certificate chain."),
]
TlsKey = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The PEM private key of --tls-cert.")
]
Supervised = Annotated[bool, typer.Option(hidden=True)]
Store = Annotated[
    str,
    typer.Option(metavar="DIR", help="The run store: the directory or URL that holds the runs."),
]
RecipeAssignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a setting of the recipe, as in optimiser.learning_rate=0.001."
        " `simyard recipes NAME` lists the keys. Repeatable.",
    ),
]
EnvAssignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override an option of the env. `simyard envs ID` lists the keys. Repeatable.",
    ),
]
TargetAssignments = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override an option of the env, which `simyard envs ID` lists. In addition,"
        " versus=TARGET selects the opponent, search.KEY=VALUE adds a tree search, and messages=cut"
        " disables BiCNet's communication. Repeatable.",
    ),
]
LimitAssignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change one of the limits. Repeatable."),
]
Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="The policy to run. It is a run directory, a checkpoint, a model file (.onnx, PyMARL's"
        " .th or on-policy's .pt), pretrained/NAME, scripted/NAME or random.",
    ),
]
Loggers = Annotated[
    list[str] | None,
    typer.Option(
        "--logger",
        metavar="NAME",
        envvar="SIMYARD_LOGGERS",
        help="Also send the training metrics to wandb or mlflow. Repeatable.",
    ),
]
InitFrom = Annotated[
    str | None,
    typer.Option(
        metavar="TARGET", help="Start from the weights of a run, a checkpoint or pretrained/NAME."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Env = Annotated[
    str | None,
    typer.Option(
        "--env",
        metavar="ENV",
        help=f"The env to run. {ENV_FORMS} The default is the policy's training env.",
    ),
]
RecipeEnv = Annotated[
    str | None,
    typer.Option(
        "--env", metavar="ENV", help=f"The env to train on, instead of the recipe's. {ENV_FORMS}"
    ),
]
Minutes = Annotated[
    float | None,
    typer.Option(
        metavar="N", help="The training budget in minutes. It overrides the recipe's budget."
    ),
]
Steps = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        parser=parse_count,
        help="The training budget in env steps, such as 500k or 2e6. It overrides the recipe's"
        " budget.",
    ),
]
TrainingSeed = Annotated[
    int | None,
    typer.Option(metavar="N", help="The random seed of training. It overrides the recipe's seed."),
]
Resume = Annotated[bool, typer.Option("--resume", help="Resume the run from its last checkpoint.")]
Episodes = Annotated[int, typer.Option(metavar="N", help="The number of episodes.")]
EpisodeSeed = Annotated[int, typer.Option(metavar="N", help="The random seed of the episodes.")]
Greedy = Annotated[
    bool,
    typer.Option(
        "--greedy/--sample",
        help="Select the most probable actions, or sample them from the policy.",
    ),
]


def create_options(function: Callable[..., object]) -> list[Any]:
    """Return the options that the parameters of `function` declare, to add to other commands."""
    template = typer.Typer(add_completion=False)
    template.command()(function)
    return list(typer.main.get_command(template).params)


def parse_recipe_overrides(assignments: list[str] | None, **flags: object) -> dict[str, Any]:
    """Merge the --set `assignments` with those `flags`, named as recipe keys, that were given."""
    if flags.get("minutes") is not None and flags.get("steps") is not None:
        raise OptionError("--minutes and --steps both set the budget; give only one of them")
    given_flags = {key: value for key, value in flags.items() if value is not None}
    return parse_assignments(assignments) | given_flags


def parse_target_options(assignments: list[str] | None) -> dict[str, Any]:
    """Parse the --set `assignments` of a target, and refuse those that are a command's options."""
    options = parse_assignments(assignments)
    for name in options.keys() & {"env", "episodes", "seed"}:
        raise OptionError(f"--set takes the env's options, so use --{name} instead of --set {name}")
    return options


def read_recipe_env_file(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Replace a file in `env`, or in that env's options, with its content, for a learner."""
    from simyard.simulators import read_files
    from simyard.simulators.env_names import resolve_recipe_env

    resolved = resolve_recipe_env(overrides)
    env, options = resolved.get("env"), resolved.get("env_options")
    if isinstance(env, str) and isinstance(options, Mapping):
        resolved["env_options"] = read_files(env, options)
    return resolved


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError in the block into a UsageError that names `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"this command needs the '{extra}' extra ({error.name} is missing):"
            f" run pip install '.[{extra}]' in simyard's directory"
        ) from None


class _CurrentStderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress display replaces to stay intact."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"{record.levelname.lower()}: {self.format(record)}", file=sys.stderr, flush=True)


def configure_logging() -> None:
    """Send log records to standard error, as in "warning: MESSAGE"."""
    logging.basicConfig(format="%(message)s", handlers=[_CurrentStderrHandler()])
