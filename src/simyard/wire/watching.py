"""The server side of a watch RPC, which polls a status and streams its changes."""

import asyncio
from collections.abc import AsyncIterator, Callable

from simyard.errors import SimyardError
from simyard.wire.status import Context, abort


async def stream_changes[Status](
    get_status: Callable[[], Status],
    is_final: Callable[[Status], bool],
    interval_seconds: float,
    context: Context,
) -> AsyncIterator[Status]:
    """Yield the current status and then each different one, up to the first that `is_final`.

    `get_status` may block, since it runs in a thread. A SimyardError from it aborts the call.
    """
    previous_status = None
    while True:
        try:
            status = await asyncio.to_thread(get_status)
        except SimyardError as error:
            await abort(context, error)
            return
        if status != previous_status:
            yield status
        if is_final(status):
            return
        previous_status = status
        await asyncio.sleep(interval_seconds)
