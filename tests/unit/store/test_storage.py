import json
import os
import pickle

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

import simyard
from simyard import checkpoints
from simyard.checkpoints import Checkpoint
from simyard.store import StorePath
from tests.support.training import open_run, read_directory_files

IN_MEMORY = StorePath(MemoryFileSystem(), "/checkpoint")


@given(data=st.data())
def test_checkpoint_load_detects_bit_flip_and_truncation(trained_run_directory, data):
    raw = bytearray(open_run(trained_run_directory).get_checkpoint_path(3).read())
    offset = data.draw(st.integers(0, 3000) | st.integers(0, len(raw) - 1))
    if data.draw(st.booleans()):
        raw[offset] ^= 1 << data.draw(st.integers(0, 7))
    else:
        del raw[offset:]
    IN_MEMORY.write(bytes(raw))
    with pytest.raises(simyard.StoreError):
        Checkpoint.load(IN_MEMORY)


def test_checkpoint_load_rejects_pickle():
    IN_MEMORY.write(pickle.dumps({"weights": 1}))
    with pytest.raises(simyard.StoreError, match="not a simyard checkpoint"):
        Checkpoint.load(IN_MEMORY)


def test_newer_format_error_names_version(tmp_path, trained_run_directory, monkeypatch):
    checkpoint = Checkpoint.load(open_run(trained_run_directory).get_checkpoint_path(3))
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 99)
        checkpoint.save(IN_MEMORY)
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    for load in (lambda: Checkpoint.load(IN_MEMORY), lambda: open_run(tmp_path)):
        with pytest.raises(simyard.StoreError, match="has format 99"):
            load()


def test_failed_write_preserves_old_content(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, os.strerror(28))

    file = StorePath.from_location(tmp_path / "file")
    file.write(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(simyard.StoreError, match="No space left"):
        file.write(b"new")
    assert read_directory_files(tmp_path) == {tmp_path / "file": b"old"}
