"""Rerunning a study preserves its earlier results."""

import json

import pytest

from simyard.errors import OptionError, StoreError
from simyard.store import StorePath
from simyard_evaluator.cli import study_command
from simyard_evaluator.studies.results import save_results
from tests.support.studies import write_study

STUDY = """
env = "snake"
metrics = ["length"]
episodes = %d
evaluate = { width = 5, height = 5 }
factors.player.random.target = "random"
"""


def read_files(directory):
    files = [path for path in directory.rglob("*") if path.is_file()]
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def test_rerun_archives_different_results_only(tmp_path, services):
    def run_command(text):
        path = write_study(tmp_path, text)
        study_command.study(path, out=str(tmp_path), evaluator=services.evaluator.address)
        return read_files(tmp_path / "studies/mine")

    first_files = run_command(STUDY % 2)
    with pytest.raises(OptionError, match="'Length'"):
        run_command((STUDY % 2).replace("length", "Length"))
    assert run_command(STUDY % 2) == first_files
    second_files = run_command(STUDY % 3)
    assert {name: second_files[f"earlier/1/{name}"] for name in first_files} == first_files
    for name in ("findings.json", "settings.json"):
        assert json.loads(second_files[name])["episodes"] == 3


def test_unusable_output_directory_is_refused_before_any_work(tmp_path):
    path = write_study(tmp_path, STUDY % 2)
    with pytest.raises(OptionError, match="memory://"):
        study_command.study(path, out="memory://x")
    with pytest.raises(StoreError, match=r"mine\.toml"):
        study_command.study(path, out=path)


def test_incomplete_results_never_replace_earlier_ones(tmp_path):
    directory = StorePath.from_location(tmp_path)
    assert save_results(directory, {"a": b"1"}, is_complete=False) == directory
    save_results(directory, {"a": b"2"}, is_complete=True)
    assert save_results(directory, {"a": b"3"}, is_complete=False) == directory / "incomplete"
    save_results(directory, {"a": b"4"}, is_complete=False)
    save_results(directory, {"a": b"5"}, is_complete=True)
    assert read_files(tmp_path) == {
        "earlier/1/a": b"1",
        "earlier/2/a": b"2",
        "incomplete/earlier/1/a": b"3",
        "incomplete/a": b"4",
        "a": b"5",
    }


def test_interrupted_save_preserves_earlier_results(tmp_path):
    save_results(StorePath.from_location(tmp_path), {"a": b"1", "b": b"1"}, is_complete=True)
    (tmp_path / ".b.partial").mkdir()  # This makes the second write fail.
    with pytest.raises(StoreError):
        save_results(StorePath.from_location(tmp_path), {"a": b"2", "b": b"2"}, is_complete=True)
    assert read_files(tmp_path / "earlier/1") == {"a": b"1", "b": b"1"}


def test_outdated_paper_files_are_archived_and_user_files_stay(tmp_path):
    directory = StorePath.from_location(tmp_path)
    save_results(directory, {"paper/table-a.tex": b"1"}, is_complete=True)
    (tmp_path / "paper/main.tex").write_bytes(b"2")
    save_results(directory, {"paper/table-b.tex": b"3"}, is_complete=True)
    assert read_files(tmp_path) == {
        "earlier/1/paper/table-a.tex": b"1",
        "paper/main.tex": b"2",
        "paper/table-b.tex": b"3",
    }
