"""`simyard study`."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.counts import parse_count
from simyard.cli.help import Section, register_command
from simyard.config.cores import count_available_cores
from simyard.config.documents import parse_assignments
from simyard.env_access import allow_named_envs
from simyard.errors import OptionError, TrainingError

if TYPE_CHECKING:
    from simyard.store import StorePath
    from simyard_evaluator.service.client import EvaluatorClient
    from simyard_evaluator.studies.config import StudyConfig
    from simyard_evaluator.studies.runner import StudyOutcome, StudyProgress
    from simyard_evaluator.studies.scheduler import LearnerClient

app = typer.Typer()

LearnersOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="HOST:PORT",
        help="The address of a learner (`simyard learner`), which requires --evaluator. By default,"
        " the command starts one. Repeatable.",
    ),
]
EvaluatorOption = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT",
        help="The address of an evaluator (`simyard evaluator`). By default, the command"
        " starts one.",
    ),
]
OutputOption = Annotated[
    str,
    typer.Option(
        metavar="DIR",
        help="The directory for the results. It is also the run store of the services that the"
        " command starts.",
    ),
]
CoresOption = Annotated[
    int,
    typer.Option(
        metavar="N",
        min=1,
        show_default=False,
        help="The number of cores for the services that the command starts. The default is all.",
    ),
]
DEFAULT_CORES = count_available_cores()
MAX_EVALUATOR_WORKERS = 8
MAX_RUNS_PER_GPU = 8  # A learner does not account for GPU memory.


@register_command(
    app,
    "study",
    Section.TRAINING,
    [
        "simyard study",
        "simyard study smac --quick",
        "simyard study smac --maps 3m,2s3z --algorithms qmix,mappo --seeds 3 --steps 1M",
    ],
)
def study(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="STUDY",
            help="The study: a built-in name or a TOML file. Omit it to list the built-in studies.",
        ),
    ] = None,
    out: OutputOption = arguments.STORE,
    quick: Annotated[
        bool,
        typer.Option("--quick", help="Use the study's reduced seeds, budget and episode count."),
    ] = False,
    assignments: arguments.RecipeAssignments = None,
    maps: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="The maps to run: levels of the factor `map`, other maps, env ids or map files.",
        ),
    ] = None,
    algorithms: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B",
            help="The algorithms to run: levels of the factor `algorithm`, recipes or their files.",
        ),
    ] = None,
    seeds: Annotated[
        str | None,
        typer.Option(metavar="N|A,B", help="The number of training seeds, or a list of them."),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            parser=parse_count,
            help="The budget of each run in env steps, such as 500k or 2e6.",
        ),
    ] = None,
    skip_training: Annotated[
        bool,
        typer.Option(
            "--no-train", help="Train nothing, and report on the runs that have finished."
        ),
    ] = False,
    learner: LearnersOption = None,
    evaluator: EvaluatorOption = None,
    cores: CoresOption = DEFAULT_CORES,
) -> None:
    """Train and compare several conditions over several seeds.

    The command trains the runs that are missing, evaluates them, and reports each effect with a
    confidence interval. Repeat it to resume. --set applies to every recipe.
    """
    with arguments.require_extra("evaluator"):
        from simyard.cli.display import print_table
        from simyard_evaluator.studies.config import STUDIES, StudyConfig
        from simyard_evaluator.studies.selection import parse_level_names, parse_seeds

    if name is None:
        print_table(
            ("study", "summary"),
            (
                (study_name, StudyConfig.read(study_name).summary)
                for study_name in STUDIES.list_names()
            ),
        )
        return
    train = parse_assignments(assignments)
    config = StudyConfig.read(name, quick, train, parse_level_names(maps, algorithms), steps)
    if seeds is not None:
        config = config.override_seeds(parse_seeds(seeds))
    title = Path(name).stem + ("-quick" if quick else "")
    study_directory = STUDIES.resolve_name_or_path(name).absolute().parent
    run_count = len({run for cell in config.list_cells() for run in cell.runs})
    output_directory = create_output_directory(out, "studies") / _get_directory_name(title)
    allow_named_envs(cell.settings.env for cell in config.list_cells())
    with connect_services(out, learner, evaluator, cores, run_count) as services:
        from simyard.store import StorePath
        from simyard_evaluator.cli.study_results import ResultPublisher
        from simyard_evaluator.studies.run_links import link_runs
        from simyard_evaluator.studies.runner import StudyRunner
        from simyard_evaluator.studies.stored_targets import TargetLocator

        store = StorePath.from_location(out)
        runner = StudyRunner(config, *services, TargetLocator(store, study_directory))
        if evaluator is None:  # Otherwise the runs may be in another store.
            link_runs(store, title, config.list_cells())
        publisher = ResultPublisher(output_directory, title, config)
        with _display_progress() as show_progress:

            def handle_progress(progress: "StudyProgress") -> None:
                show_progress(progress)
                publisher.save_interim_if_due(progress.cells_done, runner.collect_outcome)

            outcome = runner.run(handle_progress, should_train=not skip_training)
    if outcome.condition_episodes:
        publisher.publish(outcome)
    elif outcome.unfinished_count:
        raise OptionError("--no-train: no run of this study has finished yet")
    require_complete(outcome)


def _get_directory_name(title: str) -> str:
    """Return `title`, with a suffix if studies share a directory of that name."""
    from simyard_evaluator.studies.config import RUNS_DIRECTORY
    from simyard_evaluator.studies.run_links import LINKS_DIRECTORY
    from simyard_evaluator.studies.stored_targets import IMPORTS_DIRECTORY

    shared_directories = RUNS_DIRECTORY, LINKS_DIRECTORY, IMPORTS_DIRECTORY
    return f"{title}.study" if f"studies/{title.lower()}" in shared_directories else title


def create_output_directory(out: str, name: str) -> "StorePath":
    """Create `out`/`name`, so that an unusable --out is reported before any work."""
    from simyard.store import StorePath

    directory = StorePath.from_location(out) / name
    directory.create_directory()
    return directory


@contextmanager
def connect_services(
    store: str, learners: list[str] | None, evaluator: str | None, cores: int, run_count: int
) -> Iterator[tuple[list["LearnerClient"], "EvaluatorClient"]]:
    """Yield clients of the learners and the evaluator at the given addresses.

    If `evaluator` is None, start an evaluator and a learner for `run_count` runs on `store`,
    and stop them on exit. SIGTERM raises KeyboardInterrupt inside the context.
    """
    with arguments.require_extra("evaluator"):
        from simyard.v1.learner_pb2_grpc import LearnerServiceStub
        from simyard.wire.client import Client
        from simyard_evaluator.reports import pages  # noqa: F401  # Fail early on a missing extra.
        from simyard_evaluator.service.client import EvaluatorClient

    if learners and not evaluator:
        raise OptionError("--learner requires the --evaluator that shares its run store")
    with ExitStack() as stack:
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        if evaluator is None:
            evaluator, learners = stack.enter_context(_start_services(store, cores, run_count))
        clients = [Client(LearnerServiceStub, "learner", address) for address in learners or ()]
        yield [*map(stack.enter_context, clients)], stack.enter_context(EvaluatorClient(evaluator))


def publish_results(
    directory: "StorePath",
    title: str,
    config: "StudyConfig",
    outcome: "StudyOutcome",
    extra_files: Mapping[str, bytes],
) -> "StorePath":
    """Print the results, save them with `extra_files`, and return the directory that holds them."""
    from simyard_evaluator.cli.study_results import ResultPublisher

    return ResultPublisher(directory, title, config).publish(outcome, extra_files)


def require_complete(outcome: "StudyOutcome") -> None:
    """Raise TrainingError, with each cause, if any condition is missing."""
    if outcome.errors:
        raise TrainingError("\n  ".join(["some conditions are missing:", *outcome.errors]))


@contextmanager
def _start_services(store: str, cores: int, run_count: int) -> Iterator[tuple[str, list[str]]]:
    """Start an evaluator and, if there are runs, a learner, and yield their addresses.

    The learner trains as many runs at once as `cores` and the machine's memory allow.
    """
    from simyard.cli.supervisor import ServiceProcess
    from simyard.envs.base import MAX_THREADS

    with ExitStack() as stack:
        workers = f"--workers={min(cores, MAX_EVALUATOR_WORKERS)}"
        evaluator = stack.enter_context(ServiceProcess("evaluator", f"--store={store}", workers))
        if not run_count:
            yield evaluator.address, []
            return
        limits = {
            "max_cores": cores,
            "max_default_threads": min(max(1, cores // run_count), MAX_THREADS),
            "max_runs_per_gpu": min(cores, run_count, MAX_RUNS_PER_GPU),
        }
        options = [f"--store={store}", f"--evaluator={evaluator.address}"]
        options += [f"--set={name}={value}" for name, value in limits.items()]
        learner = stack.enter_context(ServiceProcess("learner", *options))
        yield evaluator.address, [learner.address]


@contextmanager
def _display_progress() -> Iterator[Callable[["StudyProgress"], None]]:
    """Yield a progress callback: a bar on a terminal, otherwise a line per ended run or cell."""
    from simyard.cli.display import display_progress_bar
    from simyard.cli.progress import format_duration

    last_note, start_time = "", time.monotonic()

    def show_progress(progress: "StudyProgress") -> None:
        nonlocal last_note
        note = (
            f"{int(progress.runs_done)} of {progress.run_count} runs,"
            f" {progress.cells_done} of {progress.cell_count} evaluations"
        )
        if progress.run_count:
            completed_fraction = progress.runs_done / progress.run_count
        else:
            completed_fraction = progress.cells_done / progress.cell_count
        update_bar(completed=completed_fraction, note=note)
        if not sys.stderr.isatty() and note != last_note:
            last_note = note
            elapsed = format_duration(time.monotonic() - start_time)
            print(f"{note}, {elapsed} elapsed", file=sys.stderr)

    with display_progress_bar("study", total=1) as update_bar:
        yield show_progress
