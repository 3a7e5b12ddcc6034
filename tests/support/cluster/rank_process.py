"""One rank of a test: python -m tests.support.cluster.rank_process RENDEZVOUS RANK DIRECTORY"""

import sys
import threading
from dataclasses import replace
from pathlib import Path

import torch

from simyard.nn.tensor_tree import map_tensors
from simyard.store import StorePath
from simyard_learner.algorithms.base import TrainingState
from simyard_learner.algorithms.ppo import PpoSettings
from simyard_learner.config import run_config
from simyard_learner.distributed import ranks
from simyard_learner.training import data_parallel
from simyard_learner.training.runner import Runner, ServiceAddresses
from tests.support.training import SMALL_SETTINGS
from tests.unit.learner.algorithms.test_ppo import ENV_COUNT, ROLLOUT_STEPS, build_ppo_fixture

RECIPE = SMALL_SETTINGS | {
    "policy": {"width": 16, "memory": 8},
    "ppo": {"minibatch": 64},
    "threads": 1,
}
QMIX_RECIPE = SMALL_SETTINGS | {
    "env_options": {"max_steps": 6},
    "policy": {"width": 8},
    "value_decomposition": {"minibatch": 4, "episodes_per_step": 8, "target_interval": 16},
    "threads": 1,
}
RECIPES = {"ippo": RECIPE, "qmix-pymarl": QMIX_RECIPE}
MASK_CASES = ("uneven", "one rank is dead", "one agent decides")


def compute_gradient(masks):
    """Return one PPO step's gradient on this rank's shard of a rollout that all ranks share."""
    _, collect_rollout, ppo = build_ppo_fixture()
    rollout, _ = collect_rollout()
    generator = torch.Generator().manual_seed(1)
    keep_probability = torch.linspace(0.1, 1, ENV_COUNT)[:, None]  # 3x the rows in the second half
    alive, active = (
        torch.rand(rollout.reward.shape, generator=generator) < keep_probability for _ in "ab"
    )
    if masks == "one rank is dead":
        alive[:, : ENV_COUNT // 2] = False
    if masks == "one agent decides":
        active[:] = False
        active[0, -1, 0] = True
    inputs = replace(rollout.inputs, alive=rollout.inputs.alive & alive)
    reward = rollout.reward + 3 * keep_probability  # so that the halves' advantages differ too
    full_rollout = replace(
        rollout, truncations=None, inputs=inputs, active=rollout.active & active, reward=reward
    )
    ppo.settings = PpoSettings(
        minibatch=ROLLOUT_STEPS * ENV_COUNT // ranks.get_world_size(),
        window=ROLLOUT_STEPS,
        epochs=1,
    )
    shard = map_tensors(
        lambda tensor: tensor.chunk(ranks.get_world_size(), 1)[ranks.get_rank()], full_rollout
    )
    norm = ppo.update(shard, TrainingState(0, 0))["gradient_norm"]
    # After one step, Adam's first moment is a tenth of the clipped gradient.
    optimizer_state = ppo.context.optimizer.state_dict()
    moments = [
        tensor.flatten() for key, tensor in optimizer_state.items() if key.endswith("/exp_avg")
    ]
    return {"clipped": 10 * torch.cat(moments), "norm": torch.tensor(norm)}


def train_data_parallel(directory, stop_after=None, resume=False, recipe="ippo"):
    """Train data-parallel until update `stop_after`. Every rank must call this."""
    if ranks.get_rank() != ranks.MAIN_RANK:
        return data_parallel.run_worker(None)
    config = run_config.create_run_config(
        StorePath.from_location(directory),
        run_config.load_builtin_recipe(recipe),
        RECIPES[recipe],
        resume,
    )
    stop = threading.Event()
    with Runner(config, ServiceAddresses(), data_parallel.MainRankTrainer) as runner:
        runner.run(stop, lambda: runner.trainer.update == stop_after and stop.set())
    return None


def main(rendezvous, rank, directory):
    """Save this rank's gradient for each of MASK_CASES, and then run the training scenarios."""
    torch.set_num_threads(1)
    with ranks.open_process_group(f"file://{rendezvous}?rank={rank}&world_size=2"):
        for masks in MASK_CASES:
            torch.save(compute_gradient(masks), directory / f"{masks}-{rank}.pt")
        for recipe in RECIPES:
            train_data_parallel(directory / recipe / "whole", recipe=recipe)
            train_data_parallel(directory / recipe / "resumed", stop_after=1, recipe=recipe)
            train_data_parallel(directory / recipe / "resumed", resume=True, recipe=recipe)
        train_data_parallel(directory / "halted", stop_after=2)
        train_data_parallel(directory / "alone", resume=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
