"""Jumanji's Snake on the same board, compiled, batched, and scanned over several steps."""

from typing import Any

import jax
import jax.numpy as jnp
from jumanji.environments import Snake
from jumanji.wrappers import AutoResetWrapper

from benchmarks.workload_process import WorkloadGenerator

MIN_STEPS_PER_CALL = 512  # amortizes dispatch overhead, while the outputs still fit in cache


def run_random_actions(envs: int) -> WorkloadGenerator:
    """Step `envs` Snakes with random legal actions."""
    env, scan_length = (
        AutoResetWrapper(Snake(num_rows=15, num_cols=20)),
        max(1, MIN_STEPS_PER_CALL // envs),
    )

    def step_batch(states: Any, uniform_samples: Any) -> Any:
        cumulative_mask = jnp.cumsum(states.action_mask, axis=1)
        actions = jnp.argmax(cumulative_mask > uniform_samples * cumulative_mask[:, -1:], axis=1)
        return jax.vmap(env.step)(states, actions)

    @jax.jit
    def scan_steps(key: Any, states: Any) -> Any:
        key, subkey = jax.random.split(key)
        states, timesteps = jax.lax.scan(
            step_batch, states, jax.random.uniform(subkey, (scan_length, envs, 1))
        )
        return key, states, timesteps  # returned to prevent dead-code elimination

    key = jax.random.key(0)
    states, _ = jax.jit(jax.vmap(env.reset))(jax.random.split(key, envs))

    def run_steps() -> None:
        nonlocal key, states
        key, states, _ = jax.block_until_ready(scan_steps(key, states))

    yield run_steps, envs * scan_length
