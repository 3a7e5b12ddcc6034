"""Interrupts an env that hangs in this process."""

import ctypes
import signal
import threading
from collections.abc import Callable
from functools import cache, partial
from types import FrameType

CHECKS_PER_TIMEOUT = 4
INTERRUPT_SIGNAL = signal.SIGURG  # ignored by default, and otherwise unused without urgent TCP data

_expired_watchdogs: list["Watchdog"] = []  # whose call is on the main thread


class CallTimeout(BaseException):
    """Raised in a call that hangs. An env's `except Exception` clause does not catch it."""


class Watchdog:
    """A context in which CallTimeout is raised if `record_progress` is not called in time.

    It cannot interrupt native code that never returns to the interpreter, nor a blocking system
    call outside the main thread. A worker process has neither limitation.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._thread_id: int | None = None  # of the call in progress
        self._has_progress = False
        self._closed = threading.Event()
        # This is called for every env step, and costs less than a method written in Python.
        self.record_progress: Callable[[], None] = partial(setattr, self, "_has_progress", True)
        if threading.current_thread() is threading.main_thread():
            _install_signal_handler()
        interval_seconds = timeout_seconds / CHECKS_PER_TIMEOUT
        threading.Thread(
            target=self._monitor_calls, args=(interval_seconds,), name="env watchdog", daemon=True
        ).start()

    def close(self) -> None:
        """Stop the monitoring thread."""
        self._closed.set()

    def __enter__(self) -> None:
        self._has_progress, self._thread_id = True, threading.get_ident()

    def __exit__(self, *_: object) -> None:
        self._thread_id = None

    def _monitor_calls(self, interval_seconds: float) -> None:
        """Count checks and not seconds, so that a suspended process does not time out."""
        stalled_count = 0
        while not self._closed.wait(interval_seconds):
            thread_id = self._thread_id
            stalled_count = 0 if self._has_progress or thread_id is None else stalled_count + 1
            self._has_progress = False
            if thread_id is not None and stalled_count >= CHECKS_PER_TIMEOUT:
                self._interrupt_thread(thread_id)

    def _interrupt_thread(self, thread_id: int) -> None:
        has_handler = signal.getsignal(INTERRUPT_SIGNAL) is _handle_signal
        if has_handler and thread_id == threading.main_thread().ident:
            _expired_watchdogs.append(self)
            signal.pthread_kill(thread_id, INTERRUPT_SIGNAL)  # which also ends a blocking call
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(thread_id), ctypes.py_object(CallTimeout)
            )


@cache
def _install_signal_handler() -> None:
    if signal.getsignal(INTERRUPT_SIGNAL) == signal.SIG_DFL:
        signal.signal(INTERRUPT_SIGNAL, _handle_signal)


def _handle_signal(signal_number: int, frame: FrameType | None) -> None:
    while _expired_watchdogs:
        if _expired_watchdogs.pop()._thread_id is not None:
            raise CallTimeout
