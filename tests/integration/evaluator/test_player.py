"""The replay player's controls in a real browser, and the videos of `simyard watch`."""

from dataclasses import replace

import imageio.v2 as imageio
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from simyard.evaluation import EvalConfig
from simyard.evaluation.replays import Replay
from simyard.store import StorePath
from simyard.targets import load_target
from simyard_evaluator.reports.pages import render_replay_page
from tests.support.programs import run_cli, run_failing_cli

COUNT_ALLY_PIXELS_SCRIPT = """() => {
  const { data } = frame.getContext('2d').getImageData(0, 0, frame.width, frame.height);
  return new Uint32Array(data.buffer).filter((pixel) => pixel === 0xfff6823b).length;
}"""
MARKUP = "</script><img src=x onerror=fail()>"


def record_replay(target, env_id=None, **options):
    return Replay.record(load_target(target, env_id, options), EvalConfig())


@pytest.fixture
def show_replays(tmp_path, visit):
    def show_replays(*replays):
        path = tmp_path / "replay.html"
        path.write_text(render_replay_page(*replays))
        return visit(path)

    return show_replays


def test_keyboard_steps_zooms_and_changes_episode(show_replays):
    win, loss = record_replay("pretrained/bicnet-3m"), record_replay("random", "battle/3m")
    page = show_replays(win, loss.model_copy(update={"episode": 7}))
    for width, height in ((390, 700), (1366, 768)):
        page.set_viewport_size({"width": width, "height": height})
        expect(page.locator("#play")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    pixel_counts = {}
    for key in ("m", "f", "-"):
        page.keyboard.press(key)
        pixel_counts[key] = page.evaluate(COUNT_ALLY_PIXELS_SCRIPT)
    assert pixel_counts["m"] < pixel_counts["-"] < pixel_counts["f"]
    for key in ("Shift+ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#caption")).to_contain_text("step 9 of")
    expect(page.locator("optgroup[label=Wins] option")).to_contain_text("Episode 0: win")
    page.keyboard.press("]")
    expect(page.locator(".outcome:visible")).to_contain_text("episode 7")


def test_selected_agent_shows_q_values_and_names_stay_text(show_replays):
    target = load_target("pretrained/bicnet-3m", None, {"max_steps": 2})
    target = replace(target, name=MARKUP, objectives=("value_decomposition",))
    replay = Replay.record(target, EvalConfig())
    scene = replay.scene.model_copy(update={"group_names": [MARKUP, "Enemy"]})
    page = show_replays(replay.model_copy(update={"scene": scene}))
    page.locator("#agents button").nth(1).click()
    expect(page.locator("#inspector h3")).to_have_text(f"{MARKUP} 1: Marine")
    expect(page.locator("#inspector")).to_contain_text("Sight range 9 · Health 45/45")
    expect(page.locator("#inspector th")).to_have_text(["Action: 5 of 9 legal", "Q-value"])
    q_values = map(float, page.locator("#inspector .score").all_inner_texts())
    assert float(page.locator("#inspector .chosen .score").inner_text()) == max(q_values)
    expect(page.locator("img")).to_have_count(0)

    # The heads of moba/5v5 are not in alphabetical order.
    page = show_replays(record_replay("scripted/hard", "moba/5v5", max_steps=2))
    page.keyboard.press("ArrowDown")
    expect(page.locator("#agents span").first).to_contain_text("Move · ")
    expect(page.locator("#inspector th:first-child").last).to_have_text("Move: 8 of 8 legal")


def test_long_action_list_starts_with_chosen_action(show_replays):
    page = show_replays(record_replay("pretrained/hatt-capcoal", max_steps=2))
    page.locator("#agents button").first.click()
    expect(page.locator("#inspector tr").nth(1)).to_have_class("chosen")
    scores = [float(text[:-1]) for text in page.locator("#inspector .score").all_inner_texts()]
    assert len(scores) > 18
    assert scores == sorted(scores, reverse=True)
    # An env with the metric "success" has wins and losses too.
    expect(page.locator("optgroup")).to_have_attribute("label", "Losses and draws")


def test_replay_of_format_1_plays_to_final_step(show_replays, pytestconfig):
    path = pytestconfig.rootpath / "tests/data/formats/1/replay.json"
    page = show_replays(Replay.load(StorePath.from_location(path)))
    assert page.evaluate(COUNT_ALLY_PIXELS_SCRIPT) > 0
    page.select_option("#speed", "500")
    page.click("#play")
    expect(page.locator("#caption")).to_have_text("step 29 of 29, return 8.329")


def test_watch_writes_gif_and_mp4(tmp_path):
    command = ["watch", "random", "--env=battle/3m", "--set=max_steps=3", "--out"]
    run_cli(*command, tmp_path / "a.GIF")
    run_cli(*command, tmp_path / "a.mp4")
    with Image.open(tmp_path / "a.GIF") as gif, imageio.get_reader(tmp_path / "a.mp4") as video:
        first_frame = np.array(gif.convert("RGB"), int)
        assert (gif.n_frames, video.count_frames()) == (4, 3 + 10)  # The last lasts 2 s at 5 fps.
        assert np.abs(video.get_data(0) - first_frame).mean() < 4
    for color in ((0x3B, 0x82, 0xF6), (0xEF, 0x44, 0x44)):
        assert (np.abs(first_frame[:480] - color).max(-1) < 12).sum() > 3 * 150  # 3 marines
    assert ".gif or .mp4" in run_failing_cli(*command, tmp_path / "a.avi")
