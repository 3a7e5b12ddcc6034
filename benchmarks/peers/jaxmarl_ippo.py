"""IPPO with a GRU on SMAX, with the network and default settings of JaxMARL's baseline.

JaxMARL's package omits its baselines, so this reimplements one. A whole update, including the
rollout, is one compiled function.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario

from benchmarks.workload_process import WorkloadGenerator

ENV_COUNT, ROLLOUT_STEPS, EPOCH_COUNT, MINIBATCH_COUNT, WIDTH = 128, 128, 4, 4, 128
LEARNING_RATE, GAMMA, GAE_LAMBDA, CLIP = 0.004, 0.99, 0.95, 0.05
ENTROPY_WEIGHT, VALUE_WEIGHT, MAX_GRADIENT_NORM = 0.01, 0.5, 0.25


class ResettingGru(nn.Module):
    """A GRU cell whose hidden state is zeroed at the start of an episode."""

    @nn.compact
    def __call__(self, hidden_state: Any, step: Any) -> Any:
        inputs, episode_start = step
        return nn.GRUCell(WIDTH)(hidden_state * ~episode_start[:, None], inputs)


class ActorCritic(nn.Module):
    """A recurrent actor-critic that returns the hidden state, log-probabilities and values."""

    action_count: int

    @nn.compact
    def __call__(self, hidden_state: Any, obs: Any, episode_start: Any, mask: Any) -> Any:
        def apply_dense(width: int, gain: float, inputs: Any) -> Any:
            return nn.Dense(width, kernel_init=nn.initializers.orthogonal(gain))(inputs)

        scanned_gru = nn.scan(
            ResettingGru, variable_broadcast="params", split_rngs={"params": False}
        )
        hidden_state, hidden = scanned_gru()(
            hidden_state, (nn.relu(apply_dense(WIDTH, 2**0.5, obs)), episode_start)
        )
        logits = apply_dense(self.action_count, 0.01, nn.relu(apply_dense(WIDTH, 2, hidden)))
        value = apply_dense(1, 1, nn.relu(apply_dense(WIDTH, 2, hidden)))[..., 0]
        return hidden_state, nn.log_softmax(jnp.where(mask, logits, -1e10)), value


def build_update_function(
    name: str, updates: int, seed: int, env_count: int = ENV_COUNT
) -> Callable[[], tuple[int, int]]:
    """Return a function that runs one update and returns the counts of wins and of episodes."""
    env = HeuristicEnemySMAX(
        scenario=map_name_to_scenario(name),
        see_enemy_actions=True,
        walls_cause_death=True,
        attack_mode="closest",
    )
    agents, row_count = env.agents, env_count * env.num_agents
    network = ActorCritic(env.action_space(agents[0]).n)
    schedule = optax.linear_schedule(LEARNING_RATE, 0, updates * EPOCH_COUNT * MINIBATCH_COUNT)
    optimizer = optax.chain(
        optax.clip_by_global_norm(MAX_GRADIENT_NORM), optax.adam(schedule, eps=1e-5)
    )

    def concatenate_agents(by_agent: dict[str, Any]) -> Any:
        return jnp.concatenate([by_agent[agent] for agent in agents])

    def build_inputs(env_states: Any, obs: Any, episode_start: Any) -> Any:
        mask = concatenate_agents(jax.vmap(env.get_avail_actions)(env_states)) > 0
        return concatenate_agents(obs)[None], episode_start[None], mask[None]

    def collect_rollout(params: Any, runner_state: Any, key: Any) -> Any:
        def step(runner_state: Any, key: Any) -> Any:
            (env_states, obs, episode_start, hidden_state), (action_key, step_key) = (
                runner_state,
                jax.random.split(key),
            )
            inputs = build_inputs(env_states, obs, episode_start)
            hidden_state, (log_probs,), (value,) = network.apply(params, hidden_state, *inputs)
            action = jax.random.categorical(action_key, log_probs)
            actions = dict(zip(agents, action.reshape(-1, env_count), strict=True))
            keys = jax.random.split(step_key, env_count)
            obs, env_states, reward, done, _ = jax.vmap(env.step)(keys, env_states, actions)
            return (env_states, obs, concatenate_agents(done), hidden_state), {
                "inputs": jax.tree.map(lambda leaf: leaf[0], inputs),
                "action": action,
                "log_prob": log_probs[jnp.arange(row_count), action],
                "value": value,
                "reward": concatenate_agents(reward),
                "ended": jnp.tile(done["__all__"], len(agents)),
            }

        return jax.lax.scan(step, runner_state, jax.random.split(key, ROLLOUT_STEPS))

    def compute_gae(rollout: Any, last_value: Any) -> Any:
        def accumulate_advantage(carry: Any, step: Any) -> Any:
            (advantage, next_value), discount = carry, GAMMA * ~step["ended"]
            td_error = step["reward"] + discount * next_value - step["value"]
            advantage = td_error + discount * GAE_LAMBDA * advantage
            return (advantage, step["value"]), advantage

        return jax.lax.scan(
            accumulate_advantage, (0 * last_value, last_value), rollout, reverse=True
        )[1]

    def compute_loss(params: Any, hidden_state: Any, batch: Any) -> Any:
        _, log_probs, value = network.apply(params, hidden_state, *batch["inputs"])
        action_log_probs = jnp.take_along_axis(log_probs, batch["action"][..., None], -1)[..., 0]
        ratio, advantage = jnp.exp(action_log_probs - batch["log_prob"]), batch["advantage"]
        target = advantage + batch["value"]
        clipped_value = batch["value"] + (value - batch["value"]).clip(-CLIP, CLIP)
        value_loss = jnp.maximum((value - target) ** 2, (clipped_value - target) ** 2) / 2
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        surrogate = jnp.minimum(ratio * advantage, ratio.clip(1 - CLIP, 1 + CLIP) * advantage)
        entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
        return (VALUE_WEIGHT * value_loss - surrogate - ENTROPY_WEIGHT * entropy).mean()

    @jax.jit
    def update(carry: Any) -> Any:
        params, optimizer_state, initial_state, key = carry
        key, rollout_key, shuffle_key = jax.random.split(key, 3)
        runner_state, rollout = collect_rollout(params, initial_state, rollout_key)
        last_value = network.apply(params, runner_state[3], *build_inputs(*runner_state[:3]))[2][0]
        rollout["advantage"] = compute_gae(rollout, last_value)

        def update_minibatch(train_state: Any, indices: Any) -> Any:
            batch = jax.tree.map(lambda leaf: leaf[:, indices], rollout)
            gradient = jax.grad(compute_loss)(train_state[0], initial_state[3][indices], batch)
            weight_updates, optimizer_state = optimizer.update(gradient, train_state[1])
            return (optax.apply_updates(train_state[0], weight_updates), optimizer_state), None

        permutations = jax.vmap(lambda epoch_key: jax.random.permutation(epoch_key, row_count))(
            jax.random.split(shuffle_key, EPOCH_COUNT)
        )
        train_state, _ = jax.lax.scan(
            update_minibatch,
            (params, optimizer_state),
            permutations.reshape(-1, row_count // MINIBATCH_COUNT),
        )
        ended = rollout["ended"][:, :env_count]
        won = ended & (rollout["reward"][:, :env_count] >= 1)  # only the win bonus reaches 1
        return (*train_state, runner_state, key), (won.sum(), ended.sum())

    key, reset_key, init_key = jax.random.split(jax.random.key(seed), 3)
    obs, env_states = jax.jit(jax.vmap(env.reset))(jax.random.split(reset_key, env_count))
    runner_state = env_states, obs, jnp.zeros(row_count, bool), jnp.zeros((row_count, WIDTH))
    params = network.init(init_key, runner_state[3], *build_inputs(*runner_state[:3]))
    # Converted to the dtypes that an update returns, so that it compiles only once.
    carry_slot = [
        jax.tree.map(
            lambda leaf: leaf if leaf is key else np.asarray(leaf),
            (params, optimizer.init(params), runner_state, key),
        )
    ]

    def run_update() -> tuple[int, int]:
        carry, (won, ended) = update(carry_slot.pop())
        carry_slot.append(jax.block_until_ready(carry))
        return int(won), int(ended)

    return run_update


def run_training(name: str, platform: str, env_count: int = ENV_COUNT) -> WorkloadGenerator:
    """Run training updates on the SMAX map `name`. `platform` is "cpu" or "cuda"."""
    jax.config.update("jax_platforms", platform)  # an error, not a fallback, if it is missing
    rollout_size = env_count * ROLLOUT_STEPS
    yield build_update_function(name, 10_000_000 // rollout_size, 0, env_count), rollout_size


def main(name: str, updates: str, seed: str) -> None:
    """Print each update's seconds, wins and episodes. The first one's time includes compilation."""
    jax.config.update("jax_platforms", "cpu")
    update = build_update_function(name, int(updates), int(seed))
    for _ in range(int(updates)):
        start = time.perf_counter()
        won, ended = update()
        print("update", time.perf_counter() - start, won, ended, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
