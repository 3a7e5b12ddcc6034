"""The help of every command, and the lists of recipes and envs."""

import re
import shlex
from importlib import metadata

import pytest
import typer

from simyard import simulators
from simyard.cli.help import Section, group_commands, iter_commands
from simyard.policies import POLICIES
from simyard.search import SearchOptions
from simyard_learner.algorithms.base import ALGORITHMS
from simyard_learner.collection.opponent_pool import SelfPlaySettings
from simyard_learner.config.algorithm_table import get_settings_class
from simyard_learner.config.builtin_recipes import RECIPES, read_recipe_text
from simyard_learner.config.recipe import Recipe

SENTENCES = re.compile(r"[A-Z].*\.", re.DOTALL)
SERVICE_BY_COMMAND = {
    "envs": "serve",
    "train": "serve",
    "learner": "serve",
    **dict.fromkeys(("runs start", "runs list", "runs watch", "runs stop"), "learner"),
    **dict.fromkeys(("submit", "follow", "cancel", "retry", "jobs"), "evaluator"),
}


def test_every_command_has_section(root_group):
    assert list(group_commands(root_group)) == [
        section for section in Section if section is not Section.OTHER
    ]


def test_every_command_has_examples_that_parse(root_group):
    for name, command in iter_commands(root_group):
        assert command.examples, name
        for example in command.examples:
            prefix = ["simyard", *name.split()]
            words = shlex.split(example)
            assert words[: len(prefix)] == prefix
            command.make_context(name, words[len(prefix) :]).close()


def test_every_command_and_parameter_has_help_sentence(root_group):
    for name, command in iter_commands(root_group):
        assert SENTENCES.fullmatch(command.help), name
        for parameter in command.params:
            assert parameter.hidden or SENTENCES.fullmatch(parameter.help), (name, parameter.name)


def test_help_of_address_names_its_service(root_group):
    services = {
        name: re.search(r"`simyard (\w+)`", parameter.help)[1]
        for name, command in iter_commands(root_group)
        for parameter in command.params
        if "--address" in parameter.opts
    }
    assert services == SERVICE_BY_COMMAND


@pytest.mark.parametrize("command", ["", "train", "runs", "runs start"])
def test_version_and_short_help_work_at_every_level(run_command, command):
    assert run_command(f"{command} --version") == f"simyard {metadata.version('simyard')}\n"
    assert run_command(f"{command} -h").startswith(f"Usage: simyard {command}")
    assert run_command(f"help {command}") == run_command(f"{command} --help")


def test_root_help_has_one_whole_line_per_command(run_command, root_group):
    output = run_command("--help")
    for name in root_group.commands:
        assert re.search(rf"^  {name} +[A-Z].*[^.]\.$", output, re.MULTILINE), name


@pytest.mark.parametrize(
    ("option", "hint"), [("--lr", "--set KEY=VALUE"), ("--minuts", "Did you mean --minutes")]
)
def test_unknown_option_suggests_alternative(run_command, option, hint):
    with pytest.raises(typer.TyperException, match=f"{option}.*{hint}"):
        run_command(f"train ppo {option} 1")


def test_recipe_list_has_one_line_per_recipe(run_command):
    rows = run_command("recipes").splitlines()[2:-2]
    assert [row.split()[0] for row in rows] == RECIPES.list_names()
    assert re.search(r"^commnet +battle/3m +CommNet", "\n".join(rows), re.MULTILINE)


def test_recipe_name_shows_settings(run_command):
    output = run_command("recipes snake")
    assert re.search(r"ppo\.clip +0\.2 +The .*ratio of new to old", output)
    assert re.search(r'env_options\.view +"cells" +The encoding of the board', output)


def test_env_list_names_every_variant(run_command):
    words = set(re.findall(r"\w+", run_command("envs")))
    assert {env_id.rpartition("/")[2] for env_id in simulators.env_ids()} <= words


def test_env_name_shows_options_and_arrays(run_command):
    output = run_command("envs snake")
    assert re.search(r'tail +"solid" +Whether the head may enter', output)
    assert re.search(r"obs/board +uint8 +\[1, 6, 17, 22\]", output)


def test_every_recipe_has_own_summary():
    summaries = {read_recipe_text(name, "summary") for name in RECIPES.list_names()}
    assert len(summaries) == len(RECIPES.list_names())


def test_every_recipe_setting_and_env_option_has_help_sentence():
    classes = [Recipe, SelfPlaySettings, SearchOptions]
    classes += [entry for name, entry in POLICIES.items() if not POLICIES.get_plugin(name)]
    classes += [
        get_settings_class(entry)
        for name, entry in ALGORITHMS.items()
        if not ALGORITHMS.get_plugin(name)
    ]
    classes += map(simulators.get_options_class, [*simulators.env_ids(), "gymnasium/CartPole-v1"])
    fragments = []
    for settings_class in classes:  # The list grows with each nested table.
        for name, field in settings_class.model_fields.items():
            if hasattr(field.annotation, "model_fields"):
                classes.append(field.annotation)
            if not SENTENCES.fullmatch(field.description or ""):
                fragments.append(f"{settings_class.__name__}.{name}")
    assert fragments == []
