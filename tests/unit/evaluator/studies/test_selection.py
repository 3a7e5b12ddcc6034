"""Recipe files, lists of targets, and the options that select a part of a study."""

import json

import pytest

from simyard import OptionError, env_ids
from simyard_evaluator.studies.config import StudyConfig
from simyard_evaluator.studies.selection import parse_level_names, parse_seeds
from tests.support.studies import read_study_config

FILE_STUDY = """
metrics = ["won"]
seeds = [0]
train = { steps = 64, ppo.epochs = 2 }
factors.algorithm.mine.recipe = "recipes/mine.toml"
"""
RECIPE = 'env = "battle/8m"\nminutes = 5\nseed = 9\nppo = { epochs = 1, clip = 0.1 }\n'
TARGET_STUDY = """
metrics = ["won"]
factors.algorithm.theirs.targets = ["{map}/a.th", "{map}/b.th"]
factors.map = { 3m.env = "battle/3m", 8m.env = "battle/8m" }
"""


def read_file_run(tmp_path, recipe_text):
    (tmp_path / "recipes").mkdir(exist_ok=True)
    (tmp_path / "recipes/mine.toml").write_text(recipe_text)
    (cell,) = read_study_config(tmp_path, FILE_STUDY).list_cells()
    return cell.training


@pytest.mark.parametrize("base", ["", "ippo"])
def test_study_settings_override_recipe_file(tmp_path, base):
    run = read_file_run(tmp_path, f'base = "{base}"\n' * bool(base) + RECIPE)
    assert (run.recipe, run.seed) == (base, 0)
    expected = {"env": "battle/8m", "steps": 64, "ppo": {"epochs": 2, "clip": 0.1}}
    assert json.loads(run.settings) == expected


def test_only_changed_recipe_settings_change_run_path(tmp_path):
    path = read_file_run(tmp_path, RECIPE).path
    assert read_file_run(tmp_path, f'# A comment.\nsummary = "New."\n{RECIPE}').path == path
    assert read_file_run(tmp_path, RECIPE.replace("0.1", "0.2")).path != path


def test_missing_or_invalid_recipe_file_is_named(tmp_path):
    with pytest.raises(OptionError, match=f"cannot read {tmp_path}/recipes/mine.toml"):
        read_study_config(tmp_path, FILE_STUDY).list_cells()
    with pytest.raises(OptionError, match=r"mine\.toml: base: .* not 3"):
        read_file_run(tmp_path, "base = 3")


def test_targets_expand_to_seeds_of_each_map(tmp_path):
    cells = read_study_config(tmp_path, TARGET_STUDY).list_cells()
    expected = [(0, "3m/a.th"), (1, "3m/b.th"), (0, "8m/a.th"), (1, "8m/b.th")]
    assert [(cell.seed, cell.target) for cell in cells] == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("b.th", "a.th", "targets: one is listed twice"),
        ('["won"]', '["won"]\ntasks = ["mop"]', "did you mean 'map'"),
        ("factors.map", 'factors.algorithm.theirs.recipe = "ippo"\nfactors.map', "it excludes"),
        ("factors.map", 'factors.z.x.target = "random"\nfactors.map', "targets: it has no effect"),
    ],
)
def test_invalid_targets_are_refused(tmp_path, old, new, message):
    with pytest.raises(OptionError, match=message):
        read_study_config(tmp_path, TARGET_STUDY.replace(old, new))


@pytest.mark.parametrize(("name", "map_count"), [("smac", 14), ("smacv2", 3)])
def test_standard_study_scores_last_checkpoints_on_existing_maps(name, map_count):
    config = StudyConfig.read(name)
    cells = config.list_cells()
    assert len({cell.settings.env for cell in cells} & set(env_ids())) == map_count
    assert all(cell.use_last_checkpoint for cell in cells)
    assert "not from StarCraft II" in config.note


def test_options_select_and_add_levels():
    levels = parse_level_names(["mmm2, 3m", "gymnasium/CartPole-v1"], ["ippo,bicnet"])
    config = StudyConfig.read("smac", levels=levels, steps=100_000).override_seeds(range(2))
    assert {name: level.env for name, level in config.factors["map"].items()} == {
        "MMM2": "battle/MMM2",
        "3m": "battle/3m",
        "gymnasium/CartPole-v1": "gymnasium/CartPole-v1",
    }
    runs = [cell.training for cell in config.list_cells()]
    expected = [("ippo-jaxmarl", 0), ("ippo-jaxmarl", 1), ("bicnet", 0), ("bicnet", 1)]
    assert [(run.recipe, run.seed) for run in runs] == expected * 3
    settings = json.loads(runs[-1].settings)
    assert (settings["steps"], settings["evaluation"]) == (100_000, {"interval_steps": 2000})


def test_selected_runs_keep_their_paths():
    def list_paths(**options):
        return {cell.target for cell in StudyConfig.read("smac", **options).list_cells()}

    assert (
        list_paths(levels={"map": ["2s3z"], "algorithm": ["vdn"]}, steps=2_000_000) < list_paths()
    )


def test_selection_removes_only_claims_about_removed_levels():
    config = StudyConfig.read("bicnet-baselines", levels={"player": ["bicnet", "mappo"]})
    assert [claim.than for claim in config.claims] == [{"player": "mappo"}]
    with pytest.raises(OptionError, match="no factor 'algorithm'"):
        StudyConfig.read("bicnet-baselines", levels={"algorithm": ["ippo"]})


@pytest.mark.parametrize(("text", "expected"), [("3", [0, 1, 2]), ("7,", [7]), ("4, 2", [4, 2])])
def test_seeds_are_a_count_or_a_list(text, expected):
    assert list(parse_seeds(text)) == expected


@pytest.mark.parametrize("text", ["0", "", "1-3", "2.5", "1001"])
def test_invalid_seeds_are_refused(text):
    with pytest.raises(OptionError, match="--seeds"):
        parse_seeds(text)
