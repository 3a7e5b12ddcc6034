"""Study files, effect estimates, and an end-to-end study through the real services."""

import cProfile
import csv
import json
import signal
import subprocess

import numpy as np
import pytest
from playwright.sync_api import expect

from simyard import OptionError
from simyard.evaluation import EvalConfig, evaluate
from simyard.targets import load_target
from simyard_evaluator.studies.analysis import ConditionEpisodes, StudyAnalyzer
from simyard_evaluator.studies.config import STUDIES, StudyConfig
from simyard_evaluator.studies.runner import StudyRunner
from tests.support import programs
from tests.support.programs import wait_until
from tests.support.studies import connect_clients, read_study_config
from tests.support.training import open_run

INJECTION_NAME = "=1+1<img src=x onerror=fail()>$\\x$"
STUDY = f"""
recipe = "bicnet"
seeds = [4, 7]
episodes = 20
checkpoints = ["best", "last"]
metrics = ["score"]
relations = [["score", "length"]]

[train]
steps = 1024
num_envs = 16
threads = 1
policy = {{ width = 8, message_width = 4 }}
checkpoints = {{ every_seconds = 0, episodes = 2 }}

[factors.player]
bicnet = {{}}
deaf.evaluate.messages = "cut"
'{INJECTION_NAME}' = {{ target = "scripted/focus-fire", env = "battle/3m" }}

[[claims]]
text = "A script beats four updates."
metric = "won"
better.player = '{INJECTION_NAME}'
than.player = "bicnet"
"""


def test_gate_study_expands_to_40_cells_and_5_runs():
    cells = StudyConfig.read("gate-interventions").list_cells()
    assert (len(cells), len({cell.training for cell in cells})) == (40, 5)
    assert sum(cell.use_last_checkpoint for cell in cells) == 20


@pytest.mark.parametrize("name", STUDIES.list_names())
def test_built_in_study_is_valid_and_within_four_hours(services, name):
    runs = {cell.training for cell in StudyConfig.read(name).list_cells()} - {None}
    assert sum(json.loads(run.settings).get("minutes", 0) for run in runs) <= 240
    with connect_clients(services) as clients:
        StudyRunner(StudyConfig.read(name, quick=True), *clients).validate()


def test_quick_and_set_override_every_level_budget():
    quick = StudyConfig.read("bicnet-design", quick=True, train={"minutes": 2})
    budgets = [json.loads(cell.training.settings) for cell in quick.list_cells()]
    assert {(budget.get("minutes"), budget.get("steps")) for budget in budgets} == {(2, None)}
    assert (quick.seeds, quick.episodes) == ([0, 1], 100)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds = [4, 7]", "seeds = [4, 4]", "seeds: one is listed twice"),
        ("seeds = ", "sedes = ", "did you mean 'seeds'"),
        ('recipe = "bicnet"', "", "player bicnet, checkpoint best has neither a recipe nor"),
        ('than.player = "bicnet"', 'than.player = "bicent"', "did you mean 'bicnet'"),
        ("than.player", "than.playr", "did you mean 'player'"),
        ("steps = 1024", "seed = 1", "train.seed: give the study's own"),
        ("seeds = [4, 7]", f"seeds = {list(range(2000))}", "12,000 cells .* over the limit"),
        (
            "bicnet = {}",
            'bicnet = { recipe = "a", target = "b" }',
            "a recipe or a target, not both",
        ),
    ],
)
def test_invalid_study_error_names_the_cause(tmp_path, old, new, message):
    with pytest.raises(OptionError, match=message):
        read_study_config(tmp_path, STUDY.replace(old, new))


def test_analysis_recovers_known_effects_and_verdicts(tmp_path):
    def format_claim(better, than, extra_lines=""):
        sides = f"better = {{{better}}}\nthan = {{{than}}}\n"
        return f'[[claims]]\ntext = ""\nmetric = "y"\n{sides}{extra_lines}\n'

    text = 'recipe = "r"\nmetrics = ["y"]\n[factors]\n'
    text += "".join(f"{factor} = {{ off = {{}}, on = {{}} }}\n" for factor in "abc")
    text += (
        format_claim('a="on"', 'a="off"')
        + format_claim('a="off"', 'a="on"')
        + format_claim('c="on"', 'c="off"')
    )
    text += format_claim('c="on"', 'c="off"', "same_within = 0.5")
    text += format_claim('a="on"', 'a="off"', "same_within = 0.5")
    study, rng = read_study_config(tmp_path, text), np.random.default_rng(0)
    # This variance is common to all conditions, so only a paired contrast cancels it.
    episode_difficulty = 100 * rng.normal(size=400)
    condition_episodes = []
    for condition in study.list_conditions():
        a, b = (condition[factor] == "on" for factor in "ab")
        table = 1 * a + 2 * b + 4 * a * b + episode_difficulty + rng.normal(size=(3, 400))
        condition_episodes.append(ConditionEpisodes(condition, [0, 1, 2], {"y": table}))
    results = StudyAnalyzer(study, condition_episodes).compute_results("test")
    means = {effect.name: effect.metrics["y"].mean for effect in results.effects}
    expected = {"a: on minus off": 3, "b: on minus off": 4, "c: on minus off": 0, "a on x b on": 4}
    assert means == pytest.approx(expected | {"a on x c on": 0, "b on x c on": 0}, abs=0.15)
    verdicts = [result.verdict for result in results.claims]
    assert verdicts == ["holds", "fails", "unresolved", "holds", "fails"]

    stratified_results = StudyAnalyzer(
        study.model_copy(update={"apart": ["b"]}), condition_episodes[:-1]
    ).compute_results("test")
    means = {effect.title: round(effect.metrics["y"].mean) for effect in stratified_results.effects}
    assert means == {
        f"{name} (b off)": mean
        for name, mean in zip(
            ("a: on minus off", "c: on minus off", "a on x c on"), (1, 0, 0), strict=True
        )
    }


def count_function_calls(tmp_path, factor_count, level_count):
    """Count the calls that reading, expanding and analyzing a study of that size make."""
    levels = ", ".join(f"level{index} = {{}}" for index in range(level_count))
    text = 'recipe = "r"\nmetrics = ["y"]\nseeds = [0]\n'
    text += "".join(f"factors.f{index} = {{ {levels} }}\n" for index in range(factor_count))
    rng = np.random.default_rng(0)
    with cProfile.Profile() as profile:
        study = read_study_config(tmp_path, text)
        conditions = [cell.condition for cell in study.list_cells()]
        condition_episodes = [
            ConditionEpisodes(condition, [0], {"y": rng.normal(size=(1, 4))})
            for condition in conditions
        ]
        StudyAnalyzer(study, condition_episodes).compute_results("test")
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(("factor_count", "small", "large"), [(1, 50, 200), (2, 8, 16)])
def test_work_is_linear_in_the_number_of_cells(tmp_path, factor_count, small, large):
    count_function_calls(tmp_path, 1, 2)  # Warm up the caches.
    large_count = count_function_calls(tmp_path, factor_count, large)
    assert large_count < 4.6 * count_function_calls(tmp_path, factor_count, small)


def test_interrupted_study_resumes_and_escapes_names_in_reports(tmp_path, visit):
    path, out = tmp_path / "mine.toml", tmp_path / "out"
    path.write_text(STUDY)
    command = ["study", str(path), "--out", str(out), "--cores=1"]
    with subprocess.Popen([*programs.SIMYARD, *command]) as process:
        wait_until(lambda: list(out.glob("studies/runs/*/seed-4/checkpoints/*.safetensors")))
        process.send_signal(signal.SIGTERM)
    assert not (out / "studies/mine").exists()
    assert "holds" in programs.run_cli(*command)

    output_directory = out / "studies/mine"
    results = json.loads((output_directory / "findings.json").read_text())
    runs = [open_run(directory) for directory in sorted(out.glob("studies/runs/*/*"))]
    last_checkpoints = (
        load_target(str(run.get_checkpoint_path(4)), None, {"messages": "cut"}) for run in runs
    )
    expected = [
        evaluate(target, EvalConfig(episodes=20)).metrics["score"].mean
        for target in last_checkpoints
    ]
    (messages_cut,) = (
        summary
        for summary in results["conditions"]
        if [*summary["condition"].values()] == ["deaf", "last"]
    )
    assert (messages_cut["seeds"], messages_cut["by_seed"]["score"]) == (
        [4, 7],
        pytest.approx(expected),
    )

    for name in ("conditions", "seeds"):
        with (output_directory / f"{name}.csv").open(encoding="utf-8-sig") as file:
            assert {row["player"] for row in csv.DictReader(file)} == {
                "bicnet",
                "deaf",
                f"'{INJECTION_NAME}",
            }
    assert 'href="studies/mine/report.html"' in (out / "index.html").read_text()
    page = visit(output_directory / "report.html")
    expect(page.locator("#conditions")).to_contain_text(f"player {INJECTION_NAME}, checkpoint best")
    expect(page.locator("#claims .holds")).to_have_count(1)
    expect(page.locator("#relations")).to_contain_text("Enemy hit points removed ~ Episode length")
    for selector in ("#headline .mean >> nth=0", "#result .plot"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    assert page.locator("#effects .mean").count() == len(results["effects"])
    page.select_option("#replay-select", value="4")
    expect(page.locator(".outcome").nth(4)).to_be_visible()
