"""Plug-in files and entry points register as built-ins do, and their faults are named."""

import os
import sys

import pytest

from simyard import plugins
from simyard.errors import OptionError, PluginError
from simyard.policies import POLICIES, parse_policy
from simyard.registry import ENVS
from simyard_learner.algorithms.base import ALGORITHMS
from tests.support.plugins import POLICY_SOURCE, unload_plugin_files, write_plugin

pytestmark = pytest.mark.usefixtures("isolated_registries")

IMPORTS = """
from simyard.policies import POLICIES, Policy, PolicySettings
from simyard.registry import ENVS
from simyard_learner.algorithms.base import ALGORITHMS, Algorithm
"""


@pytest.fixture
def install_package(tmp_path, monkeypatch):
    """Return a function that makes a one-module distribution, own-package, importable."""

    def install(source, entry_points):
        (tmp_path / "own_module.py").write_text(source)
        metadata = tmp_path / "own_package-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: own-package\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(entry_points)
        monkeypatch.syspath_prepend(tmp_path)
        plugins.list_entry_points.cache_clear()

    yield install
    sys.modules.pop("own_module", None)
    plugins.identify_package.cache_clear()


def test_file_registers_entry_and_is_listed_for_child_processes(tmp_path):
    path = write_plugin(tmp_path, name="json.py")
    plugins.load_plugin(path)
    plugins.load_plugin(path)
    assert type(parse_policy({"kind": "linear"})).__name__ == "LinearSettings"
    assert (str(POLICIES.get_plugin("linear")), POLICIES.get_plugin("mlp")) == ("json.py", None)
    assert os.environ["SIMYARD_PLUGINS"] == str(path)
    assert hasattr(sys.modules["json"], "dumps")


def test_inherited_file_loads_at_first_lookup(tmp_path):
    os.environ["SIMYARD_PLUGINS"] = str(write_plugin(tmp_path))
    assert "linear" in POLICIES


def test_loading_edited_file_replaces_entries_and_digest(tmp_path):
    plugins.load_plugin(write_plugin(tmp_path))
    old_digest = plugins.combine_digests(plugins.list_evaluation_plugins())
    plugins.load_plugin(write_plugin(tmp_path, POLICY_SOURCE.replace('"linear"', '"affine"')))
    assert ("linear" in POLICIES, "affine" in POLICIES) == (False, True)
    assert plugins.combine_digests(plugins.list_evaluation_plugins()) not in ("", old_digest)
    unload_plugin_files()
    assert plugins.combine_digests(plugins.list_evaluation_plugins()) == ""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import absent_module", r"ModuleNotFoundError: .*absent_module.* \(mine.py, line 5\)"),
        ("def broken(:", r"SyntaxError: .*mine.py, line 5"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("", "registers no env, policy or algorithm"),
        ("POLICIES.add_entry('own', dict)", "'own' must be a subclass of .*PolicySettings"),
        ("ALGORITHMS.add_entry('own', dict)", "'own' must be a subclass of .*Algorithm"),
        ("@POLICIES.register('own')\nclass Own(PolicySettings): ...", "must define build"),
        ("@ALGORITHMS.register('own')\nclass Own(Algorithm): ...", "must define update"),
        ("@POLICIES.register\nclass Own(PolicySettings): ...", r'register\("NAME"\)'),
        ("ENVS.add_entry('own', 3)", "'own' must be a function or class"),
        ("ENVS.add_entry('own env', dict)", "name must be .*'own env'"),
        ("ENVS.add_entry('battle/own', dict)", "reserved name 'battle'"),
        ("ENVS.add_entry('own', dict)\nENVS.add_entry('own', list)", "by the plug-in mine.py"),
        (POLICY_SOURCE.replace('"linear"', '"mlp"'), "'mlp' is already registered by simyard"),
    ],
)
def test_faulty_file_is_named_and_leaves_no_entry(tmp_path, source, expected):
    with pytest.raises(PluginError, match=f"^the plug-in mine.py .*{expected}") as error:
        plugins.load_plugin(write_plugin(tmp_path, IMPORTS + source))
    assert "\n" not in str(error.value)
    assert not any("own" in registry for registry in (ENVS, POLICIES, ALGORITHMS))
    assert "SIMYARD_PLUGINS" not in os.environ


@pytest.mark.parametrize("name", ["absent.py", ".", "a:b.py"])
def test_unusable_path_is_named(tmp_path, name):
    with pytest.raises(PluginError, match=str(tmp_path)):
        plugins.load_plugin(tmp_path / name)


def test_duplicate_name_across_files_names_both(tmp_path):
    plugins.load_plugin(write_plugin(tmp_path, name="first.py"))
    with pytest.raises(PluginError, match=r"second.py .*'linear' .* first.py"):
        plugins.load_plugin(write_plugin(tmp_path, name="second.py"))
    assert str(POLICIES.get_plugin("linear")) == "first.py"


def test_running_notebook_cell_again_replaces_its_class():
    namespace = {"__name__": "__main__"}
    for _ in range(2):
        exec(POLICY_SOURCE, namespace)
    assert POLICIES["linear"] is namespace["LinearSettings"]
    assert POLICIES.get_plugin("linear").source == "process"


def test_entry_point_loads_whatever_name_is_looked_up(install_package):
    install_package("def make(): ...", "[simyard.envs]\nlab/own = own_module:make")
    assert plugins.list_evaluation_plugins()[0].name == "own-package"
    assert "own_module" not in sys.modules
    assert "other" not in ENVS
    assert ENVS["lab/own"] is sys.modules["own_module"].make


def test_broken_entry_point_fails_only_its_own_name(install_package, caplog):
    install_package("1 / 0", "[simyard.policies]\nown = own_module:Own\nmlp = own_module:Own")
    assert parse_policy({"kind": "mlp"}).kind == "mlp"
    assert "own-package" in caplog.text
    with pytest.raises(PluginError, match=r"own-package .*ZeroDivisionError.*own_module.py"):
        parse_policy({"kind": "own"})


def test_name_is_never_imported(tmp_path, monkeypatch):
    write_plugin(tmp_path, name="own_module.py")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("own_module", "own_module:LinearSettings", str(tmp_path / "own_module.py")):
        with pytest.raises(OptionError, match="unknown kind"):
            parse_policy({"kind": name})
    assert "linear" not in POLICIES
