"""Replays of Python envs, whose frames are images."""

import pytest

import simyard
from simyard.evaluation import EvalConfig, frame_recorder
from simyard.evaluation.replays import Replay
from simyard.targets import load_target
from simyard_evaluator.reports.pages import render_replay_page
from tests.support.env_access import isolate_env_access  # noqa: F401
from tests.support.python_envs import COUNTER_ID, CounterEnv

RED_EQUALS_SCRIPT = (
    "(red) => frame.getContext('2d').getImageData(frame.width / 2, frame.height / 2, 1, 1)"
    ".data.join() === `${red},0,255,255`"
)


def test_page_shows_latest_recorded_image_when_frames_are_skipped(tmp_path, visit, monkeypatch):
    monkeypatch.setattr(frame_recorder, "MAX_IMAGE_BYTES", 700)
    replay = Replay.record(load_target("random", COUNTER_ID, {"length": 7}), EvalConfig())
    assert [index for index, size in enumerate(replay.sizes[1:]) if size] == [0, 2, 4, 6, 7]
    path = tmp_path / "replay.html"
    path.write_text(render_replay_page(replay))
    page = visit(path)
    for step, expected_red in ((0, 0), (3, 20), (7, 70)):
        page.locator("#seek").fill(str(step))
        page.wait_for_function(RED_EQUALS_SCRIPT, arg=expected_red)


def test_env_that_cannot_render_has_empty_frames_unless_required(monkeypatch, caplog):
    monkeypatch.setattr(CounterEnv, "render", lambda _: None)
    target = load_target("random", COUNTER_ID, {})
    replay = Replay.record(target, EvalConfig())
    assert (replay.returns, set(replay.sizes)) == ([0, 1, 2, 3, 4], {0})
    assert "gave no RGB frame" in caplog.text
    with pytest.raises(simyard.UsageError, match="gave no RGB frame"):
        Replay.record(target, EvalConfig(), require_frames=True)
