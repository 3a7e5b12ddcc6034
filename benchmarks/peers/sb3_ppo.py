"""Stable-Baselines3's PPO on simyard's Snake and network, so that only the trainer differs.

It uses every optimization that its API allows: a batched env, features computed once per step,
fused Adam, and the native kernels of simyard's layers.
"""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

import simyard
from benchmarks.workload_process import WorkloadGenerator
from simyard.nn import cpu_matmul
from simyard.policies import Policy, parse_policy


class PreprocessedVecEnv(VecEnv):
    """A VecEnv whose observations include the policy's preprocessed features."""

    def __init__(self, env: simyard.VectorEnv, policy: Policy) -> None:
        self._env, self._policy, self.render_mode = env, policy, None
        boxes = {
            name: spaces.Box(0, np.iinfo(array.dtype).max - 1, array.shape[1:], array.dtype)
            for name, array in self.reset().items()
        }
        super().__init__(env.num_envs, spaces.Dict(boxes), spaces.Discrete(4))

    def reset(self) -> Any:
        return self._extract_features(self._env.reset().obs)

    def step_async(self, actions: np.ndarray) -> None:
        self._env.send(actions[:, None])

    def step_wait(self) -> Any:
        step = self._env.receive()
        infos: list[dict[str, Any]] = [{}] * self.num_envs
        if step.truncated.any():
            final_obs = self._extract_features(
                {name: array[step.truncated[step.ended]] for name, array in step.final_obs.items()}
            )
            for row, slot in enumerate(np.flatnonzero(step.truncated)):
                terminal_obs = {name: array[row] for name, array in final_obs.items()}
                infos[slot] = {"TimeLimit.truncated": True, "terminal_observation": terminal_obs}
        return self._extract_features(step.obs), step.reward[:, 0], step.ended, infos

    def get_attr(self, name: str, indices: object = None) -> list[Any]:
        return [getattr(self, name)] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = None

    def _extract_features(self, obs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: obs[name] for name in self._policy.obs_keys} | self._policy.preprocess_obs(
            obs
        )


class TrunkExtractor(BaseFeaturesExtractor):
    """The policy's network without its output heads."""

    def __init__(self, space: spaces.Dict, policy: Policy, kind: str, width: int) -> None:
        super().__init__(space, width)
        self.policy, self.kind = policy, kind

    def forward(self, obs: dict[str, torch.Tensor]) -> torch.Tensor:
        if self.kind == "mlp":
            return self.policy.trunk(
                self.policy.encoder.agent_layer(obs["board"].flatten(1), None).relu_()
            )
        return self.policy.compute_hidden(
            {"window": obs["window"].byte(), "embedding_indices": obs["embedding_indices"].int()}
        )


def run_training(recipe: dict[str, Any], use_kernels: bool = True) -> WorkloadGenerator:
    """Run PPO updates with the env, network and batch sizes of `recipe`."""
    cpu_matmul.HAS_FAST_KERNELS &= use_kernels
    torch.set_num_threads(recipe["threads"])
    env = simyard.make(recipe["env"], num_envs=recipe["num_envs"], **recipe["env_options"])
    settings, steps = parse_policy(recipe["policy"]), recipe["num_envs"] * recipe["rollout_steps"]
    policy = settings.build(env.spec)
    model = PPO(
        "MultiInputPolicy",
        PreprocessedVecEnv(env, policy),
        n_steps=recipe["rollout_steps"],
        batch_size=recipe["ppo"]["minibatch"],
        n_epochs=recipe["ppo"]["epochs"],
        device="cpu",
        policy_kwargs={
            "net_arch": [],
            "normalize_images": False,
            "features_extractor_class": TrunkExtractor,
            "features_extractor_kwargs": {
                "policy": policy,
                "kind": settings.kind,
                "width": settings.width,
            },
            "optimizer_kwargs": {"fused": True},
        },
    )
    yield lambda: model.learn(steps, reset_num_timesteps=False), steps
