"""A recipe parses its algorithm's table through the registry."""

import pytest

from simyard.errors import OptionError
from simyard_learner.algorithms.base import ALGORITHMS, Algorithm
from simyard_learner.algorithms.ppo import Ppo, PpoSettings
from simyard_learner.config.recipe import Recipe

VALUES = {"env": "snake", "steps": 1}


class ExtendedSettings(PpoSettings):
    weight: float = 0.5


class GenericAlgorithm(Algorithm[ExtendedSettings]):
    def update(self, rollout, state):
        return {}


class ExtendedPpo(Ppo):
    settings: ExtendedSettings


@pytest.fixture
def register_algorithm(monkeypatch):
    entries = dict(ALGORITHMS)
    monkeypatch.setattr(ALGORITHMS, "_entries", entries)
    return ALGORITHMS.add_entry


@pytest.mark.parametrize("algorithm_class", [GenericAlgorithm, ExtendedPpo])
def test_table_is_parsed_with_declared_settings_class(register_algorithm, algorithm_class):
    register_algorithm("own", algorithm_class)
    recipe = Recipe.parse(VALUES | {"objective": "own", "own": {"weight": 2}}, "")
    assert recipe.algorithm_settings == ExtendedSettings(weight=2)
    assert recipe.model_dump()["own"]["weight"] == 2
    assert "ppo" not in recipe.model_dump()
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"ppo": {"clip": "a"}}, "^recipe: ppo.clip: must be"),
        ({"ppo": {"clp": 1}}, "^recipe: ppo: .*'clip'"),
        ({"ppo": 3}, "^recipe: ppo: .*3"),
        ({"pop": {}}, "'pop'.*'ppo'"),
        ({"objective": "dpg"}, "objective 'dpg'.*'ddpg'"),
        ({"objective": ["ppo"]}, "objective"),
        ({"ddpg": {"tau": 0.5}}, "^recipe: ddpg: it would have no effect"),
    ],
)
def test_invalid_algorithm_table_is_named(values, expected):
    with pytest.raises(OptionError, match=expected):
        Recipe.parse(VALUES | values, "recipe")


def test_formerly_stored_tables_are_dropped_even_if_a_default_changed():
    tables = {"ppo": {"clip": 0.1}, "ddpg": {"tau": 0.5}, "fbts": {}, "avi": {}, "sl": {}}
    assert Recipe.parse(VALUES | tables, "") == Recipe.parse(VALUES | {"ppo": {"clip": 0.1}}, "")


def test_digest_ignores_new_algorithm_and_new_settings(register_algorithm):
    values = VALUES | {"ppo": {"clip": 0.1}}
    expected = Recipe.parse(values, "").compute_digest()

    class ExtendedRecipe(Recipe):
        new_setting: int = 3

    register_algorithm("own", GenericAlgorithm)
    ALGORITHMS._entries["ppo"] = ExtendedPpo
    assert ExtendedRecipe.parse(values, "").compute_digest() == expected


def test_digest_distinguishes_what_a_run_learns():
    variants = [{}, {"ppo": {"clip": 0.1}}, {"objective": "avi"}, {"policy": {"kind": "twin"}}]
    digests = {Recipe.parse(VALUES | variant, "").compute_digest() for variant in variants}
    assert len(digests) == len(variants)
    speed_settings = {"threads": 1, "seed": 3, "execution": {"compile": True}}
    assert Recipe.parse(VALUES | speed_settings, "").compute_digest() in digests
