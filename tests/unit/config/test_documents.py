"""Line endings, encodings and error messages for each type of user-written TOML file."""

import re

import pytest

from simyard import OptionError, simulators
from simyard.envs.local import build_env_spec
from simyard_evaluator.studies.config import STUDIES, StudyConfig
from simyard_evaluator.tuning.space import SEARCHES, TuningConfig
from simyard_learner.config import run_config
from tests.support.programs import ROOT


def make_option_reader(env_id, name):
    return lambda path: build_env_spec(env_id, simulators.read_files(env_id, {name: path})).options


def read_recipe(path):
    return run_config.build_recipe(run_config.load_recipe(path), {})


FILE_TYPES = {  # a valid file, its reader, and one of its keys
    "recipe": (run_config.RECIPES.get_path("snake"), read_recipe, "minutes"),
    "map": (ROOT / "examples/ambush.toml", make_option_reader("battle/custom", "map"), "limit"),
    "instance": (ROOT / "examples/site.toml", make_option_reader("capcoal", "instances"), "speed"),
    "study": (STUDIES.get_path("gate-interventions"), StudyConfig.read, "seeds"),
    "search": (SEARCHES.get_path("snake"), lambda path: TuningConfig.read(path, {}), "trials"),
}


@pytest.mark.parametrize(("valid_file", "read", "key"), FILE_TYPES.values(), ids=FILE_TYPES)
def test_file_variant_loads_or_error_names_cause(tmp_path, valid_file, read, key):
    def write_and_read(text, encoding="utf-8"):
        path = tmp_path / "Mine.TOML"
        path.write_bytes(text.encode(encoding))
        return read(str(path))

    text = valid_file.read_text()
    assert write_and_read(text.replace("\n", "\r\n"), "utf-8-sig") == read(str(valid_file))
    with pytest.raises(OptionError, match="save it as UTF-8"):
        write_and_read(text, "utf-16")
    with pytest.raises(OptionError, match=f"'{key.upper()}'; did you mean '{key}'"):
        write_and_read(text.replace(f"\n{key} =", f"\n{key.upper()} ="))
    with pytest.raises(OptionError, match=re.escape(f"'{key} =\\xa0")):
        write_and_read(text.replace(f"\n{key} = ", f"\n{key} =\xa0"))
