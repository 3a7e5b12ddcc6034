"""Builds an algorithm and its collector without a trainer."""

import torch

from simyard_learner.algorithms.base import AlgorithmContext
from simyard_learner.collection.behavior import BehaviorPolicy
from simyard_learner.collection.collector import Collector
from simyard_learner.distributed.thread_pool import ThreadPool
from simyard_learner.execution.executor import Executor
from simyard_learner.optim.optimizer import Optimizer, OptimizerSettings


def build_context(spec, policy, rollout_steps, thread_count=1, learning_rate=0.01, **fields):
    """Return an eager CPU context with a seeded generator."""
    executor = Executor(thread_pool=ThreadPool(thread_count), shard_count=thread_count)
    optimizer = Optimizer(OptimizerSettings(learning_rate=learning_rate), policy, executor)
    generator = torch.Generator().manual_seed(0)
    return AlgorithmContext(spec, policy, optimizer, executor, generator, rollout_steps, **fields)


def collect_rollout(envs, policy, rollout_steps, rollout_count=1):
    """Return the last of `rollout_count` seeded rollouts of `policy`."""
    collector = Collector(envs, BehaviorPolicy(policy), rollout_steps, Executor())
    generator = torch.Generator().manual_seed(0)
    return [collector.collect_rollout(generator)[0] for _ in range(rollout_count)][-1]
