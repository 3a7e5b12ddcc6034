"""A no-op grpcio stream, whose rate is an upper bound for an env server over plain gRPC.

It uses the env server's event loop and the client's Stream class, and replies with constant bytes.
"""

import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator

import grpc
import uvloop

from benchmarks.workload_process import WorkloadGenerator
from simyard import _native
from simyard.wire.client import Client
from simyard.wire.status import Context


def run_round_trips(num_envs: int, reply_bytes: int) -> WorkloadGenerator:
    """Send the actions of `num_envs` single-agent envs, and receive `reply_bytes` bytes."""
    command = [sys.executable, "-m", __name__, str(reply_bytes)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout
        with Client(id, "idle server", f"127.0.0.1:{int(server.stdout.readline())}") as client:
            stream, request = client.open_stream("/Idle/Play"), bytes(4 * num_envs)
            yield lambda: (stream.send(request), stream.receive()), num_envs


async def serve_replies(reply: bytes) -> None:
    """Print a port, and send `reply` for each request until standard input closes."""

    async def handle_stream(requests: AsyncIterator[bytes], context: Context) -> None:
        async for _ in requests:
            await context.write(reply)

    methods = {"Play": grpc.stream_stream_rpc_method_handler(handle_stream)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Idle", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(port, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    await server.stop(0)


if __name__ == "__main__":
    _native.keep_freed_memory()
    uvloop.run(serve_replies(bytes(int(sys.argv[1]))))
