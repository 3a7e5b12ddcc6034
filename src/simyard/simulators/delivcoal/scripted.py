"""Scripted delivcoal policies. They use only the observations, so they cannot see hidden tasks.

The weights were fitted by the cross-entropy method, on episodes that no published score uses.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simyard.actors.base import Actor
from simyard.simulators.delivcoal.auction import (
    EPSILON,
    UNPLANNED,
    BidWeights,
    plan_first_slots,
)
from simyard.simulators.delivcoal.obs_columns import IDLE, RESUPPLY
from simyard.simulators.delivcoal.obs_decoder import DecodedObs
from simyard.specs import Array, EnvSpec, Step

FALLBACK_SCORE = -50.0  # Ranks a slot below all regular choices.
AREA_EPSILON = 0.02  # A fraction of the map; prevents division by zero.


class SearchWeights(NamedTuple):
    """The weights of the terms that are added to a sector's unclaimed area to give its score."""

    density: float = 0.7  # The area is weighted by the hidden task density to this power.
    beyond: float = 0.17
    travel: float = -0.27
    bearing: float = 0.0
    current: float = 0.34
    crowding: float = -0.92  # Per agent that has just chosen a nearby goal.
    crowding_radius: float = 0.39  # The distance at which the crowding term reaches zero.


class SequentialPolicy(ABC):
    """Agents select their best slots sequentially, each conditioned on the earlier selections."""

    search_weights = SearchWeights()

    def __init__(self, spec: EnvSpec, slot_count: int) -> None:
        self._has_gate, self._has_coverage = "gate" in spec.heads, spec.options["coverage"]

    @abstractmethod
    def compute_scores(self, obs: DecodedObs, sector_scores: Array) -> Array:
        """Return the scores of all slots, shaped [envs, agents, slots], given `sector_scores`."""

    def compute_coalition_scores(self, obs: DecodedObs, agent: int, chosen: Array) -> Array | float:
        """Return the addition to `agent`'s delivery scores, given `chosen` slots [envs, agents]."""
        return 0.0

    def act(self, step: Step, slots: Array) -> Sequence[Array]:
        """Return the `task` actions, and the `gate` actions if the env has that head."""
        obs, search_weights = DecodedObs(step, slots), self.search_weights
        scores = self.compute_scores(obs, self._compute_sector_scores(obs))
        chosen = np.where(obs.active, -1, obs.assigned)
        env_indices = np.arange(obs.env_count)
        goals = obs.goals[..., obs.sectors]
        crowding = np.zeros(goals.shape, np.float32)
        for agent in range(obs.agent_count):
            agent_scores = scores[:, agent]
            agent_scores[:, obs.sectors] += search_weights.crowding * crowding[:, agent]
            agent_scores[:, : obs.task_count] += self.compute_coalition_scores(obs, agent, chosen)
            slot = np.where(obs.selectable[:, agent], agent_scores, -np.inf).argmax(axis=1)
            chosen[:, agent] = slot
            starts_exploring = (obs.rows["exploring"] > obs.current)[env_indices, agent, slot]
            distances = abs(goals - obs.goals[env_indices, agent, slot][:, None, None])
            crowding += (
                np.maximum(1 - distances / search_weights.crowding_radius, 0)
                * starts_exploring[:, None, None]
            )
        if not self._has_gate:
            return [chosen]
        legal = np.take_along_axis(obs.mask, chosen[..., None], axis=2)[..., 0]
        opens_gate = np.where(step.mask["gate"][slots, :, 0], chosen != obs.assigned, True)
        return [np.where(legal, chosen, obs.mask.argmax(axis=2)), opens_gate & obs.active]

    def _compute_sector_scores(self, obs: DecodedObs) -> Array:
        rows, search_weights = obs.rows, self.search_weights
        if self._has_coverage:
            density = obs.ego["hidden"][..., None] / (rows["unsearched"] + AREA_EPSILON)
            gain = (
                rows["unclaimed"] + search_weights.beyond * rows["beyond"]
            ) * density**search_weights.density
        else:  # Prefer long paths, in a direction that rotates over time.
            revolutions = 3 * obs.ego["time"] + np.arange(obs.agent_count) / obs.agent_count
            direction = np.exp(2j * np.pi * revolutions)
            gain = 2 * rows["length"] + (rows.get_points("dx", "dy") / direction[..., None]).real
        scores = (
            gain + search_weights.travel * rows["travel"] + search_weights.bearing * rows["bearing"]
        )
        scores += search_weights.current * rows["current"]
        scores[~obs.has_hidden_tasks] += FALLBACK_SCORE
        masked_scores: Array = np.where(obs.selectable, scores, 2 * FALLBACK_SCORE)
        return masked_scores[..., obs.sectors]


class GreedyWeights(NamedTuple):
    """The weights of the greedy scores: first for deliveries, then for the other slots."""

    travel: float = -1.98
    wait: float = -2.4
    time_left: float = -1.05
    nearer: float = -0.23
    current: float = 0.06
    gives: float = 1.18
    lacks: float = -0.16
    pledged: float = 0.66
    explore: float = -1.96
    explore_loaded: float = 0.16
    resupply: float = -2.26
    resupply_empty_fraction: float = 3.1  # Weights the empty fraction of the agent's capacity.
    resupply_travel: float = 0.17


class Greedy(SequentialPolicy):
    """Each agent selects its highest-scoring slot, and avoids tasks whose demand is already met."""

    weights = GreedyWeights()

    def compute_scores(self, obs: DecodedObs, sector_scores: Array) -> Array:
        """Return a weighted sum of each slot's features."""
        rows, weights, load = obs.rows, self.weights, obs.ego["load"]
        feature_names = ("travel", "wait", "time_left", "nearer", "current")
        scores: Array = FALLBACK_SCORE * (rows["margin"] < 0)
        scores += sum(getattr(weights, name) * rows[name] for name in feature_names)
        scores[..., obs.sectors] = (
            sector_scores + (weights.explore + weights.explore_loaded * load)[..., None]
        )
        empty_fraction = 1 - load / np.maximum(obs.ego["capacity"], EPSILON)
        travel_score = weights.resupply_travel * rows["travel"][..., RESUPPLY]
        scores[..., RESUPPLY] = (
            weights.resupply + weights.resupply_empty_fraction * empty_fraction + travel_score
        )
        scores[..., IDLE] = FALLBACK_SCORE / 2
        return scores

    def compute_coalition_scores(self, obs: DecodedObs, agent: int, chosen: Array) -> Array:
        """Score the payload that `agent` would add to each task's pledged payload."""
        weights, load = self.weights, obs.ego["load"]
        members = chosen[:, None] == np.arange(obs.task_count)[:, None]
        pledged = (members * load[:, None]).sum(axis=2)
        shortfall = np.maximum(obs.demands - pledged, 0)
        gives = np.minimum(shortfall, load[:, agent, None])
        scores: Array = (
            weights.gives * gives
            + weights.lacks * (shortfall - gives)
            + weights.pledged * pledged
            + FALLBACK_SCORE * (shortfall < EPSILON)
        )
        return scores


class ScoutingWeights(NamedTuple):
    """The weights of a sum that, if positive, makes an agent explore before it bids."""

    bias: float = 0.38  # A constant that is added to the best sector's score.
    load: float = 0.34
    hidden: float = 0.09
    known: float = 0.03
    time: float = -0.08
    refill_threshold: float = 0.07  # An unassigned agent refills if no sector scores higher.


class Auction(SequentialPolicy):
    """Re-auctions the known tasks at every decision (see auction.py). Scouts explore first."""

    bid_weights, scouting_weights = BidWeights(), ScoutingWeights()
    search_weights = SearchWeights(
        density=0.51,
        beyond=0.01,
        travel=-0.2,
        bearing=0.02,
        current=0.19,
        crowding=-1.19,
        crowding_radius=0.25,
    )

    def compute_scores(self, obs: DecodedObs, sector_scores: Array) -> Array:
        """Return scores that rank the first planned slot highest for each agent but the scouts."""
        ego, scouting_weights = obs.ego, self.scouting_weights
        scouting_score = sum(
            getattr(scouting_weights, name) * ego[name]
            for name in ("load", "hidden", "known", "time")
        )
        scouts = obs.active & (
            sector_scores.max(axis=2) + scouting_weights.bias + scouting_score > 0
        )
        travel_times = obs.rows["travel"][..., obs.sectors]
        travel_time = np.take_along_axis(
            travel_times, sector_scores.argmax(axis=2, keepdims=True), axis=2
        )[..., 0]
        busy = ~obs.active & (ego["delivering"] == 0)
        first_slots = plan_first_slots(
            obs, self.bid_weights, scouts * travel_time + busy * ego["eta"]
        )

        scores = np.full(obs.mask.shape, 3 * FALLBACK_SCORE, np.float32)
        scores[..., obs.sectors] = sector_scores
        scores[..., RESUPPLY] = np.where(
            scouts, FALLBACK_SCORE / 4, scouting_weights.refill_threshold
        )
        scores[..., IDLE] = FALLBACK_SCORE / 2
        envs, agents = np.nonzero((first_slots != UNPLANNED) & ~scouts)
        scores[envs, agents, first_slots[envs, agents]] = -FALLBACK_SCORE
        return scores


SCRIPTS: Mapping[str, Callable[[EnvSpec, int], Actor]] = {"greedy": Greedy, "auction": Auction}
