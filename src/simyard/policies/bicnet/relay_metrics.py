"""Metrics of whether agents outside combat relay, and act on, their teammates' observations."""

from torch import Tensor

from simyard.metrics import PERCENT, Metric
from simyard.policies.base import PolicyInput

ENGAGEMENT = "engagement"  # The required observation, shaped [agents], with the values below.
BLIND, SEEING, FIRING = range(3)

METRICS = {
    "message_variance": Metric(
        "Message variance",
        "variance",
        "The variance of the living agents' messages; 0 means no information.",
    ),
    "relay_change": Metric(
        "Message change in combat",
        "per step",
        "The mean change in the messages of agents that are not firing while a teammate is.",
    ),
    "relay_change_in_calm": Metric(
        "Message change without combat",
        "per step",
        "The mean change in the messages while no agent of the team is firing.",
    ),
    "blind_reliance": Metric(
        "Reliance on messages",
        PERCENT,
        "Of agents that see no enemy while a teammate does, the share whose action a cut changes.",
    ),
}


def compute_message_variance(inputs: PolicyInput, messages: Tensor) -> dict[str, Tensor]:
    """Compute the variance across living agents of `messages` [time, envs, agents, width]."""
    if not inputs.alive.any():
        return {}
    return {"message_variance": messages[inputs.alive].var(dim=0, correction=0).mean()}


def compute_message_change(inputs: PolicyInput, messages: Tensor) -> dict[str, Tensor]:
    """Compute the mean absolute change per step in the messages of agents that are not firing.

    `messages` is shaped [time, envs, agents, width]. A metric with no samples is NaN.
    """
    firing = inputs.alive & (inputs.features[ENGAGEMENT] == FIRING)
    idle = inputs.alive & ~firing
    stayed_idle = idle[1:] & idle[:-1] & ~inputs.episode_start[1:, :, None]
    team_firing, change = firing[1:].any(-1, keepdim=True), messages.diff(dim=0).abs().mean(-1)
    return {
        "relay_change": change[stayed_idle & team_firing].mean(),
        "relay_change_in_calm": change[stayed_idle & ~team_firing].mean(),
    }


def compute_blind_reliance(inputs: PolicyInput, action_changed: Tensor) -> Tensor:
    """Average `action_changed` over the agents that see no enemy while a teammate sees one."""
    sees_enemy = inputs.alive & (inputs.features[ENGAGEMENT] != BLIND)
    return (
        action_changed[inputs.alive & ~sees_enemy & sees_enemy.any(-1, keepdim=True)].float().mean()
    )
