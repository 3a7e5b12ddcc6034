"""TorchRL's PPO teaches three marines a shared policy, with a critic that sees the whole state.

python examples/trainers/with_torchrl.py [--steps N] [--address HOST:PORT]
"""

import numpy as np
import torch
import typer
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import RewardSum
from torchrl.modules import MLP, MaskedCategorical, ProbabilisticActor
from torchrl.objectives import ClipPPOLoss, ValueEstimators

from simyard.torchrl import Env

ENV_COUNT, ROLLOUT_STEPS, EPOCH_COUNT = 64, 16, 4
OBS, LOGITS, MASK, VALUE, ALIVE, RETURN = (
    ("agents", name) for name in ("agent", "logits", "action_mask", "value", "alive", "return")
)


def train(steps: int = 100_000, address: str | None = None) -> list[float]:
    """Train for `steps` env steps, and return each episode's return."""
    torch.manual_seed(0)
    env = Env("battle/3m", ENV_COUNT, seed=0, address=address)
    env = env.append_transform(RewardSum([env.reward_key], [RETURN]))
    _, agent_count, action_count = env.observation_spec[MASK].shape
    actor_network = MLP(env.observation_spec[OBS].shape[-1], action_count, num_cells=[64, 64])
    critic_network = MLP(
        env.observation_spec["state"].shape[-1], (agent_count, 1), num_cells=[64, 64]
    )
    actor = ProbabilisticActor(
        TensorDictModule(actor_network, [OBS], [LOGITS]),
        in_keys={"logits": LOGITS, "mask": MASK},
        out_keys=[env.action_key],
        distribution_class=MaskedCategorical,
        return_log_prob=True,
    )
    ppo = ClipPPOLoss(actor, TensorDictModule(critic_network, ["state"], [VALUE]), reduction="none")
    done_keys = {name: ("agents", name) for name in ("done", "terminated")}
    ppo.set_keys(reward=env.reward_key, action=env.action_key, value=VALUE, **done_keys)
    ppo.make_value_estimator(ValueEstimators.GAE, gamma=0.99, lmbda=0.95)
    optimizer = torch.optim.Adam(ppo.parameters(), 2e-3)

    returns = []
    collector = Collector(
        env, actor, frames_per_batch=ENV_COUNT * ROLLOUT_STEPS, auto_register_policy_transforms=True
    )
    for _, batch in zip(range(0, steps, ENV_COUNT * ROLLOUT_STEPS), collector, strict=False):
        next_data = batch["next"]
        returns.extend(next_data[RETURN][next_data["done"][..., 0]][:, 0, 0].tolist())
        for name, key in done_keys.items():  # the estimator needs them per agent
            next_data[key] = next_data[name][..., None, :].expand_as(next_data[RETURN])
        with torch.no_grad():
            ppo.value_estimator(batch, params=ppo.critic_network_params)
        for _ in range(EPOCH_COUNT):
            losses = ppo(batch)
            loss = losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]
            optimizer.zero_grad()
            loss[batch[ALIVE][..., 0]].mean().backward()
            optimizer.step()
    collector.shutdown()
    print(
        f"mean return: {np.mean(returns[:100]):.2f} at first, {np.mean(returns[-100:]):.2f} at last"
    )
    return returns


if __name__ == "__main__":
    typer.run(train)
