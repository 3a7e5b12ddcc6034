import os
import signal
from contextlib import ExitStack

import pytest
import torch
from hypothesis import settings

from simyard import _native
from simyard.cli.supervisor import ServiceProcess, start_all_services
from tests.support.servers import HOSTED, RestartableServer
from tests.support.training import run_training

pytest_plugins = ["tests.support.battle", "tests.support.plugins"]

torch.set_num_threads(1)  # more threads would contend with the other pytest-xdist worker
# Many tests interrupt a run with a long budget, which would first compile its policy.
os.environ["SIMYARD_COMPILE"] = "0"
# A shell's background job ignores SIGINT, and subprocesses would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Deselect the tests marked `gpu` if there is no CUDA device."""
    if not torch.cuda.is_available():
        config.hook.pytest_deselected(
            items=[item for item in items if item.get_closest_marker("gpu")]
        )
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]


@pytest.fixture(scope="session")
def env_server_address():
    """The address of an env server that runs in a subprocess."""
    with ServiceProcess("serve") as process:
        yield process.address


@pytest.fixture(scope="session")
def hosted_env_server():
    """An env server that also hosts the envs of tests/data/hosted/envs.toml."""
    with ServiceProcess("serve", f"--hosted={HOSTED}") as process:
        yield process


@pytest.fixture
def restartable_server():
    """An env server that the test can kill and restart at the same address."""
    with ExitStack() as stack:
        yield RestartableServer(stack)


@pytest.fixture(params=["local", "remote", "sharded"])
def address(request):
    """The `address` argument of `make` for each transport: local, remote and sharded."""
    if request.param == "local":
        return None
    server_address = request.getfixturevalue("env_server_address")
    return server_address if request.param == "remote" else [server_address] * 3


@pytest.fixture(params=_native.get_simd_levels())
def vector_path(request):
    _native.set_simd_level(request.param)
    yield request.param
    _native.set_simd_level(_native.get_simd_levels()[-1])


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """The directory of the run store that `services` and `trained_run_directory` share."""
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="session")
def services(store):
    """All three services, sharing `store`."""
    with start_all_services(str(store)) as running:
        yield running


@pytest.fixture(scope="session")
def trained_run_directory(store):
    """A finished run of three updates. Copy it before changing it."""
    return run_training(store / "trained")
