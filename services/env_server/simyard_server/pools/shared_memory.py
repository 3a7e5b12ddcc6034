"""The memory through which a pool's batches reach a client on the same machine."""

import mmap
import os
import secrets
import weakref

from simyard import _native
from simyard.v1 import env_pb2

MIN_SHARED_BATCH_BYTES = 16 << 10  # a smaller batch is as fast through the socket


class SharedBatchMemory:
    """Two batch buffers in a memfd, which is freed once no process has it open or mapped.

    It is sealed after this process maps it, so a client can neither write nor resize it. Commands
    alternate between the buffers, so that a client still has the last complete batch, with which it
    verifies a recovery, if the server is killed while it writes the next one.
    """

    def __init__(self, max_batch_bytes: int) -> None:
        self._buffer_bytes = -(-max_batch_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
        size, name = 2 * self._buffer_bytes, f"simyard-{secrets.token_hex(16)}"
        self.descriptor = _native.create_memory_file(name)
        self._close_descriptor = weakref.finalize(self, os.close, self.descriptor)
        os.ftruncate(self.descriptor, size)
        view = memoryview(mmap.mmap(self.descriptor, size))
        _native.seal_memory_file(self.descriptor)
        self._buffers = view[: self._buffer_bytes], view[self._buffer_bytes :]
        self.description = env_pb2.SharedMemory(
            size=size,
            path=f"/proc/{os.getpid()}/fd/{self.descriptor}",
            link_target=f"/memfd:{name} (deleted)",
        )

    def get_buffer(self, sequence: int) -> tuple[int, memoryview]:
        """Return the offset and the buffer for the batch of the command numbered `sequence`."""
        index = sequence % 2
        return index * self._buffer_bytes, self._buffers[index]

    def close(self) -> None:
        """Close the descriptor. The mapping ends as soon as no reply references it."""
        self._close_descriptor()
        del self._buffers
