"""Runs PostgreSQL, RabbitMQ and S3: python -m tests.support.cluster.backends ADDRESS FILE

Once they accept clients, FILE has the clients' environment variables as JSON.
"""

import json
import signal
import sys
from pathlib import Path

from tests.support import temporary_servers
from tests.support.s3 import SeaweedFS


def main(address, variables_path):
    """Serve on `address` until SIGTERM."""
    temporary_servers.LOOPBACK = address  # in a network namespace that only test hosts reach
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with SeaweedFS(address) as store:
        store.start()
        with temporary_servers.start_servers() as servers:
            with (servers.database.directory / "data/pg_hba.conf").open("a") as rules:
                rules.write("host all all samenet scram-sha-256\n")
            servers.database.kill()
            servers.database.start()
            for server in (servers.database, store):
                server.wait()
            variables_path.write_text(json.dumps(servers.environment | store.environment))
            print("listening on", address, flush=True)
            signal.pause()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
