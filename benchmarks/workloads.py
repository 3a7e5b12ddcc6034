"""simyard's workloads for the comparisons, which use only its public interfaces."""

from contextlib import ExitStack
from typing import Any

import simyard
from benchmarks.workload_process import WorkloadGenerator
from simyard.cli.supervisor import ServiceProcess


def run_random_actions(
    env_id: str, num_envs: int, remote: bool = False, **options: Any
) -> WorkloadGenerator:
    """Step a batch with random actions, in process or, if `remote`, on an env server."""
    with ExitStack() as stack:
        address = stack.enter_context(ServiceProcess("serve")).address if remote else None
        env = stack.enter_context(
            simyard.make(env_id, num_envs=num_envs, address=address, **options)
        )
        env.reset()
        yield lambda: env.step(env.sample_actions()), num_envs


def run_pipelined(env_id: str, num_envs: int, batches: int, **options: Any) -> WorkloadGenerator:
    """Step `batches` remote batches round-robin, so that client and server work overlap."""

    def step() -> None:
        for env in envs:
            env.receive()
            env.send(env.sample_actions())

    with ExitStack() as stack:
        address = stack.enter_context(ServiceProcess("serve")).address
        envs = [
            stack.enter_context(
                simyard.make(
                    env_id, num_envs=num_envs, first_slot=first_slot, address=address, **options
                )
            )
            for first_slot in range(0, batches * num_envs, num_envs)
        ]
        for env in envs:
            env.reset()
            env.send(env.sample_actions())
        yield step, batches * num_envs


def run_training(
    recipe: dict[str, Any], remote: bool = False, warm_up_update_count: int = 2
) -> WorkloadGenerator:
    """Run training updates, each of which collects a rollout and optimizes on it."""
    from simyard_learner.config.recipe import Recipe
    from simyard_learner.training.trainer import Trainer

    with ExitStack() as stack:
        address = stack.enter_context(ServiceProcess("serve")).address if remote else None
        parsed_recipe = Recipe.parse(recipe, "the benchmark")
        trainer = Trainer(parsed_recipe, address, stack)
        # The first update compiles, and the second captures CUDA graphs.
        for _ in range(warm_up_update_count):
            trainer.run_update()
        yield trainer.run_update, parsed_recipe.rollout_size
