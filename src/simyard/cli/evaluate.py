"""`simyard eval` and `simyard pretrained`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command

if TYPE_CHECKING:
    from simyard.statistics.intervals import Evaluation

app = typer.Typer()


@register_command(
    app,
    "eval",
    Section.EVALUATION,
    [
        "simyard eval pretrained/bicnet-3m",
        "simyard eval runs/first --episodes 1000 --json",
        "simyard eval scripted/focus-fire --env 5m_vs_6m --set opponent=kite",
    ],
)
def evaluate(
    target: arguments.Target,
    env: arguments.Env = None,
    episodes: arguments.Episodes = 100,
    seed: arguments.EpisodeSeed = 0,
    assignments: arguments.TargetAssignments = None,
    greedy: arguments.Greedy = True,
    as_json: arguments.Json = False,
    record: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.json",
            help="Save the first episode to this new file, for `simyard watch`.",
        ),
    ] = None,
) -> None:
    """Evaluate a policy, with 95% confidence intervals.

    For a run, this evaluates the best checkpoint, or the last one if none has been scored.
    """
    with arguments.require_extra("eval"):
        from simyard import evaluation, targets
        from simyard.cli.display import display_progress_bar
        from simyard.cli.outputs import check_output_file
        from simyard.evaluation.replays import Replay

        replay_file = None if record is None else check_output_file(record, "--record", ".json")
        eval_settings = {"episodes": episodes, "seed": seed, "greedy": greedy}
        eval_config = evaluation.EvalConfig.parse(eval_settings, "eval")
        eval_target = targets.load_target(
            target, env, arguments.parse_target_options(assignments), read_files=True
        )
        with display_progress_bar("evaluating", total=episodes) as update:
            result = evaluation.evaluate(
                eval_target, eval_config, lambda count: update(advance=count)
            )
        if replay_file:
            Replay.record(eval_target, eval_config).save(replay_file)
    if as_json:
        print(result.model_dump_json())
    else:
        print_evaluation(result)


@register_command(
    app, "pretrained", Section.START, ["simyard pretrained", "simyard pretrained --json"]
)
def list_pretrained(as_json: arguments.Json = False) -> None:
    """List the trained policies that ship with simyard.

    Each is a TARGET for eval, watch, export and --init-from. --json includes their recipes.
    """
    with arguments.require_extra("eval"):
        from simyard import targets
        from simyard.checkpoints import Checkpoint
        from simyard.cli.display import print_table

    files = targets.list_pretrained_files().items()
    metadata_by_target = {
        targets.PRETRAINED + name: Checkpoint.load(path).metadata for name, path in files
    }
    if as_json:
        print(
            json.dumps(
                {name: metadata.model_dump() for name, metadata in metadata_by_target.items()}
            )
        )
        return
    rows = []
    for name, metadata in metadata_by_target.items():
        kind, seed = metadata.policy["kind"], metadata.recipe["seed"]
        steps, minutes = f"{metadata.steps:,}", f"{metadata.seconds / 60:.1f}"
        rows.append((name, metadata.env, kind, seed, steps, minutes))
    print_table(("target", "env", "policy", "seed", "steps", "minutes"), rows)


def print_evaluation(result: "Evaluation") -> None:
    """Print a summary line for `result`, and a table of its metrics, the main one first."""
    from simyard.cli.display import print_table
    from simyard.simulators import get_metric_catalog
    from simyard.statistics.metric_formatting import format_interval, format_value

    print(f"{result.player} on {result.env}: {result.episodes:,} episodes, seed {result.seed}")
    if result.instances:
        print(f"distinct instances, which are the intervals' sample size: {result.instances:,}")
    catalog = get_metric_catalog(result.env, result.options)
    main_name = catalog.select_main_name(result.metrics)
    rows = []
    for name in sorted(result.metrics, key=lambda name: name != main_name):
        metric, estimate = catalog.get_metric(name), result.metrics[name]
        label = metric.label if metric.is_percentage else metric.title
        rows.append(
            (label, format_value(metric, estimate.mean), format_interval(metric, estimate), name)
        )
    print_table(("metric", "mean", "95% interval", "key"), rows)
