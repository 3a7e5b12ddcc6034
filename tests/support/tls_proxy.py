"""A loopback proxy that terminates TLS in front of a plaintext test server."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress

from tests.support.programs import require_program
from tests.support.temporary_servers import PostgreSQL

BUFFER_BYTES = 1 << 16  # larger than a TLS record, so no decrypted data waits unseen by select


class TlsProxy(socketserver.ThreadingTCPServer):
    """Serves a self-signed `certificate` for `certified_name`, a subjectAltName entry.

    `url` is the upstream server's with this port, and `received_bytes` counts decrypted input.
    """

    daemon_threads = True

    def __init__(self, directory, upstream, certified_name, requires_client_certificate=False):
        super().__init__(("127.0.0.1", 0), None)
        port = self.server_address[1]
        self.url = upstream.url.replace(f":{upstream.port}", f":{port}")
        self.certificate, self.key = directory / f"{port}.crt", directory / f"{port}.key"
        self.received_bytes, self._upstream = 0, upstream
        arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        command = [require_program("openssl"), *arguments.split(), "-addext"]
        command += [f"subjectAltName={certified_name}", "-out", self.certificate]
        subprocess.run([*command, "-keyout", self.key], check=True, capture_output=True)
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(self.certificate, self.key)
        if requires_client_certificate:
            self._context.load_verify_locations(self.certificate)
            self._context.verify_mode = ssl.CERT_REQUIRED
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        """Complete the handshake, and relay data until either side closes."""
        with suppress(OSError):
            if isinstance(self._upstream, PostgreSQL):
                request.recv(8)  # the SSLRequest
                request.sendall(b"S")
            with (
                self._context.wrap_socket(request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", self._upstream.port)) as server,
            ):
                self._relay_data(client, server)

    def _relay_data(self, client, server):
        while True:
            for source in select.select([client, server], [], [])[0]:
                data = source.recv(BUFFER_BYTES)
                if not data:
                    return
                if source is client:
                    self.received_bytes += len(data)
                (server if source is client else client).sendall(data)
