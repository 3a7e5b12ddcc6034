"""Opens PostgreSQL connections on which TLS always verifies the certificate and the host name.

libpq verifies the host name only with sslmode=verify-full, which has no plaintext fallback.
"""

import os
import socket
import ssl
import struct
from pathlib import Path
from typing import Any

import psycopg

from simyard.wire.address import Address

DEFAULT_PORT = 5432
SSL_REQUEST = struct.pack("!II", 8, 80877103)  # the message's length, and the protocol's code
OPTIONAL_TLS_MODES = ("allow", "prefer")
REQUIRED_TLS_MODES = ("require", "verify-ca", "verify-full")


def connect_verified(parameters: dict[str, Any]) -> psycopg.Connection:
    """Connect with libpq `parameters`, using verify-full in every sslmode that uses TLS.

    The default sslmode is verify-full with a root certificate, disable on loopback, and otherwise
    prefer. `allow` and `prefer` use plaintext only if the server declines TLS.
    """
    host = parameters.get("host") or os.environ.get("PGHOST", "")
    root_certificate = parameters.get("sslrootcert") or os.environ.get("PGSSLROOTCERT")
    default_mode = "disable" if Address(host, 0).is_loopback else "prefer"
    mode = parameters.get("sslmode") or os.environ.get("PGSSLMODE")
    mode = mode or ("verify-full" if root_certificate else default_mode)
    if mode not in OPTIONAL_TLS_MODES + REQUIRED_TLS_MODES:
        return _connect(parameters, sslmode=mode)  # disable, or a value that libpq rejects
    root_certificate = root_certificate or _find_root_certificate()
    try:
        return _connect(parameters, sslmode="verify-full", sslrootcert=root_certificate)
    except psycopg.OperationalError:
        port = parameters.get("port") or os.environ.get("PGPORT", DEFAULT_PORT)
        timeout = float(parameters["connect_timeout"])
        if mode in REQUIRED_TLS_MODES or not _declines_tls(host, port, timeout):
            raise
    return _connect(parameters, sslmode="disable")


def _connect(parameters: dict[str, Any], **overrides: Any) -> psycopg.Connection:
    return psycopg.connect(**parameters | overrides)


def _find_root_certificate() -> str:
    """Return libpq's per-user file, or Python's bundle: psycopg's own OpenSSL may not find that."""
    user_file = Path(os.path.expanduser("~/.postgresql/root.crt"))  # noqa: PTH111 (HOME may be unset)
    if os.access(user_file, os.R_OK):
        return str(user_file)
    return ssl.get_default_verify_paths().cafile or "system"


def _declines_tls(host: str, port: Any, timeout: float) -> bool:
    """Return whether the server answers an SSLRequest with N. No credentials are sent."""
    try:
        with socket.create_connection((host, port), timeout) as connection:
            connection.sendall(SSL_REQUEST)
            return connection.recv(1) == b"N"
    except (OSError, UnicodeError):
        return False
