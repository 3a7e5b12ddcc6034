"""W&B and MLflow in their offline modes, and loggers that fail."""

import json
import sqlite3
import struct
import sys
from contextlib import closing

import pytest
from typer.testing import CliRunner

from simyard.cli.main import build_app
from simyard.errors import OptionError, StoreError, UsageError
from simyard_learner import train
from simyard_learner.training.tensorboard_writer import TensorBoardWriter
from simyard_learner.training.tracking import base, process
from tests.support.plugins import TINY_RECIPE

FAULTY_LOGGER_SOURCE = """
import os, time

class Logger:
    def __init__(self, run, report): ...
    def add_scalars(self, scalars, step): FAULT
    def save(self): ...
    def close(self, outcome): ...
"""


@pytest.fixture(autouse=True)
def offline_trackers(tmp_path, monkeypatch):
    """Keep both trackers off the network, and their files inside `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
    }
    variables |= {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(process, "CLOSE_TIMEOUT_SECONDS", 200)  # for a loaded machine


def train_and_resume(logger_name, overrides):
    """Train to 96 steps and then to 128, and return the history."""
    train(TINY_RECIPE, "runs/a", overrides, loggers=[logger_name])
    return train(None, "runs/a", {"steps": 128}, resume=True, loggers=[logger_name]).history


def read_wandb_records(path):
    """Parse a .wandb file, which is a LevelDB log of protobuf records after a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, offset, payload, records = path.read_bytes(), 7, b"", []
    while offset < len(data):
        if -offset % 32768 < 7:  # The end of a block is padding if no header fits.
            offset += -offset % 32768
        _, length, kind = struct.unpack_from("<IHB", data, offset)
        payload += data[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if kind in (1, 4):  # a whole record, or its last fragment
            records.append(Record.FromString(payload))
            payload = b""
    return records


def read_wandb_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_wandb_logs_recipe_and_curves_under_one_id(tmp_path):
    # W&B would request an artifact for this value, and a learner's client can set it.
    history = train_and_resume("wandb", {"summary": "wandb-artifact://a/b/c:v0"})
    files = sorted(tmp_path.glob("runs/a/tracking/wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in read_wandb_records(file)]
    first, second = [record.run for record in records if record.HasField("run")]
    assert (first.run_id, first.project, first.display_name) == (second.run_id, "simyard", "runs/a")
    config = read_wandb_items(second.config.update)
    assert (config["steps"], config["policy.width"]) == (128, 8)
    assert config["summary"] == '"wandb-artifact://a/b/c:v0"'
    rows = [read_wandb_items(item.history.item) for item in records if item.HasField("history")]
    assert [(row["env_steps"], row["loss/value"]) for row in rows] == [
        (row["steps"], row["loss/value"]) for row in history
    ]


def test_mlflow_logs_recipe_and_curves_in_one_run(tmp_path):
    history = train_and_resume("mlflow", {})
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        runs = database.execute("select name, status from runs").fetchall()
        parameters = dict(database.execute("select key, value from params"))
        tags = dict(database.execute("select key, value from tags"))
        query = "select step, value from metrics where key = 'loss/value' order by step"
        values = database.execute(query).fetchall()
    assert runs == [("runs/a", "FINISHED")]
    assert (parameters["policy.width"], parameters["steps"]) == ("8", "96")
    assert tags["resumed.steps"] == "128"
    assert values == [(row["steps"], row["loss/value"]) for row in history]


@pytest.mark.parametrize(
    ("fault", "timeout", "expected"),
    [
        ("raise OSError('no route')", 200, "OSError: no route"),
        ("os._exit(7)", 200, "exited with status 7"),
        ("time.sleep(999)", 0.5, "did not finish within 0.5 seconds"),
    ],
)
def test_faulty_tracker_warns_once_and_training_finishes(
    tmp_path, monkeypatch, caplog, fault, timeout, expected
):
    (tmp_path / "faulty.py").write_text(FAULTY_LOGGER_SOURCE.replace("FAULT", fault))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setitem(base.TRACKERS, "wandb", "faulty:Logger")
    monkeypatch.setattr(process, "CLOSE_TIMEOUT_SECONDS", timeout)
    assert train(TINY_RECIPE, "run", loggers=["wandb"]).is_finished
    assert caplog.text.count(expected) == 1


def test_tensorboard_failure_warns_once_and_training_finishes(monkeypatch, caplog):
    def fail_to_write(*_):
        raise StoreError("cannot append")

    monkeypatch.setattr(TensorBoardWriter, "add_scalars", fail_to_write)
    assert len(train(TINY_RECIPE, "run").history) == 3
    assert caplog.text.count("cannot append") == 1


@pytest.mark.parametrize("name", base.TRACKERS)
def test_missing_package_names_extra_before_training(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UsageError, match=f"the '{name}' extra"):
        train(TINY_RECIPE, "run", loggers=[name])
    assert not (tmp_path / "run").exists()


def test_unknown_logger_is_refused():
    with pytest.raises(OptionError, match="'wand'; did you mean 'wandb'"):
        train(TINY_RECIPE, "run", loggers=["wand"])


def test_learner_refuses_mlflow_without_tracking_uri(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("SIMYARD_LOGGERS", "wandb mlflow")
    with pytest.raises(OptionError, match="MLFLOW_TRACKING_URI"):
        CliRunner().invoke(build_app(), ["learner", "--listen=127.0.0.1:0"], catch_exceptions=False)
    assert list(tmp_path.iterdir()) == []
