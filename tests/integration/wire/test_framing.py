"""Length-prefixed frames on a socket pair."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simyard.errors import LimitError
from simyard.wire.framing import FrameSocket
from tests.support.local_client import build_frame

MAX_BYTES = 20


@given(
    messages=st.lists(st.binary(max_size=2 * MAX_BYTES)), packet_bytes=st.integers(1, 3 * MAX_BYTES)
)
def test_frames_are_reassembled_from_any_fragmentation(messages, packet_bytes):
    data = b"".join(map(build_frame, messages))
    # SOCK_SEQPACKET makes each read return exactly one of the writes.
    sender, receiver = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def send_packets():
        for start in range(0, len(data), packet_bytes):
            sender.send(data[start : start + packet_bytes])
        sender.close()

    with ThreadPoolExecutor(1) as executor, receiver:
        executor.submit(send_packets)
        frames = FrameSocket(receiver, 0)
        for message in messages:
            if len(message) > MAX_BYTES:
                with pytest.raises(LimitError, match=f"{len(message)} bytes"):
                    frames.receive_frame(MAX_BYTES)
            else:
                assert frames.receive_frame(MAX_BYTES) == message
        with pytest.raises(ConnectionError):
            frames.receive_frame()


def test_frame_larger_than_socket_buffer_round_trips():
    message = bytes(range(256)) * 20_000
    sender, receiver = socket.socketpair()
    with ThreadPoolExecutor(1) as executor, sender, receiver:
        executor.submit(FrameSocket(sender, 0).send_frame, message)
        assert FrameSocket(receiver, 1e-3).receive_frame() == message


@pytest.mark.parametrize("direction", ["send", "receive"])
def test_unresponsive_peer_times_out_without_spinning(direction):
    active, unresponsive = socket.socketpair()
    with active, unresponsive:
        frames, start_cpu_seconds = FrameSocket(active, 1e-3, 0.2), time.thread_time()
        with pytest.raises(TimeoutError):
            frames.send_frame(bytes(1 << 22)) if direction == "send" else frames.receive_frame()
    assert time.thread_time() - start_cpu_seconds < 0.1
