"""Short env names and env files, in each place that takes an env."""

import pytest

import simyard
from simyard import targets
from simyard.cli.arguments import read_recipe_env_file
from simyard.simulators import env_names
from simyard_evaluator.studies.config import StudyConfig
from simyard_learner.config import run_config
from tests.support.programs import ROOT

INSTANCE_FILE = str(ROOT / "examples/site.toml")


@pytest.fixture
def map_file(tmp_path):
    (tmp_path / "mine.toml").write_text('like = "8m"\nlimit = 77')
    return str(tmp_path / "mine.toml")


@pytest.mark.parametrize(
    ("name", "env_id"),
    [
        ("3m", "battle/3m"),
        ("mmm2", "battle/MMM2"),
        ("12m_vs_14m", "battle/12m_vs_14m"),
        ("1v1", "moba/1v1"),
        ("Snake", "snake"),
        ("battle/3m", "battle/3m"),
    ],
)
def test_target_accepts_short_name(name, env_id):
    assert targets.load_target("random", name, {}).spec.env_id == env_id


def test_plugin_env_has_priority_over_map_of_same_name(monkeypatch):
    monkeypatch.setattr(env_names, "is_python_env", "corridor".__eq__)
    assert env_names.resolve_env_name("corridor") == "corridor"


def test_file_selects_simulator_by_its_keys(map_file):
    battle = targets.load_target("random", map_file, {"step_mul": 4}, read_files=True).spec
    assert (battle.env_id, battle.agents, battle.options["step_mul"]) == ("battle/custom", 8, 4)
    capcoal = targets.load_target("random", INSTANCE_FILE, {}, read_files=True).spec
    assert (capcoal.env_id, len(capcoal.options["instances"]["tasks"])) == ("capcoal", 5)


def test_file_conflicts_with_its_option(map_file):
    with pytest.raises(simyard.OptionError, match="option map"):
        env_names.resolve_env(map_file, {"map": "other.toml"})


def test_services_do_not_read_env_file(map_file):
    with pytest.raises(simyard.OptionError, match="unknown env"):
        targets.load_target("random", map_file, {})
    with pytest.raises(simyard.OptionError, match="unknown env"):
        run_config.build_recipe(run_config.load_recipe("ippo"), {"env": map_file})


def test_recipe_accepts_short_name():
    recipe = run_config.build_recipe(run_config.load_recipe("ippo"), {"env": "2s3z"})
    assert recipe.env == "battle/2s3z"


def test_recipe_inlines_env_file_locally_and_for_learner(map_file):
    source, overrides = run_config.load_recipe("ippo"), {"env": map_file}
    local = run_config.build_recipe(source, run_config.inline_env_files(source, overrides))
    assert (local.env, local.env_options["map"]["limit"]) == ("battle/custom", 77)
    assert run_config.build_recipe(source, read_recipe_env_file(overrides)) == local


def test_study_accepts_map_file(map_file):
    config = StudyConfig.read("smac", levels={"map": [map_file], "algorithm": ["QMIX"]})
    cell = config.list_cells()[0]
    assert (cell.condition["map"], cell.settings.env) == ("mine", "battle/custom")
    assert cell.settings.train["env_options"]["map"]["limit"] == 77


def test_recipe_of_other_simulator_names_its_option():
    with pytest.raises(simyard.OptionError, match=r"env_options\.view, which battle/3m does not"):
        run_config.build_recipe(run_config.load_recipe("snake"), {"env": "3m"})


@pytest.mark.parametrize(
    ("name", "suggestion"),
    [
        ("3m", "'battle/3m'"),
        ("smac/MMM2", "'battle/MMM2'"),
        ("battle/coridor", "'battle/corridor'"),
        ("CartPole-v1", "'gymnasium/CartPole-v1'"),
        ("mpe2.simple_v4", "'pettingzoo/mpe2.simple_v4'"),
        ("battle", "simyard envs battle"),
        ("battle/xyzzy", "simyard envs battle"),
        ("xyzzy", "battle/NAME, capcoal"),
    ],
)
def test_unknown_env_suggests_id(name, suggestion):
    assert suggestion in env_names.format_unknown_env(name)
