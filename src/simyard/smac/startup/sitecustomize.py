"""Makes SMAC's packages resolve to simyard in each interpreter that finds this file on PYTHONPATH.

It imports simyard only when a program imports one of those packages, since a child process may be
an unrelated program, or another version of Python.
"""

import importlib
import importlib.util
import os
import sys

ALIASED_PACKAGES = ("smac", "smacv2", "pysc2", "s2clientprotocol")


class AliasFinder:
    """Precedes all other finders, so that it also overrides installed packages of these names."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "object":
        """Return the spec of the module `name` if simyard provides it, and otherwise None."""
        if name.partition(".")[0] not in ALIASED_PACKAGES:
            return None
        return importlib.import_module("simyard.smac.aliases").find_alias_spec(name)


def import_shadowed_module() -> None:
    """Import the `sitecustomize` that this module shadows, if the installation has one."""
    directory = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow every startup)
    sys.path[:] = [entry for entry in sys.path if entry != directory]
    this_module = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this_module)


sys.meta_path.insert(0, AliasFinder)  # type: ignore[arg-type]
import_shadowed_module()
