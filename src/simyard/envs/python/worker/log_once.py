"""Warnings that every env or pool of a process would otherwise repeat."""

import functools
import logging

log = logging.getLogger("simyard.envs.python")


@functools.lru_cache(maxsize=256)
def log_warning_once(message: str) -> None:
    """Log `message`, unless this process has logged it recently."""
    log.warning("%s", message)
