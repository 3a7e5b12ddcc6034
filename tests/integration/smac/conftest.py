import sys
from types import SimpleNamespace

import pytest

from simyard.smac import aliases


@pytest.fixture
def aliased_packages(monkeypatch):
    """Resolves SMAC's packages to simyard in this process, for one test."""
    roots = {name.partition(".")[0] for name in aliases.ALIASES}

    def remove_modules():
        names = [name for name in sys.modules if name.partition(".")[0] in roots]
        return {name: sys.modules.pop(name) for name in names}

    finder = SimpleNamespace(find_spec=lambda name, *_: aliases.find_alias_spec(name))
    monkeypatch.setattr(sys, "meta_path", [finder, *sys.meta_path])
    original_modules = remove_modules()  # SMAC3's, if another test imported it
    yield
    remove_modules()
    sys.modules.update(original_modules)
