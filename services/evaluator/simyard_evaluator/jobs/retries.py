"""Retries a call through an outage of the evaluator or of its database."""

from collections.abc import Callable
from contextlib import suppress

import tenacity

from simyard.errors import UnreachableError

RETRY_TIMEOUT_SECONDS = 60.0
RETRY_DELAY_SECONDS = 0.5


def call_with_retry[Result](
    call: Callable[[], Result], timeout_seconds: float = RETRY_TIMEOUT_SECONDS
) -> Result:
    """Retry the idempotent `call` on UnreachableError, for `timeout_seconds` after the first."""
    with suppress(UnreachableError):
        return call()  # outside the timeout, since it may run for long before it fails
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(UnreachableError),
        stop=tenacity.stop_after_delay(timeout_seconds),
        wait=tenacity.wait_fixed(RETRY_DELAY_SECONDS),
        reraise=True,
    )(call)
