"""mctx's compiled MuZero search, on a trivial simulator that adds a table row to the state."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import mctx

from benchmarks.workload_process import WorkloadGenerator


def run_search(
    features: int, choices: int, roots: int, simulations: int, depth: int, width: int
) -> WorkloadGenerator:
    """Run a search with an MLP of `features` inputs and `choices` logits."""
    keys = iter(jax.random.split(jax.random.key(0), 6))
    sizes = pairwise([features, width, width, choices + 1])
    layers = [
        (jax.random.normal(next(keys), (fan_in, fan_out)) / fan_in**0.5, jnp.zeros(fan_out))
        for fan_in, fan_out in sizes
    ]
    action_deltas = 0.1 * jax.random.normal(next(keys), (choices, features))
    states, key = jax.random.normal(next(keys), (roots, features)), next(keys)

    def apply_network(layers: Any, rows: Any) -> Any:
        for weight, bias in layers[:-1]:
            rows = jax.nn.relu(rows @ weight + bias)
        outputs = rows @ layers[-1][0] + layers[-1][1]
        return outputs[:, :-1], outputs[:, -1]

    def step(layers: Any, _: Any, actions: Any, states: Any) -> Any:
        states = states + action_deltas[actions]
        discount = jnp.full(roots, 0.99)
        logits, value = apply_network(layers, states)
        output = mctx.RecurrentFnOutput(
            reward=states[:, 0], discount=discount, prior_logits=logits, value=value
        )
        return output, states

    @jax.jit
    def compute_action_weights(layers: Any, states: Any) -> Any:
        logits, value = apply_network(layers, states)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=states)
        policy_output = mctx.muzero_policy(layers, key, root, step, simulations, max_depth=depth)
        return policy_output.action_weights

    yield lambda: jax.block_until_ready(compute_action_weights(layers, states)), roots * simulations
