"""Which submissions are refused, how their paths resolve, and when a key reuses its job."""

import json
import shutil
from dataclasses import replace
from unittest import mock

import pika
import pytest
import torch

import simyard
from simyard import targets
from simyard.actors import pymarl
from simyard.checkpoints import Checkpoint
from simyard.envs.local import build_env_spec
from simyard.evaluation import EvalConfig
from simyard.runs import Run
from simyard.store import StorePath
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.cli.local_paths import resolve_options, resolve_target
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs import submission
from simyard_evaluator.jobs.celery_app import QueueSettings
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.jobs.shard_leases import ShardLeaseManager
from simyard_evaluator.jobs.submission import JobSubmitter
from simyard_evaluator.service.amqp_consumer import AmqpConsumer
from simyard_evaluator.workers.shard_runner import ShardRunner


@pytest.fixture
def store(tmp_path):
    return StorePath.from_location(tmp_path / "runs")


@pytest.fixture
def database(store):
    backend_config = BackendConfig(store, None, None)
    backend_config.local_directory.mkdir(parents=True)
    database = Database(backend_config)
    database.migrate()
    yield database
    database.engine.dispose()


@pytest.fixture
def submit_job(store, database):
    submitter = JobSubmitter(store, JobRepository(database))
    return lambda **fields: submitter.submit_job(
        Request(trial=EvalConfig(episodes=1), key="k", **fields)
    )


def write_checkpoint(file, name, scale=1.0):
    """Save the pretrained policy `name` to `file`, with its weights multiplied by `scale`."""
    checkpoint = Checkpoint.load(
        StorePath.from_location(targets.PRETRAINED_DIRECTORY / f"{name}.safetensors")
    )
    tensors = {key: (scale * value).to(value.dtype) for key, value in checkpoint.tensors.items()}
    replace(checkpoint, tensors=tensors).save(file)


def write_pymarl_agent(file):
    """Save a randomly initialized PyMARL agent for battle/3m to `file`."""
    torch.save(pymarl.Network(42, 8, 9, recurrent=True).state_dict(), file.path)


def write_run(directory, scale):
    run = Run(directory)
    run.write_metadata(
        "test",
        Checkpoint.load(
            StorePath.from_location(targets.PRETRAINED_DIRECTORY / "fbts.safetensors")
        ).metadata.recipe,
    )
    write_checkpoint(run.get_checkpoint_path(1), "fbts", scale)


def run_queued_shard(store, database):
    lease_manager = ShardLeaseManager(database, QueueSettings())
    ShardRunner(lease_manager, lease_manager.claim_shard("worker"), store, QueueSettings()).run()


DUEL_FIELDS = {"target": "scripted/rusher", "env": "moba/1v1"}


@pytest.mark.parametrize(
    "fields",
    [
        {"target": "a"},
        {"target": "a", "last": True},
        {"target": "a/checkpoints/000001.safetensors"},
        {"target": "pretrained/mine"},
        {"target": "agent.th", "env": "battle/3m"},
        DUEL_FIELDS | {"options": {"versus": "a"}},
        DUEL_FIELDS | {"options": {"versus": "pretrained/mine"}},
    ],
    ids=str,
)
def test_key_reuses_job_only_if_weights_are_equal(store, submit_job, monkeypatch, fields):
    run = Run(store / "a")
    monkeypatch.setattr(
        targets, "list_pretrained_files", lambda: {"mine": run.get_checkpoint_path(1)}
    )
    job_ids = []
    for scale in (1.0, 0.5):
        write_run(store / "a", scale)
        write_pymarl_agent(store / "agent.th")
        job_ids += [submit_job(**fields).id, submit_job(**fields).id]
    assert job_ids == [1, 1, 2, 2]


@pytest.mark.parametrize("target", ["random", "scripted/kite", "pretrained/bicnet-3m"])
@pytest.mark.parametrize("changed_field", ["version", "options"])
def test_key_reuses_result_only_if_rules_are_equal(
    store, database, submit_job, monkeypatch, target, changed_field
):
    def get_changed_spec(env_id, options, *_):
        spec = build_env_spec(env_id, options)
        changes = {"version": spec.version + 1, "options": {**spec.options, "max_steps": 3}}
        return replace(spec, **{changed_field: changes[changed_field]})

    submit_job(target=target, env="battle/3m")
    run_queued_shard(store, database)
    reused_job = submit_job(target=target, env="battle/3m")
    for name in ("build_env_spec", "build_stored_env_spec"):
        monkeypatch.setattr(targets, name, get_changed_spec)
    new_job = submit_job(target=target, env="battle/3m")
    assert [(job.id, job.state) for job in (reused_job, new_job)] == [(1, "done"), (2, "queued")]


@pytest.mark.parametrize(
    "fields",
    [DUEL_FIELDS, DUEL_FIELDS | {"target": "random", "options": {"versus": "scripted/rusher"}}],
    ids=str,
)
def test_key_reuses_job_only_if_scripts_are_equal(submit_job, monkeypatch, fields):
    job_ids = [submit_job(**fields).id, submit_job(**fields).id]
    monkeypatch.setattr(submission, "compute_script_digest", lambda: "edited")
    assert [*job_ids, submit_job(**fields).id] == [1, 1, 2]


def test_key_of_deleted_run_raises_not_found(store, submit_job):
    write_run(store / "a", 1.0)
    submit_job(target="a")
    shutil.rmtree(store.local / "a")
    with pytest.raises(simyard.NotFoundError):
        submit_job(target="a")


@pytest.mark.parametrize(("is_redelivered", "expected_ids"), [(True, [1]), (False, [2, 1])])
def test_redelivery_reuses_job_after_weights_change(
    store, database, monkeypatch, is_redelivered, expected_ids
):
    monkeypatch.setattr(AmqpConsumer, "_connect", mock.MagicMock())
    jobs = JobRepository(database)
    consumer = AmqpConsumer(mock.Mock(), jobs, JobSubmitter(store, jobs).submit_job)
    properties = pika.BasicProperties(reply_to="client", correlation_id="request-1")
    for scale, redelivered in ((1.0, False), (0.5, is_redelivered)):
        write_run(store / "a", scale)
        consumer._handle_message(
            mock.Mock(), properties, json.dumps({"target": "a"}).encode(), redelivered
        )
    assert [job.id for job in jobs.list_jobs(9)] == expected_ids


@pytest.mark.parametrize(
    ("fields", "error_type", "expected_text"),
    [
        ({"target": "agent.py"}, simyard.SimyardError, "agent.py"),
        ({"target": "cut.safetensors"}, simyard.StoreError, "cut.safetensors"),
        ({"target": "agent.th"}, simyard.OptionError, "agent.th"),
        ({"target": "agent.th", "env": "battle/8m"}, simyard.OptionError, "agent.th"),
        ({"target": "pretrained/fbts", "env": "snake"}, simyard.OptionError, "snake"),
        ({"target": "pretrained/hatt", "options": {"wdth": 5}}, simyard.OptionError, "wdth"),
        (
            {"target": "pretrained/fbts", "options": {"versus": "agent.py"}},
            simyard.SimyardError,
            "agent.py",
        ),
        (
            {"target": "pretrained/fbts", "options": {"versus": "scripted/nothing"}},
            simyard.OptionError,
            "nothing",
        ),
    ],
    ids=str,
)
def test_invalid_request_raises_and_stores_no_job(
    store, database, submit_job, fields, error_type, expected_text
):
    (store / "agent.py").write(b"print('hello')\n")
    (store / "cut.safetensors").write(targets.list_pretrained_files()["fbts"].read()[:-1])
    write_pymarl_agent(store / "agent.th")
    with pytest.raises(error_type, match=expected_text):
        submit_job(**fields)
    assert JobRepository(database).list_jobs(9) == []


def test_search_memory_limit_is_checked_for_full_block(store, database):
    submitter = JobSubmitter(store, JobRepository(database))
    fields = {"target": "pretrained/snake", "options": {"search": {"simulations": 200_000}}}
    submitter.validate_request(Request(**fields, trial=EvalConfig(episodes=1)))
    with pytest.raises(simyard.LimitError, match="memory_mb"):
        submitter.submit_job(Request(**fields, trial=EvalConfig(episodes=512)))


@pytest.mark.parametrize("path", ["a", "runs/a", "./runs/a/", "{parent}/runs/a", "{store}/a"])
def test_path_may_start_with_store_directory(store, submit_job, path):
    write_run(store / "a", 1.0)
    path = path.format(parent=store.local.parent.name, store=store)
    request = submit_job(target=path, options={"versus": path}).request
    expected_path = str(Run(store / "a").get_checkpoint_path(1))
    assert (request["target"], request["options"]["versus"]) == (expected_path, expected_path)


def test_run_with_builtin_name_requires_explicit_path(store, submit_job):
    write_run(store / "random", 1.0)
    with pytest.raises(simyard.OptionError, match=r"\./random"):
        submit_job(target="random", env="moba/1v1")
    assert submit_job(target="./random").run == "random"


def test_local_run_outside_store_does_not_resolve_to_stored_run(
    store, submit_job, tmp_path, monkeypatch
):
    for directory in (store / "a", StorePath.from_location(tmp_path / "other/runs/a")):
        write_run(directory, 1.0)
    monkeypatch.chdir(tmp_path / "other")
    with pytest.raises(simyard.OptionError, match="other/runs/a"):
        submit_job(target=resolve_target("runs/a"))


def test_client_resolves_option_paths_without_explicit_env(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "opponent.th").touch()
    (tmp_path / "duel.toml").write_text(
        'limit = 9\nallies = [{unit = "marine", at = [3, 4]}]\n'
        'enemies = [{unit = "marine", at = [9, 9]}]'
    )
    options = {"map": "duel.toml", "versus": "opponent.th"}
    resolved = resolve_options("pretrained/bicnet-3m", None, options)
    assert resolved["map"]["allies"][0]["at"] == [3, 4]
    assert resolved["versus"] == str(tmp_path / "opponent.th")
