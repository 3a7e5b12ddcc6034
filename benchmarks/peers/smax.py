"""JaxMARL's SMAX against its heuristic enemy: compiled, batched, and scanned over several steps."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario

from benchmarks.workload_process import WorkloadGenerator

MIN_STEPS_PER_CALL = 512  # amortizes dispatch overhead


def run_random_actions(name: str, envs: int) -> WorkloadGenerator:
    """Step `envs` copies of the map `name` with random legal actions."""
    env = HeuristicEnemySMAX(scenario=map_name_to_scenario(name))

    def step_env(state: Any, key: Any) -> Any:
        action_key, step_key = jax.random.split(key)
        masks = env.get_avail_actions(state)
        cumulative_mask = jnp.stack([masks[agent] for agent in env.agents]).cumsum(axis=1)
        uniform_samples = jax.random.uniform(action_key, (env.num_agents, 1))
        actions = jnp.argmax(cumulative_mask > uniform_samples * cumulative_mask[:, -1:], axis=1)
        obs, state, rewards, ended, _ = env.step(
            step_key, state, dict(zip(env.agents, actions, strict=True))
        )
        return state, (obs, masks, rewards, ended)

    scan_length = max(1, MIN_STEPS_PER_CALL // envs)

    @jax.jit
    def scan_steps(carry: Any) -> Any:  # returns every output, to prevent dead-code elimination
        key, subkey = jax.random.split(carry[0])
        keys = jax.random.split(subkey, (scan_length, envs))
        states, outputs = jax.lax.scan(jax.vmap(step_env), carry[1], keys)
        return (key, states), outputs

    _, initial_states = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(1), envs))
    carry_slot = [(jax.random.key(0), initial_states)]
    yield (
        lambda: carry_slot.append(jax.block_until_ready(scan_steps(carry_slot.pop()))[0]),
        envs * scan_length,
    )
