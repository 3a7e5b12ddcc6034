"""Installs the committed source into new virtual environments outside the checkout."""

import json
import subprocess

import pytest

from tests.support.programs import ROOT, require_program
from tests.system.test_docs import read_shell_commands

PYTHONS = {"git": "python3.14", "wheel": "python3.14", "sdist": "python3.15"}

pytestmark = [pytest.mark.full, pytest.mark.timeout(3600)]


def run_command(*command, **options):
    """Run `command`, raise if it fails, and return its standard output."""
    return subprocess.check_output([*map(str, command)], text=True, **options)


def add_extension_examples(clone):
    """Commit the example simulator to `clone`, as docs/guides/your-own-code.md describes."""
    for argv in read_shell_commands(ROOT / "docs/guides/your-own-code.md"):
        if argv[0] in ("mkdir", "cp"):
            run_command(*argv, cwd=clone)
    run_command("git", "add", ".", cwd=clone)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    run_command("git", *author, "commit", "--message=Add the corridor", cwd=clone)


@pytest.mark.parametrize("form", PYTHONS)
def test_base_install_steps_envs_and_full_install_runs_demo(tmp_path, form):
    clone = tmp_path / "clone"
    run_command("git", "clone", "--quiet", ROOT, clone)
    run_command(require_program(PYTHONS[form]), "-m", "venv", tmp_path / "env")
    bin_directory = tmp_path / "env/bin"
    pip = bin_directory / "pip", "--quiet"
    if form == "git":
        add_extension_examples(clone)
        source = f"git+{clone.as_uri()}"
    else:
        run_command(*pip, "install", "build")
        run_command(bin_directory / "python", "-m", "build", f"--{form}", clone)
        source = next((clone / "dist").iterdir()).as_uri()
    run_command(*pip, "install", f"simyard @ {source}")

    def run_installed_cli(*arguments):
        return run_command(bin_directory / "simyard", *arguments, cwd=tmp_path)

    run_command(bin_directory / "python", ROOT / "tests/support/base_install.py", cwd=tmp_path)
    result = subprocess.run([bin_directory / "simyard", "recipes"], capture_output=True, text=True)
    assert "needs the 'learner' extra" in result.stderr

    requirement = "simyard[all]"  # satisfied by the installed package, so nothing is rebuilt
    run_command(*pip, "install", "--constraint", ROOT / "constraints.txt", requirement)
    distributions = run_command(*pip[:1], "freeze")
    assert "smac==" not in distributions
    assert ("pettingzoo==" in distributions) == (PYTHONS[form] == "python3.14")
    run_command(
        bin_directory / "python", "-c", "import simyard.gymnasium, simyard.sb3, simyard.torchrl"
    )
    assert "report.html" in run_installed_cli("demo", "--minutes=0.05")
    if form == "git":
        examples = clone / "examples/extending"
        plugin = f"--plugin={examples / 'shallow.py'}"
        run_installed_cli("train", examples / "corridor.toml", "--out=corridor", plugin)
        result = json.loads(run_installed_cli("eval", "corridor", "--json", plugin))
        assert result["metrics"]["won"]["mean"] > 0.95
