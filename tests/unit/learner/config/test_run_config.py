"""Tests of loading recipe files and applying overrides to them."""

import pytest

import simyard
from simyard.config.documents import parse_assignments
from simyard.store import StorePath
from simyard_learner.config import run_config

RECIPE_TOML = 'base = "snake"\nsteps = 1_000  # café\n\n[ppo]\nclip = 0.1\n'


def parse_recipe_file(tmp_path, data, *assignments):
    """Write `data` to a recipe file, and parse it with the `--set` style `assignments`."""
    path = tmp_path / "mine.toml"
    path.write_bytes(data)
    source = run_config.load_recipe(str(path))
    overrides = parse_assignments(assignments)
    return run_config.create_run_config(
        StorePath.from_location(tmp_path / "run"), source, overrides, resume=False
    ).recipe


@pytest.mark.parametrize(
    "data", [RECIPE_TOML.encode(), RECIPE_TOML.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_file_overrides_base_and_assignments_override_both(tmp_path, data):
    recipe = parse_recipe_file(tmp_path, data, "ppo.epochs=7", "env_options.tail=passable")
    assert (recipe.steps, recipe.minutes) == (1000, None)
    assert (recipe.ppo.clip, recipe.ppo.epochs) == (0.1, 7)
    assert recipe.env_options == {"view": "cells", "tail": "passable"}


def test_integer_setting_accepts_scientific_notation(tmp_path):
    assert parse_recipe_file(tmp_path, RECIPE_TOML.encode(), "steps=2e6").steps == 2_000_000


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (RECIPE_TOML.encode("utf-16"), "save it as UTF-8"),
        (b"steps = \n", r"not valid TOML: .*line 1"),
        (b"Env = 'snake'\nsteps = 1", "unknown key 'Env'; did you mean 'env'"),
        (b"steps = 1", "env: it must be given"),
        (b"base = 'snak'", "unknown recipe 'snak'"),
        (b"#" * 2**21, "larger than the limit"),
    ],
    ids=range(6),
)
def test_invalid_recipe_file_is_rejected_with_cause(tmp_path, data, message):
    with pytest.raises(simyard.OptionError, match=message):
        parse_recipe_file(tmp_path, data)


def test_resume_rejects_different_recipe(tmp_path, trained_run_directory):
    path = tmp_path / "mine.toml"
    path.write_text(RECIPE_TOML)
    with pytest.raises(simyard.OptionError, match="was not trained with"):
        run_config.create_run_config(
            StorePath.from_location(trained_run_directory),
            run_config.load_recipe(str(path)),
            {},
            resume=True,
        )
