"""Training on a full disk: a small tmpfs in a private mount namespace."""

import os
import shlex
import subprocess

import pytest

from simyard.checkpoints import Checkpoint
from tests.support.programs import SIMYARD, require_program
from tests.support.training import open_run, read_directory_files


@pytest.mark.full
@pytest.mark.parametrize("free_kb", [0, 100])  # fails at startup, or at the first checkpoint
def test_full_disk_is_reported_and_preserves_last_checkpoint(
    trained_run_directory, tmp_path, free_kb
):
    if os.geteuid():
        pytest.skip("mounting needs root")
    script = f"""
        mkdir disk && mount -t tmpfs -o size=32m none disk
        cp -r {shlex.quote(str(trained_run_directory))} disk/run
        cat /dev/zero >disk/filler 2>/dev/null
        truncate --size=-{free_kb}K disk/filler
        {shlex.join(SIMYARD)} train --resume --out disk/run --set steps=100000
        cp -r disk/run after
    """
    command = [require_program("unshare"), "--mount", "sh", "-c", script]
    stderr = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    (line,) = stderr.splitlines()
    assert line.startswith("error: cannot write")
    assert "No space left on device" in line
    assert ("the checkpoint of update 3 is whole" in line) == bool(free_kb)
    run = open_run(tmp_path / "after")
    assert (
        run.read_latest_row()["update"]
        == Checkpoint.load(run.get_checkpoint_path(3)).metadata.update
        == 3
    )
    assert not [
        path for path in read_directory_files(tmp_path / "after") if path.suffix == ".partial"
    ]
