"""Recorded datasets, compared with replays of their actions, and the reader's errors."""

import tracemalloc

import h5py
import numpy as np
import pytest

import simyard
from simyard.datasets import Dataset, writer
from simyard.datasets.recording import FIRST_EPISODE, DatasetConfig, record_dataset
from simyard.errors import NotFoundError, StoreError
from simyard.evaluation import FIRST_SLOT
from simyard.store import StorePath
from simyard.targets import load_target


def record(path, target="random", env_id="battle/3m", options=None, on_step=int, **settings):
    config = DatasetConfig(**{"episodes": 5} | settings)
    eval_target = load_target(target, env_id, options or {})
    return record_dataset(eval_target, config, StorePath.from_location(path), on_step)


def read_arrays(path):
    with Dataset(path) as dataset:
        return {name: dataset.read_array(name) for name in dataset.layouts}


@pytest.mark.parametrize(
    ("target", "env_id", "options"),
    [
        ("random", "battle/3m", {}),
        ("scripted/kite", "battle/2s3z", {"max_steps": 9}),
        ("pretrained/bicnet-3m", None, {}),
        ("random", "moba/5v5", {"max_steps": 3}),
        ("random", "gymnasium/Pendulum-v1", {"max_steps": 4, "workers": 0}),
    ],
)
def test_replaying_actions_reproduces_every_array(tmp_path, target, env_id, options):
    summary = record(tmp_path / "a.h5", target, env_id, options, episodes=3, seed=7)
    with Dataset(tmp_path / "a.h5") as dataset:
        assert (len(dataset), dataset.step_count) == (3, summary.step_count)
        for index, episode in enumerate(dataset):
            slot = FIRST_SLOT + FIRST_EPISODE + index
            with simyard.make(dataset.env, seed=7, first_slot=slot, **dataset.env_options) as env:
                assert_episode_replays(episode, env)


def assert_episode_replays(episode, env):
    spec, length = env.spec, len(episode["reward"])
    names = [field.name for field in spec.fields]
    assert episode.keys() == {*names, *(f"action/{head}" for head in spec.action_names)}
    state_names = [name for name in names if f"final_{name}" in names]
    arrays = dict(zip(names, env.reset().get_arrays(), strict=True))
    for row in range(length):
        for name in state_names:
            np.testing.assert_array_equal(episode[name][row], arrays[name][0], name)
        actions = [episode[f"action/{head}"][row][None] for head in spec.action_names]
        step = env.step(spec.group_by_head(actions))
        arrays = dict(zip(names, step.get_arrays(), strict=True))
        assert step.ended[0] == (row == length - 1)
        for name in ("reward", "elapsed", "terminated", "truncated"):
            np.testing.assert_array_equal(episode[name][row], arrays[name][0], name)
    for name in names[len(spec.step_fields) :]:
        np.testing.assert_array_equal(episode[name], arrays[name][0], name)


@pytest.mark.parametrize("compress", [False, True])
def test_content_does_not_depend_on_buffer_or_compression(tmp_path, monkeypatch, compress):
    record(tmp_path / "a.h5", episodes=7)
    monkeypatch.setattr(writer, "BUFFER_BYTES", 10_000)  # about 15 rows, so that each block spills
    monkeypatch.setattr(writer, "CHUNK_BYTES", 2_000)
    monkeypatch.setattr("simyard.datasets.recording.TYPICAL_EPISODE_STEPS", 5)
    record(tmp_path / "b.h5", episodes=7, compress=compress)
    np.testing.assert_equal(read_arrays(tmp_path / "b.h5"), read_arrays(tmp_path / "a.h5"))


def test_memory_stays_far_below_file_size(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "BUFFER_BYTES", 2 << 20)
    tracemalloc.start()
    try:
        summary = record(tmp_path / "a.h5", env_id="battle/3s5z", episodes=150)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 << 20 < summary.byte_count / 4


def test_interrupted_recording_leaves_no_file(tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        record(tmp_path / "a.h5", on_step=interrupt)
    assert not list(tmp_path.iterdir())


def test_versus_records_both_teams(tmp_path):
    record(tmp_path / "a.h5", options={"versus": "random"})
    arrays = read_arrays(tmp_path / "a.h5")
    assert arrays["action/action"].shape[1] == arrays["reward"].shape[1] == 6


def test_missing_or_foreign_file_is_refused(tmp_path):
    with pytest.raises(NotFoundError):
        Dataset(tmp_path / "a.h5")
    h5py.File(tmp_path / "a.h5", "w").close()
    (tmp_path / "b.h5").write_text("1,2,3")
    for name in ("a.h5", "b.h5"):
        with pytest.raises(StoreError, match="not a simyard dataset"):
            Dataset(tmp_path / name)


@pytest.mark.parametrize(
    ("edit", "expected_text"),
    [
        (lambda file: file["reward"].resize(1, axis=0), "reward"),
        (lambda file: file["episode_offsets"].__setitem__(1, 0), "episode_offsets"),
        (lambda file: file.attrs.modify("format", 2), "format 2"),
        (lambda file: file.create_dataset("x", (1,), "u1", external="other"), "another file"),
    ],
)
def test_inconsistent_file_is_refused(tmp_path, edit, expected_text):
    record(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5", "r+") as file:
        edit(file)
    with pytest.raises(StoreError, match=expected_text):
        Dataset(tmp_path / "a.h5")
