"""A proxy of an env server that injects faults into the negotiation and the local stream."""

import math
import secrets
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc

from simyard.v1 import env_pb2, env_pb2_grpc
from simyard.wire.framing import KEEPALIVE_FRAME, TICKET_ACCEPTED

TICKET_BYTES, FRAME_HEADER_BYTES = 32, 4
ACCEPT_TIMEOUT_SECONDS = 10


class EnvProxy(env_pb2_grpc.EnvServiceServicer):
    """Forwards gRPC calls, and makes the server offer its local stream despite the other port.

    Set `options_json` to replace the env's options, and `edit_offer` to a function that modifies
    each OpenLocalStreamResponse in place.
    """

    def __init__(self, channel, server_address):
        self.stub = env_pb2_grpc.EnvServiceStub(channel)
        self.server_port = int(server_address.rpartition(":")[2])
        self.options_json = ""
        self.edit_offer = lambda offer, context: None
        self.play_count = 0

    def Open(self, request, context):
        request.options_json = self.options_json
        if request.HasField("location"):
            request.location.port = self.server_port
        return self.stub.Open(request)

    def OpenLocalStream(self, request, context):
        offer = self.stub.OpenLocalStream(request)
        self.edit_offer(offer, context)
        return offer

    def Play(self, commands, context):
        self.play_count += 1
        return map(self.stub.Call, commands)

    def Close(self, request, context):
        return self.stub.Close(request)


@contextmanager
def run_env_proxy(server_address):
    """Yield an EnvProxy that listens on loopback, at its `address`."""
    server = grpc.server(ThreadPoolExecutor(2))
    with grpc.insecure_channel(server_address) as channel:
        proxy = EnvProxy(channel, server_address)
        env_pb2_grpc.add_EnvServiceServicer_to_server(proxy, server)
        proxy.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield proxy
        finally:
            server.stop(None).wait()


def relay_local_stream(offer: env_pb2.OpenLocalStreamResponse, reply_limit=math.inf):
    """Redirect `offer` to a relay, which passes on no shared memory.

    The relay surrounds each reply with keepalives and sends it in fragments. After `reply_limit`
    replies, it disconnects in the middle of the next one.
    """
    server_name, offer.socket_name = offer.socket_name, secrets.token_hex(54)[:107]
    offer.shared_memory.path = "/proc/0/fd/0"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{offer.socket_name}")
    listener.listen()
    listener.settimeout(ACCEPT_TIMEOUT_SECONDS)

    def run_relay():
        with (
            suppress(OSError, EOFError),
            listener,
            listener.accept()[0] as client,
            socket.socket(socket.AF_UNIX) as server,
        ):
            server.connect(f"\0{server_name}")
            server.sendall(_receive_bytes(client, TICKET_BYTES))
            assert _receive_bytes(server, 1) == TICKET_ACCEPTED
            client.sendall(TICKET_ACCEPTED)
            _relay_frames(client, server, reply_limit)

    threading.Thread(target=run_relay, daemon=True).start()


def _relay_frames(client, server, reply_limit):
    reply_count = 0
    while True:
        server.sendall(_receive_frame(client))
        frame = _receive_frame(server)
        client.sendall(KEEPALIVE_FRAME + frame[:2])
        client.sendall(frame[2:9])
        if reply_count == reply_limit:
            return
        client.sendall(frame[9:] + KEEPALIVE_FRAME)
        reply_count += 1


def _receive_frame(peer):
    header = KEEPALIVE_FRAME
    while header == KEEPALIVE_FRAME:
        header = _receive_bytes(peer, FRAME_HEADER_BYTES)
    return header + _receive_bytes(peer, int.from_bytes(header, "little"))


def _receive_bytes(peer, byte_count):
    data = peer.recv(byte_count, socket.MSG_WAITALL)
    if len(data) < byte_count:
        raise EOFError
    return data
