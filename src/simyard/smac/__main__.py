"""Runs a program for SMAC or SMACv2 on battles. See docs/reference/smac-interface.md."""

import os
import sys
from pathlib import Path
from typing import NoReturn

COMMAND_MODULE = "simyard.smac"
STARTUP_DIRECTORY = Path(__file__).with_name("startup")  # holds sitecustomize.py
USAGE_EXIT_CODE = 2
USAGE = f"""\
usage: python -m {COMMAND_MODULE} SCRIPT [ARGS...]
       python -m {COMMAND_MODULE} -m MODULE [ARGS...]

Runs a Python program in which the packages smac and smacv2 resolve to simyard, in its child
processes too. The arguments are those of python itself."""


def get_interpreter_options() -> list[str]:
    """Return the options, such as -u, that precede `-m simyard.smac` on the command line."""
    *options, module_argument = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    # The option may be written as "-m NAME", "-um NAME" or "-mNAME".
    module_option = module_argument.removesuffix(COMMAND_MODULE) or options.pop()
    combined_options = module_option.removesuffix("m")
    return options if combined_options == "-" else [*options, combined_options]


def run_program(arguments: list[str]) -> NoReturn:
    """Replace this process with `python ARGUMENTS...`, with the aliases installed at startup."""
    if not arguments:
        print(USAGE, file=sys.stderr)
        sys.exit(USAGE_EXIT_CODE)
    if arguments[0] in ("-h", "--help"):
        print(USAGE)
        sys.exit()
    if sys.flags.ignore_environment or sys.flags.no_site:
        print(
            f"error: {COMMAND_MODULE} needs PYTHONPATH and the site module;"
            " remove python's option -E, -I or -S",
            file=sys.stderr,
        )
        sys.exit(USAGE_EXIT_CODE)
    search_path = filter(None, (str(STARTUP_DIRECTORY), os.environ.get("PYTHONPATH")))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}
    os.execve(sys.executable, [sys.executable, *get_interpreter_options(), *arguments], environment)


if __name__ == "__main__":
    run_program(sys.argv[1:])
