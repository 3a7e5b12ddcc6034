"""`simyard schedule` and `simyard check`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.config.documents import read_json

app = typer.Typer()

AgentsFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="The CSV file of agents, for CSV files that have only tasks."
    ),
]


@register_command(
    app,
    "schedule",
    Section.SCHEDULING,
    [
        "simyard schedule examples/site.toml --out site",
        "simyard schedule tasks.csv --agents agents.csv --seconds 10 --csv",
    ],
)
def schedule(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE",
            help="The instances: JSON, TOML or CSV files of agents and tasks, or dcmrta for the 50"
            " public benchmark instances.",
        ),
    ],
    agents: AgentsFile = None,
    seconds: Annotated[
        float | None,
        typer.Option(
            metavar="N",
            help="The search budget for each instance, in seconds. The default is 2, and 0 skips"
            " the search.",
        ),
    ] = None,
    iterations: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The search budget in iterations instead of seconds, for a reproducible result.",
        ),
    ] = None,
    player: Annotated[
        str | None,
        typer.Option(
            metavar="TARGET",
            help="The policy whose schedule the search may start from. It is a target of"
            " `simyard eval`.",
        ),
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Sample this many schedules from --player, and keep the best."
        ),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="The random seed of the sampling and the search.")
    ] = 0,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override an option of the capcoal env in which --player runs. Repeatable.",
        ),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="Write each schedule as JSON, CSV and a Gantt chart to this new directory.",
        ),
    ] = None,
    as_json: arguments.Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV instead of a table.")] = False,
) -> None:
    """Compute a schedule of agents and tasks with a short makespan.

    An independent checker validates each schedule before it is printed.
    """
    with arguments.require_extra("eval"):
        from simyard.cli.outputs import check_output_directory
        from simyard.cli.schedule_batch import OutputFormat, PlayerConfig, ScheduleBatch
        from simyard.scheduling.search import SearchConfig

        budget = {"seconds": seconds, "iterations": iterations, "seed": seed}
        batch = ScheduleBatch(
            SearchConfig.parse(budget, "schedule"),
            PlayerConfig.from_arguments(player, samples, assignments),
            OutputFormat.from_flags(as_json, as_csv),
            None if out is None else check_output_directory(out, "--out"),
        )
        raise typer.Exit(batch.schedule_files(files, agents))


@register_command(
    app, "check", Section.SCHEDULING, ["simyard check examples/site.toml site/schedule.json"]
)
def check_schedule(
    instance: Annotated[
        Path,
        typer.Argument(metavar="INSTANCE", help="The JSON, TOML or CSV file of agents and tasks."),
    ],
    schedule: Annotated[
        Path,
        typer.Argument(
            metavar="SCHEDULE", help="The JSON schedule, in the format of `simyard schedule`."
        ),
    ],
    agents: AgentsFile = None,
) -> None:
    """Check that a schedule is feasible and has its stated makespan."""
    from simyard.scheduling.checker import find_violations
    from simyard.scheduling.schedule import Schedule
    from simyard.simulators.capcoal.instance_files import read_instance

    content = read_instance(instance, agents).model_dump()
    parsed_schedule = Schedule.parse(read_json(schedule), str(schedule))
    violations = find_violations(content, parsed_schedule.model_dump())
    if violations:
        sys.exit("\n".join(["not feasible:", *violations]))
    print(f"feasible, with makespan {parsed_schedule.makespan:g}")
