"""The operator's configuration of hosted envs, the only third-party envs that clients can open."""

import os
import re
import shutil
import sys
from pathlib import Path

from pydantic import Field, JsonValue, PrivateAttr, field_validator

from simyard.config.documents import read_toml
from simyard.config.settings import Settings
from simyard.errors import OptionError
from simyard.simulators.python_envs import HOSTED, InfoKinds


class HostedEnvConfig(Settings):
    """One table of the TOML file given to `simyard serve --hosted`."""

    make: str
    """MODULE:FUNCTION, which returns one Gymnasium, PettingZoo or SMAC env."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """The keyword arguments for `make`."""
    python: str = sys.executable
    """The worker's interpreter: a name on PATH, or a path relative to the config file."""
    environment: dict[str, str] = Field(default_factory=dict)
    """The environment variables to set in the worker."""
    inherit_environment: list[str] = Field(default_factory=list)
    """The server's variables to pass on besides the default allow-list: names, or globs."""
    ignore: list[str] = Field(default_factory=list)
    """The keys of a Dict observation to omit, such as those of Text spaces."""
    masks: bool | None = None
    """Whether the env's "action_mask" is enforced. The default is true, except for Gymnasium."""
    info_metrics: InfoKinds | None = None
    """The info keys that become episode metrics. By default, those of a trial episode."""
    repeatable: bool = True
    """Whether the seed and actions determine an episode, as snapshots and recovery require."""
    timeout_seconds: float = Field(30.0, gt=0, le=1e6)
    """The timeout for creating, resetting or stepping one env."""
    max_envs: int = Field(256, ge=1)
    """The maximum number of envs in one pool."""

    _directory: Path = PrivateAttr(Path())

    @property
    def directory(self) -> Path:
        """The config file's directory. Workers run in it and can import its modules."""
        return self._directory

    @property
    def interpreter(self) -> str | None:
        """The resolved path of `python`, or None if it is not an executable."""
        path = self.directory / os.path.expanduser(self.python)  # noqa: PTH111 (Path's method can raise)
        return shutil.which(path if os.sep in self.python else self.python)

    @field_validator("make")
    @classmethod
    def _validate_make(cls, text: str) -> str:
        if not re.fullmatch(r"[\w.]+:[\w.]+", text):
            raise ValueError(f'must be MODULE:FUNCTION, such as "gymnasium:make", not {text!r}')
        return text


def read_hosted_configs(path: Path) -> dict[str, HostedEnvConfig]:
    """Read and validate the TOML file at `path`, and return its configs by env id."""
    configs = {}
    for name, table in read_toml(path).items():
        if not isinstance(table, dict):
            raise OptionError(f"{path}: {name!r} must be under a heading [NAME], one for each env")
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise OptionError(f"{path}: [{name}]: a name is up to 64 letters, digits, - and _")
        config = HostedEnvConfig.parse(table, f"{path}: [{name}]")
        configs[f"{HOSTED}/{name}"] = config
        config._directory = path.absolute().parent
        if not config.interpreter:
            raise OptionError(f"{path}: [{name}]: python: {config.python!r} is not an executable")
    if not configs:
        raise OptionError(f"{path} lists no env")
    return configs
