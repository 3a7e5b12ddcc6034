"""A client of local streams that is written from env.proto, without simyard's framing code."""

import os
import socket
import struct
from contextlib import ExitStack

import grpc

from simyard.v1 import env_pb2 as pb
from simyard.v1 import env_pb2_grpc
from simyard.wire.address import Address
from simyard.wire.location import read_location

TIMEOUT_SECONDS = 60


def build_frame(message):
    """Return the bytes `message` with their length prefix."""
    return struct.pack("<I", len(message)) + message


class LocalClient(ExitStack):
    """One pool on the server at `address`. Exiting the context closes it and all its sockets."""

    def __init__(self, address, env_id="snake", num_envs=256, **request_fields):
        super().__init__()
        self.stub = env_pb2_grpc.EnvServiceStub(self.enter_context(grpc.insecure_channel(address)))
        request_fields.setdefault("location", read_location(Address.parse(address).port))
        request = pb.OpenRequest(env_id=env_id, num_envs=num_envs, **request_fields)
        self.opened = self.stub.Open(request)
        self.pool_id = self.opened.pool_id
        self.callback(self.close_pool)

    def close_pool(self):
        """Free the pool on the server."""
        self.stub.Close(pb.CloseRequest(pool_id=self.pool_id))

    def request_offer(self):
        """Call OpenLocalStream, and return its response."""
        return self.stub.OpenLocalStream(pb.OpenLocalStreamRequest(pool_id=self.pool_id))

    def connect_socket(self, offer):
        """Return a socket that is connected to the server's, and has sent no ticket."""
        peer = self.enter_context(socket.socket(socket.AF_UNIX))
        peer.settimeout(TIMEOUT_SECONDS)
        peer.connect("\0" + offer.socket_name)
        return peer

    def open_stream(self, offer=None):
        """Complete the handshake, and set `offer`, `socket` and `descriptors`."""
        self.offer = offer or self.request_offer()
        self.socket = self.connect_socket(self.offer)
        self.socket.sendall(self.offer.ticket)
        message, self.descriptors, _, _ = socket.recv_fds(self.socket, 1, 4)
        for descriptor in self.descriptors:
            self.callback(os.close, descriptor)
        assert message == b"\x01"
        self._reader = self.enter_context(self.socket.makefile("rb"))

    def send_command(self, **fields):
        """Send a Command with `fields`."""
        self.socket.sendall(build_frame(pb.Command(**fields).SerializeToString()))

    def receive_frame(self):
        """Return the next frame's message, or None at end of file."""
        prefix = self._reader.read(4)
        return self._reader.read(*struct.unpack("<I", prefix)) if prefix else None

    def receive_reply(self):
        """Return the next Reply, skipping keepalives."""
        frame = b""
        while frame == b"":
            frame = self.receive_frame()
        return pb.Reply.FromString(frame)

    def execute_command(self, **fields):
        """Send a Command with `fields`, and return its Reply."""
        self.send_command(**fields)
        return self.receive_reply()

    def read_shared_data(self, batch):
        """Return the data of `batch` from shared memory."""
        return os.pread(self.descriptors[0], batch.shared_bytes, batch.shared_offset)
