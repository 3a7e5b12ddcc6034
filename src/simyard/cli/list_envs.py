"""`simyard envs`."""

import json
import shutil
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from simyard.cli import arguments
from simyard.cli.help import Section, register_command
from simyard.config.documents import parse_assignments
from simyard.errors import OptionError, SimyardError

if TYPE_CHECKING:
    from simyard.specs import EnvSpec, Field

OTHER_ENVS = {
    "gymnasium/ID": "Any Gymnasium env, such as gymnasium/CartPole-v1 or gymnasium/MODULE:ID.",
    "pettingzoo/MODULE": "Any PettingZoo env, such as pettingzoo/mpe2.simple_spread_v4.",
    "hosted/NAME": "An env that an env server hosts, which `simyard envs --address` lists.",
}

app = typer.Typer()


@register_command(
    app,
    "envs",
    Section.START,
    [
        "simyard envs",
        "simyard envs 3m",
        "simyard envs snake --set width=8",
        "simyard envs --address 127.0.0.1:50051",
    ],
)
def list_envs(
    env: Annotated[
        str | None,
        typer.Argument(metavar="ENV", help=f"The env to describe. {arguments.ENV_FORMS}"),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="The address of an env server (`simyard serve`), to describe its envs instead.",
        ),
    ] = None,
    assignments: arguments.EnvAssignments = None,
) -> None:
    """List the envs, or show one env's options, actions and arrays."""
    from simyard import make, simulators
    from simyard.simulators.env_names import resolve_env

    if assignments and not env:
        raise OptionError("--set needs an env, as in `simyard envs snake --set width=8`")
    if not env and address:
        _print_server_envs(address)
    elif not env:
        _print_all_envs()
    elif env in simulators.SIMULATORS and not (simulators.is_native_env_id(env) or assignments):
        _print_variants(env)
    else:
        env_id, options = resolve_env(env, parse_assignments(assignments))
        with make(env_id, address=address, **options) as opened_env:
            _print_env(opened_env.spec)


def _print_all_envs() -> None:
    from simyard.cli.display import print_table
    from simyard.registry import ENVS
    from simyard.simulators import SIMULATORS

    rows = []
    for name, simulator in SIMULATORS.items():
        has_variants = any(simulator.list_variants())
        rows.append((f"{name}/NAME" if has_variants else name, simulator.summary))
    rows += [(env_id, "An env from a plug-in.") for env_id in ENVS]
    print_table(("env", "summary"), [*rows, *OTHER_ENVS.items()])
    for name, simulator in SIMULATORS.items():
        if any(simulator.list_variants()):
            print(f"\n{_format_variants(name)}")
    print("\nRun `simyard envs ENV` for an env's options, actions and arrays.")


def _print_variants(name: str) -> None:
    from simyard.simulators import SIMULATORS

    simulator = SIMULATORS[name]
    example_id = f"{name}/{simulator.list_variants()[0]}"
    print(f"{simulator.summary}\n\n{_format_variants(name)}\n")
    print(f"For one variant's options, actions and arrays, run `simyard envs {example_id}`.")


def _format_variants(name: str) -> str:
    from simyard.simulators import SIMULATORS

    simulator = SIMULATORS[name]
    forms = f", or any {simulator.variant_forms}" if simulator.variant_forms else ""
    text = f"{name}/NAME: {', '.join(simulator.list_variants())}{forms}"
    return textwrap.fill(text, shutil.get_terminal_size().columns, subsequent_indent="  ")


def _print_env(spec: "EnvSpec") -> None:
    """Print the options, the actions and the arrays of one env."""
    from simyard import simulators
    from simyard.cli.display import iter_settings_rows, print_settings_table, print_table

    print(f"{spec.env_id}\n{simulators.get_simulator(spec.env_id).summary}\n")
    options = simulators.parse_options(spec.env_id, spec.options)
    rows = list(iter_settings_rows(options))
    for name, value in (options.model_extra or {}).items():
        rows.append((name, json.dumps(value), "A keyword argument of the env's factory."))
    print_settings_table("option", rows)
    print(f"\nagents: {', '.join(spec.agent_names) or spec.agents}")
    print(f"actions: {', '.join(_describe_actions(spec))}\n")
    arrays = [(field.name, field.dtype, list(field.shape)) for field in spec.fields]
    print_table(("array", "type", "shape of one env's row"), arrays)


def _print_server_envs(address: str) -> None:
    """Print the ids of a server's built-in envs, and open each other env to describe it."""
    from simyard import make, simulators
    from simyard.cli.display import print_table
    from simyard.v1 import env_pb2, env_pb2_grpc
    from simyard.wire.client import Client

    with Client(env_pb2_grpc.EnvServiceStub, "env server", address) as client:
        env_ids = client.call(client.stub.ListEnvs, env_pb2.ListEnvsRequest()).env_ids
    built_in_ids = set(simulators.env_ids())
    print(f"built in: {', '.join(env_id for env_id in env_ids if env_id in built_in_ids)}")
    rows, failures = [], []
    for env_id in (env_id for env_id in env_ids if env_id not in built_in_ids):
        try:
            with make(env_id, address=address) as env:
                spec = env.spec
        except SimyardError as error:
            failures.append(f"cannot open {env_id}: {error}")
            continue
        observations = ", ".join(map(_describe_array, spec.obs.values()))
        rows.append((env_id, spec.agents, observations, ", ".join(_describe_actions(spec))))
    if rows:
        print()
        print_table(("env", "agents", "observations", "actions"), rows)
    for failure in failures:
        print(failure)


def _describe_array(field: "Field") -> str:
    shape = list(field.shape[field.per_agent :])
    return f"{field.name.removeprefix('obs/')} {field.dtype}{shape or ''}"


def _describe_actions(spec: "EnvSpec") -> Iterator[str]:
    for head, choice_count in spec.heads.items():
        yield f"{head} ({choice_count} choices)"
    for field in spec.controls:
        yield f"{_describe_array(field)} from {field.low:g} to {field.high:g}"
