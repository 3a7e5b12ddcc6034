"""Commands refuse an unsuitable output before any work. They run in the test's process."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import simyard
from simyard.cli.main import build_app
from simyard.evaluation.replays import Replay
from simyard.store import StorePath

# Each has a missing input, so an error about the output shows that it was checked first.
FILE_COMMANDS = {
    "export missing": ".safetensors",
    "dataset missing --out": ".h5",
    "eval missing --record": ".json",
    "report missing --out": ".html",
    "watch missing --out": ".html",
}
DIRECTORY_COMMANDS = [
    "schedule missing.toml --out",
    "train snake --out",
    "demo --out",
    "up --store",
    "learner --store",
    "evaluator --store",
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `demo` and `up` install a handler


@pytest.fixture(scope="module")
def invoke():
    app = build_app()

    def invoke_command(command, *arguments):
        result = CliRunner().invoke(
            app, [*shlex.split(command), *arguments], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output

    return invoke_command


@pytest.mark.parametrize("command", FILE_COMMANDS)
def test_file_with_another_suffix_is_refused(invoke, command):
    for name in ("a.pt", "a.npz", "a.png", "a", "", f"a{FILE_COMMANDS[command]}.gz"):
        with pytest.raises(simyard.OptionError, match=re.escape(repr(name))):
            invoke(command, name)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("command", "suffix"), FILE_COMMANDS.items())
def test_unwritable_file_is_refused(invoke, command, suffix):
    name = f"a{suffix}"
    Path(name).write_text("old")
    for output in (name, f"{name}/{name}"):
        with pytest.raises(simyard.StoreError, match=output):
            invoke(command, output)
    assert Path(name).read_text() == "old"


@pytest.mark.parametrize("command", [*FILE_COMMANDS, *DIRECTORY_COMMANDS])
def test_unsupported_url_is_refused(invoke, command):
    with pytest.raises(simyard.OptionError, match="memory://"):
        invoke(command, "memory://a" + FILE_COMMANDS.get(command, ""))
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["plan.json", "plan.SVG", "plan.csv"])
def test_schedule_refuses_a_file_name_for_its_directory(invoke, name):
    with pytest.raises(simyard.OptionError, match=name):
        invoke("schedule missing.toml --out", name)


def test_record_is_written_to_its_literal_path(invoke, tmp_path):
    invoke("eval random --env snake --episodes 1 --record", "~/a::b.JSON")
    assert Replay.load(StorePath.from_location(tmp_path / "~/a::b.JSON")).env == "snake"


def test_watch_plays_a_run_that_is_named_like_a_replay(invoke, trained_run_directory):
    shutil.copytree(trained_run_directory, "a.json")
    invoke("watch a.json --set max_steps=2 --out a.html")
    assert "a.json/checkpoints/000003.safetensors" in Path("a.html").read_text()


@pytest.mark.parametrize(
    ("command", "service_file"),
    [
        ("train snake", ".learners/a.json"),
        ("train snake", ".evaluator/jobs.sqlite"),
        ("demo", ".learners/a.json"),
    ],
)
def test_run_store_cannot_become_a_run(invoke, command, service_file):
    StorePath.from_location(service_file).write(b"")
    with pytest.raises(simyard.OptionError, match="run store"):
        invoke(command, "--out", ".")
    assert not Path("run.json").exists()


@pytest.mark.parametrize("command", ["train snake", "demo"])
@pytest.mark.parametrize("directory", ["runs/.evaluator/x", "runs/.learners", "link/x"])
def test_run_inside_service_directory_is_refused(invoke, command, directory):
    Path("runs/.evaluator").mkdir(parents=True)
    Path("link").symlink_to("runs/.evaluator")
    with pytest.raises(simyard.OptionError, match=f"{directory}.*is reserved"):
        invoke(command, "--out", directory)
    assert list(Path("runs").rglob("*")) == [Path("runs/.evaluator")]
