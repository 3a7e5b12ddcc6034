"""One target against another, in `simyard eval` and in a study."""

import numpy as np
import pytest

from simyard import OptionError
from simyard.evaluation import EvalConfig, collect_episode_metrics, evaluate
from simyard.evaluation.replays import Replay
from simyard.targets import load_target
from simyard_evaluator.studies.config import StudyConfig
from tests.support.bare_training import run_training

DUEL = {"env": "moba/1v1", "policy": {"width": 16}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return str(run_training(tmp_path_factory.mktemp("duel"), **DUEL))


def run_duels(target, **options):
    return collect_episode_metrics(
        load_target(target, "moba/1v1", options), EvalConfig(episodes=20)
    )


def test_versus_script_matches_builtin_opponent(run):
    expected, actual = run_duels(run, opponent="rusher"), run_duels(run, versus="scripted/rusher")
    np.testing.assert_allclose(actual.pop("return"), expected.pop("return"), atol=1e-4)
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(
    ("target", "name"),
    [("pretrained/bicnet-MMM2", "MMM2"), ("scripted/focus-fire", "6h_vs_8z")],
)
def test_battle_versus_script_matches_opponent_option(target, name):
    expected, actual = (
        collect_episode_metrics(
            load_target(target, f"battle/{name}", options), EvalConfig(episodes=8)
        )
        for options in ({"opponent": "kite"}, {"versus": "scripted/kite"})
    )
    np.testing.assert_allclose(actual.pop("return"), expected.pop("return"), atol=1e-4)
    assert not (actual.pop("lost") & actual["won"]).any()
    np.testing.assert_equal(actual, expected)


def test_one_sided_battle_policy_plays_either_team_equally_well():
    policy = "pretrained/bicnet-3m"
    episodes = collect_episode_metrics(
        load_target(policy, None, {"versus": policy}), EvalConfig(episodes=400)
    )
    assert [episodes["won"].mean(), episodes["lost"].mean()] == pytest.approx([0.5, 0.5], abs=0.09)


def test_second_team_policy_is_built_for_its_own_side():
    target = load_target("random", "battle/6m_vs_5m", {"versus": "pretrained/bicnet-5m_vs_6m"})
    assert collect_episode_metrics(target, EvalConfig(episodes=8))["dead_allies"].mean() > 1
    with pytest.raises(OptionError, match="does not fit battle/5m_vs_6m"):
        load_target("random", "battle/5m_vs_6m", {"versus": "pretrained/bicnet-5m_vs_6m"})


@pytest.mark.parametrize("opponent", ["random", "run"])
def test_versus_reports_metrics_of_first_target(run, opponent):
    opponent = run if opponent == "run" else opponent
    target = load_target("scripted/bot", "moba/1v1", {"versus": opponent})
    result = evaluate(target, EvalConfig(episodes=20))
    assert (result.metrics["won"].mean, result.options["versus"].startswith(opponent)) == (1, True)
    assert Replay.record(target, EvalConfig()).returns[-1] > 5


@pytest.mark.parametrize(
    ("env_id", "options", "cause"),
    [
        ("snake", {"versus": "random"}, "snake has only one team; .* are: battle, moba$"),
        ("moba/1v1", {"versus": 3}, "versus must name a target"),
        ("moba/1v1", {"versus": "scripted/bott"}, "'bot'"),
        (
            "moba/1v1",
            {"versus": "random", "opponent": "agent"},
            "versus conflicts with the env options",
        ),
    ],
)
def test_invalid_opponent_raises_option_error(env_id, options, cause):
    with pytest.raises(OptionError, match=cause):
        load_target("random", env_id, options)


def test_study_opponent_reuses_run_with_same_seed():
    levels = {"bot": {}, "other": {"versus": {"recipe": "b"}}, "b": {"recipe": "b"}}
    values = {"recipe": "a", "env": "moba/1v1", "metrics": ["won"], "factors": {"against": levels}}
    cells = StudyConfig.parse(values | {"seeds": [4], "train": {"steps": 9}}, "study").list_cells()
    assert [cell.options for cell in cells] == [{}, {"versus": cells[2].target}, {}]
    assert cells[1].runs == [cells[0].training, cells[2].training]
