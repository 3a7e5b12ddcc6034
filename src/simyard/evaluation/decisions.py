"""Each agent's action at each step of a replay, with its legal choices and their scores."""

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PositiveInt

from simyard.actors.base import Actor
from simyard.actors.two_team import TwoTeamActor, get_team_step
from simyard.evaluation.packed_bytes import count_packed_bytes, pack_bytes
from simyard.specs import Array, EnvSpec, Step
from simyard.targets import EvalTarget

if TYPE_CHECKING:
    from simyard.evaluation.action_scores import ActionScorer

type ScoreKind = Literal["probability", "q_value", "advantage", "score"]

# What the logits are, for the objectives that do not train a softmax.
LOGIT_KINDS: dict[str, ScoreKind] = {
    "value_decomposition": "q_value",
    "avi": "advantage",
    "ddpg": "score",
}
DTYPE = np.dtype("<f4")
ILLEGAL, UNSCORED = math.nan, math.inf
PROBABILITY_DECIMALS = 3
MAX_SCORE_BYTES = 32 << 20  # of one replay, before compression


class Decisions(BaseModel, frozen=True):
    """The actions of one episode. Both arrays are float32, and encoded by `pack_bytes`."""

    # These are lists because their order matters, which a JSON object does not preserve.
    heads: list[tuple[str, PositiveInt]]  # each discrete head's name and number of choices
    controls: list[tuple[str, NonNegativeInt]]  # each continuous head's name and number of values
    agent_names: list[str]  # empty where the agents are only numbered
    score_kinds: list[ScoreKind | None]  # by agent; None if its actor gives no scores
    # [steps, agents, columns]. The first column is 0 for a dead agent, 1 for an inactive one and 2
    # for an active one. The others are the value of each head, and then those of each control.
    actions: str
    score_interval: PositiveInt  # `scores` has the steps that are multiples of this
    scores: str  # [steps, agents, the choices of all heads]: a score, ILLEGAL or UNSCORED

    def check_sizes(self, step_count: int) -> None:
        """Raise ValueError unless both arrays cover an episode of `step_count` steps."""
        choice_count = sum(size for _, size in self.heads)
        column_count = 1 + len(self.heads) + sum(size for _, size in self.controls)
        value_counts = {
            "actions": step_count * column_count,
            "scores": math.ceil(step_count / self.score_interval) * choice_count,
        }
        for name, value_count in value_counts.items():
            byte_count = count_packed_bytes(getattr(self, name), name)
            expected_count = value_count * len(self.score_kinds) * DTYPE.itemsize
            if byte_count != expected_count:
                raise ValueError(f"{name} holds {byte_count} bytes, not {expected_count}")


class _ScoredTeam(NamedTuple):
    team_index: int
    spec: EnvSpec
    agents: slice
    scorer: "ActionScorer"
    score_kind: ScoreKind


class DecisionRecorder:
    """Records slot 0. The rate of its scores halves whenever they exceed MAX_SCORE_BYTES."""

    def __init__(self, target: EvalTarget, actor: Actor | None) -> None:
        self._spec = target.spec
        self._scored_teams = _find_scored_teams(target, actor)
        self._statuses: list[Array] = []
        self._actions: list[Array] = []
        self._scores: list[Array] = []
        self._score_interval = 1

    def record_step(self, step: Step) -> None:
        """Record the agents' choices at `step`, on which the actor has not acted yet."""
        scores = self._compute_scores(step)
        if len(self._statuses) % self._score_interval == 0:
            self._scores.append(scores)
        if len(self._scores) > 1 and len(self._scores) * scores.nbytes > MAX_SCORE_BYTES:
            self._scores, self._score_interval = self._scores[::2], 2 * self._score_interval
        self._statuses.append(step.alive[0] * (1 + step.active[0]))

    def record_actions(self, actions: Any) -> None:
        """Record the argument of `env.step` that follows the last recorded step."""
        names = self._spec.action_names
        arrays = [actions[name] for name in names] if isinstance(actions, dict) else [actions]
        columns = [self._statuses[-1], *(array[0] for array in arrays)]
        rows = [column.reshape(self._spec.agents, -1) for column in columns]
        self._actions.append(np.hstack(rows).astype(DTYPE))

    def build_decisions(self) -> Decisions:
        """Return the record of all steps so far."""
        spec = self._spec
        score_kinds: list[ScoreKind | None] = [None] * spec.agents
        for team in self._scored_teams:
            score_kinds[team.agents] = [team.score_kind] * team.spec.agents
        return Decisions(
            heads=list(spec.heads.items()),
            controls=[(control.name, math.prod(control.shape[1:])) for control in spec.controls],
            agent_names=list(spec.agent_names),
            score_kinds=score_kinds,
            actions=pack_bytes(b"".join(rows.tobytes() for rows in self._actions)),
            score_interval=self._score_interval,
            scores=pack_bytes(b"".join(rows.tobytes() for rows in self._scores)),
        )

    def _compute_scores(self, step: Step) -> Array:
        masks = {head: mask[0] for head, mask in self._spec.get_masks(step).items()}
        scores = {head: np.full(mask.shape, UNSCORED, DTYPE) for head, mask in masks.items()}
        for team in self._scored_teams:
            is_whole_env = team.spec is self._spec
            team_step = step if is_whole_env else get_team_step(step, team.team_index, team.spec)
            for head, values in team.scorer.compute_scores(team_step, np.arange(1)).items():
                scores[head][team.agents, : values.shape[1]] = _quantize(values, team.score_kind)
        columns = [np.where(masks[head], scores[head], ILLEGAL) for head in masks]
        return np.hstack([np.empty((self._spec.agents, 0)), *columns]).astype(DTYPE)


def _quantize(scores: Array, score_kind: ScoreKind) -> Array:
    """Drop the digits of `scores` that the player does not show, so that they compress well."""
    if score_kind == "probability":
        return scores.round(PROBABILITY_DECIMALS)
    return (scores.view(np.uint32) & 0xFFFFFF00).view(np.float32)


def _find_scored_teams(target: EvalTarget, actor: Actor | None) -> list[_ScoredTeam]:
    """Return the teams that a trained policy plays without a search."""
    if not any(target.objectives):
        return []
    from simyard.evaluation.action_scores import ActionScorer  # imports torch
    from simyard.policies.actor import PolicyActor

    actors = actor.actors if isinstance(actor, TwoTeamActor) else [actor]
    specs = actor.team_specs if isinstance(actor, TwoTeamActor) else [target.spec]
    teams, first_agent = [], 0
    for index, (team_actor, spec) in enumerate(zip(actors, specs, strict=True)):
        objective = target.objectives[index]
        if objective and isinstance(team_actor, PolicyActor):
            scorer = ActionScorer(team_actor, use_logits=objective in LOGIT_KINDS)
            agents = slice(first_agent, first_agent + spec.agents)
            score_kind = LOGIT_KINDS.get(objective, "probability")
            teams.append(_ScoredTeam(index, spec, agents, scorer, score_kind))
        first_agent += spec.agents
    return teams
