"""Runs programs and the simyard CLI from tests, and waits for their effects."""

import functools
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from benchmarks.scraping import read_metric as read_metric

ROOT = Path(__file__).parents[2]
DATA_DIRECTORY = ROOT / "tests/data"
SIMYARD = [sys.executable, "-m", "simyard"]


def require_program(program):
    """Return the path of `program`. If it is missing, skip the test, or fail it in CI."""
    path = shutil.which(program, path=sysconfig.get_path("scripts")) or shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return path


def install_node_client():
    """Install and build the Node.js client if it is out of date, and return its directory."""
    directory = ROOT / "clients/node"
    sources = [*ROOT.glob("protos/**/*.proto"), *directory.glob("*.*")]
    source_mtime = max(path.stat().st_mtime for path in sources)
    stamp = directory / "node_modules/.package-lock.json"
    with FileLock(Path(tempfile.gettempdir()) / "simyard-npm.lock"):
        if not stamp.exists() or stamp.stat().st_mtime < source_mtime:
            subprocess.run([require_program("npm"), "ci", "--silent"], cwd=directory, check=True)
    return directory


@functools.cache
def build_play_command(language):
    """Return the command that runs the "node" or "cpp" client's `play` program."""
    if language == "node":
        return [require_program("node"), install_node_client() / "play.js"]
    build_directory = ROOT / "build/client"
    cmake, _, _ = map(require_program, ("cmake", "grpc_cpp_plugin", "pkg-config"))
    with FileLock(Path(tempfile.gettempdir()) / "simyard-cpp-client.lock"):
        # The default, Release, takes longer to compile.
        options = "-B", build_directory, "-DCMAKE_BUILD_TYPE=None"
        subprocess.run([cmake, "-S", ROOT / "clients/cpp", *options], check=True)
        subprocess.run([cmake, "--build", build_directory, "--parallel", "2"], check=True)
    return [build_directory / "play"]


def run_cli(*arguments, **options):
    """Run a `simyard` command, assert that it succeeds, and return its standard output."""
    result = subprocess.run(
        [*SIMYARD, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_failing_cli(*arguments, **options):
    """Run a `simyard` command, assert that it fails with a one-line error, and return that line."""
    result = subprocess.run(
        [*SIMYARD, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert result.returncode == 1, result.stderr
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def find_free_ports(count):
    """Return `count` distinct loopback ports that are currently unused."""
    with ExitStack() as stack:
        listeners = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def get_live_processes(processes):
    """Return those of the psutil `processes` that are running and are not zombies."""
    return [
        process
        for process in processes
        if process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    ]


def find_free_address():
    """Return "HOST:PORT" for a loopback port that is currently unused."""
    return f"127.0.0.1:{find_free_ports(1)[0]}"


def wait_until(condition, timeout_seconds=90):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, (
            f"the condition was still false after {timeout_seconds} s"
        )
        time.sleep(0.05)
    return value
