"""The parent's handle on a worker process, which may crash or hang at any time."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NoReturn
from weakref import WeakSet

from simyard.envs.python import worker as worker_package
from simyard.envs.python.definitions import WorkerSettings
from simyard.envs.python.worker import frames
from simyard.errors import EnvLostError, SnapshotError, UsageError

EXIT_TIMEOUT_SECONDS = 2.0  # for the worker to close its envs
BUSY_WAIT_SECONDS = 0.001  # before a process sleeps until the next command or reply
STDERR_DESCRIPTOR = 2  # `sys.stderr` has none in a notebook
_ERROR_CLASSES = {"SnapshotError": SnapshotError, "RenderError": UsageError}

# The worker package is loaded by path, because its interpreter may not have simyard installed.
_LAUNCH_SCRIPT = """\
import importlib.util, sys
spec = importlib.util.spec_from_file_location("simyard_worker", sys.argv.pop())
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("simyard_worker.main").main(int(sys.argv.pop()), int(sys.argv.pop()))
"""

_workers: "WeakSet[WorkerProcess]" = WeakSet()


class WorkerProcess:
    """A worker process and its socket.

    If the worker crashes or times out, its process group is killed and EnvLostError is raised.
    """

    def __init__(
        self, definition: Mapping[str, Any], settings: WorkerSettings, memory_descriptor: int
    ) -> None:
        """Start a worker for the env `definition`, with the pool's shared memory file."""
        self._env_id, self._timeout_seconds = definition["env_id"], definition["timeout_seconds"]
        self._socket, worker_socket = socket.socketpair()
        self._socket.settimeout(self._timeout_seconds)
        busy_wait_seconds = 0 if settings.is_service else BUSY_WAIT_SECONDS
        self._waiter = frames.BusyWaiter(self._socket, busy_wait_seconds)
        descriptors = [memory_descriptor, worker_socket.fileno()]
        arguments = ["-c", _LAUNCH_SCRIPT, *map(str, descriptors), worker_package.__file__]
        if settings.import_path:  # the working directory must not shadow a module meanwhile
            arguments.insert(0, "-P")
        try:
            with worker_socket:
                self._process = subprocess.Popen(
                    [settings.python, *arguments],
                    cwd=settings.directory,
                    env=settings.environment,
                    stdin=subprocess.PIPE,  # closes if the parent dies, which kills the worker
                    stdout=STDERR_DESCRIPTOR,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            self._socket.close()
            raise EnvLostError(f"{self._env_id} cannot start {settings.python}: {error}") from None
        _workers.add(self)
        launch_settings = {
            "import_path": settings.import_path,
            "prints_traceback": settings.is_service,
            "busy_wait_seconds": busy_wait_seconds,
        }
        self.send({**definition, **launch_settings})

    def send(self, command: dict[str, Any], body: bytes = b"") -> None:
        """Send one frame with the header `command`."""
        try:
            frames.send_frame(self._socket, command, body)
        except (OSError, ValueError) as error:
            if isinstance(error, BrokenPipeError):
                self.receive()  # raises the error that the worker reported before it exited
            self._handle_socket_error(error)

    def receive(self) -> frames.Frame:
        """Return the next frame that is not a heartbeat. Raise any error that it reports."""
        try:
            self._waiter.wait_until_readable()
            frame = frames.receive_frame(self._socket)
            while frame.header == frames.HEARTBEAT_HEADER:
                frame = frames.receive_frame(self._socket)
        except (EOFError, OSError, ValueError) as error:
            self._handle_socket_error(error)
        if "fatal_error" in frame.header:
            self._raise_env_lost(f"failed: {frame.header['fatal_error']}")
        if "error" in frame.header:
            class_name, message = frame.header["error"]
            raise _ERROR_CLASSES[class_name](message)
        return frame

    def close(self, timeout_seconds: float = EXIT_TIMEOUT_SECONDS) -> None:
        """Wait up to `timeout_seconds` for the worker to exit, then kill its process group."""
        if self._socket.fileno() < 0:
            return
        self._socket.close()  # on EOF, the worker closes its envs and exits
        with self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout_seconds)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    @staticmethod
    def shut_down_all() -> None:
        """Shut down all workers' sockets at server exit, and wait for the workers to exit.

        This lets their envs close, and unblocks every thread that is waiting for a reply.
        """
        workers = list(_workers)
        deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
        for worker in workers:
            with suppress(OSError):
                worker._socket.shutdown(socket.SHUT_RDWR)
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker._process.wait(max(deadline - time.monotonic(), 0))

    def _handle_socket_error(self, error: Exception) -> NoReturn:
        """Convert a socket timeout or a broken connection into EnvLostError."""
        if isinstance(error, TimeoutError):
            self._raise_env_lost(
                f"hung for its timeout_seconds = {self._timeout_seconds:g}", timeout_seconds=0
            )
        self.close()
        return_code = self._process.returncode
        cause = signal.strsignal(-return_code) if return_code < 0 else f"exit status {return_code}"
        self._raise_env_lost(f"crashed: {cause}")

    def _raise_env_lost(
        self, reason: str, timeout_seconds: float = EXIT_TIMEOUT_SECONDS
    ) -> NoReturn:
        self.close(timeout_seconds)
        raise EnvLostError(f"{self._env_id} {reason}") from None
