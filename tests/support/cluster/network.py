"""Test hosts in separate network namespaces, connected only to each other."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.programs import require_program, wait_until


class Host:
    """A network namespace with a working directory. `stack` cleans up both it and its processes."""

    def __init__(self, stack, directory, name, environment=()):
        if os.geteuid():
            (pytest.fail if os.environ.get("CI") else pytest.skip)("namespaces need root")
        self.name, self.directory = f"simyard-{secrets.token_hex(3)}-{name}", directory / name
        self.environment, self._stack, self._process_count = dict(environment), stack, 0
        self.directory.mkdir()
        subprocess.run([require_program("ip"), "netns", "add", self.name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", self.name], check=True)
        self.run("ip", "link", "set", "lo", "up")

    def start(self, *command, **options):
        """Start `command` on this host. The process's `read_output()` returns its output so far."""
        self._process_count += 1
        log = self.directory.with_name(f"{self.directory.name}-{self._process_count}.log")
        inherited = {
            name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
        }
        with log.open("wb") as file:
            process = subprocess.Popen(
                ["ip", "netns", "exec", self.name, *map(str, command)],
                **{"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options,
                cwd=self.directory,
                env=inherited | self.environment,
            )
        process.read_output = log.read_text
        self._stack.callback(kill_process_tree, process)
        return process

    def serve(self, *command, ready="listening on"):
        """Start a server. The process's `wait_until_ready()` waits for `ready` in its output."""
        process = self.start(*command)
        process.wait_until_ready = lambda: wait_for_output(process, ready)
        return process

    def run(self, *command, status=0):
        """Run `command`, assert that it exits with `status`, and return its output."""
        process = self.start(*command)
        assert process.wait() == status, process.read_output()
        return process.read_output()


class Network:
    """A bridge in its own namespace, with no link to the machine's network."""

    def __init__(self, directory, environment):
        self._stack, self._directory, self._environment = ExitStack(), directory, environment

    def __enter__(self):
        self._switch = Host(self._stack, self._directory, "switch")
        self._run_ip("link", "add", "lan", "up", "type", "bridge")
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_host(self, name, address):
        """Create a host with the IP `address`, and attach it to the bridge."""
        host = Host(self._stack, self._directory, name, self._environment)
        host.address, host.port = address, name
        peer = "peer", "name", "eth0", "netns", host.name
        self._run_ip("link", "add", "name", name, "up", "master", "lan", "type", "veth", *peer)
        host.run("ip", "address", "add", f"{address}/24", "dev", "eth0")
        host.run("ip", "link", "set", "eth0", "up")
        return host

    def add_delay(self, host, milliseconds):
        """Delay the host's packets in each direction. VDE's wirefilter needs no kernel qdisc."""
        host_tap, lan_tap, host_bridge = (f"{host.port}-{suffix}" for suffix in "abc")
        self._run_ip("link", "add", host_bridge, "up", "type", "bridge")
        self._run_ip("link", "set", host.port, "master", host_bridge)
        for tap, bridge in ((host_tap, host_bridge), (lan_tap, "lan")):
            self._run_ip("tuntap", "add", tap, "mode", "tap")
            self._run_ip("link", "set", tap, "up", "master", bridge)
        hub, open_stdin = self._switch.directory / host_bridge, {"stdin": subprocess.PIPE}
        self._switch.start(
            require_program("vde_switch"), "--hub", "--tap", host_tap, "--sock", hub, **open_stdin
        )
        wait_until((hub / "ctl").exists)
        wire = f"{host_bridge}:tap://{lan_tap}"
        self._switch.start(
            require_program("wirefilter"), "-v", wire, "-d", milliseconds, **open_stdin
        )

    def set_packet_loss(self, host, percent):
        """Drop `percent` of the host's incoming and outgoing packets. 100 partitions it."""
        drop = f"numgen random mod 100 < {percent} " * (percent < 100) + "counter drop"
        rules = ["flush ruleset", "add table ip faults"]
        for hook, direction in (("prerouting", "iif"), ("postrouting", "oif")):
            rules.append(f"add chain ip faults {hook} {{ type filter hook {hook} priority 0; }}")
            rules.append(f"add rule ip faults {hook} {direction} eth0 {drop}")
        host.run(require_program("nft"), "; ".join(rules))

    def count_dropped_packets(self, host):
        """Return the number of packets dropped since the last `set_packet_loss`."""
        entries = json.loads(host.run("nft", "--json", "list", "ruleset"))["nftables"]
        terms = [term for entry in entries for term in entry.get("rule", {}).get("expr", ())]
        return sum(term["counter"]["packets"] for term in terms if "counter" in term)

    def _run_ip(self, *arguments):
        self._switch.run("ip", *arguments)


def wait_for_output(process, text, timeout_seconds=180):
    """Wait until the process's output contains `text`. Fail if it exits first."""

    def has_output():
        has_exited = process.poll() is not None
        assert text in process.read_output() or not has_exited, process.read_output()
        return text in process.read_output()

    wait_until(has_output, timeout_seconds)


def kill_process_tree(process):
    """Kill `process` and all its descendants."""
    if process.poll() is None:
        descendants = psutil.Process(process.pid).children(recursive=True)
        with process:
            process.kill()
        for child in descendants:
            with suppress(psutil.NoSuchProcess):
                child.kill()
