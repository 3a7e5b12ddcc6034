"""The reference of every env's options, of battle maps, and of the options of an evaluation."""

from collections import defaultdict
from collections.abc import Iterator

from docsite.reference.markup import escape_text, format_code_list
from docsite.reference.settings_tables import format_settings_table
from simyard import simulators
from simyard.policies import POLICIES
from simyard.search.actor import SearchOptions
from simyard.simulators import EnvOptions
from simyard.simulators.battle import maps, units
from simyard.simulators.python_envs import PythonEnvOptions

INTRODUCTION = """\
An env's options are keyword arguments of `simyard.make`, keys of a recipe's `[env_options]` and
`[training_options]`, and values of `--set` in `simyard eval` and `simyard watch`.
`simyard envs ID` prints one env's options and arrays."""
# The class of each table of a battle map, by its location in the file.
MAP_TABLES = {
    "The top level": maps.Map,
    "Each entry of `allies` and `enemies`": maps.SpawnGroup,
    "`lottery`": maps.TeamDistribution,
    "Each entry of `lottery.units`": maps.WeightedUnit,
    "`units.NAME`": units.Unit,
    "`units.NAME.weapon`": units.Weapon,
    "`units.NAME.healer`": units.Healer,
}


def iter_blocks() -> Iterator[str]:
    """Yield the options of each simulator, of Python envs, of maps and of evaluations."""
    yield "# Env options"
    yield INTRODUCTION
    yield "## Every env"
    yield format_settings_table(EnvOptions)
    env_ids_by_class = defaultdict(list)
    for env_id in simulators.env_ids():
        env_ids_by_class[simulators.get_options_class(env_id)].append(env_id)
    for options_class, env_ids in env_ids_by_class.items():
        simulator_name = simulators.parse_env_id(env_ids[0])[0]
        yield f"## {env_ids[0] if len(env_ids) == 1 else simulator_name}"
        yield escape_text(simulators.SIMULATORS[simulator_name].summary)
        if len(env_ids) > 1:
            variants = (simulators.parse_env_id(env_id)[1] for env_id in env_ids)
            yield f"The env ids are `{simulator_name}/` followed by {format_code_list(variants)}."
        yield format_settings_table(options_class, excluded_names=EnvOptions.model_fields)

    yield "## Python envs"
    yield (
        "These are the options of `gymnasium/ID`, `pettingzoo/MODULE` and plug-in envs. Any other"
        " key is a keyword argument of the env's factory."
    )
    yield format_settings_table(PythonEnvOptions, excluded_names=EnvOptions.model_fields)

    yield "## Battle map keys"
    yield (
        "These are the keys of a [map file](file-formats.md#battle-maps). Lengths are in cells, and"
        " times in game seconds."
    )
    for location, settings_class in MAP_TABLES.items():
        yield f"### {location}"
        yield format_settings_table(settings_class)

    yield "## Evaluation options"
    yield (
        "`--set` also takes these keys wherever a target is evaluated. In an env with two teams,"
        " `versus=TARGET` selects the target that controls the second team."
    )
    yield "### Tree search"
    yield "Any of these keys makes a trained policy search before each action."
    yield format_settings_table(SearchOptions, "search.")
    for kind, settings_class in POLICIES.items():
        if settings_class.EVAL_OVERRIDES.model_fields:
            yield f"### Policies of kind {kind}"
            yield format_settings_table(settings_class.EVAL_OVERRIDES)
