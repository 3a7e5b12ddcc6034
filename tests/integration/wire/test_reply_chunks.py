"""Batches of more than a megabyte, which are sent as several replies."""

import grpc
import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

import simyard
from simyard.errors import ServiceError
from simyard.v1 import env_pb2 as pb
from simyard.v1 import env_pb2_grpc
from simyard.wire.reply_chunks import CHUNK_BYTES, MAX_COPIED_BYTES, ReplyWithPayload, join_chunks
from tests.support.servers import start_proxy

NUM_ENVS = 300  # of moba/5v5: a batch is about 2.5 chunks


def serialize_and_join(replies):
    messages = (reply.SerializeToString() for reply in replies)
    return join_chunks(messages.__next__)


@pytest.mark.parametrize(
    ("byte_count", "chunk_count"),
    [(1, 1), (CHUNK_BYTES, 1), (CHUNK_BYTES + 1, 2), (3 * CHUNK_BYTES, 3)],
)
def test_split_and_join_round_trip(byte_count, chunk_count):
    data = np.random.default_rng(0).bytes(byte_count)
    chunks = list(
        ReplyWithPayload(pb.Reply(sequence=7, batch=pb.Batch(ended=2)), data).serialize_chunks()
    )
    reply, joined_data = join_chunks(iter(chunks).__next__)
    assert (len(chunks), reply.sequence, reply.batch.ended, bytes(joined_data)) == (
        chunk_count,
        7,
        2,
        data,
    )


@pytest.mark.parametrize("fields", [{}, {"ended": 300, "final_frames": {4: b"frame"}}])
@pytest.mark.parametrize("byte_count", [MAX_COPIED_BYTES, MAX_COPIED_BYTES + 1, CHUNK_BYTES])
def test_own_framing_agrees_with_protobuf(fields, byte_count):
    data = np.random.default_rng(0).bytes(byte_count)
    header = pb.Reply(sequence=2**40, draining=True, batch=fields)
    expected = pb.Reply(sequence=2**40, draining=True, batch=fields | {"data": data})
    (message,) = ReplyWithPayload(header, data).serialize_chunks()
    assert pb.Reply.FromString(message) == expected
    for serialized in (message, expected.SerializeToString()):
        assert join_chunks(lambda serialized=serialized: serialized).build_reply() == expected


@given(st.integers(0, 7), st.integers(0, 255), st.integers(0, 20))
def test_damaged_framing_is_parsed_as_protobuf_would(index, value, removed_bytes):
    response = ReplyWithPayload(pb.Reply(sequence=7, batch={"ended": 2}), b"\xff" * 40_000)
    damaged = bytearray(next(response.serialize_chunks()))
    damaged[index] = value
    message = bytes(damaged[: len(damaged) - removed_bytes])
    try:
        expected = pb.Reply.FromString(message)
    except DecodeError:
        with pytest.raises(DecodeError):
            join_chunks(lambda: message)
    else:
        assert join_chunks(lambda: message).build_reply() == expected


@pytest.mark.parametrize("second_chunk", [(b"", 2), (b"abc", 0), (b"a", 0), (b"ab", 1)])
def test_join_rejects_inconsistent_chunk_sizes(second_chunk):
    chunks = [
        pb.Batch(data=data, bytes_to_come=remaining_bytes)
        for data, remaining_bytes in [(b"x", 2), second_chunk]
    ]
    with pytest.raises(ServiceError, match="bytes_to_come"):
        serialize_and_join(pb.Reply(batch=chunk) for chunk in chunks)


def test_reply_is_split_only_for_stream_with_in_pieces(env_server_address):
    with grpc.insecure_channel(env_server_address) as channel:
        stub = env_pb2_grpc.EnvServiceStub(channel)
        pool_id = stub.Open(pb.OpenRequest(env_id="moba/5v5", num_envs=NUM_ENVS)).pool_id
        unsplit_command, split_command = (
            pb.Command(pool_id=pool_id, sequence=1, reset={}, in_pieces=in_pieces)
            for in_pieces in (False, True)
        )
        unsplit_reply, *chunks = stub.Play(iter([unsplit_command, split_command]))
        assert stub.Call(split_command) == unsplit_reply
        stub.Close(pb.CloseRequest(pool_id=pool_id))
    assert len(chunks) == 3
    assert b"".join(chunk.batch.data for chunk in chunks) == unsplit_reply.batch.data


def test_connection_drop_between_chunks_does_not_change_steps(env_server_address):
    local = simyard.make("moba/5v5", num_envs=NUM_ENVS)
    with (
        start_proxy(env_server_address, max_reply_bytes=4 * CHUNK_BYTES) as proxy,
        simyard.make("moba/5v5", num_envs=NUM_ENVS, address=proxy.address) as remote,
    ):
        np.testing.assert_equal(remote.reset().get_arrays(), local.reset().get_arrays())
        for _ in range(4):
            actions = local.sample_actions()
            np.testing.assert_equal(
                remote.step(actions).get_arrays(), local.step(actions).get_arrays()
            )
