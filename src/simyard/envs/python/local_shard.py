"""The part of a Python env's batch that this process steps itself."""

import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from simyard.envs.python.watchdog import CallTimeout, Watchdog
from simyard.envs.python.worker import factories
from simyard.envs.python.worker.batch import RenderError
from simyard.envs.python.worker.frames import Frame
from simyard.envs.python.worker.shard import EMPTY_FRAME, Shard, describe_exception
from simyard.errors import EnvLostError, UsageError


class LocalShard:
    """Has the interface of WorkerProcess, but executes each command when its reply is requested."""

    def __init__(self, definition: Mapping[str, Any]) -> None:
        """Create the first env. Raise EnvLostError if that fails."""
        self._env_id, self._timeout_seconds = definition["env_id"], definition["timeout_seconds"]
        self._watchdog = Watchdog(self._timeout_seconds)
        self._stop_watchdog = weakref.finalize(self, self._watchdog.close)
        self._command = EMPTY_FRAME
        make_env = self._call_env(factories.load_factory, definition)
        self.shard: Shard = self._call_env(
            partial(Shard, definition, make_env), self._watchdog.record_progress
        )

    def send(self, command: dict[str, Any], body: bytes = b"") -> None:
        """Store the command that `receive` will execute."""
        self._command = Frame(command, body) if command else EMPTY_FRAME

    def receive(self) -> Frame:
        """Execute the stored command. Raise EnvLostError if the env fails or hangs."""
        return self._call_env(self.shard.execute_command, self._command)

    def close(self) -> None:
        """Close the envs. As in a worker, an env that fails to close is ignored."""
        with suppress(EnvLostError):
            self._call_env(Shard.close, self.shard)
        self._stop_watchdog()

    def _call_env[Result](self, function: Callable[[Any], Result], argument: object) -> Result:
        try:
            with self._watchdog:
                return function(argument)
        except RenderError as error:
            raise UsageError(str(error)) from None
        except CallTimeout as error:
            reason = f"hung for its timeout_seconds = {self._timeout_seconds:g}"
            raise EnvLostError(f"{self._env_id} {reason}") from error
        except (Exception, SystemExit) as error:
            raise EnvLostError(f"{self._env_id} failed: {describe_exception(error)}") from error
