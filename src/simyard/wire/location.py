"""Identifies this process's kernel and network namespace, which scope abstract Unix sockets."""

from pathlib import Path

from simyard.v1 import env_pb2


def read_location(port: int) -> env_pb2.ClientLocation | None:
    """Return the location of an endpoint with TCP `port`, or None without Linux's /proc."""
    try:
        return env_pb2.ClientLocation(
            boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            network_namespace=str(Path("/proc/self/ns/net").readlink()),
            port=port,
        )
    except OSError:
        return None
