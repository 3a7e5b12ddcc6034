"""The examples in the docs run as written. test_docs_site.py checks the links.

A page's `python` blocks run in order as one program, and a `py` block is a fragment that is only
compiled. A block whose first line is a comment with a file name is the content of that file.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from itertools import chain

import pytest
import typer

from simyard import plugins
from simyard.cli import arguments, main
from simyard.cli.supervisor import ServiceProcess
from simyard.store import StorePath
from simyard_evaluator.studies.config import StudyConfig
from simyard_evaluator.tuning.space import TuningConfig
from simyard_learner.config import run_config
from simyard_learner.training.runner import Runner, ServiceAddresses
from simyard_server.hosted.config import read_hosted_configs
from tests.support.programs import ROOT, install_node_client, require_program, run_cli
from tests.support.training import SMALL_SETTINGS, read_last_tensors, run_training

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PAGES_WITH_PYTHON = [page for page in PAGES if "```python" in page.read_text()]
EXTENDING = ROOT / "examples/extending"


def read_code_blocks(page, language):
    """Return the contents of the page's fenced code blocks in `language`."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def get_page_id(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES_WITH_PYTHON, ids=get_page_id)
def test_python_examples_run(page, services, tmp_path):
    code = "\n".join(read_code_blocks(page, "python"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    with ExitStack() as stack:
        if '"hosted/' in code:
            server = ServiceProcess("serve", f"--hosted={ROOT / 'examples/hosted.toml'}")
            services = [stack.enter_context(server), services.learner, services.evaluator]
        default_addresses = (arguments.ENV_SERVER, arguments.LEARNER, arguments.EVALUATOR)
        for address, service in zip(default_addresses, services, strict=True):
            code = code.replace(address, service.address)
        subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


def test_python_fragments_compile():
    for page in PAGES:
        for code in read_code_blocks(page, "py"):
            compile(code, get_page_id(page), "exec")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_code_blocks(page, "toml")], ids=get_page_id
)
def test_toml_examples_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in read_code_blocks(page, "toml"):
        tomllib.loads(text)
        file_name = re.match(r"# (\S+\.toml)\n", text)
        if file_name:
            (tmp_path / file_name[1]).write_text(text)
    for path in tmp_path.glob("*recipe.toml"):
        source = run_config.load_recipe(path)
        run_config.build_recipe(source, run_config.inline_env_files(source, {}))
    for path in tmp_path.glob("*study.toml"):
        assert StudyConfig.read(str(path)).list_cells()
    for path in tmp_path.glob("*search.toml"):
        TuningConfig.read(str(path), {})
    for path in tmp_path.glob("*hosted.toml"):
        assert read_hosted_configs(path)


def test_hosted_example_lists_are_valid(tmp_path):
    hosted_config, smac = read_code_blocks(ROOT / "docs/reference/python-envs.md", "toml")
    assert (ROOT / "examples" / "hosted.toml").read_text().endswith(hosted_config)
    path = tmp_path / "smac.toml"
    path.write_text(re.sub("python = .*", "", smac))
    assert read_hosted_configs(path)


def test_example_recipe_trains(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(*read_code_blocks(ROOT / "docs/guides/training.md", "toml"))
    config = run_config.create_run_config(
        StorePath.from_location(tmp_path / "run"),
        run_config.load_recipe(str(path)),
        SMALL_SETTINGS,
        False,
    )
    with Runner(config, ServiceAddresses()) as runner:
        runner.trainer.run_update()
    assert runner.trainer.policy.hidden_sizes == {"gru": 64}


def test_example_study_has_six_training_runs(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(*read_code_blocks(ROOT / "docs/guides/evaluation.md", "toml"))
    assert len({cell.training for cell in StudyConfig.read(str(path)).list_cells()} - {None}) == 6


def read_shell_commands(page):
    """Return the argument list of each command in the page's shell blocks."""
    lines = (
        "".join(read_code_blocks(page, "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    )
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def test_documented_cli_commands_parse():
    all_commands = chain.from_iterable(map(read_shell_commands, PAGES))
    cli_commands = [argv for program, *argv in all_commands if program == "simyard"]
    assert len(cli_commands) > 40
    root_command = typer.main.get_command(main.build_app())
    for argv in cli_commands:
        command = root_command
        while hasattr(command, "commands"):
            command = command.commands[argv.pop(0)]
        command.make_context("", argv)


def test_quickstart_commands_run(tmp_path):
    """Training is shortened to one update, and `watch` writes a file instead of opening one."""
    page, outputs = ROOT / "docs/quickstart.md", []
    (study,) = read_code_blocks(page, "toml")
    (tmp_path / study.split()[1]).write_text(re.sub(r"steps = [\d_]+", "steps = 1", study))
    for program, *argv in read_shell_commands(page):
        if program == "simyard":
            if "--steps" in argv:
                argv[argv.index("--steps") + 1] = "1"
            if argv[0] == "watch":
                argv += ["--out", "replay.html"]
            outputs.append(run_cli(*argv, cwd=tmp_path))
    assert "BiCNet beats the focus-fire script." in outputs[-1]
    # Copies outside the study are labeled by their directories, not by its condition.
    study_runs = sorted(tmp_path.glob("runs/studies/runs/*/seed-*"))
    runs = [shutil.copytree(run, tmp_path / run.name) for run in study_runs]
    run_cli("report", *runs, cwd=tmp_path)
    assert "seed-0 and 2 more" in (runs[0] / "comparison.html").read_text()


def test_map_example_evaluates(tmp_path):
    page = ROOT / "docs/simulators/battle.md"
    (text,) = read_code_blocks(page, "toml")
    (tmp_path / "raid.toml").write_text(text)
    (argv,) = [argv for _, *argv in read_shell_commands(page) if "raid.toml" in argv]
    assert "scripted/focus-fire on battle/custom" in run_cli(*argv, cwd=tmp_path)


def test_node_example_finishes_episodes(tmp_path, env_server_address):
    (script,) = read_code_blocks(ROOT / "docs/guides/outside-trainers.md", "js")
    (tmp_path / "play.mjs").write_text(script.replace(arguments.ENV_SERVER, env_server_address))
    (tmp_path / "clients").symlink_to(install_node_client().parent)
    command = [require_program("node"), "play.mjs"]
    assert "a game ended with 0" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_example_simulator_compiles():
    """test_packaging.py builds the simulator into the package and trains on it."""
    flags = "-std=c++20", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{ROOT / 'native'}"
    subprocess.run([require_program("c++"), *flags, EXTENDING / "corridor.cpp"], check=True)


def test_example_policy_trains(tmp_path, isolated_registries):
    plugins.load_plugin(EXTENDING / "shallow.py")
    run = run_training(tmp_path / "run", policy={"kind": "shallow", "reads": "board"})
    assert read_last_tensors(run).keys() >= {"policy/hidden.weight", "optimizer/adam/0/step"}
