"""Two-team games (`Simulator.two_sided`): one team's part of a step, and an actor for both."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simyard.actors.base import Actor, Annotator, StepAnnotation
from simyard.specs import Array, EnvSpec, Step


def get_team_step(step: Step, team: int, team_spec: EnvSpec) -> Step:
    """Return the agents' arrays of `team` (0 or 1), as the one-team env `team_spec` produces them.

    `episodes` is unchanged, so it still describes the two-team episodes.
    """

    def select_team(array: Array, *shape: int) -> Array:
        rows = slice(-shape[0], None) if team else slice(shape[0])
        return array[:, rows, *map(slice, shape[1:])]

    def select_agents(array: Array) -> Array:
        return select_team(array, team_spec.agents)

    def select_obs(obs: dict[str, Array]) -> dict[str, Array]:
        return {name: select_team(obs[name], *field.shape) for name, field in team_spec.obs.items()}

    def select_masks(masks: dict[str, Array]) -> Any:
        return team_spec.group_by_head(
            [
                select_team(masks[head], team_spec.agents, choice_count)
                for head, choice_count in team_spec.heads.items()
            ]
        )

    return replace(
        step,
        obs=select_obs(step.obs),
        mask=select_masks(team_spec.get_masks(step)),
        reward=select_agents(step.reward),
        alive=select_agents(step.alive),
        active=select_agents(step.active),
        final_obs=select_obs(step.final_obs),
        final_mask=select_masks(team_spec.get_final_masks(step)),
        final_alive=select_agents(step.final_alive),
        final_active=select_agents(step.final_active),
    )


class TwoTeamActor:
    """Combines one actor for each team into an actor for the two-team env."""

    def __init__(self, actors: Sequence[Actor], team_specs: Sequence[EnvSpec]) -> None:
        """`team_specs` describes the one-team env of each of `actors`."""
        self.actors, self.team_specs = actors, team_specs

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return both teams' actions for `slots`, concatenated along the agent axis."""
        team_actions = (
            actor.act(get_team_step(step, team, self.team_specs[team]), slots)
            for team, actor in enumerate(self.actors)
        )
        return [np.concatenate(head, axis=1) for head in zip(*team_actions, strict=True)]

    def annotate_step(self, step: Step, slots: Array) -> StepAnnotation | None:
        """Return the first team's annotation, or None if its actor provides none."""
        first_actor = self.actors[0]
        return (
            first_actor.annotate_step(get_team_step(step, 0, self.team_specs[0]), slots)
            if isinstance(first_actor, Annotator)
            else None
        )


class RandomActor:
    """Samples one team's actions uniformly from the legal ones."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return a random legal action for each head and agent in `slots`."""
        masks = step.mask.values() if isinstance(step.mask, dict) else [step.mask]
        legal_masks = (mask[slots] for mask in masks)
        return [
            np.where(legal_mask, self._rng.random(legal_mask.shape), -1).argmax(-1)
            for legal_mask in legal_masks
        ]
