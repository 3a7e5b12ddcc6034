"""Agents that connect to a real evaluator, from Python and Node.js."""

import json
import runpy
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import pytest

import simyard
from benchmarks.agent_scoring import create_policy_agent, take_last_legal_action
from simyard.agents import evaluate
from simyard.cli.supervisor import ServiceProcess
from simyard.evaluation import FIRST_SLOT
from simyard.evaluation.replays import Replay
from simyard.statistics.intervals import Evaluation
from simyard.store import StorePath
from simyard.v1 import agent_pb2, agent_pb2_grpc
from simyard.v1 import evaluator_pb2 as pb
from simyard.wire.agent_client import EVALUATE_METHOD
from simyard.wire.client import Client
from simyard_evaluator.backends import BackendConfig
from simyard_evaluator.db.database import Database
from simyard_evaluator.jobs.repository import JobRepository
from simyard_evaluator.jobs.requests import Request
from simyard_evaluator.service.client import EvaluatorClient
from tests.support.programs import ROOT, install_node_client, read_metric, require_program

# Runs a script as the base install would, where these packages are missing.
RUN_WITHOUT_EXTRAS = """
import runpy, sys
sys.modules.update(dict.fromkeys(["torch", "scipy", "fsspec", "safetensors", "filelock"]))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture
def address(services):
    return services.evaluator.address


@pytest.fixture
def evaluator(address):
    with EvaluatorClient(address) as client:
        yield client


class RawAgent:
    """A stream on which a test sends any request."""

    def __init__(self, stream):
        self.stream = stream

    def send_request(self, **fields):
        self.stream.send(agent_pb2.AgentRequest(**fields).SerializeToString())
        return self.receive_reply()

    def receive_reply(self):
        return agent_pb2.AgentReply.FromString(self.stream.receive())

    def start_job(self, **fields):
        """Return the job's id, once the first batch has arrived."""
        start = {"name": "raw", "env_id": "battle/3m", "episodes": 2} | fields
        job_id = self.send_request(start=start).accepted.job_id
        self.first_batch = self.receive_reply().batch
        return job_id


@contextmanager
def connect_agent(address, token=None):
    with (
        Client(agent_pb2_grpc.AgentServiceStub, "evaluator", address, token) as client,
        closing(client.open_stream(EVALUATE_METHOD)) as stream,
    ):
        yield RawAgent(stream)


def wait_for_failure(evaluator, job_id):
    *_, job = evaluator.watch_job(job_id)
    assert (job.state, job.result_json) == (pb.JOB_STATE_FAILED, "")
    return job.error


def run_node_script(script, *arguments):
    command = [require_program("node"), *script, *arguments]
    return subprocess.run(
        command, cwd=install_node_client(), capture_output=True, text=True, timeout=120
    )


def test_remote_policy_gets_its_checkpoints_result(services, address, evaluator):
    target, settings = "pretrained/bicnet-3m", {"episodes": 520, "seed": 4, "first_episode": 9}
    checkpoint_job = evaluator.submit_job(Request.from_flat_dict({"target": target, **settings}))
    *_, checkpoint_job = evaluator.watch_job(checkpoint_job.id)
    expected = Evaluation.model_validate_json(checkpoint_job.result_json)

    agent = create_policy_agent(target)
    result = evaluate(
        agent, expected.env, name="mine", address=address, **settings, **expected.options
    )
    job = evaluator.list_jobs(1)[0]
    assert dict(result) == dict(expected) | {"player": "agent/mine", "job_id": job.id}
    assert (job.state, job.agent, job.shards_done) == (pb.JOB_STATE_DONE, "mine", 2)
    assert job.result_json == checkpoint_job.result_json.replace(target, "agent/mine")
    np.testing.assert_equal(
        evaluator.get_episodes(job.id), evaluator.get_episodes(checkpoint_job.id)
    )
    assert read_metric(services.evaluator.metrics_url, "simyard_evaluator_agent_batches_total") > 0


def test_agents_with_one_name_get_their_own_results(address):
    settings = {"episodes": 3, "max_steps": 40, "name": "same"}
    for action in (0, 1):

        def agent(batch, action=action):
            return np.full(len(batch.slots), action)

        result = evaluate(agent, "snake", address=address, **settings)
        assert result.metrics == evaluate(agent, "snake", **settings).metrics


def test_replay_is_the_first_episode_against_the_opponent(address, evaluator):
    settings = {"episodes": 3, "max_steps": 25, "versus": "random"}
    result = evaluate(take_last_legal_action, "moba/5v5", address=address, record=True, **settings)
    assert result.metrics == evaluate(take_last_legal_action, "moba/5v5", **settings).metrics
    episode_metrics, replay_json = evaluator.get_episodes(result.job_id)
    replay = Replay.from_json(replay_json)
    assert replay.episode_metrics["return"] == episode_metrics["return"][0]


def test_python_example_needs_no_extra(address):
    script = ROOT / "examples/agents/score_agent.py"
    command = [sys.executable, "-c", RUN_WITHOUT_EXTRAS, script, address]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    agent = runpy.run_path(str(script))["attack_previous_target"]
    assert output == f"won {evaluate(agent, 'battle/3m', episodes=200).metrics['won']}\n"


@pytest.mark.parametrize("env_id", ["battle/2s3z", "snake"])
def test_node_agent_matches_python(address, evaluator, env_id):
    process = run_node_script(["score.js"], address, env_id, "9")
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    assert evaluator.get_job(result.pop("jobId")).agent == "takeLastLegalAction"
    expected = evaluate(take_last_legal_action, env_id, episodes=9, name="takeLastLegalAction")
    assert Evaluation(**result) == expected


def test_node_agents_error_fails_its_job(address, evaluator):
    script = """
        import { evaluate } from "./index.js";
        const agent = async () => { throw new RangeError("no move"); };
        await evaluate(process.argv[1], { envId: "snake" }, agent).catch(e => console.log(e.name));
    """
    assert run_node_script(["--input-type=module", "-e", script], address).stdout == "RangeError\n"
    assert evaluator.list_jobs(1)[0].error == "the agent reported: RangeError: no move"


def test_python_agents_exception_fails_its_job(address, evaluator):
    with pytest.raises(ZeroDivisionError):
        evaluate(lambda batch: 1 // 0, "snake", address=address)
    job = evaluator.list_jobs(1)[0]
    assert "ZeroDivisionError" in wait_for_failure(evaluator, job.id)
    with pytest.raises(simyard.UsageError, match="only its agent"):
        evaluator.retry_job(job.id)


def test_action_that_would_wrap_is_refused(address):
    with pytest.raises(simyard.ActionError, match="4294967297"):
        evaluate(lambda batch: np.full(100, 2**32 + 1), "snake", address=address)


@pytest.mark.parametrize(
    ("request_fields", "error_class", "cause"),
    [
        (
            {"actions": np.int32([1, 1, 1, 1, 0, 1]).tobytes()},
            simyard.ActionError,
            "row 1.*agent 1",
        ),
        ({"actions": np.int32([-(2**31)] * 6).tobytes()}, simyard.ActionError, "-2147483648"),
        ({"actions": b"abc"}, simyard.ActionError, "24 bytes, not 3"),
        ({"start": {}}, simyard.ActionError, "`actions`"),
        ({"error": "a\0\x1bb"}, simyard.ServiceError, "reported: a  b"),
    ],
)
def test_invalid_reply_fails_the_job(address, evaluator, request_fields, error_class, cause):
    with connect_agent(address) as agent:
        job_id = agent.start_job()
        with pytest.raises(error_class, match=f"job {job_id} failed: .*{cause}") as raised:
            agent.send_request(**request_fields)
    assert str(raised.value).endswith(wait_for_failure(evaluator, job_id))


def test_stalled_agent_fails_after_its_timeout(address, evaluator):
    with connect_agent(address) as agent:
        job_id = agent.start_job(step_timeout=0.2)
        with pytest.raises(simyard.LimitError, match=r"0\.2 seconds"):
            agent.receive_reply()
    assert "0.2 seconds" in wait_for_failure(evaluator, job_id)


def test_waiting_agent_blocks_no_other_and_fails_on_disconnection(address, evaluator):
    with connect_agent(address) as agent:
        job_id = agent.start_job()
        assert evaluate(take_last_legal_action, "battle/3m", episodes=2, address=address).metrics
        queued_job = evaluator.submit_job(Request(target="random", env="snake"))
        assert list(evaluator.watch_job(queued_job.id))[-1].state == pb.JOB_STATE_DONE
        assert evaluator.get_job(job_id).state == pb.JOB_STATE_RUNNING
    assert "disconnected" in wait_for_failure(evaluator, job_id)


def test_cancelling_ends_the_stream(address, evaluator):
    with connect_agent(address) as agent:
        job_id = agent.start_job()
        evaluator.cancel_job(job_id)
        with pytest.raises(simyard.UsageError, match="cancelled"):
            agent.receive_reply()
    assert evaluator.get_job(job_id).state == pb.JOB_STATE_CANCELLED


def test_plain_batch_holds_the_observations(address):
    with connect_agent(address) as agent:
        agent.start_job(env_id="snake", plain=True)
    with simyard.make("snake", num_envs=2, first_slot=FIRST_SLOT) as env:
        expected = b"".join(array.tobytes() for array in env.reset().get_arrays())
    assert agent.first_batch.data == expected
    assert agent.first_batch.slots == np.uint32([0, 1]).tobytes()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": ""}, "name"),
        ({"name": "a\nb"}, "name"),
        ({"env_id": ""}, "env_id"),
        ({"env_id": "snek"}, "did you mean"),
        ({"episodes": 1_000_001}, "episodes"),
        ({"step_timeout": 61}, "max_step_seconds = 60"),
        ({"step_timeout": float("nan")}, "step_timeout"),
        ({"env_id": "moba/5v5", "options_json": '{"versus": "../outside"}'}, "outside"),
    ],
)
def test_invalid_start_stores_no_job(address, evaluator, fields, message):
    newest_ids = [job.id for job in evaluator.list_jobs(1)]
    with connect_agent(address) as agent, pytest.raises(simyard.SimyardError, match=message):
        agent.start_job(**fields)
    assert [job.id for job in evaluator.list_jobs(1)] == newest_ids


def test_limits_token_and_restarts(tmp_path, monkeypatch):
    monkeypatch.setenv("SIMYARD_TOKEN", "secret")
    options = f"--store={tmp_path}", "--workers=0", "--set=max_agents=1", "--set=max_batch_mb=1"
    with ServiceProcess("evaluator", *options) as server, connect_agent(server.address) as agent:
        with pytest.raises(simyard.AccessError):
            evaluate(take_last_legal_action, "snake", address=server.address, token="wrong")
        with pytest.raises(simyard.LimitError, match="max_batch_mb = 1"):
            evaluate(take_last_legal_action, "battle/MMM2", episodes=512, address=server.address)
        killed_job_id = agent.start_job()
        assert read_metric(server.metrics_url, "simyard_evaluator_agents") == 1
        with pytest.raises(simyard.LimitError, match="max_agents = 1"):
            evaluate(take_last_legal_action, "snake", address=server.address)
        server.process.kill()
        with pytest.raises(simyard.UnreachableError):
            agent.receive_reply()

    with (
        ServiceProcess("evaluator", *options, "--set=max_job_seconds=2") as server,
        EvaluatorClient(server.address) as evaluator,
    ):
        assert "restarted" in wait_for_failure(evaluator, killed_job_id)
        with connect_agent(server.address) as agent:
            agent.start_job()
            with pytest.raises(simyard.LimitError, match="max_job_seconds = 2"):
                agent.receive_reply()
        with connect_agent(server.address) as agent:
            stopped_job_id = agent.start_job()
            server.process.terminate()
            with pytest.raises(simyard.UnreachableError, match="evaluator stopped"):
                agent.receive_reply()
        assert server.process.wait(30) == 0
    database = Database(BackendConfig.from_environment(StorePath.from_location(tmp_path)))
    assert JobRepository(database).get_job(stopped_job_id).state == "failed"
