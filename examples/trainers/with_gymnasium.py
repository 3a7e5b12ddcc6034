"""A one-step actor-critic learns a small Snake, through Gymnasium's vector interface.

python examples/trainers/with_gymnasium.py [--steps N] [--address HOST:PORT]
"""

import gymnasium
import numpy as np
import torch
import typer
from gymnasium.wrappers.vector import FlattenObservation
from torch import nn

ENV_COUNT, GAMMA = 64, 0.9


def train(steps: int = 400_000, address: str | None = None) -> list[float]:
    """Train for `steps` env steps, and return each episode's score."""
    torch.manual_seed(0)
    options = {"width": 5, "height": 5, "address": address, "autoreset_mode": "NextStep"}
    envs = FlattenObservation(gymnasium.make_vec("simyard:simyard/Snake-v0", ENV_COUNT, **options))
    (obs_size,), action_count = envs.single_observation_space.shape, envs.single_action_space.n
    network = nn.Sequential(nn.Linear(obs_size, 128), nn.ReLU(), nn.Linear(128, action_count + 1))
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)

    scores, ended = [], np.zeros(ENV_COUNT, bool)
    obs, _ = envs.reset(seed=0)
    for _ in range(steps // ENV_COUNT):
        output = network(torch.tensor(obs).float())
        policy, value = torch.distributions.Categorical(logits=output[:, 1:]), output[:, 0]
        actions, valid = policy.sample(), torch.tensor(~ended)  # the other envs reset in this step
        obs, reward, terminated, truncated, info = envs.step(actions.numpy())

        with torch.no_grad():  # a truncated episode bootstraps from its final observation
            next_value = network(torch.tensor(obs).float())[:, 0] * torch.tensor(~terminated)
        td_error = torch.tensor(reward) + GAMMA * next_value - value
        loss = (
            td_error**2 / 2 - td_error.detach() * policy.log_prob(actions) - 0.02 * policy.entropy()
        )
        optimizer.zero_grad()
        (loss * valid).mean().backward()
        optimizer.step()

        ended = terminated | truncated
        if ended.any():
            scores.extend(info["score"][ended].tolist())
    envs.close()
    print(f"mean score: {np.mean(scores[:100]):.2f} at first, {np.mean(scores[-100:]):.2f} at last")
    return scores


if __name__ == "__main__":
    typer.run(train)
