"""Other tools' model files: exporting policies to them, and running them as targets."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from simyard.actors.base import Actor
from simyard.errors import UsageError
from simyard.specs import EnvSpec
from simyard.store import StorePath

ONNX_SUFFIX, PYMARL_SUFFIX, ON_POLICY_SUFFIX = ".onnx", ".th", ".pt"
ACTIVATION = "activation"  # a setting of an on-policy actor, which its file does not record

type ActorFactory = Callable[[int, int, bool], Actor]
"""Takes the slot count, a seed and `greedy`."""


@dataclass(frozen=True)
class ModelFile:
    """A model file that is not a simyard checkpoint."""

    # Validates the model against an env's spec, and raises OptionError if it does not fit.
    create_actor_factory: Callable[[EnvSpec], ActorFactory]
    env: str = ""  # the env that the file records, if any
    env_options: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)  # the options that the model took


def is_model_file(path: StorePath) -> bool:
    """Return whether the suffix of `path` is one that `load_model_file` reads."""
    return get_suffix(path) in (ONNX_SUFFIX, PYMARL_SUFFIX, ON_POLICY_SUFFIX)


def get_suffix(path: StorePath) -> str:
    """Return the suffix of `path` in lowercase, with its dot."""
    return posixpath.splitext(path.path)[1].lower()


def load_model_file(path: StorePath, options: Mapping[str, Any]) -> ModelFile:
    """Load the file at `path`, with any of its settings that are among the env's `options`."""
    suffix = get_suffix(path)
    if suffix == PYMARL_SUFFIX:
        from simyard.actors.pymarl import Agent  # imports torch, which takes seconds

        return ModelFile(lambda spec: Agent(path, spec).create_actor)
    if suffix == ON_POLICY_SUFFIX:
        from simyard.interchange.on_policy import ActorNetwork, OnPolicyAgent

        settings = {key: value for key, value in options.items() if key == ACTIVATION}
        network = ActorNetwork.load(path, **settings)
        return ModelFile(
            lambda spec: OnPolicyAgent(str(path), network, spec).create_actor, settings=settings
        )
    try:
        from simyard.interchange.onnx_agent import OnnxAgent, OnnxModel
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{path} needs the 'onnx' extra ({error.name} is missing):"
            " run pip install '.[onnx]' in simyard's directory"
        ) from None
    model = OnnxModel(path)
    return ModelFile(lambda spec: OnnxAgent(model, spec).create_actor, model.env, model.env_options)
