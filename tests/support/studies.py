"""Reads and runs studies in the test's own process, against the shared services."""

from simyard_evaluator.cli import study_command
from simyard_evaluator.studies.config import StudyConfig
from simyard_evaluator.studies.runner import StudyRunner


def write_study(tmp_path, text):
    """Write `text` to a study file and return its path."""
    path = tmp_path / "mine.toml"
    path.write_text(text)
    return str(path)


def read_study_config(tmp_path, text, **options):
    """Parse `text` as `simyard study` would parse a file."""
    return StudyConfig.read(write_study(tmp_path, text), **options)


def connect_clients(services):
    """Return a context manager that yields the learner clients and the evaluator client."""
    return study_command.connect_services(
        "", [services.learner.address], services.evaluator.address, 1, 1
    )


def run_study(services, config):
    """Run `config` to its end and return its StudyOutcome."""
    with connect_clients(services) as clients:
        return StudyRunner(config, *clients).run(lambda _: None)


def get_newest_job_ids(services):
    """Return a list with the id of the evaluator's newest job, if it has one."""
    with connect_clients(services) as (_, evaluator):
        return [job.id for job in evaluator.list_jobs(1)]
