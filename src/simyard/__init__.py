"""Simulation as a service for reinforcement learning."""

import importlib
from typing import TYPE_CHECKING

from wrapt import register_post_import_hook

from simyard.errors import (
    AccessError,
    ActionError,
    EnvLostError,
    LimitError,
    NotFoundError,
    OptionError,
    ServiceError,
    SimyardError,
    SnapshotError,
    StoreError,
    TrainingError,
    UnreachableError,
    UsageError,
)

# These load on first use, so that the command line starts without NumPy and the simulators.
if TYPE_CHECKING:
    from simyard.agents import AgentBatch, evaluate
    from simyard.envs import VectorEnv, make
    from simyard.simulators import env_ids
    from simyard.specs import EnvSpec, Step
else:
    _HOMES = {
        "AgentBatch": "agents",
        "EnvSpec": "specs",
        "Step": "specs",
        "VectorEnv": "envs",
        "env_ids": "simulators",
        "evaluate": "agents",
        "make": "envs",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'simyard' has no attribute {name!r}")
        return getattr(importlib.import_module(f"simyard.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]


# `gymnasium.make("simyard:simyard/Snake-v0")` only imports simyard, which must see to the rest.
register_post_import_hook("simyard.adapters.registration:register_with_gymnasium", "gymnasium")

__all__ = [
    "AccessError",
    "ActionError",
    "AgentBatch",
    "EnvLostError",
    "EnvSpec",
    "LimitError",
    "NotFoundError",
    "OptionError",
    "ServiceError",
    "SimyardError",
    "SnapshotError",
    "Step",
    "StoreError",
    "TrainingError",
    "UnreachableError",
    "UsageError",
    "VectorEnv",
    "env_ids",
    "evaluate",
    "make",
]
