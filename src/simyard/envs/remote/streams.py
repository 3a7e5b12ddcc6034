"""The two transports of a pool's commands: the Play RPC, and a Unix socket with shared memory."""

import mmap
import os
import socket
import weakref
from contextlib import ExitStack, suppress

from simyard.errors import OptionError, ServiceError, format_unknown_name
from simyard.v1 import env_pb2, env_pb2_grpc
from simyard.wire.address import Address
from simyard.wire.client import PING_MILLISECONDS, Client
from simyard.wire.framing import TICKET_ACCEPTED, FrameSocket
from simyard.wire.location import read_location
from simyard.wire.reply_chunks import ReplyWithPayload, join_chunks

PLAY_METHOD = "/simyard.v1.EnvService/Play"
TRANSPORT_VARIABLE = "SIMYARD_TRANSPORT"
TRANSPORTS = ("auto", "grpc")
KEEPALIVE_TIMEOUT_SECONDS = 3 * PING_MILLISECONDS / 1000  # gRPC's ping interval plus its timeout
SPIN_SECONDS = 2e-3  # for a longer step, the cost of a wake-up is negligible

EnvClient = Client[env_pb2_grpc.EnvServiceStub]


def get_client_location(address: str) -> env_pb2.ClientLocation | None:
    """Return the value of OpenRequest.location, which is None if only gRPC is to be used."""
    transport = os.environ.get(TRANSPORT_VARIABLE) or "auto"
    if transport not in TRANSPORTS:
        raise OptionError(format_unknown_name(TRANSPORT_VARIABLE, transport, TRANSPORTS))
    return read_location(Address.parse(address).port) if transport == "auto" else None


class GrpcStream:
    """A call of the Play RPC."""

    def __init__(self, client: EnvClient) -> None:
        self._stream = client.open_stream(PLAY_METHOD)

    def send(self, command: bytes) -> None:
        """Send a serialized Command."""
        self._stream.send(command)

    def receive(self) -> ReplyWithPayload:
        """Wait for the reply, and reassemble its batch."""
        return join_chunks(self._stream.receive)

    def close(self) -> None:
        """Cancel the call."""
        self._stream.close()


class LocalStream:
    """A Unix socket to a server on this machine. Failures of the socket raise OSError."""

    def __init__(self, offer: env_pb2.OpenLocalStreamResponse) -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        self._close_socket = weakref.finalize(self, self._socket.close)
        self._close_socket.atexit = False  # an exit handler may still use the descriptor
        self._socket.settimeout(KEEPALIVE_TIMEOUT_SECONDS)
        self._socket.connect(f"\0{offer.socket_name}")
        self._socket.sendall(offer.ticket)
        self._shared_memory = self._receive_shared_memory(offer.shared_memory.size)
        self._frames = FrameSocket(self._socket, SPIN_SECONDS, KEEPALIVE_TIMEOUT_SECONDS)

    def send(self, command: bytes) -> None:
        """Send a serialized Command."""
        self._frames.send_frame(command)

    def receive(self) -> ReplyWithPayload:
        """Wait for the reply. Its data may be shared memory, which command N + 2 overwrites."""
        frame = b""
        while not frame:  # an empty frame is a keepalive
            frame = self._frames.receive_frame()
        reply = env_pb2.Reply.FromString(frame)
        batch = reply.batch
        size = batch.shared_bytes
        if not size:
            return ReplyWithPayload(reply, batch.data)
        start = batch.shared_offset
        data = self._shared_memory[start : start + size]
        if len(data) != size:
            raise ServiceError(
                f"a batch ends at byte {start + size:,} of the shared memory,"
                f" which has {len(self._shared_memory):,}"
            )
        return ReplyWithPayload(reply, data)

    def close(self) -> None:
        """End the stream, even if a forked child has a copy of the descriptor."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._close_socket()

    def _receive_shared_memory(self, size: int) -> memoryview:
        """Wait for the server to accept the ticket, and map the memory that it sends, if any."""
        with ExitStack() as stack:
            message, descriptors, _, _ = socket.recv_fds(self._socket, len(TICKET_ACCEPTED), 1)
            for descriptor in descriptors:
                stack.callback(os.close, descriptor)
            if message != TICKET_ACCEPTED or len(descriptors) != bool(size):
                raise ConnectionRefusedError("the handshake of the local stream failed")
            if not size:
                return memoryview(b"")
            return memoryview(mmap.mmap(descriptors[0], size, prot=mmap.PROT_READ))
