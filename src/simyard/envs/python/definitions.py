"""What defines a Python env, and where its code runs."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simyard.envs.python.worker import factories
from simyard.registry import ENVS
from simyard.simulators.python_envs import InfoKinds, PythonEnvOptions


@dataclass(frozen=True)
class EnvDefinition:
    """How to create one env and adapt it. It holds only JSON data, so a worker can receive it."""

    env_id: str
    kind: str  # one of the kinds in `factories`
    make: str  # the name of the factory, in the format of that kind
    arguments: Mapping[str, Any]
    ignore: list[str]
    masks: bool | None
    info_metrics: InfoKinds | None  # None to discover them
    max_steps: int | None
    timeout_seconds: float
    # The values of `EnvSpec.options`. The discovered keys are added to an `info_metrics` entry.
    options: Mapping[str, Any]
    snapshots: bool = False  # whether actions are logged, so that a replay can restore an episode


@dataclass(frozen=True)
class WorkerSettings:
    """How to start worker processes. By default they run as this process does."""

    count: int | None = None  # None: this process steps envs too, with workers where faster
    python: str = sys.executable
    directory: Path | None = None
    environment: Mapping[str, str] | None = None
    import_path: list[str] = field(default_factory=lambda: list(map(os.fspath, sys.path)))
    is_service: bool = False  # workers then log tracebacks, and sleep while they wait


def is_importable(definition: EnvDefinition, class_module: str) -> bool:
    """Return False if a script or a notebook defined the env's factory, or its class."""
    plugin = ENVS.get_plugin(definition.env_id) if definition.kind == factories.PLUGIN else None
    return class_module != "__main__" and not (plugin and plugin.source == "process")


def define_env(env_id: str, options: PythonEnvOptions) -> EnvDefinition:
    """Return the definition of a `gymnasium/`, `pettingzoo/` or plug-in env."""
    kind, _, make = env_id.partition("/")
    if kind not in (factories.GYMNASIUM, factories.PETTINGZOO) and env_id in ENVS:
        kind, make = factories.PLUGIN, env_id
    return EnvDefinition(
        env_id,
        kind,
        make,
        options.factory_arguments,
        options.ignore,
        options.masks,
        options.info_metrics,
        options.max_steps,
        options.timeout_seconds,
        options.model_dump(mode="json"),
    )
