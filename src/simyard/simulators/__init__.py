"""The Python interface of each native simulator. Each registers itself in SIMULATORS."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from simyard.actors.base import Actor
from simyard.errors import OptionError, format_unknown_name
from simyard.metrics import EPISODE_METRICS, MetricCatalog, get_declared_metrics
from simyard.registry import ENVS
from simyard.simulators.base import SIMULATORS, EnvOptions, Simulator
from simyard.simulators.env_names import format_unknown_env
from simyard.simulators.outlines import Outline
from simyard.simulators.python_envs import describe_info_metrics, find_python_simulator
from simyard.specs import EnvSpec

__all__ = [
    "SIMULATORS",
    "EnvOptions",
    "Simulator",
    "env_ids",
    "get_metric_catalog",
    "get_options_class",
    "get_script",
    "get_simulator",
    "get_two_sided_options",
    "is_native_env_id",
    "list_script_names",
    "parse_env_id",
    "parse_options",
    "read_files",
]


def env_ids() -> list[str]:
    """Return the ids of all built-in envs."""
    return [
        f"{name}/{variant}" if variant else name
        for name, simulator in SIMULATORS.items()
        for variant in simulator.list_variants()
    ]


def is_native_env_id(env_id: str) -> bool:
    """Return whether `env_id` is in `env_ids()`, or is a parameterized id such as battle/12m.

    Raises OptionError for a parameterized id with an invalid parameter.
    """
    name, _, variant = env_id.partition("/")
    simulator = SIMULATORS.get(name)
    is_canonical = env_id == (f"{name}/{variant}" if variant else name)
    return simulator is not None and is_canonical and simulator.has_variant(variant)


def parse_env_id(env_id: str) -> tuple[str, str]:
    """Split `env_id` into simulator name and variant, such as ("battle", "3m") or ("snake", "")."""
    if not find_python_simulator(env_id) and not is_native_env_id(env_id):
        raise OptionError(format_unknown_env(env_id))
    name, _, variant = env_id.partition("/")
    return name, variant


def get_simulator(env_id: str) -> Simulator[Any]:
    """Return the simulator of `env_id`. Raises OptionError if the id is unknown."""
    return find_python_simulator(env_id) or SIMULATORS[parse_env_id(env_id)[0]]


def get_options_class(env_id: str) -> type[EnvOptions]:
    """Return the class that declares the options of `env_id`."""
    return get_simulator(env_id).get_options_class(parse_env_id(env_id)[1])


def parse_options(env_id: str, options: Mapping[str, Any]) -> EnvOptions:
    """Validate `options` for `env_id` and fill in the defaults."""
    return get_options_class(env_id).parse(options, f"options of {env_id}")


def get_metric_catalog(env_id: str, options: Mapping[str, Any] | None = None) -> MetricCatalog:
    """Return the declarations of the episode metrics of `env_id`, which need not be installed.

    With `options` from an `EnvSpec` or an `Evaluation`, a Python env's `info` keys are included.
    """
    owner = SIMULATORS.get(env_id.partition("/")[0]) or ENVS.get(env_id)
    info_metrics = describe_info_metrics((options or {}).get("info_metrics") or {})
    return MetricCatalog(info_metrics | EPISODE_METRICS | get_declared_metrics(owner))


def get_script(env_id: str, name: str) -> tuple[Callable[[EnvSpec, int], Actor], Mapping[str, Any]]:
    """Return the actor factory of the script `name` and the env options that it requires.

    Raises OptionError if the script does not support `env_id`.
    """
    simulator = get_simulator(env_id)
    required_options = simulator.get_script_options(parse_env_id(env_id)[1], name)
    scripts = simulator.get_scripts()
    if name not in scripts:
        raise OptionError(f"{env_id}: {format_unknown_name('script', name, scripts)}")
    return scripts[name], required_options


def list_script_names(env_id: str) -> list[str]:
    """Return the names of the scripts that support `env_id`."""
    names = []
    for name in get_simulator(env_id).get_scripts():
        with suppress(OptionError):
            get_script(env_id, name)
            names.append(name)
    return names


def get_two_sided_options(env_id: str) -> Mapping[str, Any]:
    """Return the `Simulator.two_sided` options. Raises OptionError if `env_id` has one team."""
    options = get_simulator(env_id).two_sided
    if options is None:
        names = [name for name, simulator in SIMULATORS.items() if simulator.two_sided]
        raise OptionError(
            f"{env_id} has only one team; the two-team simulators are: {', '.join(names)}"
        )
    return options


def get_entity_outlines(spec: EnvSpec) -> list[Outline]:
    """Return each entity type's outline, or none if the simulator of `spec` is not installed."""
    simulator = SIMULATORS.get(spec.env_id.partition("/")[0])
    entity_types = simulator.describe_scene(spec).entity_types if simulator else []
    return [symbol.outline for symbol in entity_types]


def read_files(env_id: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `Simulator.read_files`. The options of a server-hosted env are returned unchanged."""
    simulator = SIMULATORS.get(env_id.partition("/")[0])
    return dict(simulator.read_files(options) if simulator else options)
