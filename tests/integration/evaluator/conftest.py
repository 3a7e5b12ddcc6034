import uuid
from contextlib import ExitStack

import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright

from simyard_evaluator.backends import DATABASE_VARIABLE
from tests.support import temporary_servers
from tests.support.programs import require_program
from tests.support.tls_proxy import TlsProxy

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="session")
def servers():
    """A real PostgreSQL and a real RabbitMQ."""
    for program in ("postgres", "rabbitmq-server"):
        require_program(temporary_servers.find_server_program(program) or program)
    with temporary_servers.start_servers() as running:
        yield running


@pytest.fixture
def production(servers):
    """The environment variables of an evaluator that uses `servers`, with a new database."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(servers.database.url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return servers.environment | {
        DATABASE_VARIABLE: servers.database.url.removesuffix("postgres") + name
    }


@pytest.fixture(params=["embedded", "production"])
def mode(request, monkeypatch):
    """Set the environment variables of each backend, and return its servers, or None."""
    if request.param == "embedded":
        return None
    for name, value in request.getfixturevalue("production").items():
        monkeypatch.setenv(name, value)
    return request.getfixturevalue("servers")


@pytest.fixture
def tls_proxy(tmp_path):
    """A factory of running `TlsProxy` objects, which takes their other arguments."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(TlsProxy(tmp_path, *args, **kwargs))


@pytest.fixture
def visit():
    """Opens a page at 1366 x 768 with a touch screen, in a real browser with no network."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=require_program("chromium"), args=OFFLINE_FLAGS
        )
        viewport = {"width": 1366, "height": 768}
        context = browser.new_context(offline=True, viewport=viewport, has_touch=True)
        page, errors = context.new_page(), []

        def record_network_request(request):
            if not request.url.startswith(("file:", "data:")):
                errors.append(request.url)

        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", record_network_request)

        def visit(path, has_replay=True):
            page.goto(path.as_uri())
            if has_replay:
                expect(page.locator("#caption")).to_contain_text("step 0 of")
            return page

        yield visit
    assert errors == []
