"""Length-prefixed messages on a stream socket, as OpenLocalStreamResponse in env.proto defines."""

import socket
import struct

from simyard import _native
from simyard.errors import LimitError

TICKET_ACCEPTED = b"\x01"
KEEPALIVE_FRAME = bytes(4)

_LENGTH_PREFIX = struct.Struct("<I")
_MIN_READ_BYTES, _MAX_READ_BYTES = 1 << 16, 1 << 20


class FrameSocket:
    """Sends and receives frames. It is unusable once a call has raised anything but LimitError.

    A read polls for up to `spin_seconds` before it sleeps. TimeoutError is raised after
    `timeout_seconds` without progress. The caller must keep `peer` open during each call.
    """

    def __init__(
        self, peer: socket.socket, spin_seconds: float, timeout_seconds: float | None = None
    ) -> None:
        self._socket = _native.PollingSocket(peer.fileno(), spin_seconds, timeout_seconds)
        self._unread = b""

    def send_frame(self, message: bytes) -> None:
        """Send `message`, preceded by its length."""
        self._socket.send_all(_LENGTH_PREFIX.pack(len(message)) + message)

    def receive_frame(self, max_bytes: int = 1 << 32) -> bytes:
        """Return the next message. Raise ConnectionError if the peer has closed the socket.

        A message longer than `max_bytes` is discarded as it arrives, and LimitError is raised.
        """
        if not self._unread:
            data = self._socket.receive(_MIN_READ_BYTES)
            message = data[_LENGTH_PREFIX.size :]
            # Usually one read returns exactly one frame.
            if data.startswith(_LENGTH_PREFIX.pack(len(message))) and len(message) <= max_bytes:
                return message
            self._unread = data
        (size,) = _LENGTH_PREFIX.unpack(self._read_exactly(_LENGTH_PREFIX.size))
        if size <= max_bytes:
            return self._read_exactly(size)
        for offset in range(0, size, _MAX_READ_BYTES):
            self._read_exactly(min(size - offset, _MAX_READ_BYTES))
        raise create_request_size_error(size, max_bytes)

    def _read_exactly(self, size: int) -> bytes:
        """Read `size` bytes. Memory is allocated only for those that have arrived."""
        data = self._unread
        if len(data) < size:
            chunks, missing_bytes = [data] if data else [], size - len(data)
            while missing_bytes > 0:
                read_bytes = _MIN_READ_BYTES if missing_bytes < _MIN_READ_BYTES else _MAX_READ_BYTES
                chunk = self._socket.receive(read_bytes)
                if not chunk:
                    raise ConnectionResetError("the peer closed the socket")
                chunks.append(chunk)
                missing_bytes -= len(chunk)
            data = b"".join(chunks)
        self._unread = data[size:]
        return data[:size]


def create_request_size_error(size: int, max_bytes: int) -> LimitError:
    """Create the error for a command of `size` bytes, which exceeds the server's `max_bytes`."""
    return LimitError(
        f"a command of {size:,} bytes exceeds the env server's limit of {max_bytes:,} bytes,"
        " which max_message_mb sets"
    )
