"""A fixture that isolates the tests of a module that imports it from `simyard.env_access`."""

import pytest

from simyard import env_access


@pytest.fixture(autouse=True)
def isolate_env_access(monkeypatch):
    """Clear the enabled envs and the hosted address, and undo the test's changes to them."""
    for name in (env_access.PATTERNS_VARIABLE, env_access.HOSTED_ADDRESS_VARIABLE):
        monkeypatch.setenv(name, "")
