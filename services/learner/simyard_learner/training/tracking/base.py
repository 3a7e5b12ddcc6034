"""The interface of TensorBoard and of the experiment trackers, and the table of the trackers."""

import importlib.util
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, Protocol

from pydantic import BaseModel, JsonValue

from simyard.cli.arguments import require_extra
from simyard.errors import OptionError, format_unknown_name

CLOSE_TIMEOUT_SECONDS = 30.0  # for a tracker to deliver its data after training ends
DEFAULT_PROJECT = "simyard"

# The logger class of each tracker, by the name of both its package and its extra.
TRACKERS = {
    "mlflow": "simyard_learner.training.tracking.mlflow_logger:MlflowLogger",
    "wandb": "simyard_learner.training.tracking.wandb_logger:WandbLogger",
}

type RunOutcome = Literal["finished", "stopped", "failed"]


class Logger(Protocol):
    """A destination of a run's curves."""

    def add_scalars(self, scalars: Mapping[str, float], step: int) -> None:
        """Record `scalars` at the env step count `step`, which may be lower than the last one."""

    def save(self) -> None:
        """Deliver whatever is buffered."""

    def close(self, outcome: RunOutcome) -> None:
        """End the log. A resumed run opens it again."""


class TrackedRun(BaseModel, frozen=True):
    """What a tracker's logger is constructed from. None of it selects a server."""

    id: str  # equal for every resumption of a run
    name: str
    recipe: dict[str, JsonValue]  # by dotted key
    directory: str | None  # for the tracker's local files, unless the run store is remote


class ScalarsMessage(NamedTuple):
    """The arguments of one call of `Logger.add_scalars`."""

    scalars: dict[str, float]
    step: int


def validate_tracker_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return `names` without repeats. Raises if one is unknown or its package is missing."""
    unique_names = tuple(dict.fromkeys(names))
    for name in unique_names:
        if name not in TRACKERS:
            message = format_unknown_name("logger", name, TRACKERS)
            raise OptionError(f"{message} (TensorBoard files are always written)")
        with require_extra(name):
            if importlib.util.find_spec(name) is None:
                raise ModuleNotFoundError(name=name)
    return unique_names
