"""The hosted env config file, and the worker interpreters that it selects."""

import importlib
import subprocess
import venv
from pathlib import Path

import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard_server.hosted.config import read_hosted_configs
from tests.support.env_contract import check_steps, record_trajectory
from tests.support.programs import require_program, run_failing_cli

CARTPOLE_CONFIG = '[cartpole]\nmake = "gymnasium:make"\narguments = { id = "CartPole-v1" }\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no env"),
        ("[a", "is not valid TOML"),
        ('make = "a:b"', r"'make' must be under a heading \[NAME\]"),
        ("[a]", r"\[a\]: make: it must be given"),
        ('[a]\nmake = "CartPole-v1"', "make: must be MODULE:FUNCTION"),
        ('["a b"]\nmake = "a:b"', "a name is up to 64 letters"),
        (CARTPOLE_CONFIG + "timeout = 1", "did you mean 'timeout_seconds'"),
        (CARTPOLE_CONFIG + 'repeatable = "no"', "repeatable: must be a valid boolean"),
        (
            CARTPOLE_CONFIG + 'python = "env/bin/python"',
            "python: 'env/bin/python' is not an executable",
        ),
        ('[a]\nmake = "a:b"\narguments = { day = 2020-01-01 }', r"arguments\.day"),
    ],
)
def test_invalid_config_error_names_the_problem(tmp_path, text, message):
    path = tmp_path / "envs.toml"
    path.write_text(text)
    with pytest.raises(simyard.OptionError, match=message):
        read_hosted_configs(path)


def test_unreadable_config_prints_one_line_error(tmp_path):
    assert "cannot read" in run_failing_cli("serve", "--hosted", tmp_path / "absent.toml")


def test_worker_runs_without_simyard_and_max_workers_is_enforced(tmp_path, hosted_env_server):
    venv.create(tmp_path / "bare", symlinks=True)
    (site_packages,) = tmp_path.glob("bare/lib/*/site-packages")
    for name in ("numpy", "gymnasium", "cloudpickle", "farama_notifications", "typing_extensions"):
        source = Path(importlib.import_module(name).__file__)
        source = source.parent if source.stem == "__init__" else source
        (site_packages / source.name).symlink_to(source)
    python = tmp_path / "bare/bin/python"
    assert subprocess.run([python, "-c", "import simyard"], capture_output=True).returncode
    path = tmp_path / "envs.toml"
    path.write_text(CARTPOLE_CONFIG + 'python = "bare/bin/python"')
    with (
        ServiceProcess("serve", f"--hosted={path}", "--set=max_workers=1") as server,
        simyard.make("hosted/cartpole", address=server.address) as env,
        simyard.make("hosted/cartpole", address=hosted_env_server.address) as reference_env,
    ):
        assert record_trajectory(env, 50) == record_trajectory(reference_env, 50)
        with pytest.raises(simyard.LimitError, match="max_workers = 1"):
            simyard.make("hosted/cartpole", address=server.address)


@pytest.mark.full
def test_worker_runs_on_python_3_8(tmp_path):
    create_command = (
        require_program("micromamba"),
        "create",
        "--yes",
        "--quiet",
        "--channel=conda-forge",
    )
    subprocess.run(
        [*create_command, f"--prefix={tmp_path / 'old'}", "python=3.8", "pip"], check=True
    )
    subprocess.run([tmp_path / "old/bin/pip", "install", "--quiet", "gymnasium"], check=True)
    path = tmp_path / "envs.toml"
    path.write_text(CARTPOLE_CONFIG + 'python = "old/bin/python"')
    with (
        ServiceProcess("serve", f"--hosted={path}") as server,
        simyard.make("hosted/cartpole", num_envs=2, address=server.address) as env,
    ):
        assert check_steps(env) > 2
        env.restore(env.snapshot())
