"""Tests of the run queue's state machine and of its stored entries."""

import itertools
import json

import pydantic
import pytest

from simyard.store import StorePath
from simyard_learner.config.recipe import Recipe
from simyard_learner.service import run_table
from simyard_learner.service.run_queue_store import QueuedRun, RunQueueStore
from simyard_learner.service.run_states import (
    ACTIVE_STATES,
    FINAL_STATES,
    TRANSITIONS,
    RunEvent,
    RunState,
)
from simyard_learner.service.run_table import RunTable
from tests.support.programs import ROOT


def create_entry(path, **fields):
    return QueuedRun(run=path, path=path, origin="", recipe={"seed": 1}, resume=False, **fields)


def test_every_state_is_reachable_and_exactly_three_are_final():
    reachable = {RunState.QUEUED}
    for _ in RunState:
        reachable.update(*(TRANSITIONS[state].values() for state in list(reachable)))
    assert reachable == set(RunState)
    assert {RunState.FINISHED, RunState.STOPPED, RunState.FAILED} == FINAL_STATES


def test_stop_request_never_leads_back_to_the_queue():
    assert {TRANSITIONS[state][RunEvent.STOP] for state in ACTIVE_STATES} == {RunState.STOPPING}
    assert set(TRANSITIONS[RunState.STOPPING].values()) <= {RunState.STOPPING, *FINAL_STATES}


def test_illegal_event_raises_and_changes_nothing():
    illegal_pairs = [
        *itertools.product(FINAL_STATES, RunEvent),
        (RunState.QUEUED, RunEvent.READY),
        (RunState.STARTING, RunEvent.FINISH),
        (RunState.TRAINING, RunEvent.ALLOCATE),
    ]
    for state, event in illegal_pairs:
        table, entry = RunTable(None), create_entry("a", state=state)
        table.append_entry(entry)
        with pytest.raises(ValueError, match=f"{event}.*{state}"):
            table.apply_event("a", event, error="changed")
        assert table["a"] == entry


def test_state_cannot_be_assigned():
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        create_entry("a").state = RunState.FINISHED


def test_restart_requeues_active_runs_and_completes_a_requested_stop(tmp_path):
    queue_store = RunQueueStore(StorePath.from_location(tmp_path), "one")
    states = "stopping", "training", "waiting", "starting", "queued"
    queue_store.write([create_entry(state, state=state) for state in states])
    assert [(entry.path, entry.state) for entry in RunTable(queue_store).list_entries()] == [
        *((path, "queued") for path in states[1:]),
        ("stopping", "stopped"),
    ]


def test_only_the_last_ended_runs_are_kept(monkeypatch):
    monkeypatch.setattr(run_table, "MAX_ENDED_RUNS", 2)
    table = RunTable(None)
    for path in "abcd":
        table.append_entry(create_entry(path))
    for path in "cab":
        table.apply_event(path, RunEvent.STOP)
    assert [entry.path for entry in table.list_entries()] == ["d", "a", "b"]


def test_format_1_queue_file_is_migrated(tmp_path):
    common_fields = {"origin": "built-in:snake", "resume": False, "progress": 0.25, "error": ""}
    recipe = json.loads((ROOT / "tests/data/formats/1/store/run/run.json").read_text())["recipe"]
    open_entry = {"run": "./a", "path": "a", "state": "open", "recipe": recipe}
    open_entry |= {"begun": True, "checkpoint": 40, "deaths": 2}
    failed_entry = {"run": "b", "path": "b", "state": "failed", "recipe": {}, "error": "diverged"}
    failed_entry |= {"begun": False, "checkpoint": 0, "deaths": 0}
    runs = [common_fields | open_entry, common_fields | failed_entry]
    (tmp_path / ".learners").mkdir()
    (tmp_path / ".learners/one.json").write_text(json.dumps({"format": 1, "runs": runs}))

    first, second = RunQueueStore(StorePath.from_location(tmp_path), "one").read()
    assert (first.run, first.state, first.progress) == ("./a", RunState.QUEUED, 0.25)
    assert (first.has_directory, first.checkpoint_update, first.crash_count) == (True, 40, 2)
    start_states = Recipe.parse(first.recipe, "a").start_states
    assert start_states.snapshot_interval == recipe["replay"]["every"]
    assert (second.state, second.error, second.recipe) == (RunState.FAILED, "diverged", {})
