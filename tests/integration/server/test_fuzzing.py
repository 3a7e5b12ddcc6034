"""Fuzz tests: each malformed message is answered or rejected, and other clients are unaffected."""

import random
from contextlib import suppress

import grpc
import numpy as np
import psutil
import pytest
from dm_env_rpc.v1 import dm_env_rpc_pb2 as dm
from dm_env_rpc.v1.tensor_utils import pack_tensor
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

import simyard
from simyard import _native
from simyard.cli.supervisor import ServiceProcess
from simyard.envs.local import build_env_spec
from simyard.envs.python.worker.snapshots import parse_records
from simyard.envs.remote.streams import PLAY_METHOD
from simyard.v1 import env_pb2 as pb
from simyard.v1 import env_pb2_grpc
from simyard.wire import batches
from simyard.wire.client import Client
from simyard.wire.status import ERROR_KEY
from tests.support.env_contract import record_trajectory
from tests.support.servers import HOSTED

parametrize_round_count = pytest.mark.parametrize(
    "round_count", [300, pytest.param(20_000, marks=pytest.mark.full)]
)
MAX_MEMORY_MB = 64
EDGE_INTEGERS = (
    0,
    1,
    2,
    3,
    5,
    -1,
    15,
    16,
    255,
    10**4,
    2**20,
    2**31 - 1,
    2**32 - 1,
    2**63 - 1,
    2**64 - 1,
)
EDGE_FLOATS = (0, 1, -1, 0.5, 1e300, np.inf, -np.inf, np.nan)
EDGE_STRINGS = (
    *(
        "",
        "snake",
        "battle/3m",
        "seed",
        "width",
        "a.b",
        "mask/x",
        "obs/x",
        "reward",
        "\0",
        "é" * 999,
    ),
    *("object", "float32", "bool", "{}", '{"width": 256, "height": 256}', '{"max_steps": 1e999}'),
    *('{"\\ud800": 1}', '{"view": "\\ud800"}', '{"width": ' + "9" * 5000 + "}", '{"a":' * 400),
)


def mutate_message(message, rng, depth=0):
    """Set one field of `message`, at any depth, to an edge-case value of the field's type."""
    present_fields = [field for field, _ in message.ListFields() if field.name != "pool_id"]
    field = rng.choice(
        present_fields
        if present_fields and rng.random() < 0.7
        else message.DESCRIPTOR.fields or [None]
    )
    if field is None or depth > 4:
        return
    field_value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        key = rng.choice([*field_value, sample_edge_value(field.message_type.fields[0], "", rng)])
        with suppress(ValueError):  # a key out of range
            mutate_message(field_value[key], rng, depth + 1)
    elif field.is_repeated and field_value and rng.random() < 0.2:
        del field_value[rng.randrange(len(field_value))]
    elif field.message_type:
        submessage = (
            field_value
            if isinstance(field_value, Message)
            else rng.choice([*field_value] or [field_value.add()])
        )
        submessage.SetInParent()
        mutate_message(submessage, rng, depth + 1)
    else:
        with suppress(ValueError):  # a number out of its type's range
            if field.is_repeated:
                field_value.insert(
                    rng.randint(0, len(field_value)), sample_edge_value(field, b"", rng)
                )
            else:
                setattr(message, field.name, sample_edge_value(field, field_value, rng))


def sample_edge_value(field, old_value, rng):
    if field.type == FieldDescriptor.TYPE_BYTES:
        cut_index = rng.randint(0, len(old_value))
        return (
            old_value[:cut_index]
            + rng.randbytes(rng.randint(0, 2))
            + old_value[cut_index + rng.choice([0, 1, 999]) :]
        )
    return rng.choice(
        {
            FieldDescriptor.CPPTYPE_STRING: EDGE_STRINGS,
            FieldDescriptor.CPPTYPE_BOOL: (False, True),
            FieldDescriptor.CPPTYPE_FLOAT: EDGE_FLOATS,
            FieldDescriptor.CPPTYPE_DOUBLE: EDGE_FLOATS,
        }.get(field.cpp_type, EDGE_INTEGERS)
    )


def generate_mutations(originals, round_count):
    rng = random.Random(0)
    for _ in range(round_count):
        original = rng.choice(originals)
        message = type(original).FromString(original.SerializeToString())
        for _ in range(rng.randint(0, 3)):
            mutate_message(message, rng)
        yield message


@pytest.fixture(scope="module")
def fuzzed_server():
    with ServiceProcess(
        "serve", f"--hosted={HOSTED}", f"--set=max_memory_mb={MAX_MEMORY_MB}"
    ) as server:
        process = psutil.Process(server.process.pid)
        unaffected_env = simyard.make("snake", address=server.address)
        initial_rss = process.memory_info().rss
        yield server
        assert record_trajectory(unaffected_env, 5) == record_trajectory(simyard.make("snake"), 5)
        assert process.memory_info().rss < initial_rss + 2 * (MAX_MEMORY_MB << 20)
        server.process.kill()


@pytest.fixture
def client(fuzzed_server):
    with Client(env_pb2_grpc.EnvServiceStub, "env server", fuzzed_server.address) as client:
        yield client


@parametrize_round_count
def test_fuzzed_open_request_succeeds_or_raises_named_error(client, round_count):
    request, refusals = pb.OpenRequest(env_id="snake", num_envs=2, options_json="{}"), []
    for mutated_request in generate_mutations([request], round_count):
        try:
            client.stub.Close(
                pb.CloseRequest(pool_id=client.stub.Open(mutated_request, timeout=30).pool_id)
            )
        except grpc.RpcError as error:
            refusals.append(dict(error.trailing_metadata()).get(ERROR_KEY, error.details()))
    assert {"OptionError"} <= set(refusals) <= {"OptionError", "LimitError"}
    assert len(refusals) < round_count


@parametrize_round_count
@pytest.mark.parametrize("env_id", ["snake", "battle/3m", "hosted/pendulum"])
def test_pool_survives_fuzzed_commands(client, env_id, round_count):
    def send_request(command):
        stream.send(command.SerializeToString())
        return pb.Reply.FromString(stream.receive())

    opened = client.stub.Open(pb.OpenRequest(env_id=env_id, num_envs=2))
    stream = client.open_stream(PLAY_METHOD)
    pool_id, agents = opened.pool_id, batches.read_spec(opened.spec).agents
    send_request(pb.Command(pool_id=pool_id, reset={}))
    snapshot = send_request(pb.Command(pool_id=pool_id, snapshot={"slots": [1]})).snapshot
    payloads = {
        "step": {"actions": np.ones(2 * agents, "<i4").tobytes()},
        "partial_step": {"actions": np.ones(2 * agents, "<i4").tobytes(), "paused": b"\0\1"},
        "restore": {"snapshot": snapshot, "slots": [1], "max_steps": 9},
        "snapshot": {"slots": [0]},
        "draw": {"slot": 1},
        "reset": {"seed": 1},
    }
    commands = [pb.Command(pool_id=pool_id, **{kind: body}) for kind, body in payloads.items()]
    outcomes = {
        send_request(command).refusal.error for command in generate_mutations(commands, round_count)
    }
    assert outcomes >= {"", "ActionError", "SnapshotError", "UsageError"}
    assert send_request(pb.Command(pool_id=pool_id, reset={})).HasField("batch")
    client.stub.Close(pb.CloseRequest(pool_id=pool_id))


@parametrize_round_count
def test_fuzzed_dm_env_rpc_request_gets_response(client, round_count):
    def send_request(request):
        stream.send(request.SerializeToString())
        return dm.EnvironmentResponse.FromString(stream.receive())

    stream = client.open_stream("/dm_env_rpc.v1.Environment/Process")
    settings = {"env_id": pack_tensor("snake"), "width": pack_tensor(5)}
    create = dm.EnvironmentRequest(create_world={"settings": settings})
    world = {"world_name": send_request(create).create_world.world_name}
    move = {"actions": {1: pack_tensor(1, np.int32)}, "requested_observations": [1]}
    seed = {"settings": {"seed": pack_tensor(1)}}
    payloads = [
        ("join_world", world),
        ("reset", seed),
        ("reset_world", world),
        *[("step", move)] * 5,
    ]
    outcomes = set()
    requests = [dm.EnvironmentRequest(**{kind: body}) for kind, body in payloads]
    for request in generate_mutations([create, *requests], round_count):
        response = send_request(request)
        outcomes.add(response.WhichOneof("payload"))
        name = response.create_world.world_name
        if name:
            send_request(dm.EnvironmentRequest(destroy_world={"world_name": name}))
    assert outcomes >= {"error", "step", "create_world"}


def test_unparsable_bytes_fail_only_their_call(client):
    for method in ("Open", "Play", "Call", "Renew", "Close"):
        stream = client.open_stream(f"/simyard.v1.EnvService/{method}")
        stream.send(b"\xff" * 9)
        with pytest.raises(simyard.ServiceError, match=r"[Pp]ars|[Dd]eserial"):
            stream.receive()


@parametrize_round_count
def test_modified_hosted_snapshot_is_rejected_or_replayed(fuzzed_server, round_count):
    rng, rejected_count = random.Random(0), 0
    with simyard.make("hosted/pendulum", address=fuzzed_server.address) as env:
        record_trajectory(env, 5)
        (record,) = parse_records(env.snapshot(), env.spec.env_id)
        for _ in range(round_count):
            name = rng.choice(record._fields)
            value = rng.choice(EDGE_INTEGERS) % 2 ** (32 if name == "trajectory_checksum" else 64)
            if name == "actions":
                value = np.float32(
                    rng.choices([0, 9, np.nan], [20, 1, 1], k=rng.randint(0, 30))
                ).tobytes()
            try:
                env.restore(record._replace(**{name: value}).pack(env.spec.env_id))
            except simyard.SnapshotError:
                rejected_count += 1
            env.step(env.sample_actions())
    assert 0 < rejected_count < round_count


@parametrize_round_count
def test_client_rejects_or_safely_decodes_fuzzed_spec(round_count):
    rejected_count = 0
    specs = [build_env_spec(env_id, {}) for env_id in ("snake", "battle/3m")]
    for message in generate_mutations(
        [batches.build_spec_message(spec, spec) for spec in specs], round_count
    ):
        try:
            spec, codec = batches.read_spec(message), batches.create_codec(message, 2)
            arrays = codec.decode(bytes(min(codec.get_max_bytes(1), 1 << 20)), 1, None)
            validator = _native.ActionValidator(list(spec.heads.items()), spec.agents, 2, 0)
            validator.store_masks(arrays[spec.mask_fields])
        except simyard.ServiceError:
            rejected_count += 1
    assert 0 < rejected_count < round_count
