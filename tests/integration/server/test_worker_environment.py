"""A hosted env's worker sees only the allowed environment variables."""

import json

from simyard.envs.base import PoolOptions
from simyard_server.hosted.config import read_hosted_configs
from simyard_server.hosted.env import create_hosted_env

HOSTED_CONFIG = """
[recorder]
make = "recorder:make_env"
inherit_environment = ["GAME_LICENSE", "RENDER_*"]
environment = { TZ = "UTC" }
"""
RECORDER_SOURCE = """
import json, os, pathlib, gymnasium

def make_env():
    pathlib.Path("environment.json").write_text(json.dumps(dict(os.environ)))
    return gymnasium.make("CartPole-v1")
"""
WITHHELD_NAMES = (
    "SIMYARD_TOKEN",
    "SIMYARD_BROKER_URL",
    "AWS_SECRET_ACCESS_KEY",
    "PGPASSWORD",
    "GAME_LICENSE_KEY",
    "ANY_OTHER_NAME",
)


def test_worker_inherits_only_allowed_and_listed_variables(tmp_path, monkeypatch):
    (tmp_path / "envs.toml").write_text(HOSTED_CONFIG)
    (tmp_path / "recorder.py").write_text(RECORDER_SOURCE)
    inherited = {"SC2PATH": "/opt/game", "GAME_LICENSE": "site", "RENDER_SCALE": "2"}
    server_variables = inherited | dict.fromkeys(WITHHELD_NAMES, "secret") | {"TZ": "Asia/Tokyo"}
    for name, value in server_variables.items():
        monkeypatch.setenv(name, value)

    config = read_hosted_configs(tmp_path / "envs.toml")["hosted/recorder"]
    create_hosted_env("hosted/recorder", config, {}, PoolOptions()).close()

    worker_variables = json.loads((tmp_path / "environment.json").read_text())
    assert not worker_variables.keys() & WITHHELD_NAMES
    assert worker_variables.items() >= (inherited | {"TZ": "UTC"}).items()
