"""Decodes delivcoal steps for tests, in ticks and payload units and including hidden tasks."""

import numpy as np

import simyard
from simyard.simulators import SIMULATORS
from simyard.simulators.allocation import Table
from simyard.simulators.delivcoal import obs_columns
from simyard.simulators.delivcoal.obs_columns import LOAD_UNIT, TIME_UNIT
from simyard.simulators.exports import get_column_names


class DecodedStep:
    """The decoded observations of one step of a batch."""

    def __init__(self, step):
        self.step, self.assigned = step, step.obs["assigned"]
        self.ego = Table(step.obs["ego"], obs_columns.EGO)
        self.rows = Table(step.obs["tasks"], obs_columns.TASKS)
        self.mask = step.mask["task"] if isinstance(step.mask, dict) else step.mask
        self.positions, self.load = self.ego.get_points("x", "y"), self.ego["load"] * LOAD_UNIT
        self.depot = (self.positions + self.ego.get_points("depot_dx", "depot_dy"))[:, :1]
        deliveries = Table(step.obs["deliveries"], get_column_names("delivcoal::DeliveryRow"))
        self.hidden, self.known = deliveries["hidden"] > 0, deliveries["known"] > 0
        self.task_positions = self.depot + deliveries.get_points("depot_dx", "depot_dy")
        self.demand = deliveries["demand"] * LOAD_UNIT
        self.ticks_left = deliveries["time_left"] * TIME_UNIT


def generate_transitions(policy="random", steps=120, num_envs=16, **options):
    """Yield (before, actions, after, ongoing), where `ongoing` marks the envs that did not end.

    `policy` is "random", a script's name, or a function from a DecodedStep to actions.
    """
    env = simyard.make("delivcoal", num_envs=num_envs, **options)
    before = DecodedStep(env.reset())
    script = SIMULATORS["delivcoal"].get_scripts().get(policy)
    actor = script and script(env.spec, num_envs)
    for _ in range(steps):
        if actor:
            head_actions = actor.act(before.step, np.arange(num_envs))
            actions = env.spec.group_by_head([array.astype(int) for array in head_actions])
        else:
            actions = env.sample_actions() if policy == "random" else policy(before)
        after = DecodedStep(env.step(actions))
        yield before, actions, after, ~after.step.ended
        before = after


def collect_metrics(policy="random", **options):
    """Return, by name, the metrics of the episodes that end during `generate_transitions`."""
    batches = [after.step.episodes for _, _, after, _ in generate_transitions(policy, **options)]
    metrics = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    assert len(metrics["return"]) > 0
    return metrics


def select_idle_actions(state):
    """Return each agent's last legal slot, which is Idle unless that is masked."""
    return state.mask.shape[2] - 1 - state.mask[..., ::-1].argmax(axis=2)
