"""A SeaweedFS S3 server with temporary credentials."""

import os
import secrets
import urllib.request
from urllib.error import HTTPError

import botocore.session

from tests.support.programs import find_free_ports, wait_until
from tests.support.temporary_servers import TemporaryServer

BUCKET = "simyard"
COMPONENTS = ("master", "volume", "filer", "s3")


class SeaweedFS(TemporaryServer):
    """An S3 server. `environment` has the variables that its clients need."""

    def __init__(self, host="127.0.0.1"):
        super().__init__()
        names = [
            f"{component}.port{suffix}" for component in COMPONENTS for suffix in ("", ".grpc")
        ]
        self._ports = dict(zip(names, find_free_ports(len(names)), strict=True))
        self._launcher, self._host, self.url = [], host, f"http://{host}:{self._ports['s3.port']}"
        self._key = secrets.token_hex(8)
        self.environment = {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": self._key,
            "AWS_SECRET_ACCESS_KEY": self.password,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def start(self):
        """Start the server without waiting for it."""
        self._spawn(
            "weed",
            "server",
            f"-dir={self.directory}",
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-master.raftHashicorp"),
            *("-s3", f"-s3.ip.bind={self._host}", "-s3.port.iceberg=0"),
            f"-s3.localSocket={self.directory / 's3.sock'}",
            f"-filer.localSocket={self.directory / 'filer.sock'}",
            *(f"-{name}={port}" for name, port in self._ports.items()),
            **self.environment,  # SeaweedFS reads its only user's keys from these variables
        )

    def wait(self):
        """Wait until the server stores objects. The first object creates BUCKET."""
        wait_until(self._is_responding)
        client = botocore.session.Session().create_client(
            "s3", "us-east-1", None, False, None, self.url, self._key, self.password
        )
        client.put_object(Bucket=BUCKET, Key=".ready", Body=b"yes")

    def _is_responding(self):
        assert self._processes[-1].poll() is None, (self.directory / "log").read_text()[-2000:]
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url, timeout=5)
        except HTTPError:
            return True
        except OSError:
            return False
        return True
