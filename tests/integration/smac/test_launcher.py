"""`python -m simyard.smac`, with small programs that import `smac` and `smacv2`."""

import importlib
import json
import os
import subprocess
import sys

import pytest

from simyard.smac import StarCraft2Env, aliases
from simyard.smac.__main__ import get_interpreter_options

CHILDREN = """
import json, multiprocessing, subprocess, sys

def report_module():
    from smac.env import StarCraft2Env
    print(StarCraft2Env.__module__, flush=True)

if __name__ == "__main__":
    report_module()
    for method in ("fork", "spawn", "forkserver"):
        process = multiprocessing.get_context(method).Process(target=report_module)
        process.start()
        process.join()
    subprocess.run([sys.executable, "-c", "import program; program.report_module()"], check=True)
"""
STARTUP = """
import json, sys
main = sys.modules["__main__"]
name = main.__spec__ and main.__spec__.name
print(json.dumps([sys.argv, sys.path, name, __file__, sys.flags.optimize, sys.customized]))
sys.exit(3)
"""


def run_python(directory, *arguments):
    environment = os.environ | {"PYTHONPATH": str(directory / "site")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def test_children_resolve_to_simyard_despite_local_package(tmp_path):
    (tmp_path / "program.py").write_text(CHILDREN)
    (tmp_path / "smac").mkdir()
    (tmp_path / "smac/__init__.py").write_text("raise ImportError('the real package')")
    result = run_python(tmp_path, "-m", "simyard.smac", "program.py")
    assert result.stdout.split() == ["simyard.smac.env"] * 5, result.stderr


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]], ids=str)
def test_program_starts_as_under_plain_python(tmp_path, program):
    (tmp_path / "program.py").write_text(STARTUP)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.customized = True")
    arguments = [*program, "--help", "-m", "a b", ""]
    expected = run_python(tmp_path, "-O", *arguments)
    actual = run_python(tmp_path, "-O", "-m", "simyard.smac", *arguments)
    assert (actual.returncode, json.loads(actual.stdout)) == (3, json.loads(expected.stdout))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("-m simyard.smac", []),
        ("-msimyard.smac", []),
        ("-um simyard.smac", ["-u"]),
        ("-X dev -u -m simyard.smac", ["-X", "dev", "-u"]),
    ],
)
def test_interpreter_options_are_kept(monkeypatch, command, expected):
    monkeypatch.setattr(sys, "orig_argv", ["python", *command.split(), "a.py", "-m"])
    monkeypatch.setattr(sys, "argv", ["__main__.py", "a.py", "-m"])
    assert get_interpreter_options() == expected


@pytest.fixture
def import_alias(aliased_packages):
    return importlib.import_module


def test_smacv2_class_follows_smacv2_on_smac_maps(import_alias):
    assert "cap_shape" in import_alias("smacv2.env").StarCraft2Env("3m").get_env_info()
    assert import_alias("smac.env").StarCraft2Env is StarCraft2Env


def test_every_alias_imports(import_alias):
    assert [import_alias(name).__name__ for name in aliases.ALIASES] == list(aliases.ALIASES)


def test_registries_list_each_library_s_maps(import_alias):
    smac_maps, smacv2_maps = (
        import_alias(f"{root}.env.starcraft2.maps.smac_maps").get_smac_map_registry()
        for root in ("smac", "smacv2")
    )
    assert smac_maps["3s5z"]["limit"] == 150
    assert smacv2_maps.keys() - smac_maps.keys() == {"10gen_terran", "10gen_zerg", "10gen_protoss"}


def test_other_modules_come_from_original_package(import_alias, tmp_path, monkeypatch):
    for name in ("env/starcraft2", "examples"):
        (tmp_path / "smac" / name).mkdir(parents=True)
    (tmp_path / "smac/examples/demo.py").write_text("from smac.env import StarCraft2Env")
    monkeypatch.syspath_prepend(tmp_path)
    assert import_alias("smac.examples.demo").StarCraft2Env is StarCraft2Env


@pytest.mark.parametrize(("root", "value_count"), [("smac", 5), ("smacv2", 4)])
def test_pettingzoo_env_plays_with_its_library_s_convention(import_alias, root, value_count):
    module = import_alias(f"{root}.env.pettingzoo.StarCraft2PZEnv")
    env = module.env(map_name="2s3z", max_cycles=3)
    assert env.possible_agents == ["stalker_0", "stalker_1", "zealot_0", "zealot_1", "zealot_2"]
    env.reset()
    turn_count = 0
    for _ in env.agent_iter():
        obs, _, *flags, _ = env.last()
        assert len(flags) + 3 == value_count
        env.step(None if any(flags) else obs["action_mask"].argmax())
        turn_count += 1
    assert turn_count == 5 * 4
    parallel_env = module.parallel_env(map_name="3m")
    assert len(parallel_env.step(dict.fromkeys(parallel_env.reset(), 0))) == value_count
