"""The launcher of the temporary test servers."""

import subprocess
import sys

# A full fork runs the atfork handlers of libraries. Those of gRPC start threads in the child, which
# abort it about once in 300 forks. This handler always aborts, so that one fork is detected.
LAUNCH_SCRIPT = """
import ctypes
from tests.support.temporary_servers import PostgreSQL
libc = ctypes.CDLL(None)
libc.__register_atfork(libc.abort, None, None, None)
with PostgreSQL() as server:
    server._spawn("id", "--user")
    server._processes[-1].wait()
    print((server.directory / "log").read_text(), server.directory.stat().st_uid)
"""


def test_server_starts_as_non_root_directory_owner_without_fork_handlers():
    process_uid, directory_uid = map(
        int, subprocess.check_output([sys.executable, "-c", LAUNCH_SCRIPT]).split()
    )
    assert process_uid == directory_uid != 0
