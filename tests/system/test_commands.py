"""End-to-end tests of the `simyard` commands, each in a subprocess."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.support.programs import (
    SIMYARD,
    find_free_address,
    get_live_processes,
    read_metric,
    run_cli,
    run_failing_cli,
    wait_until,
)
from tests.support.training import open_run

SMALL_OPTIONS = ["--set=num_envs=16", "--set=rollout_steps=16", "--set=checkpoints.episodes=4"]


@contextmanager
def start_cli(*arguments):
    """Start a `simyard` command in a new process group, as a shell does, and kill it on exit."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*SIMYARD, *map(str, arguments)], start_new_session=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def interrupt_process(process):
    """Send SIGINT to the process group, assert a clean shutdown, and return the standard output."""
    descendants = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    output, errors = process.communicate(timeout=90)
    assert "Traceback" not in errors
    wait_until(lambda: not get_live_processes(descendants), timeout_seconds=5)
    return output


def read_update_count(line):
    """Return the learner's update count from the metrics URL that ends `line`."""
    return read_metric(line.split()[-1], "simyard_learner_updates")


def test_demo_writes_run_and_report_and_does_not_overwrite(tmp_path):
    output = run_cli("demo", "--minutes", 0.01, *SMALL_OPTIONS, cwd=tmp_path)
    index_file = tmp_path / "runs/index.html"
    (run,) = set((tmp_path / "runs").iterdir()) - {index_file}
    assert run.name in index_file.read_text()
    assert output.splitlines()[-1] == f"report: {run}/report.html"
    assert re.search(r"done .*Score [\d.]+ on snake", run_cli("jobs", run))
    result = json.loads(run_cli("eval", run, "--episodes", 5, "--json"))
    assert result["episodes"] == 5
    assert result["metrics"].keys() == {"return", "length", "won", "score"}
    assert result["metrics"]["score"].keys() == {"mean", "low", "high"}
    assert "holds a run already" in run_failing_cli("demo", "--out", run)


@pytest.mark.full
@pytest.mark.timeout(900)
def test_full_demo_reaches_score_120(tmp_path):
    run_cli("demo", "--out", tmp_path)
    assert json.loads(run_cli("eval", tmp_path, "--json"))["metrics"]["score"]["mean"] >= 120


def test_sigint_in_demo_saves_checkpoint_and_stops_all_processes(tmp_path):
    with start_cli("demo", "--out", tmp_path, *SMALL_OPTIONS) as demo:
        _, learner = demo.stdout.readline(), demo.stdout.readline()
        wait_until(lambda: read_update_count(learner) > 0)
        assert "simyard train --resume" in interrupt_process(demo)
    assert demo.returncode == 130
    assert len(open_run(tmp_path).list_updates()) == 1


def test_sigint_in_train_saves_resumable_checkpoint(tmp_path):
    with start_cli(
        "train", "snake", "--out", tmp_path, "--metrics-port=0", *SMALL_OPTIONS
    ) as train:
        metrics_line = train.stdout.readline()
        wait_until(lambda: read_update_count(metrics_line) > 0)
        assert "add --resume" in interrupt_process(train)
    (update,) = open_run(tmp_path).list_updates()
    output = run_cli("train", "--resume", "--out", tmp_path, f"--set=steps={256 * (update + 1)}")
    assert f"at update {update + 1:,}" in output


@pytest.mark.parametrize(
    "stop_process", [interrupt_process, subprocess.Popen.kill], ids=["Ctrl-C", "killed"]
)
def test_up_starts_three_services_that_exit_with_it(tmp_path, stop_process):
    ports = [f"--{name}=127.0.0.1:0" for name in ("env-server", "learner", "evaluator")]
    with start_cli("up", "--store", tmp_path, *ports) as up:
        titles = [up.stdout.readline().partition(" listening")[0] for _ in range(3)]
        assert titles == ["env server", "learner", "evaluator"]
        descendants = psutil.Process(up.pid).children(recursive=True)
        stop_process(up)
        wait_until(lambda: not get_live_processes(descendants))


def test_up_with_port_in_use_fails_and_creates_no_files(tmp_path, env_server_address):
    ports = [
        f"--env-server={find_free_address()}",
        f"--learner={env_server_address}",
        "--evaluator=127.0.0.1:0",
    ]
    assert "Address already in use" in run_failing_cli("up", "--store", tmp_path / "runs", *ports)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("envs snak", "did you mean 'snake'"),
        ("train snak --out new", "unknown recipe 'snak'"),
        ("train missing.toml --out new", "cannot read missing.toml: No such file"),
        ("train snake --out new --set ppo", "--set takes KEY=VALUE"),
        ("eval nowhere", "no run or checkpoint"),
        ("eval random", "specify one with --env"),
        ("eval scripted/best --env snake", "unknown script 'best'"),
        ("eval random --env snake --episodes 0", "episodes: must be greater"),
        ("report .", "no run at"),
        ("jobs", "no evaluator has served runs"),
        ("serve --set max_pool=1", "did you mean 'max_pools'"),
    ],
)
def test_user_error_prints_one_line_and_creates_no_files(tmp_path, arguments, message):
    assert message in run_failing_cli(*arguments.split(), cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [("train snake --out x", "learner"), ("evaluator", "evaluator"), ("demo", "all")],
)
def test_missing_extra_is_reported(tmp_path, arguments, extra):
    script = "import sys; sys.modules.update(torch=None, celery=None); import simyard.__main__"
    command = [sys.executable, "-c", script, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.stderr.startswith(f"error: this command needs the '{extra}' extra")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_imports_no_heavy_modules(option):
    command = [sys.executable, "-X", "importtime", "-m", "simyard", option]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "pydantic", "rich", "grpc", "gymnasium"}


def test_every_help_and_recipe_list_work_without_extras():
    script = """
import sys
sys.modules.update(torch=None, celery=None, fsspec=None, sqlalchemy=None, scipy=None)
import typer
from simyard.cli.help import iter_commands
from simyard.cli.main import build_app
group = typer.main.get_command(build_app())
for arguments in [["recipes"], *([*name.split(), "-h"] for name, _ in iter_commands(group))]:
    group.main(arguments, standalone_mode=False)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    for limit in ("max_pools = 1024", "max_queued = 16", "max_agents = 8"):
        assert limit in result.stdout


@pytest.mark.parametrize("imports", ["", "simyard, ", "simyard.gymnasium, "])
def test_gymnasium_registration_is_independent_of_import_order(imports):
    code = f"import {imports}gymnasium; gymnasium.make('simyard:simyard/Snake-v0').reset()"
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", code], check=True)
