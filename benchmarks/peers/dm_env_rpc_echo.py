"""dm_env_rpc's protocol and client, with a server in another process whose env costs nothing."""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import numpy as np
from dm_env_rpc.v1 import dm_env_rpc_pb2 as messages
from dm_env_rpc.v1 import dm_env_rpc_pb2_grpc as services
from dm_env_rpc.v1 import message_utils
from dm_env_rpc.v1.connection import StreamReaderWriter
from dm_env_rpc.v1.tensor_utils import pack_tensor, unpack_tensor

from benchmarks.workload_process import WorkloadGenerator

UID = 1  # of the one action, and of the one observation
# The channel options of simyard's client that affect speed.
OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.http2.max_frame_size", 1 << 23),
]


class ConstantEnvServicer(services.EnvironmentServicer):
    """Replies to every step with the same observation."""

    def __init__(self, num_envs: int, value_count: int, dtype: str) -> None:
        self._obs = np.ones((num_envs, value_count), dtype)

    def Process(
        self, requests: Iterator[messages.EnvironmentRequest], context: object
    ) -> Iterator[messages.EnvironmentResponse]:
        """Unpack each request's action, and yield a newly packed observation."""
        for request in requests:
            unpack_tensor(request.step.actions[UID])
            reply = messages.EnvironmentResponse()
            reply.step.observations[UID].CopyFrom(pack_tensor(self._obs))
            yield reply


def run_steps(
    num_envs: int, value_count: int, dtype: str, agents: int = 1, batches: int = 1
) -> WorkloadGenerator:
    """Step with the write and the read of `Connection.send` separated, to pipeline `batches`."""
    command = [sys.executable, "-m", __name__, str(num_envs), str(value_count), dtype]
    actions = np.ones(num_envs * agents, np.int32)

    def send_step(stream: StreamReaderWriter) -> None:
        request = messages.StepRequest(actions={UID: pack_tensor(actions)})
        stream.write(message_utils.pack_environment_request(request)[0])

    def step() -> None:
        for stream in streams:
            reply = message_utils.unpack_environment_response(stream.read(), "step")
            unpack_tensor(reply.observations[UID])
            send_step(stream)

    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = stack.enter_context(subprocess.Popen(command, **pipes))
        address = f"127.0.0.1:{int(server.stdout.readline())}"
        channels = [
            stack.enter_context(grpc.insecure_channel(address, OPTIONS)) for _ in range(batches)
        ]
        streams = [StreamReaderWriter(services.EnvironmentStub(channel)) for channel in channels]
        for stream in streams:
            send_step(stream)
        yield step, num_envs * batches


if __name__ == "__main__":
    grpc_server = grpc.server(ThreadPoolExecutor(2))
    services.add_EnvironmentServicer_to_server(
        ConstantEnvServicer(*map(int, sys.argv[1:3]), sys.argv[3]), grpc_server
    )
    port = grpc_server.add_insecure_port("127.0.0.1:0")
    grpc_server.start()
    print(port, flush=True)
    sys.stdin.read()
    grpc_server.stop(0)
