"""`simyard tune`."""

import importlib.util
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.config.documents import flatten_tables, parse_assignments
from simyard.errors import OptionError, UsageError
from simyard_evaluator.cli import study_command

if TYPE_CHECKING:
    from simyard_evaluator.tuning.successive_halving import TuningTrial

app = typer.Typer()


@register_command(
    app, "tune", Section.TRAINING, ["simyard tune", "simyard tune snake --set trials=9"]
)
def tune(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="SEARCH",
            help="The search: a built-in name or a TOML file. Omit it to list the built-in ones.",
        ),
    ] = None,
    out: study_command.OutputOption = arguments.STORE,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override a setting of the search file, as in trials=9. Repeatable.",
        ),
    ] = None,
    learner: study_command.LearnersOption = None,
    evaluator: study_command.EvaluatorOption = None,
    cores: study_command.CoresOption = study_command.DEFAULT_CORES,
) -> None:
    """Tune a recipe's hyperparameters with SMAC3.

    The command writes the best settings as a recipe file. Repeat it to resume.
    """
    if name is not None:  # Check this first: installing the extra would replace another `smac`.
        _require_smac3()
    with arguments.require_extra("tune"):
        from simyard.cli.display import print_table
        from simyard.store.csv_encoding import encode_csv
        from simyard_evaluator.tuning.space import SEARCHES, TuningConfig

    if name is None:
        summaries = ((key, TuningConfig.read(key, {}).summary) for key in SEARCHES.list_names())
        print_table(("search", "summary"), summaries)
        return
    search = TuningConfig.read(name, parse_assignments(assignments))
    for key, value in flatten_tables(search.train, "train.").items():
        if value is None:
            raise OptionError(f"--set {key}: the tuned recipe is TOML, which cannot hold None")
    with arguments.require_extra("tune"):
        import tomli_w

        from simyard_evaluator.tuning.successive_halving import SMAC, TuningRunner

    title = Path(name).stem
    output_directory = study_command.create_output_directory(out, "searches") / title
    with study_command.connect_services(out, learner, evaluator, cores, search.trials) as services:
        learners, client = services
        runner = TuningRunner(search, output_directory, learners, client, _print_trial)
        best_points, study, outcome = runner.run()

    header = ("method", "number", search.unit, search.metric, "fault", *search.space)
    rows = (
        (
            trial.method,
            trial.index,
            trial.budget,
            trial.score,
            trial.error,
            *(trial.point[key] for key in search.space),
        )
        for trial in runner.trials
    )
    overrides = search.build_recipe_overrides(best_points[SMAC], search.budgets[-1])
    recipe = {"base": search.recipe} | overrides
    files = {
        "trials.csv": encode_csv([header, *rows]),
        "recipe.toml": tomli_w.dumps(recipe).encode(),
        "settings.json": search.model_dump_json(indent=1, exclude_defaults=True).encode(),
    }
    directory = study_command.publish_results(output_directory, title, study, outcome, files)
    print(f"recipe: {directory / 'recipe.toml'}")
    study_command.require_complete(outcome)


def _require_smac3() -> None:
    """Raise UsageError unless the importable package `smac` is SMAC3."""
    try:
        with arguments.require_extra("tune"):
            if importlib.util.find_spec("smac") is not None:
                from smac import BlackBoxFacade  # noqa: F401

                return
    except ImportError as error:
        raise UsageError(
            f"tune needs SMAC3, but `smac` here is another package ({error}): the StarCraft"
            " Multi-Agent Challenge has the same name, and installing either replaces the other;"
            " run pip install '.[tune]' in a separate virtual environment"
        ) from None
    raise UsageError(
        "tune needs SMAC3, which is missing: run pip install '.[tune]' in simyard's directory,"
        " in a virtual environment without the StarCraft Multi-Agent Challenge, whose package"
        " is also named `smac`"
    )


def _print_trial(trial: "TuningTrial") -> None:
    result = f"failed: {trial.error}" if trial.score is None else f"{trial.score:.4g}"
    line = f"{trial.method} {trial.index} at {trial.budget:g}: {json.dumps(trial.point)} {result}"
    print(line, file=sys.stderr)
