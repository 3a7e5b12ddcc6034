"""Validates k8s/ against a real API server, without running any pod."""

import base64
import json
import os
import re
import secrets
import shutil
import subprocess
from contextlib import ExitStack
from functools import cache
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.cluster import commands
from tests.support.cluster.commands import ROOT
from tests.support.cluster.network import kill_process_tree
from tests.support.programs import find_free_ports, require_program, wait_until

OVERLAYS = ("base", "overlays/small", "overlays/production", "overlays/gpu")
PROBES = ("startupProbe", "readinessProbe", "livenessProbe")


@pytest.fixture(scope="module")
def render_overlay(tmp_path_factory):
    """A function that renders an overlay from the files that a fresh clone would have."""
    clone = tmp_path_factory.mktemp("clone")
    listing = [
        require_program("git"),
        "ls-files",
        "--cached",
        "--others",
        "--exclude-standard",
        "k8s",
    ]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).splitlines():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)

    @cache
    def render_overlay(overlay):
        text = subprocess.check_output(
            [require_program("kustomize"), "build", clone / "k8s" / overlay]
        )
        return list(yaml.safe_load_all(text))

    return render_overlay


@pytest.fixture(scope="module")
def kubectl(render_overlay, tmp_path_factory):
    """A kubectl function for a cluster that has the namespace and the small overlay's secrets."""
    directory, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(16)
    data, peer, api = find_free_ports(3)
    data, peer = f"http://127.0.0.1:{data}", f"http://127.0.0.1:{peer}"
    (directory / "tokens").write_text(f"{token},admin,1,system:masters\n")
    subprocess.run([require_program("openssl"), "genrsa", "-out", directory / "key"], check=True)
    etcd = f"""--listen-client-urls={data} --advertise-client-urls={data} --listen-peer-urls={peer}
        --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"""
    server = f"""--etcd-servers={data} --bind-address=127.0.0.1 --advertise-address=127.0.0.1
        --secure-port={api} --cert-dir=. --token-auth-file=tokens --endpoint-reconciler-type=none
        --service-account-issuer=test --service-account-key-file=key
        --service-account-signing-key-file=key --service-cluster-ip-range=10.96.0.0/24"""
    cluster = {"server": f"https://127.0.0.1:{api}", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (directory / "config").write_text(json.dumps(config))
    process_environment = {
        "KUBECONFIG": str(directory / "config"),
        "HOME": str(directory),
        "PATH": os.environ["PATH"],
    }

    def kubectl(*arguments, objects=()):
        run_options = {
            "input": yaml.safe_dump_all(objects),
            "env": process_environment,
            "text": True,
        }
        return subprocess.run(
            [require_program("kubectl"), *arguments], capture_output=True, **run_options
        )

    with ExitStack() as stack:
        log = stack.enter_context((directory / "log").open("w"))
        for program, options in (("etcd", etcd), ("kube-apiserver", server)):
            command = [require_program(program), *options.split()]
            stack.callback(
                kill_process_tree,
                subprocess.Popen(command, cwd=directory, env=process_environment, stderr=log),
            )
        wait_until(lambda: kubectl("get", "--raw=/readyz").returncode == 0)
        kubectl(
            "apply", "-f-", objects=filter_by_kind(render_overlay("base"), "Namespace")
        ).check_returncode()
        subprocess.run(
            [ROOT / "k8s/overlays/small/secrets.sh"], env=process_environment, check=True
        )
        yield kubectl


def filter_by_kind(objects, *kinds):
    """Return the objects whose kind is among `kinds`."""
    return [entry for entry in objects if entry["kind"] in kinds]


def get_pod_templates(objects):
    """Return the pod template of each workload in `objects`."""
    workloads = filter_by_kind(objects, "Deployment", "StatefulSet")
    workloads += [
        cron_job["spec"]["jobTemplate"] for cron_job in filter_by_kind(objects, "CronJob")
    ]
    return [workload["spec"]["template"] for workload in workloads]


def apply_dry_run(kubectl, objects):
    """Apply `objects` as a server-side dry run, and return the completed process."""
    return kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f-", objects=objects)


def matches_selector(selector, pod):
    """Return whether the label `selector` matches `pod`."""
    labels = pod["metadata"]["labels"]
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(expression["key"]) in expression["values"]
        for expression in selector.get("matchExpressions", ())
    )


def is_traffic_allowed(objects, pod, direction, other, port):
    """Return whether a network policy allows `pod` traffic with `other` in `direction`."""
    rules = [
        rule
        for policy in filter_by_kind(objects, "NetworkPolicy")
        if matches_selector(policy["spec"]["podSelector"], pod)
        for rule in policy["spec"].get(direction, ())
    ]
    for rule in rules:
        peers = rule.get("to") or rule.get("from") or [{"podSelector": {}}]
        local_selectors = [
            entry["podSelector"] for entry in peers if "namespaceSelector" not in entry
        ]
        ports = [entry["port"] for entry in rule.get("ports", [{"port": port}])]
        if port in ports and any(matches_selector(entry, other) for entry in local_selectors):
            return True
    return False


def can_connect(objects, pod, other, port):
    """Return whether the network policies allow `pod` to connect to `other` on `port`."""
    return is_traffic_allowed(objects, pod, "egress", other, port) and is_traffic_allowed(
        objects, other, "ingress", pod, port
    )


def get_service_pod(objects, host, port):
    """Return the pod behind the Service `host`, and assert that it exposes `port`."""
    (service,) = (
        entry["spec"]
        for entry in filter_by_kind(objects, "Service")
        if entry["metadata"]["name"] == host
    )
    (pod,) = (
        entry
        for entry in get_pod_templates(objects)
        if matches_selector({"matchLabels": service["selector"]}, entry)
    )
    (target,) = (
        entry.get("targetPort", port) for entry in service["ports"] if entry["port"] == port
    )
    container_ports = pod["spec"]["containers"][0]["ports"]
    assert any(
        entry["containerPort"] == port and target in entry.values() for entry in container_ports
    )
    return pod


def resolve_environment(kubectl, objects, container):
    """Return the container's environment, including its secrets and config maps."""
    environment = {entry["name"]: entry.get("value", "0") for entry in container.get("env", ())}
    for source in container["envFrom"]:
        secret = source.get("secretRef")
        if secret:
            text = kubectl("get", "secret", "-n=simyard", "-o=json", secret["name"]).stdout
            environment |= {
                key: base64.b64decode(value).decode()
                for key, value in json.loads(text)["data"].items()
            }
        else:
            maps = {
                entry["metadata"]["name"]: entry["data"]
                for entry in filter_by_kind(objects, "ConfigMap")
            }
            environment |= maps[source["configMapRef"]["name"]]
    return environment


def parse_container_command(container, environment):
    """Return the container's parsed command name and options, and the variables that it expands."""
    arguments = [*container.get("command", ["simyard"]), *container["args"]]
    used = set(re.findall(r"\$\((\w+)\)", " ".join(arguments)))
    arguments = [
        re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], word) for word in arguments
    ]
    return *commands.parse_command(arguments), used


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_overlay_passes_restricted_pod_security(kubectl, render_overlay, overlay):
    result = apply_dry_run(kubectl, render_overlay(overlay))
    assert (result.returncode, result.stderr) == (0, "")
    assert not filter_by_kind(render_overlay(overlay), "Secret")
    assert not filter_by_kind(
        render_overlay(overlay), "Job"
    )  # its immutable template would refuse the next upgrade
    for pod in get_pod_templates(render_overlay(overlay)):
        (container,) = pod["spec"]["containers"]
        assert container["resources"]["requests"].keys() >= {"cpu", "memory"}
        assert "memory" in container["resources"]["limits"]
        assert "readinessProbe" in container or "restartPolicy" in pod["spec"]


@pytest.mark.parametrize(
    ("change", "cause"), [({"hostNetwork": True}, "PodSecurity"), ({"volums": []}, "volums")]
)
def test_api_server_rejects_invalid_pod(kubectl, render_overlay, change, cause):
    invalid_deployment = json.loads(
        json.dumps(filter_by_kind(render_overlay("base"), "Deployment")[0])
    )
    invalid_deployment["spec"]["template"]["spec"] |= change
    result = apply_dry_run(kubectl, [invalid_deployment])
    assert result.returncode
    assert cause in result.stderr


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_commands_variables_probes_and_addresses_are_consistent(kubectl, render_overlay, overlay):
    objects, kubectl = render_overlay(overlay), cache(kubectl)
    for pod in get_pod_templates(objects):
        (container,) = pod["spec"]["containers"]
        environment = resolve_environment(kubectl, objects, container)
        if not container["image"].startswith("simyard/"):
            continue
        name, options, used = parse_container_command(container, environment)
        commands.check_variables(name, options, environment.keys() - used - {"STORE"})
        ports = commands.get_exposed_ports(options)
        assert ports == {entry["containerPort"] for entry in container.get("ports", ())}
        for probe in filter(None, map(container.get, PROBES)):
            assert (probe.get("grpc") or probe.get("httpGet") or probe["tcpSocket"])[
                "port"
            ] in ports
            assert not ("grpc" in probe and options["tls_cert"])
        mounts = tuple(entry["mountPath"] + "/" for entry in container["volumeMounts"])
        for path in (
            options.get("tls_cert"),
            options.get("tls_key"),
            environment.get("SIMYARD_TLS_CA"),
        ):
            assert path is None or str(path).startswith(mounts)
        for peer in commands.get_peer_addresses(options):
            other = get_service_pod(objects, peer.host, peer.port)
            assert can_connect(objects, pod, other, peer.port)
            assert peer.tls == any(
                "--tls-cert" in argument for argument in other["spec"]["containers"][0]["args"]
            )
        if overlay == "overlays/small":
            for url in (
                urlsplit(value) for key, value in environment.items() if key.endswith("_URL")
            ):
                assert can_connect(
                    objects, pod, get_service_pod(objects, url.hostname, url.port), url.port
                )


def test_documented_gpu_commands_work_after_edit_and_upgrade(kubectl, tmp_path):
    manual = (ROOT / "docs/guides/deployment.md").read_text()
    section = manual.partition("### Training on several GPUs")[2].partition("\n#")[0]
    steps = re.findall(r"^kubectl (.*)", section.replace(" k8s/", f" {tmp_path}/"), re.MULTILINE)
    shutil.copytree(ROOT / "k8s", tmp_path, dirs_exist_ok=True)
    # The first pass starts the job as shipped, and the second with another recipe and image tag.
    for recipe, version in (("bicnet", "0.1.0"), ("hatt", "0.2.0")):
        for path in tmp_path.rglob("*.yaml"):
            path.write_text(path.read_text().replace("bicnet", recipe).replace("0.1.0", version))
        for step in steps:
            result = kubectl(*step.split())
            assert result.returncode == 0, result.stderr
        job = json.loads(kubectl("get", "job/trainer", "-n=simyard", "-o=json").stdout)["spec"]
        (container,) = job["template"]["spec"]["containers"]
        assert (container["args"][1], job["suspend"], job["completions"]) == (recipe, False, 2)
        assert container["image"] == f"simyard/learner:{version}-cuda"
    # The other tests validate against an empty namespace.
    kinds = "deployments,statefulsets,cronjobs,jobs,services"
    kubectl("delete", kinds, "--all", "-n=simyard", "--wait=false").check_returncode()


def test_network_policies_block_unneeded_connections(render_overlay):
    objects = render_overlay("overlays/small")
    pods_by_app = {pod["metadata"]["labels"]["app"]: pod for pod in get_pod_templates(objects)}
    for source, target, port in (
        ("env-server", "s3", 8333),
        ("env-server", "learner", 50052),
        ("learner", "postgres", 5432),
        ("worker", "env-server", 50051),
    ):
        assert not can_connect(objects, pods_by_app[source], pods_by_app[target], port)


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_autoscalers_and_disruption_budgets_match_workloads(render_overlay, overlay):
    objects = render_overlay(overlay)
    for budget in filter_by_kind(objects, "PodDisruptionBudget"):
        assert (
            sum(
                matches_selector(budget["spec"]["selector"], pod)
                for pod in get_pod_templates(objects)
            )
            == 1
        )
    autoscaled_names = {
        entry["metadata"]["name"]
        for entry in filter_by_kind(objects, "Deployment")
        if "replicas" not in entry["spec"]
    }
    scalers = [entry["spec"] for entry in filter_by_kind(objects, "HorizontalPodAutoscaler")]
    assert {entry["scaleTargetRef"]["name"] for entry in scalers} == autoscaled_names
    (metric,) = (
        entry["external"]["metric"]["name"]
        for scaler in scalers
        for entry in scaler["metrics"]
        if "external" in entry
    )
    (rule,) = yaml.safe_load((ROOT / "monitoring/adapter.yml").read_text())["externalRules"]
    assert rule["seriesQuery"] == metric
    assert metric in (ROOT / "monitoring/dashboard.json").read_text()  # which Prometheus answers
