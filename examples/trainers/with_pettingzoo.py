"""Three marines share a policy and learn by REINFORCE, through PettingZoo's parallel interface.

python examples/trainers/with_pettingzoo.py [--steps N] [--address HOST:PORT]
"""

import numpy as np
import torch
import typer
from torch import nn

from simyard.pettingzoo import parallel_env


def train(steps: int = 30_000, address: str | None = None) -> list[float]:
    """Train for `steps` env steps, and return each episode's return."""
    torch.manual_seed(0)
    env = parallel_env("battle/3m", seed=0, address=address)
    (obs_size,), action_count = (
        env.observation_space("agent_0").shape,
        env.action_space("agent_0").n,
    )
    network = nn.Sequential(nn.Linear(obs_size, 64), nn.Tanh(), nn.Linear(64, action_count))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)

    returns: list[float] = []
    while steps > 0:
        log_probs, (obs, infos) = [], env.reset()
        while env.agents:
            agents = env.alive_agents  # dead agents need no action, and add nothing to the loss
            logits = network(torch.tensor(np.array([obs[agent] for agent in agents])))
            mask = torch.tensor(np.array([infos[agent]["action_mask"] for agent in agents], bool))
            policy = torch.distributions.Categorical(logits=logits.where(mask, -1e9))
            actions = policy.sample()
            obs, _, _, _, infos = env.step(dict(zip(agents, actions.tolist(), strict=True)))
            log_probs.append(policy.log_prob(actions))

        steps -= len(log_probs)
        returns.append(next(iter(infos.values()))["return"])
        advantage = returns[-1] - np.mean(returns[-20:])
        optimizer.zero_grad()
        (-advantage * torch.cat(log_probs).mean()).backward()
        optimizer.step()
    env.close()
    print(
        f"mean return: {np.mean(returns[:100]):.2f} at first, {np.mean(returns[-100:]):.2f} at last"
    )
    return returns


if __name__ == "__main__":
    typer.run(train)
