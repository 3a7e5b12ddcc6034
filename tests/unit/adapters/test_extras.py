"""An adapter module whose library is missing fails with one line that gives the remedy."""

import runpy
import sys
from pathlib import Path

import pytest

import simyard


def import_without(monkeypatch, module_name, library):
    """Execute a fresh copy of the adapter module while `library` cannot be imported."""
    for name in list(sys.modules):
        if name.startswith(f"{library}."):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    path = Path(simyard.__file__).with_name(f"{module_name}.py")
    return runpy.run_path(str(path), run_name=f"simyard.{module_name}_copy")


@pytest.mark.parametrize(
    ("module_name", "library", "extra"),
    [
        ("gymnasium", "gymnasium", "adapters"),
        ("pettingzoo", "pettingzoo", "adapters"),
        ("pettingzoo", "gymnasium", "adapters"),
        ("sb3", "stable_baselines3", "sb3"),
        ("sb3", "gymnasium", "sb3"),
        ("torchrl", "torchrl", "torchrl"),
        ("torchrl", "torch", "torchrl"),
    ],
)
def test_missing_library_names_the_extra(monkeypatch, module_name, library, extra):
    with pytest.raises(ModuleNotFoundError, match=f"'{extra}' extra") as raised:
        import_without(monkeypatch, module_name, library)
    assert raised.value.name.startswith(library)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("library", ["pettingzoo", "gymnasium"])
def test_missing_pettingzoo_on_python_3_15_names_python_3_14(monkeypatch, library):
    import gymnasium  # noqa: F401  (it must not read the patched version)

    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    with pytest.raises(ModuleNotFoundError, match=r"Python 3\.15.*Python 3\.14"):
        import_without(monkeypatch, "pettingzoo", library)


@pytest.mark.parametrize(
    ("module_name", "class_name"), [("gymnasium", "Env"), ("sb3", "VecEnv"), ("torchrl", "Env")]
)
def test_other_adapters_do_not_import_pettingzoo(monkeypatch, module_name, class_name):
    assert class_name in import_without(monkeypatch, module_name, "pettingzoo")
