"""Runs commands in the test's process."""

import shlex

import pytest
import typer

from simyard.cli.main import build_app


@pytest.fixture(scope="session")
def root_group():
    return typer.main.get_command(build_app())


@pytest.fixture
def run_command(root_group, capsys):
    """Return a function that runs a command line, and returns its standard output."""

    def run(command_line):
        root_group.main(shlex.split(command_line), "simyard", standalone_mode=False)
        return capsys.readouterr().out

    return run
