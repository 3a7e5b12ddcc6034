"""Calls a function in a child process, which is forked from a server that has imported torch.

The child sends its log records, reports and result through a pipe. It exits as soon as that pipe
closes, so it never outlives the learner.
"""

import logging
import multiprocessing
import multiprocessing.forkserver
import os
import pickle
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection
from typing import Any, Literal

from simyard import plugins
from simyard.errors import SimyardError, TrainingError

STOP_POLL_SECONDS = 0.05
SAFE_PATH_VARIABLE = "PYTHONSAFEPATH"

type MessageKind = Literal["log", "report", "result", "error"]

_ENVIRONMENT_LOCK = threading.Lock()
_CONTEXT = multiprocessing.get_context("forkserver")
# `start` polls the exit status of every child, which must not race with another thread's `join`.
_PROCESS_LOCK = threading.Lock()

log = logging.getLogger(__name__)


class ProcessCrashError(TrainingError):
    """A child process that could not start, or that exited without a result."""


class ParentChannel:
    """The child's end of the pipe. `stop_event` is set by the parent, SIGINT and SIGTERM."""

    def __init__(self, connection: Connection) -> None:
        self.stop_event = threading.Event()
        self._connection = connection
        self._send_lock = threading.Lock()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: self.stop_event.set())
        threading.Thread(target=self._watch_parent, daemon=True).start()

    def send_message(self, kind: MessageKind, payload: object) -> None:
        """Send `payload` to the parent. Any thread may call this."""
        with self._send_lock, suppress(OSError):  # `_watch_parent` handles a closed pipe.
            self._connection.send((kind, payload))

    def put_nowait(self, record: logging.LogRecord) -> None:
        """Send a log record. `QueueHandler` calls this."""
        self.send_message("log", record)

    def _watch_parent(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._connection.recv_bytes()
                self.stop_event.set()
        os._exit(1)


def start_fork_server() -> None:
    """Start the fork server unless it is running. It completes its imports in the background."""
    _CONTEXT.set_forkserver_preload(["simyard_learner.service.preload"])
    # The server must not import modules from the working directory. Other subprocesses may.
    with _ENVIRONMENT_LOCK:
        original_value = os.environ.get(SAFE_PATH_VARIABLE, "")  # empty means unset
        os.environ[SAFE_PATH_VARIABLE] = "1"
        try:
            multiprocessing.forkserver.ensure_running()
        finally:
            os.environ[SAFE_PATH_VARIABLE] = original_value


def call_in_process[Result](
    function: Callable[[ParentChannel], Result],
    run_name: str,
    on_report: Callable[[Any], object] = lambda _: None,
    stop_event: threading.Event | None = None,
) -> Result:
    """Call `function` in a new process, and return its result once that process has exited.

    `on_report` receives each report, in this thread. `stop_event` is forwarded to the child, and
    its log records are labeled with `run_name`. Raises the child's SimyardError, TrainingError for
    any other exception, and ProcessCrashError if the child exits without a result.
    """
    connection, child_connection = _CONTEXT.Pipe()
    # The child unpickles `function` only after it has run the same plug-in code as this process.
    arguments = plugins.list_loaded_files(), pickle.dumps(function), child_connection
    process = _CONTEXT.Process(target=_run_child, args=arguments)
    outcome: dict[MessageKind, Any] = {}
    with connection:
        try:
            with child_connection, _PROCESS_LOCK:
                start_fork_server()
                process.start()
        except (EOFError, OSError) as error:
            raise ProcessCrashError(f"cannot start a training process: {error}") from None
        while message := _receive_message(connection, stop_event):
            kind, payload = message
            if kind == "log":
                _handle_log_record(payload, run_name)
            elif kind == "report":
                on_report(payload)
            else:
                outcome[kind] = payload
    with _PROCESS_LOCK:
        process.join()
        exit_code = process.exitcode
        process.close()
    if "error" in outcome:
        raise outcome["error"]
    if "result" not in outcome:
        raise ProcessCrashError(f"the training process {_describe_exit(exit_code)}")
    result: Result = outcome["result"]
    return result


def _run_child(
    plugin_files: list[plugins.PluginFile], pickled_function: bytes, connection: Connection
) -> None:
    channel = ParentChannel(connection)
    logging.basicConfig(
        handlers=[QueueHandler(channel)],  # type: ignore[arg-type]  # It needs only `put_nowait`.
        format="%(message)s",
        level=logging.INFO,
        force=True,
    )
    logging.captureWarnings(True)
    try:
        for file in plugin_files:
            plugins.execute_file(file)
        channel.send_message("result", pickle.loads(pickled_function)(channel))
    except SimyardError as error:
        channel.send_message("error", error)
    except Exception as error:
        log.exception("unexpected error")
        channel.send_message("error", TrainingError(str(error) or type(error).__name__))


def _receive_message(
    connection: Connection, stop_event: threading.Event | None
) -> tuple[MessageKind, Any] | None:
    """Return the child's next message, or None once it has exited. Forwards `stop_event`."""
    try:
        while True:
            if stop_event and stop_event.is_set():
                with suppress(OSError):  # The child has exited, but may have left messages.
                    connection.send_bytes(b"stop")
            if connection.poll(STOP_POLL_SECONDS):
                message: tuple[MessageKind, Any] = connection.recv()
                return message
    except (EOFError, OSError):
        return None


def _handle_log_record(record: logging.LogRecord, run_name: str) -> None:
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        record.msg, record.run = f"{run_name}: {record.msg}", run_name
        logger.handle(record)


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is not None and exit_code < 0:
        return f"was terminated by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with status {exit_code}"
