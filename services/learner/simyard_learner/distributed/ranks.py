"""Collective operations for data-parallel training, over torch.distributed.

Each rank has an equal shard of the envs and of every minibatch, and gradients are averaged over the
ranks. Any statistic of a whole minibatch, such as a count, must go through `all_reduce_mean`.
Without a process group, there is one rank.
"""

import importlib
import os
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import safetensors.torch
import torch
import torch.distributed as distributed
from torch import Tensor
from torch.distributed import PrefixStore, Store, rendezvous  # type: ignore[attr-defined]

from simyard.errors import ServiceError

MAIN_RANK = 0
POLL_INTERVAL_SECONDS = 0.02


def get_world_size() -> int:
    """Return the number of ranks, which is 1 without a process group."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def get_rank() -> int:
    """Return this process's rank, which is MAIN_RANK without a process group."""
    return distributed.get_rank() if distributed.is_initialized() else MAIN_RANK


@contextmanager
def open_process_group(rendezvous_url: str = "env://") -> Iterator[None]:
    """Join the process group, and destroy it on exit. The default reads torchrun's variables."""
    # torch's compiler imports this module. If a group exists by then, the module's default
    # arguments keep that group's threads alive, and one that frees a tensor during interpreter
    # shutdown aborts the process.
    importlib.import_module("torch.distributed.nn")
    store, rank, world_size = next(rendezvous(rendezvous_url))
    store = PrefixStore(_negotiate_attempt_id(store, rank, world_size), store)
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    with _use_batch_scheduling():
        distributed.init_process_group(backend, store=store, rank=rank, world_size=world_size)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def all_reduce_mean(tensor: Tensor) -> Tensor:
    """Average `tensor` over the ranks, in place, and return it."""
    world_size = get_world_size()
    if world_size > 1:
        with _convert_collective_errors():
            distributed.all_reduce(tensor)
        tensor /= world_size
    return tensor


def broadcast_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the main rank's `tensors` on every rank. They are sent as safetensors, not pickled."""
    data = _serialize_tensors(tensors)
    length = torch.tensor(len(data))
    with _convert_collective_errors():
        distributed.broadcast(length, MAIN_RANK)
        distributed.broadcast(data.resize_(int(length)), MAIN_RANK)
    return _deserialize_tensors(data)


def all_gather_tensors(tensors: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    """Return every rank's `tensors` on every rank, in rank order."""
    data = _serialize_tensors(tensors)
    lengths = [torch.tensor(0) for _ in range(get_world_size())]
    with _convert_collective_errors():
        distributed.all_gather(lengths, torch.tensor(len(data)))
        padded_data = torch.cat([data, data.new_zeros(max(map(int, lengths)) - len(data))])
        buffers = [torch.empty_like(padded_data) for _ in lengths]
        distributed.all_gather(buffers, padded_data)
    return [
        _deserialize_tensors(buffer[:length])
        for buffer, length in zip(buffers, lengths, strict=True)
    ]


def _negotiate_attempt_id(store: Store, rank: int, world_size: int) -> str:
    """Return a new key prefix that all running ranks agree on.

    torchrun's store survives a restart and keeps the addresses of exited ranks, and its machines
    count restarts differently. So a rank accepts an id only after the main rank has acknowledged
    that rank's random token under it.
    """
    token = secrets.token_hex(8)
    if rank == MAIN_RANK:
        store.set("attempt", token)
        for other_rank in range(1, world_size):
            other_token = store.get(f"{token}/{other_rank}").decode()
            store.set(f"{token}/{other_token}", "welcome")
        return token
    while True:
        attempt_id = store.get("attempt").decode()
        store.set(f"{attempt_id}/{rank}", token)
        time.sleep(POLL_INTERVAL_SECONDS)
        if store.check([f"{attempt_id}/{token}"]):
            return attempt_id


@contextmanager
def _use_batch_scheduling() -> Iterator[None]:
    """Give threads started in this context SCHED_BATCH, so that they do not preempt on wakeup.

    gloo's poller spins until it acquires a lock. If it has preempted the lock's holder, it spins
    for a whole time slice, which is ten times the duration of a collective operation.
    """
    with ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with suppress(OSError):  # some sandboxes support no other scheduling policy
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def _serialize_tensors(tensors: Mapping[str, Tensor]) -> Tensor:
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    data = safetensors.torch.save(cpu_tensors)
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).clone()


def _deserialize_tensors(data: Tensor) -> dict[str, Tensor]:
    return safetensors.torch.load(data.numpy().tobytes())


@contextmanager
def _convert_collective_errors() -> Iterator[None]:
    """Convert a failed collective operation's RuntimeError to ServiceError."""
    try:
        yield
    except RuntimeError as error:
        # Keep the first sentence after gloo's "[file:line] " prefix.
        cause = str(error).rpartition("] ")[2].partition(". ")[0]
        raise ServiceError(f"rank {get_rank()} has lost another rank: {cause}") from None
