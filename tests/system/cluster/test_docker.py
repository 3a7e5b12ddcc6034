"""Checks the Dockerfile and the compose file without a container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from simyard_evaluator.backends import DATABASE_VARIABLE, ServerUrl
from tests.support.cluster import commands
from tests.support.cluster.commands import ROOT
from tests.support.programs import require_program

DOCKER = ROOT / "docker"
SECRETS = ("SIMYARD_TOKEN", "POSTGRES_PASSWORD", "RABBITMQ_PASSWORD", "GRAFANA_PASSWORD")
TARGETS = ("env-server", "learner", "evaluator")
MAX_IMAGE_MB = 200  # size of the env server's image, excluding its base

# Runs inside an image, against that image's env server.
STEP_SCRIPT = """
import importlib.util, os, simyard
from simyard.cli.supervisor import ServiceProcess
assert os.getuid() == 10001 and not importlib.util.find_spec("torch")
with ServiceProcess("serve") as server, simyard.make("battle/3m", address=server.address) as env:
    env.reset()
    print(env.step(env.sample_actions()).reward.shape)
"""


def render_compose_config(directory, secrets):
    """Run `docker-compose config`, which only reads files, with the variables `secrets` set."""
    command = [
        require_program("docker-compose"),
        "--env-file",
        os.devnull,
        "config",
        "--format=json",
    ]
    environment = dict.fromkeys(secrets, "secret") | {"DOCKER_CONFIG": str(directory)}
    return subprocess.run(command, cwd=DOCKER, env=environment, capture_output=True, text=True)


def test_dockerfile_passes_hadolint_and_its_commands_parse():
    subprocess.run([require_program("hadolint"), DOCKER / "Dockerfile"], check=True)
    defaults = re.findall(r"^CMD (.*)", (DOCKER / "Dockerfile").read_text(), re.MULTILINE)
    names = [commands.parse_command(["simyard", *json.loads(command)])[0] for command in defaults]
    assert names == ["serve", "learner", "evaluator"]


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(tmp_path, missing):
    result = render_compose_config(tmp_path, set(SECRETS) - {missing})
    assert result.returncode
    assert missing in result.stderr


def test_compose_commands_volumes_and_addresses_are_valid(tmp_path, monkeypatch):
    services, ports_by_host, peer_targets = (
        json.loads(render_compose_config(tmp_path, SECRETS).stdout)["services"],
        {},
        [],
    )
    for host, service in services.items():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or Path(volume["source"]).exists()
        build = service.get("build")
        if build:
            assert (
                f" AS {build['target']}\n"
                in Path(build["context"], build["dockerfile"]).read_text()
            )
            name, options = commands.parse_command(["simyard", *service["command"]])
            commands.check_variables(name, options, service["environment"])
            ports_by_host[host] = commands.get_exposed_ports(options)
            assert {9090, *(port["target"] for port in service.get("ports", ()))} <= ports_by_host[
                host
            ]
            peer_targets += [address.target for address in commands.get_peer_addresses(options)]
    scrape_configs = yaml.safe_load((DOCKER / "prometheus.yml").read_text())["scrape_configs"]
    for target in (
        *peer_targets,
        *(job["static_configs"][0]["targets"][0] for job in scrape_configs),
    ):
        host, port = target.split(":")
        assert int(port) in ports_by_host[host]
    monkeypatch.setenv(DATABASE_VARIABLE, services["worker"]["environment"][DATABASE_VARIABLE])
    assert ServerUrl.from_environment(DATABASE_VARIABLE, ("postgresql",)).redacted_url.endswith(
        "postgres:5432/simyard"
    )


@pytest.mark.parametrize("config", ["docker/prometheus.yml", "monitoring/kubernetes.yml"])
def test_promtool_accepts_scrape_config(config):
    subprocess.run([require_program("promtool"), "check", "config", ROOT / config], check=True)


def build_pip_options(directory):
    """Return buildah options that give pip this machine's certificates and local wheels."""
    settings = {"cert": os.environ.get("PIP_CERT"), "find-links": os.environ.get("PIP_FIND_LINKS")}
    paths = {key: path for key, path in settings.items() if path and Path(path).exists()}
    lines = [f"{key} = /mnt/{key}\n" for key in paths]
    config = directory / "pip.conf"
    config.write_text("".join(["[global]\n", *lines]))
    options = [f"--volume={path}:/mnt/{key}:ro" for key, path in paths.items()]
    options += ["--build-arg=TORCH_INDEX="] if "find-links" in paths else []
    return [f"--volume={config}:/etc/pip.conf:ro", *options]


@pytest.mark.full
@pytest.mark.timeout(7200)
def test_images_build_within_size_limit_and_run_without_root(tmp_path):
    """The base image comes from debootstrap and conda-forge, so that no registry is needed."""
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    storage = f"--root={tmp_path}/images", f"--runroot={tmp_path}/state", "--storage-driver=vfs"

    def run_buildah(*arguments):
        command = [require_program("buildah"), *storage, *map(str, arguments)]
        print(shlex.join(command))
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        assert result.returncode == 0, result.stdout
        return result.stdout.strip()

    def measure_size_mb(container):
        files = (path for path in Path(run_buildah("mount", container)).rglob("*"))
        return sum(path.lstat().st_size for path in files) / 1e6

    def run_in_container(target, *command):
        return run_buildah("run", "--isolation=chroot", target, "--", *command)

    try:
        root = run_buildah("mount", run_buildah("from", "--name=base", "scratch"))
        packages = "--include=ca-certificates"
        bootstrap = require_program("debootstrap"), "--variant=minbase", packages, "bookworm", root
        subprocess.run(bootstrap, check=True, stdout=subprocess.DEVNULL)
        python = f"python={(ROOT / '.python-version').read_text().strip()}"
        prefixes = f"--prefix={root}/opt/python", "--relocate-prefix=/opt/python"
        create_command = (
            require_program("micromamba"),
            "create",
            "--yes",
            "--quiet",
            "--channel=conda-forge",
        )
        subprocess.run([*create_command, *prefixes, python, "pip"], check=True)
        run_buildah("config", "--env=PATH=/opt/python/bin:/usr/sbin:/usr/bin", "base")
        run_buildah("commit", "--quiet", "base", "localhost/base")
        options = "--isolation=chroot", "--layers", "--pull-never", *build_pip_options(tmp_path)
        options += "--build-arg=BASE=localhost/base", f"--file={DOCKER / 'Dockerfile'}"
        sizes = {}
        for target in TARGETS:
            run_buildah("build", *options, f"--target={target}", f"--tag={target}", ROOT)
            run_buildah("from", "--pull-never", f"--name={target}", f"localhost/{target}")
            sizes[target] = round(measure_size_mb(target) - measure_size_mb("base"))
            print("MB above the base:", sizes)
        assert sizes["env-server"] < MAX_IMAGE_MB
        assert run_in_container("env-server", "python", "-c", STEP_SCRIPT) == "(1, 3)"
        short_run_options = "--set=steps=1", "--set=num_envs=4", "--out=/runs/a"
        assert "saved /runs/a" in run_in_container(
            "learner", "simyard", "train", "snake", *short_run_options
        )
        assert "up to date" in run_in_container("evaluator", "simyard", "migrate", "--store=/runs")
        assert "won" in run_in_container(
            "evaluator", "simyard", "eval", "pretrained/bicnet-3m", "--episodes=4"
        )
        for target in TARGETS[1:]:
            assert run_in_container(target, "id", "--user") == "10001"
            run_in_container(
                target, "python", "-c", f"import s3fs, simyard_{target}.service.servicer"
            )
    finally:
        shutil.rmtree(tmp_path / "images", ignore_errors=True)  # many GB
