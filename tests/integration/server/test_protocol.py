"""Tests the env server through the protos alone, as a client in another language would."""

import json

import grpc
import numpy as np
import pytest

import simyard
from simyard.v1 import env_pb2 as pb
from simyard.v1 import env_pb2_grpc

MOVE_RIGHT = pb.Step(actions=np.ones(3, "<i4").tobytes())


@pytest.fixture(scope="module")
def channel(env_server_address):
    with grpc.insecure_channel(env_server_address) as channel:
        yield channel


@pytest.fixture(scope="module")
def stub(channel):
    return env_pb2_grpc.EnvServiceStub(channel)


def open_pool(stub, **request):
    opened = stub.Open(pb.OpenRequest(env_id="snake", num_envs=3, **request))

    def send_command(**command):
        return stub.Call(pb.Command(pool_id=opened.pool_id, **command))

    return opened, send_command


def decode_batch(spec, batch):
    """Decode `batch` as docs/reference/protocol.md specifies."""
    arrays, data = [], batch.data
    for field in spec.fields:
        is_per_episode = field.name.startswith(("final_", "episodes/"))
        shape = (batch.ended if is_per_episode else 3, *field.shape)
        count = int(np.prod(shape))
        if field.encoding == pb.ENCODING_BITS:
            size = (count + 7) // 8
            values = np.unpackbits(np.frombuffer(data[:size], "u1"), count=count, bitorder="little")
        elif field.encoding == pb.ENCODING_PLANES:
            planes = shape[2]
            size = (count // planes + 1) // 2
            packed = np.frombuffer(data[:size], "u1")
            cells = np.stack([packed & 15, packed >> 4], axis=1).reshape(*shape[:2], 1, *shape[3:])
            values = cells == np.arange(1, planes + 1)[:, None, None]
        else:
            size = count * np.dtype(field.dtype).itemsize
            values = np.frombuffer(data[:size], field.dtype)
        arrays.append(values.astype(field.dtype).reshape(shape))
        data = data[size:]
    assert not data
    return arrays


@pytest.mark.parametrize("plain", [False, True])
def test_unary_calls_match_local_env_arrays(stub, plain):
    opened, send_command = open_pool(stub, seed=5, plain=plain, final_step=True)
    env = simyard.make("snake", num_envs=3, seed=5)
    assert (opened.spec.fields[0].encoding == pb.ENCODING_PLAIN) == plain
    assert json.loads(opened.spec.options_json) == env.spec.options
    np.testing.assert_equal(
        decode_batch(opened.spec, send_command(reset=pb.Reset()).batch), env.reset().get_arrays()
    )
    for _ in range(12):  # enough steps for the snake to hit a wall
        expected = env.step(np.ones((3, 1), int)).get_arrays()
        np.testing.assert_equal(
            decode_batch(opened.spec, send_command(step=MOVE_RIGHT).batch), expected
        )


def test_repeated_command_is_applied_once(stub):
    _, send_command = open_pool(stub)
    send_command(sequence=1, reset=pb.Reset())
    first_reply = send_command(sequence=2, step=MOVE_RIGHT)
    initial_snapshot = send_command(snapshot=pb.Snapshot()).snapshot
    assert send_command(sequence=2, step=MOVE_RIGHT) == first_reply
    assert (
        send_command(sequence=1, reset=pb.Reset()).refusal.message
        == "the command's sequence is 1; expected 3"
    )
    assert send_command(sequence=4, step=MOVE_RIGHT).refusal.error == "UsageError"
    assert send_command(snapshot=pb.Snapshot()).snapshot == initial_snapshot
    assert send_command(sequence=3, step=MOVE_RIGHT).batch != first_reply.batch


def test_rejected_command_keeps_stream_open_and_sequence_number_unused(stub):
    opened, _ = open_pool(stub)
    steps = [
        pb.Step(actions=np.array(actions, "<i4").tobytes())
        for actions in ([1, 1, 9], [1, 1], [1, 1, 1])
    ]
    commands = [pb.Command(pool_id=opened.pool_id, sequence=1, reset=pb.Reset())]
    commands += [pb.Command(pool_id=opened.pool_id, sequence=2, step=step) for step in steps]
    _, out_of_range, too_few, valid = stub.Play(iter(commands))
    assert out_of_range.refusal.message.startswith("slot 2, agent 0: action 9 is out of range")
    assert too_few.refusal.message.endswith("[1, 3, 1]: 12 bytes, not 8")
    assert valid.HasField("batch")


def test_pool_requires_its_id_and_is_unavailable_after_close(stub):
    opened, send_command = open_pool(stub)
    assert stub.Call(pb.Command(pool_id="guess", reset=pb.Reset())).refusal.error == "NotFoundError"
    stub.Close(pb.CloseRequest(pool_id=opened.pool_id))
    assert send_command(reset=pb.Reset()).refusal.error == "NotFoundError"


@pytest.mark.parametrize("options", ["{", "[]", '{"width": NaN}', "[" * 100_000, '{"": 1}'])
def test_invalid_options_json_is_rejected(stub, options):
    with pytest.raises(grpc.RpcError) as exc_info:
        open_pool(stub, options_json=options)
    assert exc_info.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_list_envs_returns_all_env_ids(stub):
    assert stub.ListEnvs(pb.ListEnvsRequest()).env_ids == simyard.env_ids()
