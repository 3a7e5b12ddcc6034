"""The framing between simyard and a worker: a JSON header and a binary body, never a pickle."""

from __future__ import annotations

import json
import os
import select
import socket
import struct
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

HEARTBEAT_HEADER = {"heartbeat": True}  # signals that the worker is still executing the command
MAX_SKIPPED_WAITS = 256
BACKOFF_DECAY = 0.9  # after a busy wait that succeeds

_SIZE_PREFIX = struct.Struct("<II")


class Frame(NamedTuple):
    """One message. The body holds a snapshot or images; steps are in shared memory."""

    header: dict[str, Any]
    body: bytes


def send_frame(peer: socket.socket, header: Mapping[str, Any], body: bytes = b"") -> None:
    """Send `header` and `body`, preceded by their sizes in bytes."""
    encoded_header = json.dumps(header).encode() if header else b""
    peer.sendall(_SIZE_PREFIX.pack(len(encoded_header), len(body)) + encoded_header + body)


def receive_frame(peer: socket.socket) -> Frame:
    """Receive one frame. Raise EOFError if `peer` has closed the connection."""
    header_bytes, body_bytes = _SIZE_PREFIX.unpack(_read_exactly(peer, _SIZE_PREFIX.size))
    header = json.loads(_read_exactly(peer, header_bytes)) if header_bytes else {}
    return Frame(header, _read_exactly(peer, body_bytes))


class BusyWaiter:
    """Polls a socket without sleeping, since waking a process can take longer than a step.

    Polling is much slower than sleeping where processes compete for cores. Its waits then time
    out, so each timeout doubles the number of later waits that skip it.
    """

    def __init__(self, peer: socket.socket, timeout_seconds: float) -> None:
        self._poller, self._timeout_seconds = select.poll(), timeout_seconds
        self._poller.register(peer, select.POLLIN)
        self._backoff, self._skip_count = 0.0, 0

    def wait_until_readable(self) -> None:
        """Return when the socket is readable, after the timeout, or at once during a backoff."""
        if self._skip_count:
            self._skip_count -= 1
            return
        if self._poller.poll(0):
            return
        deadline = time.monotonic() + self._timeout_seconds
        while not self._poller.poll(0) and time.monotonic() < deadline:
            os.sched_yield()
        if time.monotonic() < deadline:
            self._backoff *= BACKOFF_DECAY
        else:
            self._backoff = min(2 * self._backoff + 1, MAX_SKIPPED_WAITS)
            self._skip_count = int(self._backoff)


def _read_exactly(peer: socket.socket, byte_count: int) -> bytes:
    chunks = []
    while byte_count:
        chunks.append(peer.recv(min(byte_count, 1 << 20)))
        if not chunks[-1]:
            raise EOFError
        byte_count -= len(chunks[-1])
    return b"".join(chunks)
