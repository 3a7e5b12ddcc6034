"""The ids and options of envs that are written in Python: Gymnasium's, PettingZoo's, plug-ins'."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import ConfigDict, Field, JsonValue, model_validator

from simyard import env_access
from simyard.errors import OptionError
from simyard.metrics import PERCENT, Metric, derive_label
from simyard.registry import ENVS
from simyard.simulators.base import SIMULATORS, EnvOptions, Simulator

GYMNASIUM, PETTINGZOO, HOSTED = "gymnasium", "pettingzoo", "hosted"  # the first part of an id
DEFAULT_TIMEOUT_SECONDS = 60.0
MAX_WORKERS = 256
MAX_ID_CHARACTERS = 200

_MODULE = r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*"
# The pattern of the rest of the id, and its description, by the id's first part.
_NAME_FORMATS = {
    GYMNASIUM: (
        rf"({_MODULE}:)?[\w.-]+(/[\w.-]+)?",
        "ID or MODULE:ID, as in gymnasium/CartPole-v1",
    ),
    PETTINGZOO: (
        rf"{_MODULE}(:[A-Za-z_]\w*)?",
        "MODULE or MODULE:FUNCTION, as in pettingzoo/mpe2.simple_spread_v4",
    ),
    HOSTED: (r".+", "the name that an env server lists"),
}

type InfoKinds = dict[str, Literal["number", "flag", "ignore"]]


class PythonEnvOptions(EnvOptions):
    """The options of a Python env. Any other key is a keyword argument of the env's factory."""

    model_config = ConfigDict(extra="allow")

    masks: bool = True
    """Whether an `action_mask` in the observation or the info is enforced."""
    ignore: list[str] = Field(default_factory=list)
    """The keys of a Dict observation to omit. "state" omits PettingZoo's global state."""
    info_metrics: InfoKinds | None = None
    """The info keys that become episode metrics. The default is those of a trial episode."""
    workers: int | None = Field(None, ge=0, le=MAX_WORKERS)
    """The number of worker processes that step the envs.

    By default, workers are used where they are faster.
    """
    timeout_seconds: float = Field(DEFAULT_TIMEOUT_SECONDS, gt=0, le=1e6)
    """The timeout for creating, resetting or stepping one env."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """The factory's keyword arguments whose names simyard also uses, such as `seed`."""

    @property
    def factory_arguments(self) -> dict[str, Any]:
        """All keyword arguments of the env's factory."""
        return {**(self.model_extra or {}), **self.arguments}

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: object) -> object:
        """Accept any key, and convert the values of the factory's arguments to JSON's types."""
        if not isinstance(values, Mapping):
            return values
        declared = {key: value for key, value in values.items() if key in cls.model_fields}
        arguments = {
            key: _convert_to_json(key, value)
            for key, value in values.items()
            if key not in declared
        }
        normalize_declared: Any = super()._reject_unknown_keys
        return {**normalize_declared(declared), **arguments}


class PythonSimulator(Simulator[EnvOptions]):
    """Describes one family of Python envs. Their states cannot be copied or searched."""

    def rewards_dead_agents(self, options: EnvOptions) -> bool:
        """Return False, because PettingZoo removes an agent whose episode has ended."""
        return False


_SIMULATORS = {
    GYMNASIUM: PythonSimulator("A Gymnasium env.", PythonEnvOptions),
    PETTINGZOO: PythonSimulator("A PettingZoo env.", PythonEnvOptions),
    HOSTED: PythonSimulator("An env that a server's operator has listed.", EnvOptions),
}
_PLUGIN_SIMULATOR = PythonSimulator("An env from a plug-in.", PythonEnvOptions)


def find_python_simulator(env_id: str) -> PythonSimulator | None:
    """Return the description of `env_id` if it is a Python env's id. This imports no env.

    Raises OptionError if the id is malformed, or names a plug-in that failed to load.
    """
    prefix, _, name = env_id.partition("/")
    if prefix in _NAME_FORMATS:
        pattern, description = _NAME_FORMATS[prefix]
        if len(env_id) > MAX_ID_CHARACTERS or not re.fullmatch(pattern, name):
            raise OptionError(f"unknown env {env_id!r:.80}; {prefix}/ is followed by {description}")
        return _SIMULATORS[prefix]
    if prefix in SIMULATORS or not (env_id in ENVS or ENVS.has_failed(env_id)):
        return None
    ENVS.get_entry(env_id)
    return _PLUGIN_SIMULATOR


def is_python_env(env_id: str) -> bool:
    """Return whether `env_id` names a Gymnasium, PettingZoo, hosted or plug-in env."""
    return find_python_simulator(env_id) is not None


def is_hosted_env(env_id: str) -> bool:
    """Return whether `env_id` names an env that only a server's operator can define."""
    return env_id.startswith(f"{HOSTED}/")


def describe_info_metrics(kinds: Mapping[str, str]) -> dict[str, Metric]:
    """Describe the episode metrics that a worker derives from the option `info_metrics`."""
    sums, last_values = {}, {}
    for key, kind in kinds.items():
        name = f"info_{key}" if key in ("return", "length") else key
        label, source = derive_label(name), f"info[{key!r}]"
        if kind == "flag":
            definition = f"The share of episodes in which {source} was last true."
            last_values[name] = Metric(label, PERCENT, definition)
        elif kind == "number":
            last_values[name] = Metric(label, "", f"The last value of {source} in an episode.")
            definition = f"The sum of {source} over an episode."
            sums[f"{key}_sum"] = Metric(f"{derive_label(key)}, summed", "", definition)
    return sums | last_values


def authorize_options(env_id: str, options: Mapping[str, Any]) -> PythonEnvOptions:
    """Parse `options`. Raise OptionError unless this process may open `env_id` with them."""
    parsed = PythonEnvOptions.parse(options, f"options of {env_id}")
    env_access.authorize_env(env_id, parsed.factory_arguments, is_plugin=env_id in ENVS)
    return parsed


def authorize_stored_env(env_id: str, options: Mapping[str, Any]) -> None:
    """Raise OptionError if a checkpoint or a run names a Python env that the user must enable."""
    if is_python_env(env_id) and not is_hosted_env(env_id):
        arguments = PythonEnvOptions.parse(options, f"options of {env_id}").factory_arguments
        env_access.authorize_stored_env(env_id, arguments, is_plugin=env_id in ENVS)


def _convert_to_json(key: str, value: object) -> object:
    try:
        return json.loads(json.dumps(value, default=lambda array: array.tolist(), allow_nan=False))
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            f"{key} must hold only finite numbers, booleans, text, lists and tables, not"
            f" {value!r:.80}; pass other objects in a plug-in's factory"
        ) from None
