"""Splits a large batch into several replies, and reassembles it.

gRPC copies a message several times in transit. The copies of a chunk stay in the CPU cache
and reuse allocated memory, whereas each copy of a whole batch would need new pages.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from simyard.errors import ServiceError
from simyard.v1 import env_pb2

CHUNK_BYTES = 1 << 20
MAX_COPIED_BYTES = 1 << 15  # for more data, protobuf's copies cost more than framing it in Python
MAX_LENGTH_VARINT_BYTES = 5
_LENGTH_DELIMITED = 2  # a wire type of protobuf
_BATCH_TAG = bytes([env_pb2.Reply.BATCH_FIELD_NUMBER << 3 | _LENGTH_DELIMITED])
_DATA_TAG = bytes([env_pb2.Batch.DATA_FIELD_NUMBER << 3 | _LENGTH_DELIMITED])


class ReplyWithPayload(NamedTuple):
    """A reply, with its batch's data stored outside the protobuf message."""

    reply: env_pb2.Reply
    data: bytes | memoryview = b""

    def build_reply(self) -> env_pb2.Reply:
        """Return one reply that contains all of the data."""
        if not self.data:
            return self.reply
        reply = self._build_header(0)
        reply.batch.data = bytes(self.data)
        return reply

    def serialize_chunks(self, max_bytes: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Yield serialized replies that each contain at most `max_bytes` of the data."""
        if len(self.data) <= min(max_bytes, MAX_COPIED_BYTES):
            yield self.build_reply().SerializeToString()
            return
        for start in range(0, len(self.data), max_bytes):
            data = memoryview(self.data)[start : start + max_bytes]
            yield _serialize_reply(self._build_header(len(self.data) - start - len(data)), data)

    def _build_header(self, remaining_bytes: int) -> env_pb2.Reply:
        header = env_pb2.Reply()
        header.CopyFrom(self.reply)
        batch = header.batch
        batch.bytes_to_come = remaining_bytes
        batch.shared_offset = batch.shared_bytes = 0  # set if the data was in shared memory
        if remaining_bytes:
            batch.ClearField("final_frames")  # clients read them from the last chunk
        return header


def _serialize_reply(header: env_pb2.Reply, data: memoryview) -> bytes:
    """Serialize `header` with `data` as its first field, copying `data` only once.

    Protobuf's wire format allows fields in any order. This clears the header's batch.
    """
    data_prefix = _DATA_TAG + _encode_varint(len(data))
    batch_suffix = header.batch.SerializeToString()
    header.ClearField("batch")
    batch_prefix = _BATCH_TAG + _encode_varint(len(data_prefix) + len(data) + len(batch_suffix))
    return b"".join((batch_prefix, data_prefix, data, batch_suffix, header.SerializeToString()))


def _parse_reply(message: bytes) -> ReplyWithPayload:
    """Parse a reply. If it has the field order of `_serialize_reply`, its data is not copied."""
    if len(message) > MAX_COPIED_BYTES and message.startswith(_BATCH_TAG):
        batch_size, batch_start = _decode_varint(message, len(_BATCH_TAG))
        if message.startswith(_DATA_TAG, batch_start):
            data_size, data_start = _decode_varint(message, batch_start + len(_DATA_TAG))
            data_end, batch_end = data_start + data_size, batch_start + batch_size
            if data_end <= batch_end <= len(message):  # or else protobuf reports the error
                reply = env_pb2.Reply.FromString(message[batch_end:])
                reply.batch.MergeFromString(message[data_end:batch_end])
                reply.batch.SetInParent()
                return ReplyWithPayload(reply, memoryview(message)[data_start:data_end])
    reply = env_pb2.Reply.FromString(message)
    return ReplyWithPayload(reply, reply.batch.data)


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*encoded, value))


def _decode_varint(message: bytes, offset: int) -> tuple[int, int]:
    """Return the varint at `offset` and the offset after it. One that is too long is oversized."""
    value = 0
    for index, byte in enumerate(message[offset : offset + MAX_LENGTH_VARINT_BYTES]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    return len(message), len(message)


def join_chunks(receive_reply: Callable[[], bytes]) -> ReplyWithPayload:
    """Reassemble a batch from serialized replies. The result's `reply` is the last chunk."""
    reply, data = _parse_reply(receive_reply())
    remaining_bytes = reply.batch.bytes_to_come
    if not remaining_bytes:
        return ReplyWithPayload(reply, data)
    payload = np.empty(len(data) + remaining_bytes, np.uint8).data  # NumPy requests huge pages
    payload[: len(data)] = data
    while remaining_bytes:
        reply, data = _parse_reply(receive_reply())
        start = len(payload) - remaining_bytes
        remaining_bytes -= len(data)
        if not data or reply.batch.bytes_to_come != remaining_bytes:
            raise ServiceError(
                f"a batch's chunk has {len(data)} bytes and bytes_to_come ="
                f" {reply.batch.bytes_to_come}, but {len(payload) - start} bytes were outstanding"
            )
        payload[start : start + len(data)] = data
    return ReplyWithPayload(reply, payload)
