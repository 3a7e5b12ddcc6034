"""A store's index page: its entries, its links, and the files that it must not replace."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from simyard.errors import NotFoundError, StoreError
from simyard.store import StorePath
from simyard_evaluator.reports.store_index import refresh_store_index, write_store_index
from tests.support.programs import run_cli

MARKUP = "<img src=x onerror=fail()> #?%41"


@pytest.fixture
def store(tmp_path, pytestconfig):
    """A store of format 1, with the run "run" and four jobs."""
    return shutil.copytree(pytestconfig.rootpath / "tests/data/formats/1/store", tmp_path / "store")


def write_index(store):
    path = StorePath.from_location(store)
    return write_store_index(path, path / "index.html")


def test_index_lists_runs_and_jobs_and_links_reports(store, visit):
    run_directory = shutil.copytree(store / "run", store / "nested" / MARKUP)
    (run_directory / "report.html").write_text("<h1>the report</h1>")
    (store / "alias").symlink_to(store / "run")
    (store / "nested/cycle").symlink_to(store.parent)
    shutil.copytree(store / "run", store / "damaged")
    (store / "damaged/history.json").write_text("[")
    with closing(sqlite3.connect(store / ".evaluator/jobs.sqlite")) as database, database:
        database.execute("UPDATE jobs SET state = 'failed', error = ? WHERE id = 4", [MARKUP])
        database.execute("UPDATE jobs SET request = replace(request, '/runs/run', 'run')")

    assert run_cli("report", store).splitlines() == [
        "runs: 2, studies: 0, jobs: 4",
        f"index: {store}/index.html",
    ]
    page = visit(store / "index.html", has_replay=False)
    expect(page.locator("#runs td:first-child")).to_have_text([f"nested/{MARKUP}", "run"])
    expect(page.locator("#run-1")).to_contain_text("Score: 0.2157 food")
    expect(page.locator(".warning")).to_contain_text("damaged/history.json is damaged")
    expect(page.locator("#jobs .outcome").first).to_have_text(MARKUP)
    expect(page.locator("#jobs summary").last).to_contain_text("Score: 0.25 food")
    expect(page.locator("#jobs a").last).to_have_attribute("href", "#run-1")
    expect(page.locator("img")).to_have_count(0)
    for width in (390, 1366):
        page.set_viewport_size({"width": width, "height": 768})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        expect(page.locator("#jobs summary").last).to_be_visible()
    page.click("#runs a")
    expect(page.locator("h1")).to_have_text("the report")


def test_new_report_is_linked_from_enclosing_store(store):
    write_index(store)
    assert "run/report.html" not in (store / "index.html").read_text()
    (store / "run/report.html").touch()
    index_file = refresh_store_index(StorePath.from_location(store / "run"), "runs")
    assert 'href="run/report.html"' in index_file.local.read_text()


def test_directory_that_is_no_store_gets_no_index(store):
    shutil.rmtree(store / ".evaluator")
    assert refresh_store_index(StorePath.from_location(store / "run"), "runs") is None
    assert not (store / "index.html").exists()


def test_users_own_index_is_never_replaced(store):
    (store / "index.html").write_text("mine")
    with pytest.raises(StoreError, match=r"index\.html"):
        write_index(store)
    assert refresh_store_index(StorePath.from_location(store / "run"), "runs") is None
    assert (store / "index.html").read_text() == "mine"


@pytest.mark.parametrize("name", ["missing", "run/run.json", "run/checkpoints"])
def test_path_without_entries_is_refused(store, name):
    with pytest.raises(NotFoundError, match="no run"):
        write_index(store / name)
