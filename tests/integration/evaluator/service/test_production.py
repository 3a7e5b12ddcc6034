"""All three services on real servers: JSON over AMQP, and a real Prometheus."""

import json
import queue
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import ExitStack
from unittest import mock

import pika
import pytest

import simyard
from simyard.cli.supervisor import start_all_services
from simyard.evaluation import EvalConfig, evaluate
from simyard.statistics.intervals import Evaluation
from simyard.targets import list_pretrained_files, load_target
from simyard_evaluator.backends import BROKER_VARIABLE
from simyard_evaluator.service.amqp_consumer import DEAD_LETTER_QUEUE, REQUEST_QUEUE
from tests.integration.learner.service.test_servicer import LearnerClient
from tests.support.programs import ROOT, find_free_address, read_metric, require_program, wait_until
from tests.support.training import SMALL_SETTINGS

JOB_FIELDS = {"target": "random", "env": "snake", "episodes": 5, "seed": 3}
EXPECTED_RESULT = evaluate(load_target("random", "snake", {}), EvalConfig(episodes=5, seed=3))


class AmqpClient:
    """Publishes job requests, and receives their replies on an exclusive queue."""

    def __init__(self, channel):
        self.channel = channel
        self._replies = queue.Queue()
        channel.queue_declare(REQUEST_QUEUE, passive=True)  # exists once the evaluator is ready
        self._reply_queue = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_consume(
            self._reply_queue, lambda _, __, *reply: self._replies.put(reply), auto_ack=True
        )

    def publish_request(self, body, **properties):
        """Publish `body`, encoding it as JSON unless it is bytes."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        message_properties = pika.BasicProperties(**{"reply_to": self._reply_queue} | properties)
        self.channel.basic_publish("", REQUEST_QUEUE, body, message_properties)

    def receive_reply(self):
        """Wait for the next reply, and return its correlation id and decoded body."""
        properties, body = self._replies.get(timeout=90)
        return properties.correlation_id, json.loads(body)


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def stack(servers, store_directory):
    with ExitStack() as stack:
        kombu_style_url = {BROKER_VARIABLE: f"{servers.broker.url}//?heartbeat=30"}
        with mock.patch.dict("os.environ", servers.environment | kombu_style_url):
            running = stack.enter_context(start_all_services(str(store_directory)))
        yield running


@pytest.fixture
def amqp_client(servers, stack):
    with pika.Connection(pika.URLParameters(servers.broker.url)) as connection:
        yield AmqpClient(connection.channel())


def test_duplicate_message_gets_result_of_same_job(amqp_client):
    for _ in range(2):
        amqp_client.publish_request(
            b"\xef\xbb\xbf" + json.dumps(JOB_FIELDS).encode(), correlation_id="mine"
        )
    (first_id, first_reply), second = amqp_client.receive_reply(), amqp_client.receive_reply()
    assert (first_id, first_reply["state"], second) == ("mine", "done", (first_id, first_reply))
    assert Evaluation(**first_reply["result"]) == EXPECTED_RESULT


def test_repeated_message_evaluates_current_weights(amqp_client, store_directory):
    for name, env_id in (("bicnet-3m", "battle/3m"), ("bicnet-2s3z", "battle/2s3z")):
        (store_directory / "policy.safetensors").write_bytes(list_pretrained_files()[name].read())
        amqp_client.publish_request(
            {"target": "policy.safetensors", "episodes": 1}, correlation_id="repeated"
        )
        assert amqp_client.receive_reply()[1]["result"]["env"] == env_id


def test_malformed_messages_are_rejected_and_dead_lettered_with_cause(amqp_client, stack):
    expected_causes = {
        b"{": "not valid JSON",
        b"[]": "must be a JSON object",
        b"\xff": "not UTF-8",
        b"[" * 100_000: "not valid JSON",
        b" " * (2 << 20): "longer than the limit",
        b"{}": "target: it must be given",
        b'{"target": "random", "episode": 5}': "did you mean 'episodes'",
        b'{"target": "random", "episodes": 2.5}': "episodes: must be a valid integer",
        b'{"target": "\\ud800"}': "target",
        b'{"target": "no/such/run"}': "no run or checkpoint",
    }
    for body, cause in expected_causes.items():
        amqp_client.publish_request(body)
        _, reply = amqp_client.receive_reply()
        assert (reply["state"], cause in reply["error"]) == ("refused", True), reply
    # A reply on Celery's queue would terminate the worker.
    amqp_client.publish_request(JOB_FIELDS, reply_to="simyard.work")
    amqp_client.publish_request(JOB_FIELDS)
    assert Evaluation(**amqp_client.receive_reply()[1]["result"]) == EXPECTED_RESULT

    url = stack.evaluator.metrics_url
    wait_until(
        lambda: read_metric(url, "simyard_evaluator_dead_messages") == len(expected_causes) + 1
    )
    for cause in (*expected_causes.values(), "reserved prefix"):
        _, properties, _ = amqp_client.channel.basic_get(DEAD_LETTER_QUEUE, auto_ack=True)
        assert cause in properties.headers["simyard-error"]


def test_node_example_verifies_broker_hostname(servers, stack, tls_proxy):
    example_directory = ROOT / "examples/amqp"
    subprocess.run([require_program("npm"), "ci", "--silent"], cwd=example_directory, check=True)
    command = [require_program("node"), "evaluate.js", json.dumps(JOB_FIELDS)]

    def run_example(certified_name):
        proxy = tls_proxy(servers.broker, certified_name)
        environment = {BROKER_VARIABLE: f"{proxy.url}//?ssl_ca_certs={proxy.certificate}"}
        return subprocess.run(
            command, cwd=example_directory, env=environment, capture_output=True, timeout=90
        )

    assert Evaluation(**json.loads(run_example("IP:127.0.0.1").stdout)["result"]) == EXPECTED_RESULT
    assert b"ERR_TLS_CERT_ALTNAME_INVALID" in run_example("DNS:other.invalid").stderr


def test_promtool_accepts_config_and_alert_rules():
    for arguments in (("check", "config", "prometheus.yml"), ("test", "rules", "alerts_test.yml")):
        process = subprocess.run([require_program("promtool"), *arguments], cwd=ROOT / "monitoring")
        assert process.returncode == 0


def test_prometheus_has_data_for_every_dashboard_and_alert_query(stack, tmp_path):
    config_text = (ROOT / "monitoring/prometheus.yml").read_text().replace("15s", "250ms")
    config_text = config_text.replace("alerts.yml", str(ROOT / "monitoring/alerts.yml"))
    for port, service in enumerate(stack, 9051):
        config_text = config_text.replace(
            f"127.0.0.1:{port}", urllib.parse.urlsplit(service.metrics_url).netloc
        )
    config = tmp_path / "prometheus.yml"
    config.write_text(config_text)
    address = find_free_address()
    options = f"--config.file={config}", f"--web.listen-address={address}", "--log.level=error"

    def has_no_data(query):
        query_string = urllib.parse.urlencode({"query": query.replace("$__rate_interval", "1m")})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{address}/api/v1/query?{query_string}") as reply:
                series_list = json.load(reply)["data"]["result"]
        except OSError:
            return True
        return all(series["value"][1] == "NaN" for series in series_list)

    panels = json.loads((ROOT / "monitoring/dashboard.json").read_text())["panels"]
    queries = {target["expr"] for panel in panels for target in panel.get("targets", ())}
    alerts = (ROOT / "monitoring/alerts.yml").read_text()
    queries |= {"count(up == 1) == 3", *re.findall(r"simyard_\w+(?:\{.*?\})?", alerts)}

    def all_queries_have_data():
        empty_queries = [query for query in queries if has_no_data(query)]
        if empty_queries:
            print(empty_queries)
        return not empty_queries

    with subprocess.Popen([require_program("prometheus"), *options], cwd=tmp_path) as prometheus:
        try:
            with pytest.raises(simyard.LimitError):
                simyard.make("snake", num_envs=1 << 20, address=stack.env_server.address)
            with LearnerClient(stack.learner.address) as learner:
                long_run_settings = {
                    "steps": 10**9,
                    "checkpoints": {"every_seconds": 1, "episodes": 4},
                }
                learner.start_run(
                    'a "run"\\', "hatt-gate", settings=SMALL_SETTINGS | long_run_settings
                )
            wait_until(all_queries_have_data)
            # Earlier tests' runs may answer those queries before this run's score is scraped.
            wait_until(lambda: not has_no_data('simyard_evaluator_run_score{run=`a "run"\\`}'))
            assert has_no_data("simyard_no_such_metric")
        finally:
            prometheus.terminate()
