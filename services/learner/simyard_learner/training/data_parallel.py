"""Data-parallel training: each rank steps a shard of the envs, and all apply the same updates.

Only the main rank reads the recipe and accesses the run store. It broadcasts commands, which the
other ranks execute. A checkpoint concatenates the env snapshots of all ranks, so any number of
ranks can resume from it.
"""

import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from simyard import _native
from simyard.checkpoints import Checkpoint, CheckpointMetadata, extract_section, flatten_sections
from simyard.config.documents import merge_tables
from simyard.errors import OptionError, TrainingError
from simyard.specs import Array
from simyard.wire.objects import read_object
from simyard_learner.algorithms.base import ALGORITHMS
from simyard_learner.config.recipe import Recipe
from simyard_learner.distributed import ranks
from simyard_learner.training.trainer import Trainer

# Checkpoint tensors that differ between ranks: the env snapshots, and those with a row per env.
SNAPSHOT_KEY = "collector/env_snapshots"
PER_ENV_PREFIXES = ("collector/hidden_states/", "collector/episode_starts")
EXPERIENCE_PREFIX = "experience/"  # Each rank loads all of these, and selects its own part.

Command = Literal["begin", "update", "checkpoint", "restore", "end"]


def check_recipe(recipe: Recipe, world_size: int) -> None:
    """Raise OptionError unless `world_size` ranks can train `recipe` as a single rank would."""
    supported_names = [name for name in ALGORITHMS if ALGORITHMS[name].SUPPORTS_DATA_PARALLEL]
    if recipe.objective not in supported_names:
        raise OptionError(
            f"objective = {recipe.objective} cannot be trained by several ranks;"
            f" only {', '.join(supported_names)} can"
        )
    for name, is_enabled in (
        ("self_play", recipe.self_play),
        ("start_states", recipe.start_states.pool_fractions),
    ):
        if is_enabled:
            raise OptionError(f"{name} cannot be used by several ranks: each would keep a pool")
    if recipe.execution.hide_latency:
        raise OptionError(
            "execution.hide_latency cannot be used by several ranks;"
            " set execution.env_groups and execution.overlap instead"
        )
    if recipe.device.startswith("cuda:"):
        raise OptionError("each rank takes a GPU of its own, so set device to auto or cuda")
    sizes = {"num_envs": recipe.num_envs, f"{recipe.objective}.minibatch": _get_minibatch(recipe)}
    for name, value in sizes.items():
        if value % world_size:
            raise OptionError(f"{name} = {value} cannot be shared equally among {world_size} ranks")


def check_gpu_counts(local_ranks: Sequence[int], gpu_counts: Sequence[int]) -> None:
    """Raise OptionError unless every rank has a GPU of its own, or no rank has any.

    Both arguments are indexed by rank: its index on its machine, and the GPUs that it sees.
    """
    if not any(gpu_counts):
        return
    for rank, (local_rank, gpu_count) in enumerate(zip(local_ranks, gpu_counts, strict=True)):
        if local_rank >= gpu_count:
            raise OptionError(
                f"there are more ranks than GPUs: rank {rank} needs GPU {local_rank} of its"
                f" machine, which has {gpu_count}; lower torchrun's --nproc-per-node, or set"
                " device=cpu"
            )


def _select_gpu() -> None:
    """Make this rank's GPU the current device. If any rank lacks one, all raise the same error."""
    local_rank, gpu_count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    reports = ranks.all_gather_tensors({"counts": torch.tensor([local_rank, gpu_count])})
    check_gpu_counts(*torch.stack([report["counts"] for report in reports]).T.tolist())
    if gpu_count:
        torch.cuda.set_device(local_rank)


class DistributedTrainer(Trainer):
    """The trainer of one rank. Its methods are collective: every rank must call them in order."""

    def __init__(
        self, recipe: Recipe, address: str | None, resources: ExitStack, **kwargs: Any
    ) -> None:
        world_size, rank = ranks.get_world_size(), ranks.get_rank()
        if recipe.device != "cpu":
            _select_gpu()
        env_count = recipe.num_envs // world_size
        self._env_slice = slice(rank * env_count, (rank + 1) * env_count)
        rank_minibatch = {"minibatch": _get_minibatch(recipe) // world_size}
        rank_values = {"num_envs": env_count, recipe.objective: rank_minibatch}
        rank_recipe = Recipe.parse(merge_tables(recipe.model_dump(), rank_values), "")
        try:
            super().__init__(
                rank_recipe,
                address and _select_env_servers(address),
                resources,
                self._env_slice.start,
                **kwargs,
            )
        except OptionError as error:
            raise OptionError(
                f"{error} (each of {world_size} ranks has an equal part of it)"
            ) from None
        self.recipe = recipe

    def run_update(self) -> tuple[dict[str, float], dict[str, Array]]:
        """Run one update, and return the metrics and episodes aggregated over all ranks."""
        # Each rank samples with its own seed, drawn from a generator that is equal on all ranks.
        seeds = torch.randint(2**62, (ranks.get_world_size(),), generator=self._generator)
        shared_rng_state = self._generator.get_state()
        self._generator.manual_seed(int(seeds[ranks.get_rank()]))
        seconds_before = self.seconds
        metrics, episodes = super().run_update()
        self._generator.set_state(shared_rng_state)
        local_duration = self.seconds - seconds_before
        local_results = {
            "metrics": {name: torch.tensor(value) for name, value in metrics.items()},
            "episodes": {name: torch.from_numpy(values) for name, values in episodes.items()},
            "clock": {"seconds": torch.tensor([local_duration], dtype=torch.float64)},
        }
        tensors_by_rank = ranks.all_gather_tensors(flatten_sections(local_results))
        # All ranks must agree on the elapsed time, because the schedules depend on it.
        durations = _concatenate_ranks(tensors_by_rank, "clock/seconds")
        duration = durations.sum() if self.recipe.clock == "cpu" else durations.max()
        self.seconds = seconds_before + duration.item()
        metrics_by_rank = [extract_section(tensors, "metrics") for tensors in tensors_by_rank]
        mean_metrics = {
            name: fmean(values[name].item() for values in metrics_by_rank if name in values)
            for name in metrics
        }
        all_episodes = {
            name: _concatenate_ranks(tensors_by_rank, f"episodes/{name}").numpy()
            for name in episodes
        }
        return mean_metrics, all_episodes

    def create_checkpoint(self) -> Checkpoint:
        """Return a checkpoint that includes the env state of all ranks.

        Raises TrainingError if a tensor that should be replicated differs between ranks.
        """
        local_checkpoint = super().create_checkpoint()
        sharded_tensors = {
            name: tensor
            for name, tensor in local_checkpoint.tensors.items()
            if name.startswith((SNAPSHOT_KEY, EXPERIENCE_PREFIX, *PER_ENV_PREFIXES))
        }
        checksums = {
            name: _compute_checksum(tensor)
            for name, tensor in local_checkpoint.tensors.items()
            if name not in sharded_tensors
        }
        tensors_by_rank = ranks.all_gather_tensors(sharded_tensors | checksums)
        for name, checksum in checksums.items():
            if any(rank_tensors.get(name) != checksum for rank_tensors in tensors_by_rank):
                raise TrainingError(f"the ranks differ in {name}, so they cannot train this recipe")
        concatenated = {name: _concatenate_ranks(tensors_by_rank, name) for name in sharded_tensors}
        return Checkpoint(local_checkpoint.metadata, {**local_checkpoint.tensors, **concatenated})

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Restore the replicated state and this rank's shard of the env state."""
        tensors = checkpoint.tensors
        snapshots = _native.split_snapshot(tensors[SNAPSHOT_KEY].numpy().tobytes())[self._env_slice]
        sharded_tensors = {SNAPSHOT_KEY: _convert_to_tensor(b"".join(snapshots))}
        sharded_tensors |= {
            name: tensors[name][self._env_slice] for name in _list_per_env_keys(checkpoint)
        }
        super().load_checkpoint(Checkpoint(checkpoint.metadata, {**tensors, **sharded_tensors}))


class MainRankTrainer(DistributedTrainer):
    """The trainer of the main rank, which broadcasts each call to the other ranks as a command."""

    def __init__(
        self, recipe: Recipe, address: str | None, resources: ExitStack, **kwargs: Any
    ) -> None:
        _broadcast_command("begin", recipe.model_dump_json(), kwargs.get("initial_weights"))
        super().__init__(recipe, address, resources, **kwargs)
        self._workers_waiting = True  # Whether the other ranks are waiting for a command.
        resources.callback(self._stop_workers)

    def run_update(self) -> tuple[dict[str, float], dict[str, Array]]:
        """Run one update on all ranks."""
        self._workers_waiting = False
        _broadcast_command("update")
        result = super().run_update()
        self._workers_waiting = True
        return result

    def create_checkpoint(self) -> Checkpoint:
        """Create a checkpoint on all ranks, and stop the workers if training is complete."""
        self._workers_waiting = False
        _broadcast_command("checkpoint")
        checkpoint = super().create_checkpoint()
        self._workers_waiting = True
        if self.progress >= 1:  # The workers need not wait for the final evaluation.
            self._stop_workers()
        return checkpoint

    def load_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Broadcast `checkpoint` and restore it on all ranks."""
        _broadcast_command("restore", checkpoint.metadata.model_dump_json(), checkpoint.tensors)
        super().load_checkpoint(checkpoint)

    def _stop_workers(self) -> None:
        if self._workers_waiting:
            self._workers_waiting = False
            _broadcast_command("end")


def run_worker(address: str | None) -> None:
    """Execute the main rank's commands until it sends "end". Every other rank runs this."""
    with ExitStack() as resources:
        _, payload, weights = _receive_command()
        trainer = DistributedTrainer(
            Recipe.parse(read_object(payload, "the recipe"), ""),
            address,
            resources,
            initial_weights=weights or None,
        )
        while True:
            match _receive_command():
                case "update", _, _:
                    trainer.run_update()
                case "checkpoint", _, _:
                    trainer.create_checkpoint()
                case "restore", metadata_json, tensors:
                    trainer.load_checkpoint(
                        Checkpoint(CheckpointMetadata.model_validate_json(metadata_json), tensors)
                    )
                case _:
                    return


def _broadcast_command(
    command: Command, payload: str = "", tensors: Mapping[str, Tensor] | None = None
) -> None:
    ranks.broadcast_tensors(
        {"command": _convert_to_tensor(f"{command} {payload}".encode()), **(tensors or {})}
    )


def _receive_command() -> tuple[str, str, dict[str, Tensor]]:
    """Wait for the main rank's next command, and return it with its payload and tensors."""
    tensors = ranks.broadcast_tensors({})
    command, _, payload = tensors.pop("command").numpy().tobytes().decode().partition(" ")
    return command, payload, tensors


def _select_env_servers(address: str) -> str:
    """Assign the comma-separated env servers to ranks round-robin, and return this rank's.

    If there are fewer servers than ranks, several ranks use the same server.
    """
    servers = address.split(",")
    return ",".join(servers[ranks.get_rank() % len(servers) :: ranks.get_world_size()])


def _get_minibatch(recipe: Recipe) -> int:
    minibatch: int = recipe.algorithm_settings.model_dump()["minibatch"]
    return minibatch


def _list_per_env_keys(checkpoint: Checkpoint) -> list[str]:
    return [name for name in checkpoint.tensors if name.startswith(PER_ENV_PREFIXES)]


def _concatenate_ranks(tensors_by_rank: list[dict[str, Tensor]], name: str) -> Tensor:
    return torch.cat([rank_tensors[name] for rank_tensors in tensors_by_rank])


def _convert_to_tensor(data: bytes) -> Tensor:
    return torch.tensor(np.frombuffer(data, np.uint8))


def _compute_checksum(tensor: Tensor) -> Tensor:
    return torch.tensor(zlib.crc32(tensor.numpy(force=True).tobytes()))
