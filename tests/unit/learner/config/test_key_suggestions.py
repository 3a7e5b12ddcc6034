"""The key that a recipe suggests for an unknown one."""

import pytest

from simyard.config.documents import parse_assignments
from simyard.errors import OptionError
from simyard.policies import POLICIES
from simyard_learner.algorithms.base import ALGORITHMS
from simyard_learner.config import key_suggestions, run_config
from simyard_learner.config.algorithm_table import get_settings_class
from simyard_learner.config.recipe import Recipe


def read_error(recipe, *assignments):
    with pytest.raises(OptionError) as error:
        run_config.build_recipe(run_config.load_recipe(recipe), parse_assignments(assignments))
    return str(error.value)


@pytest.mark.parametrize(
    ("recipe", "key", "expected"),
    [
        ("ippo", "lr", "'optimiser.learning_rate'"),
        ("ippo", "ppo.lr", "'optimiser.learning_rate'"),
        ("ippo", "optimizer.learning-rate", "'optimiser.learning_rate'"),
        ("ippo", "learning_rat", "'optimiser.learning_rate'"),
        ("ippo", "gamma", "'ppo.gamma'"),
        ("qmix-pymarl", "gamma", "'value_decomposition.gamma'"),
        ("qmix-pymarl", "lambda", "'value_decomposition.td_lambda'"),
        ("ippo", "ent_coef", "'ppo.entropy_weight'"),
        ("ippo", "total_timesteps", "'steps'"),
        ("ippo", "hidden_size", "'policy.width'"),
        ("ippo", "step_mul", "'env_options.step_mul'"),
        ("ippo", "env.step_mul", "'env_options.step_mul'"),
        ("ippo", "episodes", "'checkpoints.episodes' or 'evaluation.episodes'"),
    ],
)
def test_unknown_key_suggests_full_key(recipe, key, expected):
    assert read_error(recipe, f"{key}=1").endswith(f"unknown key {key!r}; did you mean {expected}?")


@pytest.mark.parametrize("valid_key", ["training_options.step_mul", "env_options.gamma"])
def test_free_form_table_does_not_hide_other_error(valid_key):
    assert "num_envs: must be" in read_error("ippo", f"{valid_key}=1", "num_envs=0")


def test_every_alias_names_existing_key():
    keys = [*key_suggestions.list_setting_keys(Recipe), *key_suggestions.list_env_option_keys("")]
    for settings_class in POLICIES.values():
        keys += key_suggestions.list_setting_keys(settings_class, "policy.")
    for algorithm in ALGORITHMS.values():
        keys += key_suggestions.list_setting_keys(get_settings_class(algorithm))
    endings = {*keys, *(key.rpartition(".")[2] for key in keys)}
    assert key_suggestions.OTHER_NAMES.keys() - endings == set()
