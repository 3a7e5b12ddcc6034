"""A TCP proxy that delays all data: python -m benchmarks.delay ADDRESS SECONDS"""

import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def start_delay_proxy(address: str, delay_seconds: float) -> Iterator[str]:
    """Yield the address of a proxy for `address` that adds `delay_seconds` in each direction."""
    command = [sys.executable, "-m", __name__, address, str(delay_seconds)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as proxy:
        assert proxy.stdout
        yield proxy.stdout.readline().strip()


def _start_forwarding(source: socket.socket, sink: socket.socket, delay_seconds: float) -> None:
    pending_chunks: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def receive_chunks() -> None:
        with suppress(OSError):
            while data := source.recv(1 << 20):
                pending_chunks.put((time.monotonic() + delay_seconds, data))

    def send_chunks() -> None:
        with suppress(OSError):
            while True:
                send_time, data = pending_chunks.get()
                time.sleep(max(0, send_time - time.monotonic()))
                sink.sendall(data)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for target in (receive_chunks, send_chunks):
        threading.Thread(target=target, daemon=True).start()


def main(address: str, delay_seconds: float) -> None:
    """Print the proxy's address, and forward connections until standard input closes."""
    host, port = address.split(":")
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
    while True:
        client, server = listener.accept()[0], socket.create_connection((host, int(port)))
        _start_forwarding(client, server, delay_seconds)
        _start_forwarding(server, client, delay_seconds)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
