"""Seeded property tests of the server's framing: any bytes get replies or a clean disconnect."""

import socket
import struct

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.config.limits import MEGABYTE
from simyard.v1 import env_pb2 as pb
from tests.support.env_contract import record_trajectory
from tests.support.local_client import LocalClient, build_frame
from tests.support.programs import read_metric, wait_until

NUM_ENVS = 64  # enough for shared memory
ACTIONS = np.ones(NUM_ENVS, "<i4").tobytes()
VALID_MESSAGES = [
    pb.Command(sequence=sequence, use_shared_memory=True, **kind).SerializeToString()
    for sequence in (0, 1, 2)
    for kind in (
        {"reset": {"seed": 1}},
        {"step": {"actions": ACTIONS}},
        {"partial_step": {"actions": ACTIONS, "paused": b"\1" * NUM_ENVS}},
        {"snapshot": {"slots": [0]}},
        {"restore": {"snapshot": b"x" * 40, "slots": [0]}},
        {"draw": {"slot": 1}},
    )
]

parametrize_example_count = pytest.mark.parametrize(
    "example_count", [50, pytest.param(3000, marks=pytest.mark.full)]
)


@st.composite
def draw_corrupted_message(draw):
    message = draw(st.sampled_from(VALID_MESSAGES))
    start = draw(st.integers(0, len(message)))
    end = draw(st.integers(start, start + 2))
    return message[:start] + draw(st.binary(max_size=3)) + message[end:]


MESSAGES = st.sampled_from(VALID_MESSAGES) | draw_corrupted_message() | st.binary()


@pytest.fixture(scope="module")
def fuzzed_server():
    with ServiceProcess("serve", "--set=max_message_mb=1") as server:
        process = psutil.Process(server.process.pid)
        with simyard.make("snake", address=server.address) as unaffected_env:
            reference = simyard.make("snake")
            unaffected_env.reset(), reference.reset()
            initial_rss, initial_descriptor_count = process.memory_info().rss, process.num_fds()
            yield server
            wait_until(lambda: read_metric(server.metrics_url, "simyard_env_local_streams") == 1)
            wait_until(lambda: process.num_fds() <= initial_descriptor_count)
            assert process.memory_info().rss < initial_rss + 64 * MEGABYTE
            assert record_trajectory(unaffected_env, 5) == record_trajectory(reference, 5)


@parametrize_example_count
def test_each_frame_gets_one_reply_for_any_content_and_fragmentation(fuzzed_server, example_count):
    outcomes = set()

    @settings(max_examples=example_count)
    @given(messages=st.lists(MESSAGES, min_size=1, max_size=8), write_bytes=st.integers(1, 500))
    def check_replies(messages, write_bytes):
        with LocalClient(fuzzed_server.address, num_envs=NUM_ENVS) as client:
            client.open_stream()
            for message in messages:
                frame = build_frame(message)
                for start in range(0, len(frame), write_bytes):
                    client.socket.sendall(frame[start : start + write_bytes])
                reply = client.receive_reply()
                outcomes.add(reply.WhichOneof("kind"))
                end_offset = reply.batch.shared_offset + reply.batch.shared_bytes
                assert end_offset <= client.offer.shared_memory.size
            assert client.execute_command(reset={}).batch.data

    check_replies()
    assert {"batch", "refusal"} <= outcomes
    assert None not in outcomes


@parametrize_example_count
def test_truncated_or_unframed_bytes_end_only_their_stream(fuzzed_server, example_count):
    length_prefixes = st.integers(0, 2**32 - 1).map(struct.Struct("<I").pack)
    with LocalClient(fuzzed_server.address, num_envs=NUM_ENVS) as client:

        @settings(max_examples=example_count)
        @given(parts=st.lists(MESSAGES | MESSAGES.map(build_frame) | length_prefixes, max_size=4))
        def check_disconnect(parts):
            with LocalClient(fuzzed_server.address, num_envs=NUM_ENVS) as fuzzing_client:
                fuzzing_client.open_stream()
                fuzzing_client.socket.sendall(b"".join(parts))
                fuzzing_client.socket.shutdown(socket.SHUT_WR)
                for frame in iter(fuzzing_client.receive_frame, None):
                    assert not frame or pb.Reply.FromString(frame).WhichOneof("kind")
            assert client.execute_command(reset={}).batch.data

        client.open_stream()
        check_disconnect()


@pytest.mark.parametrize(
    ("size", "expected_error"), [(MEGABYTE, "UsageError"), (MEGABYTE + 1, "LimitError")]
)
def test_frame_past_max_message_mb_is_refused_and_stream_continues(
    fuzzed_server, size, expected_error
):
    with LocalClient(fuzzed_server.address, num_envs=NUM_ENVS) as client:
        client.open_stream()
        assert client.opened.max_request_bytes == MEGABYTE
        client.socket.sendall(build_frame(b"\xff" * size))
        assert client.receive_reply().refusal.error == expected_error
        assert client.execute_command(reset={}).batch.data
