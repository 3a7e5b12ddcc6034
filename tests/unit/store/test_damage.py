"""Damage to a stored file raises a StoreError that names the file."""

import base64
import gzip
import json
import os
import re
import shutil

import pytest

import simyard
from simyard.checkpoints import Checkpoint
from simyard.evaluation import EvalConfig
from simyard.evaluation.replays import Replay
from simyard.store import MAX_JSON_BYTES, StorePath
from simyard.targets import load_target
from simyard_learner.service.run_queue_store import QueuedRun, RunQueueStore
from tests.support.programs import ROOT
from tests.support.training import open_run, read_directory_files, run_training

RELEASED = ROOT / "tests/data/formats/1"
SAMPLE_COUNT = 150  # evenly spaced offsets in a file, beside those of the checksum's key


@pytest.fixture
def released_run(tmp_path):
    """A run whose JSON files have no checksums."""
    return open_run(shutil.copytree(RELEASED / "store/run", tmp_path / "run"))


def expect_damage(path):
    return pytest.raises(simyard.StoreError, match=re.escape(str(path)))


def check_changed_characters(path, read):
    """Change one alphanumeric character at a time. `read` must raise if the value changed."""
    text = path.read_text()
    read()
    key_offset = text.index('"sha256"')
    offsets = {*range(0, len(text), len(text) // SAMPLE_COUNT), *range(key_offset, key_offset + 8)}
    for offset in filter(lambda offset: text[offset].isalnum(), offsets):
        damaged = text[:offset] + ("2" if text[offset] == "1" else "1") + text[offset + 1 :]
        if text[offset].isdigit() and is_same_json(damaged, text):  # a float's 17th digit
            continue
        path.write_text(damaged)
        with expect_damage(path):
            read()


def is_same_json(first, second):
    try:
        return json.loads(first) == json.loads(second)
    except ValueError:
        return False


@pytest.mark.parametrize("name", ["run.json", "history.json", "evaluations/000002.json"])
def test_changed_character_in_run_file_is_detected(released_run, name):
    run = released_run
    run.write_metadata("settings", run.read_metadata()["recipe"])
    run.write_history(run.read_history())
    run.write_score(run.read_scores()[-1])
    check_changed_characters(
        run.directory.local / name,
        lambda: (run.read_metadata(), run.read_history(), run.read_scores()),
    )


def test_changed_character_in_queue_file_is_detected(tmp_path):
    queue_store = RunQueueStore(StorePath.from_location(tmp_path), "a")
    queue_store.write(
        [QueuedRun(run="b", path="b", origin="settings", recipe={"seed": 3}, resume=False)]
    )
    check_changed_characters(tmp_path / ".learners/a.json", queue_store.read)


def test_changed_character_in_replay_is_detected(tmp_path):
    file = StorePath.from_location(tmp_path / "replay.json")
    Replay.load(StorePath.from_location(RELEASED / "replay.json")).save(file)
    check_changed_characters(file.local, lambda: Replay.load(file))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("run.json", '"format": 1', '"format": 0'),
        ("run.json", '"recipe"', '"recipo"'),
        ("run.json", '"origin"', '"oregin"'),
        ("run.json", '"seed"', '"sead"'),
        ("run.json", '"gae_lambda"', '"gae_lambdo"'),
        ("run.json", "0.9995", "0.9985"),
        ("history.json", '"update"', '"updata"'),
        ("history.json", "256", '"256"'),
        ("history.json", "[", "[" * 100_000),
        ("evaluations/000002.json", '"merit"', '"marit"'),
        ("evaluations/000002.json", '"update": 2', '"update": 1'),
        ("checkpoints/000002.safetensors", '"format":"1"', '"format":"0"'),
        ("checkpoints/000002.safetensors", r"\"update\":2", r"\"update\":3"),
    ],
    ids=lambda value: value[:30],
)
def test_resume_refuses_damaged_released_run_and_changes_nothing(released_run, name, old, new):
    directory = released_run.directory.local
    path = directory / name
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode(), 1))
    before = read_directory_files(directory)
    with pytest.raises(simyard.SimyardError, match=re.escape(str(path))):
        run_training(directory, resume=True, steps=768)
    assert read_directory_files(directory) | {directory / ".lock": b""} == before | {
        directory / ".lock": b""
    }


def test_latest_refuses_damaged_checkpoint_metadata(released_run):
    path = released_run.get_checkpoint_path(2).local
    path.write_bytes(path.read_bytes().replace(rb"\"steps\":512", rb"\"steps\":513"))
    with expect_damage(path):
        released_run.read_latest_row()


def cut_last_frame(replay):
    """Remove the last frame from every list, so that they still agree with each other."""
    shapes = gzip.decompress(base64.b64decode(replay["shapes"]))[: -replay["sizes"][-1]]
    encoded = base64.b64encode(gzip.compress(shapes)).decode()
    return {"shapes": encoded, "sizes": replay["sizes"][:-1], "returns": replay["returns"][:-1]}


@pytest.mark.parametrize(
    "get_changes",
    [
        lambda replay: {"shapes": replay["shapes"][:400]},
        lambda replay: {"shapes": replay["shapes"][:401]},
        lambda replay: {"shapes": ""},
        lambda replay: {"shapes": cut_last_frame(replay)["shapes"]},
        lambda replay: {"sizes": replay["sizes"][:-1]},
        lambda replay: {"returns": []},
        cut_last_frame,
    ],
)
def test_released_replay_with_cut_frames_is_refused(tmp_path, get_changes):
    replay = json.loads((RELEASED / "replay.json").read_text())
    path = tmp_path / "replay.json"
    path.write_text(json.dumps(replay | get_changes(replay)))
    with expect_damage(path):
        Replay.load(StorePath.from_location(path))


@pytest.mark.parametrize("env_id", ["snake", "battle/3m", "capcoal", "delivcoal", "moba/1v1"])
def test_saved_replay_loads_unchanged(tmp_path, env_id):
    replay = Replay.record(load_target("random", env_id, {"max_steps": 5}), EvalConfig())
    replay.save(StorePath.from_location(tmp_path / "replay.json"))
    assert Replay.load(StorePath.from_location(tmp_path / "replay.json")) == replay


@pytest.mark.parametrize("load", [Replay.load, Checkpoint.load])
def test_special_file_is_refused_without_reading(tmp_path, load):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, "/dev/zero"):
        with expect_damage(path):
            load(StorePath.from_location(path))


def test_oversized_json_is_refused_without_reading(tmp_path):
    path = tmp_path / "replay.json"
    with path.open("wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)  # sparse
    with pytest.raises(simyard.StoreError, match=f"{MAX_JSON_BYTES + 1:,} bytes"):
        Replay.load(StorePath.from_location(path))
