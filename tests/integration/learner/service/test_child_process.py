"""Tests of calls in a child process. The child imports this module to find the functions."""

import gc
import logging
import os
import subprocess
import sys
import threading

import pytest

from simyard.errors import TrainingError
from simyard_learner.service.child_process import (
    ProcessCrashError,
    call_in_process,
    start_fork_server,
)


def log_and_report(channel):
    logging.getLogger("simyard_learner.example").warning("100%% of %s", "the text")
    channel.send_message("report", 1)
    return channel.stop_event.wait(60)


def divide_by_zero(channel):
    return 1 / 0


def exit_without_result(channel):
    os._exit(7)


def describe_process(channel):
    return os.getpid(), gc.get_freeze_count()


def test_logs_and_reports_reach_the_parent_and_a_stop_reaches_the_child(caplog):
    stop_event = threading.Event()
    assert call_in_process(log_and_report, "a", lambda _: stop_event.set(), stop_event) is True
    (record,) = caplog.records
    assert (record.name, record.run) == ("simyard_learner.example", "a")
    assert record.getMessage() == "a: 100% of the text"


def test_unexpected_exception_becomes_a_training_error_with_a_logged_traceback(caplog):
    with pytest.raises(TrainingError, match="division by zero"):
        call_in_process(divide_by_zero, "a")
    assert "in divide_by_zero" in caplog.text


def test_exit_without_a_result_is_a_crash():
    with pytest.raises(ProcessCrashError, match="status 7"):
        call_in_process(exit_without_result, "a")


def test_child_inherits_the_preloaded_modules():
    process_id, frozen_object_count = call_in_process(describe_process, "a")
    assert process_id != os.getpid()
    assert frozen_object_count > 100_000  # The preload module freezes them after its imports.


def test_starting_fork_server_leaves_import_path_of_other_subprocesses_unchanged(monkeypatch):
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    start_fork_server()
    command = [sys.executable, "-c", "import sys; print(sys.flags.safe_path)"]
    assert subprocess.check_output(command, text=True).strip() == "False"
