"""Creates the Python envs of a server, which always run in worker processes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from simyard.envs.base import PoolOptions
from simyard.envs.python.definitions import EnvDefinition, WorkerSettings, define_env
from simyard.envs.python.env import PythonEnv
from simyard.envs.python.worker import factories
from simyard.plugins import FILES_VARIABLE
from simyard.simulators import EnvOptions
from simyard.simulators.python_envs import DEFAULT_TIMEOUT_SECONDS, authorize_options
from simyard_server.hosted.config import HostedEnvConfig
from simyard_server.hosted.worker_environment import build_worker_environment


def create_hosted_env(
    env_id: str, config: HostedEnvConfig, options: Mapping[str, Any], pool: PoolOptions
) -> PythonEnv:
    """Create the env that the operator listed as `config`, in one worker."""
    env_options = EnvOptions.parse(options, f"options of {env_id}")
    definition = EnvDefinition(
        env_id,
        factories.FUNCTION,
        config.make,
        config.arguments,
        config.ignore,
        config.masks,
        config.info_metrics,
        env_options.max_steps,
        config.timeout_seconds,
        env_options.model_dump(),
        snapshots=config.repeatable,
    )
    worker_settings = WorkerSettings(
        count=1,
        python=config.interpreter or config.python,
        directory=config.directory,
        environment=build_worker_environment(config.inherit_environment) | config.environment,
        import_path=[],
        is_service=True,
    )
    return PythonEnv(definition, pool, worker_settings)


def create_enabled_env(env_id: str, options: Mapping[str, Any], pool: PoolOptions) -> PythonEnv:
    """Create a `gymnasium/`, `pettingzoo/` or plug-in env in one worker, if it is enabled."""
    definition = define_env(env_id, authorize_options(env_id, options))
    timeout_seconds = min(definition.timeout_seconds, DEFAULT_TIMEOUT_SECONDS)
    environment = build_worker_environment([FILES_VARIABLE])
    return PythonEnv(
        replace(definition, timeout_seconds=timeout_seconds, snapshots=True),
        pool,
        WorkerSettings(count=1, environment=environment, is_service=True),
    )
