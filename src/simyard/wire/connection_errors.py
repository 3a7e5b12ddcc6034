"""The cause of a failed connection, from the status details that gRPC reports.

gRPC gives every such failure the code UNAVAILABLE, so only its text distinguishes them. The
result is used in error messages alone.
"""

import re

AUTHORITY_VARIABLE = "SIMYARD_TLS_CA"
KEEPALIVE_FAILURE = "it stopped answering keepalive pings"

# The first match wins. A cause may refer to groups of its pattern.
_CAUSES = {
    r"certificate has expired": "its TLS certificate has expired",
    r"certificate is not yet valid": "its TLS certificate is not yet valid",
    r"CERTIFICATE_VERIFY_FAILED: ([^:]+)": (
        rf"its TLS certificate is not trusted (\1); set {AUTHORITY_VARIABLE} to the PEM file of"
        " the authority that signed it"
    ),
    r"Hostname Verification|Peer name .* is not in peer certificate": (
        "its TLS certificate is for another host name"
    ),
    r"WRONG_VERSION_NUMBER": "it does not use TLS; remove tls:// from the address",
    r"Failed to create security handshaker": (
        f"no trusted certificate could be loaded; {AUTHORITY_VARIABLE} must name a PEM file"
    ),
    r"OPENSSL_internal:(\w+)": r"the TLS handshake failed: \1",
    r"(?:errors resolving|lookup failed for|DNS resolution failed for) ([^\s:]+)": (
        r"the host name \1 cannot be resolved"
    ),
    r"connect an http1\.x server": "that is an HTTP server, such as a service's metrics port",
    r"ping timeout|keepalive (?:watchdog )?timeout": KEEPALIVE_FAILURE,
    r"Deadline Exceeded": "it did not answer before the call's deadline",
    r"timed out before receiving SETTINGS|Handshake (timed out|read failed \(Endpoint closing)": (
        "it accepted the connection, but did not answer the handshake"
    ),
}
# A TLS server closes a plaintext connection without a reply.
_CLOSED_IN_HANDSHAKE = r"failed to connect.*(Socket closed|reset by peer|Broken pipe|End of TCP)"


def describe_connection_failure(details: str, *, uses_tls: bool) -> str:
    """Return a clause that names the cause, such as "its TLS certificate has expired"."""
    for pattern, cause in _CAUSES.items():
        match = re.search(pattern, details, re.IGNORECASE)
        if match:
            return match.expand(cause)
    if re.search(_CLOSED_IN_HANDSHAKE, details):
        if uses_tls:
            return "it closed the connection during the TLS handshake"
        return "it closed the plaintext connection; if it uses TLS, start the address with tls://"
    return details.removesuffix(": OK").rpartition(": ")[2]
