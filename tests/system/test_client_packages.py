"""The npm package and the CMake package work when installed outside the checkout."""

import json
import shlex
import shutil
import subprocess
from importlib.metadata import version

import pytest

import simyard
from tests.support.programs import (
    DATA_DIRECTORY,
    ROOT,
    build_play_command,
    install_node_client,
    require_program,
)

CONSUMER_DIRECTORY = DATA_DIRECTORY / "clients"
TSC_OPTIONS = shlex.split("--noEmit --strict --module nodenext --target esnext --types node")


@pytest.fixture(scope="module")
def expected_output():
    """Return the line that both consumer programs must print."""
    env = simyard.make("snake", num_envs=2)
    env.reset(seed=5)
    board = env.step([[1], [1]]).obs["board"]
    return f"snake local {''.join(map(str, board.ravel()))}\n"


@pytest.fixture
def source_directory(tmp_path):
    """Return a copy of the clients' sources, without build outputs."""
    directory = tmp_path / "source"
    ignored = shutil.ignore_patterns("node_modules", "generated", "LICENSE")
    for name in ("clients", "protos"):
        shutil.copytree(ROOT / name, directory / name, ignore=ignored)
    shutil.copy(ROOT / "LICENSE", directory)
    return directory


def run_program(program, *arguments, cwd=None):
    command = [require_program(str(program)), *arguments]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_node_consumer(tarball_directory, address):
    """Install the tarball in a new project, check the consumer's types, and return its output."""
    (tarball,) = tarball_directory.glob("*.tgz")
    project = tarball_directory / "project"
    project.mkdir()
    (project / "package.json").write_text('{"type": "module"}')
    shutil.copy(CONSUMER_DIRECTORY / "consumer.ts", project)
    run_program("npm", "install", "--prefer-offline", "--no-audit", tarball, cwd=project)
    run_program(
        install_node_client() / "node_modules/.bin/tsc", *TSC_OPTIONS, "consumer.ts", cwd=project
    )
    return run_program("node", "consumer.ts", address, cwd=project)


def run_cmake_consumer(prefix, address):
    """Move the installation at `prefix`, build the consumer against it, and return its output."""
    prefix = prefix.rename(prefix.with_name("moved"))
    source = shutil.copytree(CONSUMER_DIRECTORY / "cmake_consumer", prefix.with_name("consumer"))
    run_program("cmake", "-S", source, "-B", source / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run_program("cmake", "--build", source / "build")
    return run_program(source / "build/consumer", address)


def test_npm_tarball_runs_and_type_checks(env_server_address, expected_output, tmp_path):
    # The build script would replace files that concurrent tests use.
    run_program(
        "npm", "pack", "--ignore-scripts", "--pack-destination", tmp_path, cwd=install_node_client()
    )
    assert run_node_consumer(tmp_path, env_server_address) == expected_output


@pytest.mark.full
def test_npm_tarball_builds_from_clean_sources(
    env_server_address, expected_output, source_directory, tmp_path
):
    package_directory = source_directory / "clients/node"
    run_program("npm", "ci", "--ignore-scripts", cwd=package_directory)
    run_program("npm", "pack", "--pack-destination", tmp_path, cwd=package_directory)
    shutil.rmtree(source_directory)
    assert run_node_consumer(tmp_path, env_server_address) == expected_output


@pytest.mark.parametrize("directory", ["clients/node", "examples/amqp"])
def test_lock_file_names_no_registry(directory):
    packages = json.loads((ROOT / directory / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


def test_package_versions_match_python():
    assert json.loads((ROOT / "clients/node/package.json").read_text())["version"] == version(
        "simyard"
    )
    assert f" VERSION {version('simyard')} " in (ROOT / "clients/cpp/CMakeLists.txt").read_text()


def test_cmake_package_links_consumer(env_server_address, expected_output, tmp_path):
    (play_path,) = build_play_command("cpp")
    run_program("cmake", "--install", play_path.parent, "--prefix", tmp_path / "prefix")
    for path in (tmp_path / "prefix").rglob("*.cmake"):
        assert str(ROOT) not in path.read_text()
    assert run_cmake_consumer(tmp_path / "prefix", env_server_address) == expected_output


@pytest.mark.full
def test_shared_cmake_package_builds_from_clean_sources(
    env_server_address, expected_output, source_directory, tmp_path
):
    source, build = source_directory / "clients/cpp", source_directory / "build"
    run_program("cmake", "-S", source, "-B", build, "-DBUILD_SHARED_LIBS=ON")
    run_program("cmake", "--build", build, "--target", "simyard_client")
    run_program("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    shutil.rmtree(source_directory)
    assert run_cmake_consumer(tmp_path / "prefix", env_server_address) == expected_output
