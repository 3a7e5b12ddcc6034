"""Checks that every env steps, in process and on a server, in an install with no extras."""

import importlib.util

import simyard
from simyard.cli.supervisor import ServiceProcess

assert not any(map(importlib.util.find_spec, ("torch", "celery", "gymnasium")))
with ServiceProcess("serve") as server:
    for env_id in simyard.env_ids():
        for address in (None, server.address):
            with simyard.make(env_id, address=address) as env:
                env.reset()
                env.step(env.sample_actions())
