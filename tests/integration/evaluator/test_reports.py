"""The report and the replay page, in a real browser with no network."""

import json
import re
import shutil

from playwright.sync_api import expect

from simyard.evaluation import EvalConfig, evaluate, health
from simyard.runs import CheckpointScore
from simyard.statistics.intervals import format_number
from simyard.targets import load_target
from simyard_evaluator.reports.run_report import build_run_report
from tests.support.programs import run_cli, run_failing_cli
from tests.support.training import open_run, run_training

# The default board, with its walls, is 22 by 17 cells, in the center of the canvas.
READ_PIXEL_SCRIPT = """([x, y]) => {
  const scale = Math.min(frame.width / 22, frame.height / 17);
  const [left, top] = [frame.width / 2 + (x - 11) * scale, frame.height / 2 + (y - 8.5) * scale];
  return [...frame.getContext('2d').getImageData(left, top, 1, 1).data];
}"""
MARKUP = "</script><img src=x onerror=fail()>"


def test_report_shows_results_and_curves_and_escapes_names(tmp_path, visit):
    # This recipe's episodes are never truncated.
    original_directory = run_training(tmp_path / "trained", "snake-quick")
    run_directory = shutil.copytree(original_directory, tmp_path / "<img src=x onerror=fail()>[a]")
    run = open_run(run_directory)
    result = evaluate(
        load_target(str(run.get_checkpoint_path(2)), None, {}), EvalConfig(episodes=8)
    )
    for update, selection_score in ((2, 5), (3, 4)):
        run.write_score(
            CheckpointScore(
                update=update,
                steps=256 * update,
                selection_score=selection_score,
                evaluation=result,
            )
        )
    hostile_row = {f"loss/{MARKUP}": 0.5}
    run.write_history([row | hostile_row for row in run.read_history()])
    metadata = run.read_metadata()
    run.write_metadata(metadata["origin"], metadata["recipe"] | {"summary": MARKUP})

    *figure_lines, last_line = run_cli("report", run_directory, "--episodes", 8).splitlines()
    score, length = result.metrics["score"], result.metrics["length"]
    assert last_line == f"report: {run_directory}/report.html"
    assert figure_lines[-3].split()[:3] == ["Score", format_number(score.mean), "food"]

    page = visit(run_directory / "report.html")
    expect(page.locator("h1")).to_have_text(run_directory.name)
    expect(page.locator(".main-value")).to_have_text(f"{format_number(score.mean)} food")
    expect(page.locator("#metrics")).to_contain_text(
        f"Episode length{format_number(length.mean)} steps{length.interval}"
    )
    expect(page.locator("#checkpoints .best td").first).to_have_text("2")
    expect(page.locator("#metrics tr", has_text="hit_wall")).to_contain_text(
        re.compile(r"Hit a wall[\d.]+%.*ended at a wall")
    )
    expect(page.locator("#endgames figcaption")).to_contain_text("8 losses: mean value error")
    assert page.locator(".plot").count() >= 10
    expect(page.locator("figcaption code", has_text=MARKUP)).to_have_count(1)
    expect(page.locator("pre")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_replay_plays_to_final_step(tmp_path, visit):
    path = tmp_path / "replay.html"
    run_cli("watch", "random", "--env", "snake", "--seed", 3, "--out", path)
    metrics = evaluate(load_target("random", "snake", {}), EvalConfig(episodes=1, seed=3)).metrics
    page, head_pixel = visit(path), [11.5, 8.5]
    assert page.evaluate(READ_PIXEL_SCRIPT, head_pixel) == [0xEC, 0xFD, 0xF5, 0xFF]
    page.select_option("#speed", "500")
    page.click("#play")
    steps, episode_return = int(metrics["length"].mean), round(metrics["return"].mean, 3)
    expect(page.locator("#caption")).to_have_text(
        f"step {steps} of {steps}, return {episode_return:g}"
    )
    # The head would be at its initial position if the last frame showed the next episode.
    assert page.evaluate(READ_PIXEL_SCRIPT, head_pixel) != [0xEC, 0xFD, 0xF5, 0xFF]


def test_watch_loads_recorded_episode_and_rejects_newer_format(tmp_path, visit):
    replay_path, page = tmp_path / "episode.json", tmp_path / "replay.html"
    eval_command = [
        "eval",
        "scripted/kite",
        "--env=battle/3m",
        "--set=behaviours=true",
        "--episodes=1",
    ]
    length = json.loads(run_cli(*eval_command, "--json", "--record", replay_path))["metrics"][
        "length"
    ]["mean"]
    assert "exists already" in run_failing_cli(*eval_command, "--record", replay_path)
    run_cli("watch", replay_path, "--out", page)
    expect(visit(page).locator("#caption")).to_contain_text(f"step 0 of {length:.0f},")
    replay_path.write_text(json.dumps({"format": 99}))
    assert "has format 99" in run_failing_cli("watch", replay_path)


def test_battle_report_leads_with_win_rate_and_shows_messages(tmp_path, visit, monkeypatch):
    run = open_run(run_training(tmp_path / "run", "bicnet", env="battle/MMM", policy={"width": 8}))
    win_rates = {1: 0.125, 2: 0.5, 3: 0.875}  # by update
    history = run.read_history()
    run.write_history([row | {"episodes/won": win_rates[row["update"]]} for row in history])
    monkeypatch.setattr(health, "find_warnings", lambda _: ["silence"])
    path = tmp_path / "report.html"
    path.write_text(build_run_report(run, EvalConfig(episodes=4)).html)
    page = visit(path)
    titles = ["return", "survival", "policy/message_variance"]
    expect(page.locator("#health figcaption code")).to_have_text(titles)
    expect(page.locator(".warning")).to_have_text("Warning: silence.")
    expect(page.locator("figcaption", has_text="spacing_before")).to_have_count(1)
    assert page.locator("#messages img").evaluate_all(
        "(all) => all.map((i) => i.naturalWidth > 0)"
    ) == [True, True]

    expect(page.locator("#result h2")).to_have_text("Win rate")
    expect(page.locator(".main-value")).to_have_text(re.compile(r"^[\d.]+%$"))
    plot, tooltip = page.locator("#result .plot"), page.locator("#result .tooltip")
    for width, height in ((390, 844), (1366, 768)):
        page.set_viewport_size({"width": width, "height": height})
        expect(page.locator(".main-value")).to_be_in_viewport(ratio=1)
        expect(plot).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    plot_width = plot.bounding_box()["width"]
    plot.hover(position={"x": plot_width * 2 / 3, "y": 10})
    expect(tooltip).to_have_text("512 env stepsTraining episodes: 50.0%")
    page.mouse.move(0, 0)
    expect(tooltip).to_be_hidden()
    plot.tap(position={"x": plot_width - 5, "y": 10})
    expect(tooltip).to_have_text("768 env stepsTraining episodes: 87.5%")
    page.keyboard.press("Home")
    expect(tooltip).to_have_text("256 env stepsTraining episodes: 12.5%")


def test_comparison_groups_runs_that_differ_only_by_seed(tmp_path, visit):
    runs = [
        run_training(
            tmp_path / f"{name}{seed}", "snake-quick", seed=seed, steps=1, policy={"width": width}
        )
        for name, width in (("a", 8), ("b", 16))
        for seed in (0, 1)
    ]
    path = tmp_path / "both.html"
    output = run_cli("report", *runs, "--episodes=6", "--out", path)
    page, eval_config = visit(path), EvalConfig(episodes=6)
    means = [
        evaluate(load_target(str(run), None, {}), eval_config).metrics["return"].mean
        for run in runs
    ]
    expect(page.locator("#endgames figcaption").last).to_contain_text("b0 and 1 more, 12 losses")
    row = page.locator("#effects tr").nth(1)
    expect(row).to_contain_text("run: b0 and 1 more minus a0 and 1 more")
    assert "run: b0 and 1 more minus a0 and 1 more" in output
    expect(row).to_contain_text(format_number((sum(means[2:]) - sum(means[:2])) / 2))
