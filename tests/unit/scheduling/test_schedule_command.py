"""Tests of `simyard schedule` with several files, budgets, CSV output and Ctrl-C."""

import contextlib
import csv
import io
import json
import signal

import pytest

import simyard
from simyard.cli import schedule_batch
from tests.unit.scheduling.test_schedules import (
    EXAMPLE_PATH,
    SITE_INSTANCE,
    replace_value,
    run_cli,
    solve_instance,
)

BUDGET = ("--iterations", 100)


def test_invalid_file_does_not_affect_other_files(tmp_path):
    invalid_path, same_stem_path = tmp_path / "invalid.json", tmp_path / "Site.json"
    invalid_path.write_text("{")
    same_stem_path.write_text(json.dumps(SITE_INSTANCE))
    paths = EXAMPLE_PATH, invalid_path, same_stem_path
    result = run_cli("schedule", *paths, *BUDGET, "--json", "--out", tmp_path / "out")
    records = {record["file"]: record for record in map(json.loads, result.stdout.splitlines())}
    assert result.exit_code == 1
    assert "invalid.json is not valid JSON" in result.stderr
    assert ["makespan" in records[str(path)] for path in paths] == [True, False, True]
    saved_paths = (tmp_path / "out").glob("*/schedule.json")
    assert {path.parent.name for path in saved_paths} == {"site", "Site-2"}


def test_csv_output_keeps_names_as_text(tmp_path):
    content = replace_value(SITE_INSTANCE, ("tasks", 0, "name"), "=1+1")
    content = replace_value(content, ("tasks", 1, "name"), "007")
    content = replace_value(content, ("agents", 0, "name"), 'Müller, "A"; B')
    path = tmp_path / "site.json"
    path.write_text(json.dumps(content))
    result = run_cli("schedule", path, *BUDGET, "--csv", "--out", tmp_path / "out")
    assert result.stdout_bytes == (tmp_path / "out" / "schedule.csv").read_bytes()
    text = io.StringIO(result.stdout_bytes.decode("utf-8-sig"))
    rows = list(csv.DictReader(text, quoting=csv.QUOTE_NONNUMERIC))
    schedule = json.loads((tmp_path / "out" / "schedule.json").read_text())
    assert [(row["task"], row["agent"], row["start"], row["end"]) for row in rows] == [
        (entry["task"].replace("=", "'="), agent, entry["start"], entry["end"])
        for entry in schedule["tasks"]
        for agent in entry["agents"]
    ]


def test_separate_csv_files_match_toml_file(tmp_path):
    directory = EXAMPLE_PATH.parent
    tasks_path, agents = directory / "site-tasks.csv", ("--agents", directory / "site-agents.csv")
    result = run_cli("schedule", tasks_path, *agents, *BUDGET, "--out", tmp_path)
    assert result.stdout == run_cli("schedule", EXAMPLE_PATH, *BUDGET).stdout
    assert run_cli("check", tasks_path, tmp_path / "schedule.json", *agents).exit_code == 0


def test_zero_budget_returns_player_schedule():
    result = run_cli(
        "schedule", EXAMPLE_PATH, "--player", "scripted/greedy", "--seconds", 0, "--json"
    )
    expected = solve_instance(SITE_INSTANCE, "scripted/greedy").schedule
    assert json.loads(result.stdout) == expected.model_dump()


def test_search_does_not_need_complete_player_schedule():
    arguments = "schedule", EXAMPLE_PATH, "--set", "time_limit=5"
    assert "checked" in run_cli(*arguments, *BUDGET).stdout
    with pytest.raises(simyard.OptionError, match="time limit of 5"):
        run_cli(*arguments, "--seconds", 0)


def test_interrupt_saves_best_schedule_and_skips_remaining_files(tmp_path, monkeypatch):
    def interrupt(completed):
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(
        schedule_batch, "display_progress_bar", lambda *_, **__: contextlib.nullcontext(interrupt)
    )
    with contextlib.ExitStack() as stack:  # A background process may inherit SIG_IGN.
        previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGINT, previous_handler)
        result = run_cli("schedule", EXAMPLE_PATH, "dcmrta", "--seconds", 600, "--out", tmp_path)
    assert result.exit_code == 130
    assert [path.name for path in tmp_path.iterdir()] == ["site"]
    assert run_cli("check", EXAMPLE_PATH, tmp_path / "site" / "schedule.json").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--seconds", -1), "seconds: must be greater"),
        (("--seconds", "nan"), "seconds: must be"),
        (("--seconds", 1, *BUDGET), "seconds or iterations"),
        (("--json", "--csv"), "--json or --csv"),
        (("--agents", "agents.csv"), "site.toml must end in .csv"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(simyard.OptionError, match=message):
        run_cli("schedule", EXAMPLE_PATH, *arguments)
