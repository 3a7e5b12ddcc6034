"""Snapshot and Restore commands split by slots, to fit a server's message limit."""

from collections.abc import Callable, Iterator

from simyard import _native
from simyard.errors import LimitError, SnapshotError
from simyard.v1 import env_pb2
from simyard.wire.reply_chunks import ReplyWithPayload

MAX_PROTOBUF_BYTES = 2047 << 20  # protobuf cannot serialize 2 GiB

type CommandExecutor = Callable[[env_pb2.Command], ReplyWithPayload]


class SnapshotSplitter:
    """Transfers one pool's snapshots in parts, halving the part size at each LimitError.

    `is_partially_restored` stays true if a restore fails between its first and last part. The
    pool then holds neither the old state nor the new one, and the caller must discard it.
    """

    def __init__(self, num_envs: int) -> None:
        self.is_partially_restored = False
        self._num_envs = num_envs
        self._slots_per_part = num_envs

    def fetch_snapshot(
        self, execute_command: CommandExecutor, command: env_pb2.Command
    ) -> ReplyWithPayload:
        """Execute a Snapshot command, and return one reply with the records of all its slots."""
        slots = list(command.snapshot.slots or range(self._num_envs))

        def fetch_part(part: slice) -> ReplyWithPayload:
            return execute_command(env_pb2.Command(snapshot=env_pb2.Snapshot(slots=slots[part])))

        parts = [
            response.reply.snapshot for response in self._transfer_parts(len(slots), fetch_part)
        ]
        return ReplyWithPayload(env_pb2.Reply(snapshot=b"".join(parts)))

    def restore_snapshot(
        self, execute_command: CommandExecutor, command: env_pb2.Command, *, is_pool_started: bool
    ) -> ReplyWithPayload:
        """Execute a Restore command, and return the batch that follows its last part."""
        restore = command.restore
        slot_count = len(restore.slots) or self._num_envs
        if slot_count <= self._slots_per_part:
            try:
                _require_serializable(restore.snapshot)
                return execute_command(command)
            except LimitError:
                if not self._halve_part_size(slot_count):
                    raise

        slots = list(restore.slots or range(self._num_envs))
        records = _native.split_snapshot(restore.snapshot)
        if len(records) != slot_count:
            raise SnapshotError(
                f"the snapshot holds {len(records)} env states,"
                f" but {slot_count} slots are to be restored"
            )
        options = {
            name: getattr(restore, name) for name in ("seed", "max_steps") if restore.HasField(name)
        }

        def restore_part(part: slice) -> ReplyWithPayload:
            snapshot = b"".join(records[part])
            _require_serializable(snapshot)
            request = env_pb2.Restore(snapshot=snapshot, slots=slots[part], **options)
            return execute_command(env_pb2.Command(restore=request))

        self.is_partially_restored = True
        if slot_count == self._num_envs and not is_pool_started:
            execute_command(
                env_pb2.Command(reset=env_pb2.Reset())
            )  # a partial restore needs episodes
        for response in self._transfer_parts(slot_count, restore_part):
            last_response = response
        self.is_partially_restored = False
        return last_response

    def _transfer_parts(
        self, slot_count: int, transfer_part: Callable[[slice], ReplyWithPayload]
    ) -> Iterator[ReplyWithPayload]:
        start = 0
        while start < slot_count:
            end = min(start + self._slots_per_part, slot_count)
            try:
                response = transfer_part(slice(start, end))
            except LimitError:
                if not self._halve_part_size(end - start):
                    raise
            else:
                yield response
                start = end

    def _halve_part_size(self, rejected_slot_count: int) -> bool:
        """Return False if the rejected part was a single slot, which cannot be split."""
        if rejected_slot_count == 1:
            return False
        self._slots_per_part = (rejected_slot_count + 1) // 2
        return True


def _require_serializable(snapshot: bytes) -> None:
    if len(snapshot) > MAX_PROTOBUF_BYTES:
        raise LimitError(
            f"a snapshot of {len(snapshot):,} bytes exceeds protobuf's {MAX_PROTOBUF_BYTES:,}"
        )
