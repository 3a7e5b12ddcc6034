"""The Unix socket and shared memory that serve a client on the server's machine."""

import mmap
import os
import select
import socket
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest

import simyard
from simyard.cli.supervisor import ServiceProcess
from simyard.envs.remote import connection, env, streams
from simyard.v1 import env_pb2 as pb
from simyard.v1 import env_pb2_grpc
from simyard.wire.address import Address
from simyard.wire.location import read_location
from tests.support.env_contract import compute_digest, record_trajectory, step_randomly
from tests.support.local_client import TIMEOUT_SECONDS, LocalClient
from tests.support.programs import read_metric, wait_until
from tests.support.servers import start_proxy

NUM_ENVS = 256
STEP = {"actions": np.ones(NUM_ENVS, "<i4").tobytes()}
BATTLE_OPTIONS = {"env_id": "battle/3m", "num_envs": 32}  # large enough for shared memory


@pytest.fixture
def client(hosted_env_server):
    with LocalClient(hosted_env_server.address, num_envs=NUM_ENVS) as client:
        yield client


def get_opened_stream_count(server):
    return read_metric(server.metrics_url, "simyard_env_local_streams_opened_total")


def assert_matches_in_process_env(address):
    with simyard.make(**BATTLE_OPTIONS, address=address) as remote_env:
        expected = record_trajectory(simyard.make(**BATTLE_OPTIONS), 30)
        assert record_trajectory(remote_env, 30) == expected


@pytest.mark.parametrize(("value", "expected_count"), [("", 1), ("auto", 1), ("grpc", 0)])
def test_transport_variable_selects_local_stream(
    hosted_env_server, monkeypatch, value, expected_count
):
    monkeypatch.setenv("SIMYARD_TRANSPORT", value)
    initial_count = get_opened_stream_count(hosted_env_server)
    assert_matches_in_process_env(hosted_env_server.address)
    assert get_opened_stream_count(hosted_env_server) - initial_count == expected_count


def test_unknown_transport_is_rejected(hosted_env_server, monkeypatch):
    monkeypatch.setenv("SIMYARD_TRANSPORT", "grcp")
    with pytest.raises(simyard.OptionError, match=r"SIMYARD_TRANSPORT 'grcp'.*'grpc'"):
        simyard.make("snake", address=hosted_env_server.address)


@pytest.mark.parametrize(
    ("difference", "is_local"),
    [
        ({}, True),
        ({"boot_id": "another machine"}, False),
        ({"network_namespace": "net:[1]"}, False),
        ({"port": 1}, False),
    ],
)
def test_only_matching_location_is_local_and_dense(hosted_env_server, difference, is_local):
    location = read_location(Address.parse(hosted_env_server.address).port)
    location.MergeFrom(pb.ClientLocation(**difference))
    with LocalClient(hosted_env_server.address, "battle/3m", 1, location=location) as client:
        encodings = {field.encoding for field in client.opened.spec.fields}
        assert (client.opened.local, pb.ENCODING_SPARSE in encodings) == (is_local, not is_local)


def test_client_without_proc_uses_grpc(hosted_env_server, monkeypatch):
    monkeypatch.setattr(Path, "readlink", lambda _: os.readlink("/no/such/link"))  # noqa: PTH115
    initial_count = get_opened_stream_count(hosted_env_server)
    assert_matches_in_process_env(hosted_env_server.address)
    assert get_opened_stream_count(hosted_env_server) == initial_count


@pytest.mark.parametrize(
    "corruption", [{"socket_name": "simyard-test-unbound"}, {"ticket": bytes(32)}]
)
def test_client_falls_back_on_grpc_if_handshake_fails(hosted_env_server, monkeypatch, corruption):
    def open_corrupted_stream(offer):
        offer.MergeFrom(pb.OpenLocalStreamResponse(**corruption))
        return streams.LocalStream(offer)

    monkeypatch.setattr(connection, "LocalStream", open_corrupted_stream)
    initial_count = get_opened_stream_count(hosted_env_server)
    assert_matches_in_process_env(hosted_env_server.address)
    assert get_opened_stream_count(hosted_env_server) == initial_count


@pytest.mark.parametrize("starts_local", [False, True])
def test_pool_recovers_exactly_on_the_other_transport(hosted_env_server, monkeypatch, starts_local):
    location = read_location(Address.parse(hosted_env_server.address).port if starts_local else 1)
    monkeypatch.setattr(env, "get_client_location", lambda _: location)
    initial_count = get_opened_stream_count(hosted_env_server)
    with simyard.make(**BATTLE_OPTIONS, address=hosted_env_server.address) as remote_env:
        digests = record_trajectory(remote_env, 5)
        session = remote_env._session
        session._request.location.port = (
            1 if starts_local else Address.parse(hosted_env_server.address).port
        )
        session._client.stub.Close(pb.CloseRequest(pool_id=session._connection._pool_id))
        digests += map(compute_digest, step_randomly(remote_env, 5))
    assert digests == record_trajectory(simyard.make(**BATTLE_OPTIONS), 10)
    assert get_opened_stream_count(hosted_env_server) - initial_count == 1


def test_proxy_is_not_bypassed(hosted_env_server):
    initial_count = get_opened_stream_count(hosted_env_server)
    with start_proxy(hosted_env_server.address) as proxy:
        assert_matches_in_process_env(proxy.address)
    assert get_opened_stream_count(hosted_env_server) == initial_count


def test_step_applies_once_when_socket_closes_before_reply(hosted_env_server):
    reference = simyard.make(**BATTLE_OPTIONS)
    with simyard.make(**BATTLE_OPTIONS, address=hosted_env_server.address) as remote_env:
        assert compute_digest(remote_env.reset()) == compute_digest(reference.reset())
        for _ in range(5):
            actions = reference.sample_actions()
            remote_env._session._connection._stream._socket.shutdown(socket.SHUT_RD)
            assert compute_digest(remote_env.step(actions)) == compute_digest(
                reference.step(actions)
            )


def test_arrays_from_shared_memory_never_change_and_fill_out_buffers(hosted_env_server):
    reference = simyard.make(**BATTLE_OPTIONS)
    out = {
        field.name: np.zeros((reference.num_envs, *field.shape), field.dtype)
        for field in reference.spec.step_fields
    }
    with simyard.make(**BATTLE_OPTIONS, address=hosted_env_server.address) as remote_env:
        steps = [remote_env.reset(), *step_randomly(remote_env, 4)]
        steps.append(remote_env.step(remote_env.sample_actions(), out=out))
    assert list(map(compute_digest, steps)) == record_trajectory(reference, 5)
    assert steps[-1].reward is out["reward"]


@pytest.mark.parametrize("plain", [False, True])
def test_shared_inline_and_grpc_batches_are_identical(hosted_env_server, plain):
    with LocalClient(hosted_env_server.address, num_envs=NUM_ENVS, plain=plain) as client:
        client.open_stream()
        for sequence, kind in enumerate([{"reset": {}}] + [{"step": STEP}] * 12, 1):
            shared = client.execute_command(sequence=sequence, use_shared_memory=True, **kind).batch
            inline = client.execute_command(sequence=sequence, **kind).batch
            unary = client.stub.Call(pb.Command(pool_id=client.pool_id, sequence=sequence, **kind))
            assert (shared.data, inline.shared_bytes, unary.batch) == (b"", 0, inline)
            assert client.read_shared_data(shared) == inline.data != b""


def test_shared_batch_is_unchanged_until_second_next_numbered_command(client):
    client.open_stream()
    batch = client.execute_command(sequence=1, reset={}, use_shared_memory=True).batch
    expected = client.read_shared_data(batch)
    client.execute_command(sequence=2, step=STEP, use_shared_memory=True)
    for _ in range(2):
        assert client.execute_command(step=STEP, use_shared_memory=True).batch.data
    assert client.execute_command(sequence=3, step={}, use_shared_memory=True).HasField("refusal")
    assert client.read_shared_data(batch) == expected


def test_small_pool_has_no_shared_memory(hosted_env_server):
    with LocalClient(hosted_env_server.address, num_envs=1) as client:
        client.open_stream()
        assert (client.offer.HasField("shared_memory"), client.descriptors) == (False, [])
        assert client.execute_command(sequence=1, reset={}, use_shared_memory=True).batch.data


def test_client_cannot_write_or_resize_shared_memory(client):
    client.open_stream()
    description = client.offer.shared_memory
    assert str(Path(description.path).readlink()) == description.link_target
    with Path(description.path).open("r+b") as reopened_file:
        for descriptor in (*client.descriptors, reopened_file.fileno()):
            assert os.fstat(descriptor).st_size == description.size
            with pytest.raises(PermissionError):
                os.pwrite(descriptor, b"x", 0)
            with pytest.raises(PermissionError):
                mmap.mmap(descriptor, description.size)
            for size in (0, 2 * description.size):
                with pytest.raises(PermissionError):
                    os.ftruncate(descriptor, size)


def test_only_ticket_holder_attaches_and_only_once(client):
    previous_ticket = client.request_offer().ticket
    offer = client.request_offer()
    for ticket in (previous_ticket, offer.ticket[:-1], b""):
        peer = client.connect_socket(offer)
        peer.sendall(ticket)
        peer.shutdown(socket.SHUT_WR)
        assert socket.recv_fds(peer, 1, 1)[:2] == (b"", [])
    client.open_stream(offer)
    assert client.execute_command(reset={}).HasField("batch")
    with pytest.raises(ConnectionRefusedError):
        client.connect_socket(offer)


def test_silent_connection_does_not_exclude_ticket_holder(client):
    offer = client.request_offer()
    silent_peer = client.connect_socket(offer)
    client.open_stream(offer)
    assert silent_peer.recv(1) == b""


def test_stream_is_bound_to_its_pool(client, hosted_env_server):
    client.open_stream()
    with LocalClient(hosted_env_server.address, num_envs=1) as other_client:
        client.execute_command(pool_id=other_client.pool_id, reset={})
        reply = other_client.stub.Call(pb.Command(pool_id=other_client.pool_id, snapshot={}))
    assert "reset" in reply.refusal.message


def test_new_stream_and_pool_close_end_the_socket(client):
    client.open_stream()
    first_socket = client.socket
    client.open_stream()
    assert first_socket.recv(1) == b""
    client.close_pool()
    assert client.receive_frame() is None
    with pytest.raises(grpc.RpcError) as raised:
        client.request_offer()
    assert raised.value.code() is grpc.StatusCode.NOT_FOUND


def test_keepalives_arrive_while_step_hangs(hosted_env_server):
    with LocalClient(hosted_env_server.address, "hosted/short_timeout", 1) as client:
        client.open_stream()
        client.execute_command(reset={})
        client.send_command(step={"actions": np.int32(4).tobytes()})  # FaultyEnv's "hang"
        assert client.receive_frame() == b""
        assert client.receive_reply().refusal.error == "EnvLostError"


def test_closed_envs_leave_no_descriptor_mapping_or_socket(hosted_env_server):
    def count_resources():
        counts = [Path("/proc/net/unix").read_text().count(socket_name)]
        for pid in (os.getpid(), hosted_env_server.process.pid):
            counts.append(Path(f"/proc/{pid}/maps").read_text().count(memory_name))
            links = map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir())
            counts.append(sum(memory_name in link for link in links))
        return counts

    with simyard.make(**BATTLE_OPTIONS, address=hosted_env_server.address) as remote_env:
        remote_env.reset()
        stream = remote_env._session._connection._stream
        socket_name = stream._socket.getpeername()[1:].decode()
        (memory_name,) = {
            mapping.path.split()[0]
            for mapping in psutil.Process().memory_maps(grouped=False)
            if int(mapping.addr.split("-")[0], 16) == np.asarray(stream._shared_memory).ctypes.data
        }
        del stream
        assert all(count_resources())
    wait_until(lambda: not any(count_resources()), TIMEOUT_SECONDS)


def test_token_is_required_and_killed_server_leaves_no_socket(monkeypatch):
    monkeypatch.setenv("SIMYARD_TOKEN", "secret")
    with ServiceProcess("serve") as server, grpc.insecure_channel(server.address) as channel:
        stub, metadata = env_pb2_grpc.EnvServiceStub(channel), [("authorization", "Bearer secret")]
        opened = stub.Open(pb.OpenRequest(env_id="snake", num_envs=NUM_ENVS), metadata=metadata)
        request = pb.OpenLocalStreamRequest(pool_id=opened.pool_id)
        with pytest.raises(grpc.RpcError) as raised:
            stub.OpenLocalStream(request)
        assert raised.value.code() is grpc.StatusCode.UNAUTHENTICATED
        offer = stub.OpenLocalStream(request, metadata=metadata)
        assert f"@{offer.socket_name}" in Path("/proc/net/unix").read_text()
        server.process.kill()
        server.process.wait()
    assert offer.socket_name not in Path("/proc/net/unix").read_text()


def test_client_that_never_reads_blocks_no_other(client, hosted_env_server):
    client.open_stream()
    for _ in range(50):  # far more data than the socket buffers
        client.send_command(reset={})
    select.select([client.socket], [], [], TIMEOUT_SECONDS)
    assert_matches_in_process_env(hosted_env_server.address)
    assert client.stub.Call(pb.Command(pool_id=client.pool_id, snapshot={})).snapshot


def test_long_native_step_does_not_block_other_streams(hosted_env_server):
    address, step_count = hosted_env_server.address, 0
    with (
        simyard.make("battle/27m_vs_30m", num_envs=500, address=address) as slow_env,
        simyard.make("snake", address=address) as fast_env,
    ):
        slow_env.reset(), fast_env.reset()
        slow_socket = slow_env._session._connection._stream._socket
        for _ in range(5):
            slow_env.send(slow_env.sample_actions())
            while not select.select([slow_socket], [], [], 0)[0]:
                step_count += len(list(step_randomly(fast_env, 1)))
            slow_env.receive()
    assert step_count > 25, "a server that held the GIL would allow about one step for each"
