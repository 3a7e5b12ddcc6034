"""Projects the messages that agents exchange onto their first two principal components."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from simyard.evaluation import EvalConfig, make_eval_env, run_actor
from simyard.policies.actor import PolicyActor
from simyard.policies.bicnet.policy import ROLE
from simyard.policies.protocols import HasMessages
from simyard.specs import Array
from simyard.targets import EvalTarget

EPISODE_COUNT = 16
MAX_POINTS = 1500


@dataclass(frozen=True)
class MessageProjection:
    """A two-dimensional PCA projection of messages, with the sender of each."""

    points: Array  # [messages, 2]: coordinates along the first two principal components.
    explained_variance_ratios: Array  # [2]: each component's fraction of the variance.
    agents: Array  # [messages]: the sender's agent index.
    roles: Array  # [messages]: the sender's role, or 0 if the env has no roles.

    @classmethod
    def from_messages(cls, messages: Array, agents: Array, roles: Array) -> Self:
        """Project `messages` [messages, width], which were sent by `agents` with `roles`."""
        # A column of zeros guarantees two components, even for messages of width 1.
        centered = np.pad(messages - messages.mean(axis=0), ((0, 0), (0, 1)))
        variances, components = np.linalg.eigh(centered.T @ centered)
        explained_variance_ratios = variances[:-3:-1] / np.maximum(
            variances.sum(), np.finfo(np.float32).tiny
        )
        return cls(centered @ components[:, :-3:-1], explained_variance_ratios, agents, roles)

    @classmethod
    @torch.inference_mode()
    def from_episodes(cls, target: EvalTarget, seed: int) -> Self | None:
        """Project a random sample of the messages that living agents send in greedy episodes.

        Return None if the target's policy sends no messages.
        """
        actor = target.make_actor and target.make_actor(EPISODE_COUNT, seed, True)
        if not isinstance(actor, PolicyActor) or not isinstance(actor.policy, HasMessages):
            return None
        batches = []
        with make_eval_env(target, EvalConfig(episodes=EPISODE_COUNT, seed=seed)) as env:
            for step, _, running_slots in run_actor(env, target, actor):
                if not len(running_slots):
                    break
                messages = actor.policy.compute_messages(*actor.build_inputs(step, running_slots))
                envs, agents = step.alive[running_slots].nonzero()
                roles = step.obs.get(ROLE, np.zeros_like(step.alive, np.uint8))[running_slots]
                batches.append((messages.numpy()[0, envs, agents], agents, roles[envs, agents]))
        columns = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
        sampled_indices = np.random.default_rng(seed).permutation(len(columns[0]))[:MAX_POINTS]
        return cls.from_messages(*(column[sampled_indices] for column in columns))
