"""Env servers that tests can kill, freeze and replace."""

import math
import select
import signal
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from itertools import count

from simyard.cli.supervisor import ServiceProcess
from tests.support.programs import DATA_DIRECTORY, find_free_address

HOSTED = DATA_DIRECTORY / "hosted" / "envs.toml"


class RestartableServer:
    """A server that can be killed, and another started at its address."""

    def __init__(self, stack):
        self.stack, self.address = stack, find_free_address()
        self.start()

    def start(self, *options):
        """Start a server with the command-line `options`."""
        process = ServiceProcess("serve", f"--hosted={HOSTED}", *options, listen=self.address)
        self.server = self.stack.enter_context(process)
        self.stack.callback(process.process.kill)  # it need not drain the envs that a test left
        assert self.server.address == self.address

    def kill(self):
        """Kill the server, and wait for it to exit."""
        self.server.process.kill()
        self.server.process.wait()

    def suspend(self):
        """Return a context in which the server is stopped by SIGSTOP."""
        return freeze_process(self.server.process)


@contextmanager
def freeze_process(process):
    """Stop `process` by SIGSTOP for the duration of the context."""
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, backends, max_reply_bytes):
        super().__init__(("127.0.0.1", 0), _ConnectionForwarder)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.backends, self.max_reply_bytes = backends, max_reply_bytes
        self.connection_indices = count()
        self.disconnect_count = self.redirect_count = 0

    def redirect_clients(self, address):
        """Send new connections to `address`, and close the open ones at their next transfer."""
        self.backends = (address,)
        self.redirect_count += 1


class _ConnectionForwarder(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client = self.server, self.request
        backends, redirect_count = proxy.backends, proxy.redirect_count
        if not backends:
            return
        host, port = backends[next(proxy.connection_indices) % len(backends)].split(":")
        with suppress(OSError), socket.create_connection((host, int(port))) as backend:
            for peer in (backend, client):
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            remaining_bytes = proxy.max_reply_bytes
            while remaining_bytes > 0:
                for source in select.select([client, backend], [], [])[0]:
                    data = source.recv(min(max(remaining_bytes, 1), 1 << 20))
                    if not (data and proxy.backends) or proxy.redirect_count != redirect_count:
                        return
                    (backend if source is client else client).sendall(data)
                    remaining_bytes -= len(data) if source is backend else 0
            proxy.disconnect_count += 1


@contextmanager
def start_proxy(*backends, max_reply_bytes=math.inf):
    """Yield a round-robin TCP proxy. While its `backends` is empty, it forwards nothing.

    It closes each connection after `max_reply_bytes` from the backend. Clients always use gRPC
    through it, because its port is not the server's.
    """
    with _Proxy(backends, max_reply_bytes) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
