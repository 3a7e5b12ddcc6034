"""Writes a store's index page, which lists its runs, studies and jobs."""

import logging
import os
import posixpath
from pathlib import Path
from urllib.parse import quote

from simyard.errors import NotFoundError, SimyardError, StoreError
from simyard.runs import EVALUATOR_DIRECTORY, LEARNER_DIRECTORY
from simyard.store import StorePath
from simyard_evaluator.reports.pages import render_page
from simyard_evaluator.reports.store_contents import MAX_JOBS, StoreContents, read_store_contents

INDEX_NAME = "index.html"
# Only a file that has this element is replaced, since a user's own index.html may be there.
INDEX_SIGNATURE = '<meta name="generator" content="simyard index">'

log = logging.getLogger(__name__)


def write_store_index(store: StorePath, file: StorePath) -> StoreContents:
    """Write the index of `store` to `file`, and return its entries.

    Raises NotFoundError if the store is empty, and StoreError if `file` is not an earlier index.
    """
    if file.is_file() and not _is_index(file):
        raise StoreError(
            f"{file} was not written by simyard; move it, or run `simyard report` with --out"
        )
    is_directory = store.local.is_dir() if store.local else bool(store.list_names())
    contents = read_store_contents(store) if is_directory else StoreContents()
    if not (contents.runs or contents.studies or contents.jobs or contents.errors):
        raise NotFoundError(f"there is no run at {store}, and no run, study or job inside it")

    def get_report_url(directory: StorePath) -> str | None:
        report_file = directory / "report.html"
        if bool(file.local) != bool(store.local) or not report_file.is_file():
            return None
        return quote(os.fsencode(posixpath.relpath(report_file.path, posixpath.dirname(file.path))))

    html = render_page(
        "index.html",
        signature=INDEX_SIGNATURE,
        name=posixpath.basename(store.path),
        store=store,
        contents=contents,
        max_jobs=MAX_JOBS,
        run_indices=_index_runs_by_job(store, contents),
        get_name=lambda directory: posixpath.relpath(directory.path, store.path),
        get_report_url=get_report_url,
    )
    file.write(html.encode())
    return contents


def refresh_store_index(directory: StorePath, default_store: str) -> StorePath | None:
    """Rewrite the index of the nearest local store that contains `directory`, and return it.

    A store is `default_store`, or a directory that has an index or that a service has used. A
    failure is only logged, since the index is not what the command was asked for.
    """
    if directory.local is None:
        return None
    try:
        for parent in directory.local.parents:
            store = StorePath.from_location(parent)
            index_file = store / INDEX_NAME
            if (
                parent == Path(default_store).absolute()
                or (parent / EVALUATOR_DIRECTORY).is_dir()
                or (parent / LEARNER_DIRECTORY).is_dir()
                or (index_file.is_file() and _is_index(index_file))
            ):
                write_store_index(store, index_file)
                return index_file
    except SimyardError as error:
        log.warning("the store's index was not updated: %s", error)
    return None


def _is_index(file: StorePath) -> bool:
    return INDEX_SIGNATURE.encode() in file.read()


def _index_runs_by_job(store: StorePath, contents: StoreContents) -> dict[int, int]:
    """Return the index in `contents.runs` of the run that each job evaluated, by the job's id."""
    indices_by_path = {entry.directory.path: index for index, entry in enumerate(contents.runs)}
    run_indices: dict[int, int] = {}
    for entry in contents.jobs:
        target = entry.job.request["target"].removeprefix(str(store) + "/")
        path = posixpath.normpath(posixpath.join(store.path, target))
        # A checkpoint is two levels below its run.
        for run_path in (path, posixpath.dirname(posixpath.dirname(path))):
            if run_path in indices_by_path:
                run_indices.setdefault(entry.job.id, indices_by_path[run_path])
    return run_indices
