"""The job repository and shard leases, on SQLite and on PostgreSQL."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import alembic.command
import alembic.config
import numpy as np
import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import simyard
from simyard.evaluation import EvalConfig, evaluate
from simyard.store import StorePath
from simyard.targets import list_pretrained_files, load_target
from simyard_evaluator.backends import BROKER_VARIABLE, DATABASE_VARIABLE, BackendConfig
from simyard_evaluator.db import tables
from simyard_evaluator.db.database import Database
from simyard_evaluator.db.tables import State
from simyard_evaluator.jobs import repository
from simyard_evaluator.jobs.agent_jobs import AgentJobRepository
from simyard_evaluator.jobs.celery_app import QueueSettings
from simyard_evaluator.jobs.repository import JobRepository, ResolvedRequest
from simyard_evaluator.jobs.requests import MAX_SHARDS, Request
from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
from simyard_evaluator.jobs.submission import JobSubmitter, get_pins_directory, verify_pin
from simyard_evaluator.service import metrics
from simyard_evaluator.service.dispatcher import Dispatcher
from simyard_evaluator.workers.shard_runner import ShardRunner

UNEXPIRED_SECONDS = 1000  # longer than any test
EXPIRED_SECONDS = -1


@pytest.fixture
def unmigrated_database(tmp_path, mode):
    backend_config = BackendConfig.from_environment(StorePath.from_location(tmp_path))
    backend_config.local_directory.mkdir()
    database = Database(backend_config)
    yield database
    database.engine.dispose()


@pytest.fixture
def database(unmigrated_database):
    unmigrated_database.migrate()
    return unmigrated_database


@pytest.fixture
def jobs(database):
    return JobRepository(database)


@pytest.fixture
def create_manager(database):
    def create_manager(lease_seconds=UNEXPIRED_SECONDS, **overrides):
        settings = {"lease_seconds": lease_seconds, "attempts": 3, "backoff_seconds": 0} | overrides
        return ShardLeaseManager(database, QueueSettings.model_construct(**settings))

    return create_manager


def add_job(jobs, run=None, **fields):
    request = Request.from_flat_dict({"target": "random", **fields})
    return jobs.add_job(ResolvedRequest(request, request.compute_digest(), run=run)).id


def complete_shard(lease_manager, lease, value=0, env_version=1):
    episode_metrics = {"x": np.full(lease.shard.episode_count, value)}

    def format_result(job_metrics):
        return json.dumps({"metrics": {"x": {"mean": job_metrics["x"].mean()}}})

    return lease_manager.complete_shard(lease, episode_metrics, None, format_result, env_version)


def migrate_to_revision(database, revision, job_row):
    """Create the tables of an older `revision`, and insert `job_row`."""
    config = alembic.config.Config()
    config.set_main_option("script_location", "simyard_evaluator.db:migrations")
    with database.engine.begin() as connection:
        config.attributes["connection"] = connection
        alembic.command.upgrade(config, revision)
        jobs_table = sql.Table("jobs", sql.MetaData(), autoload_with=connection)
        connection.execute(jobs_table.insert(), job_row)


def test_migrations_match_orm_schema(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.Base.metadata) == []


def test_migration_from_schema_1_preserves_results_and_unfinished_jobs(unmigrated_database):
    config = alembic.config.Config()
    config.set_main_option("script_location", "simyard_evaluator.db:migrations")
    request = json.dumps({"target": "random", "env": "snake", "trial": {"episodes": 7}})
    with unmigrated_database.engine.begin() as connection:
        config.attributes["connection"] = connection
        alembic.command.upgrade(config, "1")
        for state, result in (("done", "'kept'"), ("running", "NULL")):
            connection.exec_driver_sql(
                "INSERT INTO jobs (state, request, attempts, due, submitted, result)"
                f" VALUES ('{state}', '{request}', 1, 0, 0, {result})"
            )
    unmigrated_database.migrate()
    lease = ShardLeaseManager(unmigrated_database, QueueSettings()).claim_shard("a")
    assert JobRepository(unmigrated_database).get_job(1).result == "kept"
    assert (lease.job.id, lease.shard.episode_count) == (2, 7)
    assert Request.model_validate(lease.job.request).env == "snake"


def test_migration_5_preserves_jobs_and_reuses_a_result_with_equal_inputs(
    unmigrated_database, tmp_path
):
    request = Request(target="random", env="snake", trial=EvalConfig(episodes=2), key="released")
    result = evaluate(load_target("random", "snake", {}), request.trial).model_dump_json()
    row = {"id": 7, "state": "done", "request": request.model_dump(), "key": "released"}
    row |= {"asked": request.compute_digest(), "shards": 1, "shards_done": 1, "attempts": 1}
    row |= {"submitted": 1.0, "started": 2.0, "ended": 3.0, "result": result}
    migrate_to_revision(unmigrated_database, "4", row)
    unmigrated_database.migrate()
    job = JobSubmitter(
        StorePath.from_location(tmp_path), JobRepository(unmigrated_database)
    ).submit_job(request)
    columns = sql.inspect(tables.Job).columns.items()
    assert row.items() <= {column.name: getattr(job, name) for name, column in columns}.items()


def test_migration_6_renames_options_in_results(unmigrated_database):
    result = {"env": "snake", "options": {"patience": 7, "width": 9}}
    row = {"state": "done", "request": {}, "shards": 1, "shards_done": 1, "attempts": 1}
    row |= {"submitted": 1.0, "result": json.dumps(result)}
    migrate_to_revision(unmigrated_database, "4", row)
    unmigrated_database.migrate()
    migrated = json.loads(JobRepository(unmigrated_database).get_job(1).result)
    assert migrated == {"env": "snake", "options": {"starvation_timeout": 7, "width": 9}}


def test_queued_job_with_renamed_option_runs(jobs, database, tmp_path):
    store, settings = StorePath.from_location(tmp_path), QueueSettings()
    request = Request.from_flat_dict({"target": "pretrained/snake", "episodes": 1})
    job = JobSubmitter(store, jobs).submit_job(request)
    with database.begin_transaction() as session:
        stored_request = job.request | {"options": {"patience": 1, "max_steps": 5}}
        session.execute(sql.update(tables.Job).values(request=stored_request))
    lease_manager = ShardLeaseManager(database, settings)
    ShardRunner(lease_manager, lease_manager.claim_shard("worker"), store, settings).run()
    assert json.loads(jobs.get_job(job.id).result)["options"]["starvation_timeout"] == 1


def test_shards_from_other_env_version_are_rerun(jobs, create_manager):
    job_id = add_job(jobs, episodes=3 * 512)
    complete_shard(create_manager(), create_manager().claim_shard("a"), value=1, env_version=1)
    while lease := create_manager().claim_shard("a"):
        complete_shard(create_manager(), lease, value=2, env_version=2)
    assert jobs.get_episodes(job_id)[0]["x"][::512].tolist() == [2, 2, 2]


def test_duplicate_key_moves_to_new_job(jobs):
    old_id, new_id = add_job(jobs, key="k"), add_job(jobs, key="k")
    assert jobs.find_job_by_key(Request(target="random", key="k")).id == new_id
    assert jobs.get_job(old_id).request["key"] == "k"


def test_pin_cleanup_ignores_pins_of_other_database(jobs, tmp_path):
    store = StorePath.from_location(tmp_path)
    other_config = BackendConfig(store / "other", None, None)
    other_config.local_directory.mkdir(parents=True)
    other_database = Database(other_config)
    other_database.migrate()
    submitter, other_submitter = (
        JobSubmitter(store, jobs),
        JobSubmitter(store, JobRepository(other_database)),
    )
    request = Request(target="pretrained/bicnet-3m")
    submitter.submit_job(request)
    job = other_submitter.submit_job(request)
    # A cancelled job can be retried, so it keeps its pin.
    JobRepository(other_database).cancel_job(job.id)
    with jobs._database.begin_transaction() as session:
        session.execute(sql.update(tables.Job).values(state=State.DONE))
    submitter.delete_unused_pins()
    assert get_pins_directory(store).list_names() == [job.pin_name]
    assert verify_pin(store, job.pin_name).is_file()
    other_database.engine.dispose()


def test_pin_cleanup_error_does_not_block_dispatch(jobs, database, tmp_path, caplog):
    store, lease_manager = (
        StorePath.from_location(tmp_path),
        ShardLeaseManager(database, QueueSettings()),
    )
    submitter = JobSubmitter(store, jobs)
    job = submitter.submit_job(Request(target="random", env="snake"))
    lease_manager.record_heartbeat("worker", 1)
    dispatcher = Dispatcher(
        BackendConfig.from_environment(store), lease_manager, submitter, mock.Mock()
    )

    def raise_store_error():
        dispatcher.stop()
        raise simyard.StoreError("permission denied")

    with mock.patch.object(dispatcher, "_publish_task") as publish_task:
        submitter.delete_unused_pins = raise_store_error
        dispatcher.run()
    publish_task.assert_called_once_with(job.id)
    assert "permission denied" in caplog.text


def test_pinned_opponent_runs_after_source_file_is_deleted(jobs, database, tmp_path):
    store, settings = StorePath.from_location(tmp_path), QueueSettings()
    opponent_path = store / "opponent.safetensors"
    opponent_path.write(list_pretrained_files()["fbts"].read())
    fields = {"target": "scripted/rusher", "env": "moba/1v1", "trial": EvalConfig(episodes=2)}
    submitter, lease_manager = JobSubmitter(store, jobs), ShardLeaseManager(database, settings)
    job = submitter.submit_job(Request(**fields, options={"versus": "opponent.safetensors"}))
    opponent_path.remove()
    submitter.delete_unused_pins()
    ShardRunner(lease_manager, lease_manager.claim_shard("worker"), store, settings).run()
    result = json.loads(jobs.get_job(job.id).result)
    assert (result["metrics"]["lost"]["mean"], result["options"]["versus"]) == (
        1,
        str(opponent_path),
    )


def test_newer_schema_raises_store_error(database):
    with database.begin_transaction() as session:
        session.execute(sql.text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(simyard.StoreError, match="written by a newer simyard"):
        database.migrate()


@pytest.mark.parametrize("episodes", [1, 512, 513, 131_073, 1_000_000])
def test_shards_partition_episodes_at_block_boundaries(episodes):
    shard_ranges = Request.from_flat_dict(
        {"target": "random", "episodes": episodes}
    ).split_into_shards()
    first_episodes, counts = np.array(shard_ranges).T
    assert (first_episodes.tolist(), counts.sum()) == ([0, *counts.cumsum()[:-1]], episodes)
    assert len(shard_ranges) <= MAX_SHARDS
    assert not (first_episodes % 512).any()


def test_concurrent_claims_are_exclusive_and_result_aggregates_all_shards(jobs, create_manager):
    job_id = add_job(jobs, episodes=5 * 512)

    def claim_and_complete(_):
        lease = create_manager().claim_shard("a")
        if lease and complete_shard(create_manager(), lease, lease.shard.episode_offset):
            return lease.shard.episode_offset + 1  # nonzero, so that `filter` keeps the first shard
        return None

    with ThreadPoolExecutor(8) as executor:
        assert sorted(filter(None, executor.map(claim_and_complete, range(8)))) == [
            1,
            513,
            1025,
            1537,
            2049,
        ]
    assert json.loads(jobs.get_job(job_id).result)["metrics"]["x"]["mean"] == 1024
    assert jobs.get_episodes(job_id)[0]["x"][::512].tolist() == [0, 512, 1024, 1536, 2048]


def test_only_current_lease_stores_result(jobs, create_manager):
    job_id = add_job(jobs)
    expired_lease = create_manager(EXPIRED_SECONDS).claim_shard("a")
    create_manager().requeue_expired_leases()
    current_lease = create_manager().claim_shard("b")
    assert [
        create_manager().renew_lease(expired_lease),
        complete_shard(create_manager(), expired_lease, 1),
    ] == [False, False]
    assert [
        complete_shard(create_manager(), current_lease, 2),
        create_manager().fail_job(current_lease, "late"),
    ] == [True, False]
    assert (jobs.get_job(job_id).state, jobs.get_episodes(job_id)[0]["x"][0]) == (State.DONE, 2)


def test_renewed_lease_is_not_requeued(jobs, create_manager):
    add_job(jobs)
    lease = create_manager(EXPIRED_SECONDS).claim_shard("a")
    create_manager().renew_lease(lease)
    create_manager().requeue_expired_leases()
    assert complete_shard(create_manager(), lease)


def test_shards_are_claimed_by_priority_then_fifo(jobs, create_manager):
    job_ids = [add_job(jobs, priority=priority) for priority in (0, -5, 9, 0, 9)]
    assert [create_manager().claim_shard("a").job.id for _ in job_ids] == [
        job_ids[i] for i in (2, 4, 0, 3, 1)
    ]


def test_retry_backoff_doubles_and_attempt_limit_marks_job_dead(jobs, create_manager, database):
    job_id, lease_manager = add_job(jobs), create_manager(backoff_seconds=50)
    for expected_delay in (50, 100):
        lease_manager.schedule_retry(lease_manager.claim_shard("a"), "read error")
        assert lease_manager.claim_shard("a") is None
        with database.begin_transaction() as session:
            shard = session.scalars(sql.select(tables.Shard)).one()
            assert shard.deadline - time.time() == pytest.approx(expected_delay, abs=10)
            shard.deadline = 0
    lease_manager.schedule_retry(lease_manager.claim_shard("a"), "read error")
    assert jobs.get_job(job_id).state == "dead"
    assert jobs.get_job(job_id).error == "read error (attempt 3 of 3)"
    assert [job.id for job in jobs.list_jobs(9, state=State.DEAD)] == [job_id]


def test_graceful_shutdown_does_not_count_as_attempt(jobs, create_manager):
    job_id = add_job(jobs)
    for _ in range(4):
        create_manager().claim_shard("a")
        create_manager().unregister_worker("a", graceful=True)
    for _ in range(3):
        assert create_manager().claim_shard("a")
        create_manager().unregister_worker("a", graceful=False)
        create_manager().requeue_expired_leases()
    assert jobs.get_job(job_id).error == "worker a exited or stopped responding (attempt 3 of 3)"


def test_cancel_revokes_leases_and_retry_keeps_completed_shards(jobs, create_manager):
    job_id = add_job(jobs, episodes=3 * 512)
    complete_shard(create_manager(), create_manager().claim_shard("a"), 1)
    revoked_lease = create_manager().claim_shard("a")
    assert jobs.cancel_job(job_id).state == State.CANCELLED
    assert (
        complete_shard(create_manager(), revoked_lease, 9),
        create_manager().claim_shard("a"),
    ) == (False, None)
    jobs.retry_job(job_id)
    while lease := create_manager().claim_shard("a"):
        assert not complete_shard(create_manager(), revoked_lease, 9)
        complete_shard(create_manager(), lease, 2)
    assert jobs.get_episodes(job_id)[0]["x"][::512].tolist() == [1, 2, 2]
    assert (jobs.cancel_job(job_id).state, jobs.retry_job(job_id).state) == (State.DONE, State.DONE)


def test_find_job_by_key_rejects_different_request(jobs):
    job_id = add_job(jobs, key="k", seed=1)
    equal_request = Request.from_flat_dict({"target": "random", "key": "k", "seed": 1})
    assert jobs.find_job_by_key(equal_request).id == job_id
    with pytest.raises(simyard.OptionError, match=f"'k' belongs to job {job_id},"):
        jobs.find_job_by_key(Request.from_flat_dict({"target": "random", "key": "k", "seed": 2}))


def test_published_jobs_are_limited_to_free_slots(jobs, create_manager):
    job_ids = [add_job(jobs) for _ in range(6)]
    assert create_manager().select_jobs_to_publish(UNEXPIRED_SECONDS) == []
    create_manager().record_heartbeat("a", 3)
    create_manager(EXPIRED_SECONDS).record_heartbeat("silent", 50)
    assert create_manager().select_jobs_to_publish(UNEXPIRED_SECONDS) == job_ids[:3]
    assert create_manager().select_jobs_to_publish(UNEXPIRED_SECONDS) == []
    create_manager().claim_shard("a")
    assert create_manager().select_jobs_to_publish(EXPIRED_SECONDS) == job_ids[1:3]  # republished


def test_full_queue_raises_limit_error(jobs, monkeypatch):
    monkeypatch.setattr(repository, "MAX_QUEUED_JOBS", 3)
    jobs.cancel_job([add_job(jobs) for _ in range(3)][1])
    add_job(jobs)
    with pytest.raises(simyard.LimitError, match="limit of 3 jobs"):
        add_job(jobs)


def test_metrics_reflect_tables_with_bounded_labels(jobs, create_manager, database, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_RUNS", 2)
    for value, run in enumerate(["old", "a", "b" * 999, "a", None]):
        add_job(jobs, run)
        complete_shard(create_manager(), create_manager().claim_shard("a"), value)
    add_job(jobs, episodes=1000)
    create_manager().record_heartbeat("a", 3)
    create_manager(EXPIRED_SECONDS).record_heartbeat("b", 5)
    samples = {
        (sample.name.removeprefix("simyard_evaluator_"), *sample.labels.values()): sample.value
        for family in metrics.JobMetrics(database).collect()
        for sample in family.samples
    }
    expected = {("jobs", "done"): 5, ("jobs", "queued"): 1, ("queue_depth",): 2, ("slots",): 3}
    expected |= {("silent_workers",): 1, ("shards_done_total",): 5, ("job_seconds_count",): 5}
    assert expected.items() <= samples.items()
    assert 0 <= samples["queue_age_seconds",] < 60
    scores = {key[1]: value for key, value in samples.items() if key[0] == "run_score"}
    assert scores == {"a": 3, "b" * 200: 2}


@pytest.mark.parametrize(
    ("variable", "url"),
    [
        (DATABASE_VARIABLE, "postgresql://me:hunter2@also@127.0.0.1/jobs"),
        (DATABASE_VARIABLE, "postgresql://me:hunter2/x@127.0.0.1/jobs"),
        (DATABASE_VARIABLE, "mysql://me:hunter2@127.0.0.1/jobs"),
        (BROKER_VARIABLE, "amqp://me:12#hunter2@127.0.0.1"),
        (BROKER_VARIABLE, "amqp://me:hunter2"),
        (BROKER_VARIABLE, "me:hunter2@127.0.0.1"),
    ],
)
def test_malformed_url_error_omits_password(tmp_path, monkeypatch, variable, url):
    monkeypatch.setenv(variable, url)
    with pytest.raises(simyard.OptionError, match=f"{variable} must be like") as raised:
        BackendConfig.from_environment(StorePath.from_location(tmp_path))
    assert "hunter2" not in str(raised.value)


def test_agent_job_is_never_leased_and_stores_each_shard_once(database):
    jobs, lease_manager = AgentJobRepository(database), ShardLeaseManager(database, QueueSettings())
    job_id = jobs.add_job("mine", Request(target="agent/mine", trial=EvalConfig(episodes=513)), 1)

    def add_shard(offset, episode_count):
        episode_metrics = {"length": np.ones(episode_count)}
        return jobs.add_shard(
            job_id, offset, episode_metrics, None, lambda merged: str(len(merged["length"]))
        )

    assert [add_shard(0, 512).shards_done for _ in range(2)] == [1, 1]
    assert (jobs.list_running_job_ids(), lease_manager.claim_shard("worker")) == ({job_id}, None)
    assert add_shard(512, 1).result == "513"
    assert jobs.fail_job(job_id, "too late").state == State.DONE
