"""`simyard submit`, `jobs`, `follow`, `cancel` and `retry`."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.errors import NotFoundError, OptionError, ServiceError, format_unknown_name

if TYPE_CHECKING:
    from simyard.v1.evaluator_pb2 import Job
    from simyard_evaluator.service.client import EvaluatorClient

MAX_JOB_ID = 2**63 - 1

app = typer.Typer()

AddressOption = Annotated[
    str,
    typer.Option(metavar="HOST:PORT", help="The address of the evaluator (`simyard evaluator`)."),
]
JobIdsArgument = Annotated[
    list[int],
    typer.Argument(min=0, max=MAX_JOB_ID, metavar="JOB", help="The job ids, from `simyard jobs`."),
]


@register_command(
    app,
    "submit",
    Section.CLIENTS,
    [
        "simyard submit pretrained/bicnet-3m --episodes 10000 --wait",
        "simyard submit runs/first --env 8m --priority 10",
    ],
)
def submit_job(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="The policy to run: a target of `simyard eval`, or a path relative to the"
            " evaluator's run store.",
        ),
    ],
    env: arguments.Env = None,
    episodes: arguments.Episodes = 100,
    seed: arguments.EpisodeSeed = 0,
    assignments: arguments.TargetAssignments = None,
    greedy: arguments.Greedy = True,
    last: Annotated[
        bool, typer.Option("--last", help="Use a run's last checkpoint instead of its best.")
    ] = False,
    priority: Annotated[
        int,
        typer.Option(
            metavar="N", help="The job's priority, from -100 to 100. The highest runs first."
        ),
    ] = 0,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="The time limit for each shard of the job.")
    ] = 600,
    key: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            help="The idempotency key. An earlier job with this key is reused if its request,"
            " weights and env version are equal.",
        ),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the job, and show its result.")
    ] = False,
    address: AddressOption = arguments.EVALUATOR,
    as_json: arguments.Json = False,
) -> None:
    """Queue an evaluation on an evaluator, and print the job's id."""
    with _connect_to_evaluator(address) as evaluator:
        from simyard.simulators.env_names import is_env_file, resolve_env
        from simyard_evaluator.cli.local_paths import resolve_options, resolve_target
        from simyard_evaluator.jobs.requests import Request

        options = arguments.parse_target_options(assignments)
        if env and is_env_file(env):  # The evaluator resolves a short name, knowing its plug-ins.
            env, options = resolve_env(env, options)
        options = resolve_options(target, env, options)
        target_fields = {"target": resolve_target(target), "env": env, "options": options}
        eval_fields = {"episodes": episodes, "seed": seed, "greedy": greedy}
        job_fields = {"last": last, "priority": priority, "time_limit": time_limit, "key": key}
        job = evaluator.submit_job(
            Request.from_flat_dict({**target_fields, **eval_fields, **job_fields})
        )
    if wait:
        follow_job(job.id, address, as_json)
    else:
        print(job.id)


@register_command(app, "follow", Section.CLIENTS, ["simyard follow 7"])
def follow_job(
    job_id: Annotated[
        int,
        typer.Argument(
            min=0, max=MAX_JOB_ID, metavar="JOB", help="The job's id, from `simyard submit`."
        ),
    ],
    address: AddressOption = arguments.EVALUATOR,
    as_json: arguments.Json = False,
) -> None:
    """Wait for an evaluation job, and show its result."""
    with _connect_to_evaluator(address) as evaluator:
        from simyard.cli.display import display_progress_bar
        from simyard.cli.evaluate import print_evaluation
        from simyard.statistics.intervals import Evaluation
        from simyard_evaluator.service.client import get_state_name

        with display_progress_bar(f"job {job_id}", total=1) as update:
            for job in evaluator.watch_job(job_id):
                update(completed=job.shards_done / job.shards, note=get_state_name(job))
    if not job.result_json:
        cause = f": {job.error}" if job.error else ""
        raise ServiceError(f"job {job_id} is {get_state_name(job)}{cause}")
    if as_json:
        print(job.result_json)
    else:
        print_evaluation(Evaluation.model_validate_json(job.result_json))


@register_command(app, "cancel", Section.CLIENTS, ["simyard cancel 7 8"])
def cancel_jobs(
    ids: JobIdsArgument,
    address: AddressOption = arguments.EVALUATOR,
    as_json: arguments.Json = False,
) -> None:
    """Cancel evaluation jobs that are queued or running."""
    with _connect_to_evaluator(address) as evaluator:
        _print_jobs([evaluator.cancel_job(job_id) for job_id in ids], as_json)


@register_command(app, "retry", Section.CLIENTS, ["simyard retry 7"])
def retry_jobs(
    ids: JobIdsArgument,
    address: AddressOption = arguments.EVALUATOR,
    as_json: arguments.Json = False,
) -> None:
    """Queue failed, dead or cancelled evaluation jobs again."""
    with _connect_to_evaluator(address) as evaluator:
        _print_jobs([evaluator.retry_job(job_id) for job_id in ids], as_json)


@register_command(
    app,
    "jobs",
    Section.CLIENTS,
    ["simyard jobs runs", "simyard jobs --address 127.0.0.1:50053 --state failed"],
)
def list_jobs(
    store: Annotated[
        str,
        typer.Argument(
            metavar="STORE", help="The run store, or a demo's directory, whose jobs are listed."
        ),
    ] = arguments.STORE,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="The address of an evaluator (`simyard evaluator`) to query instead of STORE.",
        ),
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(
            "--state",
            metavar="STATE",
            help="List only the jobs in this state: queued, running, done, failed, dead or"
            " cancelled.",
        ),
    ] = None,
    limit: Annotated[
        int, typer.Option(metavar="N", min=1, max=1000, help="The maximum number of jobs to list.")
    ] = 20,
    as_json: arguments.Json = False,
) -> None:
    """List evaluation jobs, newest first."""
    with arguments.require_extra("evaluator"):
        from simyard.store import StorePath
        from simyard_evaluator.backends import BackendConfig
        from simyard_evaluator.db.database import Database
        from simyard_evaluator.db.tables import State
        from simyard_evaluator.jobs.repository import JobRepository
        from simyard_evaluator.service.job_messages import convert_job_to_proto

    if state and state not in list(State):
        raise OptionError(format_unknown_name("state", state, map(str, State)))
    if address:
        with _connect_to_evaluator(address) as evaluator:
            return _print_jobs(evaluator.list_jobs(limit, state), as_json)
    backend_config = BackendConfig.from_environment(StorePath.from_location(store))
    if not (backend_config.database or backend_config.local_directory.is_dir()):
        raise NotFoundError(
            f"no evaluator has served {store}; specify its run store or its --address"
        )
    database = Database(backend_config)
    database.migrate()
    job_records = JobRepository(database).list_jobs(limit, state=State(state) if state else None)
    return _print_jobs([convert_job_to_proto(job) for job in job_records], as_json)


@contextmanager
def _connect_to_evaluator(address: str) -> Iterator["EvaluatorClient"]:
    with arguments.require_extra("eval"):
        from simyard_evaluator.service.client import EvaluatorClient

    with EvaluatorClient(address) as evaluator:
        yield evaluator


def _print_jobs(job_records: Sequence["Job"], as_json: bool) -> None:
    from google.protobuf.json_format import MessageToDict

    from simyard.cli.display import print_table

    if as_json:
        job_dicts = [MessageToDict(job, preserving_proto_field_name=True) for job in job_records]
        print(json.dumps(job_dicts))
    else:
        print_table(
            ("job", "state", "target", "episodes", "outcome"), map(_format_job_row, job_records)
        )


def _format_job_row(job: "Job") -> tuple[object, ...]:
    from simyard_evaluator.service.client import get_state_name

    outcome = job.error or (_format_main_metric(job.result_json) if job.result_json else "")
    return job.id, get_state_name(job), job.request.target, job.request.episodes, outcome


def _format_main_metric(result_json: str) -> str:
    from simyard.simulators import get_metric_catalog
    from simyard.statistics.intervals import Evaluation
    from simyard.statistics.metric_formatting import format_value

    result = Evaluation.model_validate_json(result_json)
    catalog = get_metric_catalog(result.env, result.options)
    name = catalog.select_main_name(result.metrics)
    metric = catalog.get_metric(name)
    return f"{metric.label} {format_value(metric, result.metrics[name].mean)} on {result.env}"
