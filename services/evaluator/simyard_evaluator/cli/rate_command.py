"""`simyard rate`."""

import signal
from contextlib import ExitStack
from typing import Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command

app = typer.Typer()


@register_command(app, "rate", Section.EVALUATION, ["simyard rate runs/five --games 16"])
def rate(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="The directory of a run on a two-team env.")
    ],
    games: Annotated[
        int, typer.Option(metavar="N", min=1, help="The number of games in each match.")
    ] = 32,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed of the games.")] = 0,
    evaluator: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="The address of an evaluator (`simyard evaluator`) whose store holds the run."
            " By default, the command starts one.",
        ),
    ] = None,
    cores: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, help="The number of workers of the evaluator that it starts."
        ),
    ] = 2,
) -> None:
    """Rate a run's checkpoints and the scripts in a tournament.

    The ratings are stored with the run, and appear in its next report.
    """
    with arguments.require_extra("evaluator"):
        from simyard.cli.display import display_progress_bar, print_table
        from simyard.cli.supervisor import ServiceProcess
        from simyard.evaluation import EvalConfig
        from simyard.runs import Run
        from simyard.statistics.intervals import format_number
        from simyard.store import StorePath
        from simyard_evaluator.ratings.tournament import Tournament
        from simyard_evaluator.service.client import EvaluatorClient

    stored_run = Run.open(StorePath.from_location(run))
    tournament = Tournament(stored_run, EvalConfig.parse({"episodes": games, "seed": seed}, "rate"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        if evaluator is None:
            process = ServiceProcess(
                "evaluator", f"--store={stored_run.directory}", f"--workers={cores}"
            )
            evaluator = stack.enter_context(process).address
        update_progress = stack.enter_context(
            display_progress_bar("matches", total=len(tournament.pairs))
        )
        client = stack.enter_context(EvaluatorClient(evaluator))
        ratings = tournament.play_matches(client, lambda: update_progress(advance=1))
    ranked_players = sorted(ratings.players, key=lambda player: -player.rating.mean)
    rows = (
        (player.name, format_number(player.rating.mean), player.rating.interval)
        for player in ranked_players
    )
    print_table(("player", "rating", "95% interval"), rows)
