"""The entry point of a worker process, which executes its parent's commands on one shard."""

from __future__ import annotations

import fcntl
import math
import mmap
import os
import socket
import sys
import time
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from . import buffers, factories, frames
from .batch import RenderError
from .shard import EMPTY_FRAME, Shard, describe_exception
from .snapshots import SnapshotError

HEARTBEAT_INTERVAL_SECONDS = 0.05  # while a command is running


class ParentConnection:
    """The worker's socket to its parent.

    The parent's timeout applies to one call of one env, so long commands send heartbeats.
    """

    def __init__(self, socket_descriptor: int) -> None:
        self.socket = socket.socket(fileno=socket_descriptor)
        self.socket.setblocking(True)
        self.socket.set_inheritable(False)  # an env's subprocess would keep it open after a crash
        self._heartbeat_time = 0.0

    def receive(self) -> frames.Frame:
        """Receive the next frame from the parent."""
        frame = frames.receive_frame(self.socket)
        self._heartbeat_time = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS
        return frame

    def send(self, header: Mapping[str, Any], body: bytes = b"") -> None:
        """Send one frame to the parent."""
        frames.send_frame(self.socket, header, body)

    def send_heartbeat(self) -> None:
        """Send a heartbeat if the last one, or the command, is HEARTBEAT_INTERVAL_SECONDS old."""
        if time.monotonic() > self._heartbeat_time:
            self.send(frames.HEARTBEAT_HEADER)
            self._heartbeat_time = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS

    def disable_heartbeats(self) -> None:
        """Send no further heartbeats, because the parent has closed the socket."""
        self._heartbeat_time = math.inf


def main(socket_descriptor: int, memory_descriptor: int) -> None:
    """Serve commands on the inherited socket, and report any fatal error to the parent."""
    # If the parent dies, standard input closes, and the kernel's SIGIO kills this process and its
    # children, even in the middle of a call that never returns.
    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    parent, definition = ParentConnection(socket_descriptor), {}
    try:
        definition = parent.receive().header
        _serve_commands(parent, definition, memory_descriptor)
    except Exception as error:
        if definition.get("prints_traceback"):  # for a server's operator
            traceback.print_exc()
        with suppress(OSError):
            parent.send({"fatal_error": describe_exception(error)})


def _serve_commands(
    parent: ParentConnection, definition: Mapping[str, Any], memory_descriptor: int
) -> None:
    sys.path[:] = definition["import_path"] or sys.path
    shard = Shard(definition, factories.load_factory(definition), parent.send_heartbeat)
    waiter = frames.BusyWaiter(parent.socket, definition["busy_wait_seconds"])
    while True:
        try:
            waiter.wait_until_readable()
            command = parent.receive()
        except (EOFError, ConnectionError):
            break
        try:
            if command.header.get("method") == "attach":
                parent.send(*_attach_memory(shard, memory_descriptor, command.header))
            else:
                parent.send(*shard.execute_command(command))
        except (SnapshotError, RenderError) as error:
            parent.send({"error": [type(error).__name__, str(error)]})
    parent.disable_heartbeats()
    shard.close()


def _attach_memory(shard: Shard, descriptor: int, header: Mapping[str, Any]) -> frames.Frame:
    """Map the pool's shared memory, which the parent has sized, and give `shard` its rows."""
    columns = buffers.map_columns(shard.description, header["env_count"], mmap.mmap(descriptor, 0))
    shard.attach_columns(
        buffers.slice_columns(columns, *header["rows"]), header["seed"], header["first_slot"]
    )
    return EMPTY_FRAME
