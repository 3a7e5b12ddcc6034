"""Plans the known deliveries with a sequential auction among coalitions."""

from typing import NamedTuple

import numpy as np

from simyard.simulators.delivcoal.obs_columns import RESUPPLY
from simyard.simulators.delivcoal.obs_decoder import DecodedObs
from simyard.specs import Array

INFINITE_TIME = 1e3  # A time later than any deadline.
EPSILON = 1e-3  # The payload tolerance, and the lower bound on divisors.
UNPLANNED = -100
TRIAL_COUNT = 6  # Parallel auctions per env. All but the first add noise to the bids.


class BidWeights(NamedTuple):
    """The weights of the terms in a bid and in a plan's cost."""

    # These terms are added to the time at which the bidding coalition would be complete.
    effort: float = 0.21  # The members' total travel and waiting time.
    demand: float = -0.1
    deadline: float = 1.57
    from_depot: float = 0.25
    pledged: float = -0.04  # The fraction of the demand that is already in transit.
    noise_std: float = 0.38  # The standard deviation of the bid noise.
    # These terms are added to the agents' mean finish time to give a plan's cost.
    load: float = -0.43  # The agents' mean remaining load.
    risk: float = 0.58  # The cost of serving a task with zero slack.
    risk_time_scale: float = 0.12  # The slack at which that cost has decayed by a factor of e.


class AuctionState(NamedTuple):
    """The state of a batch of unfinished auctions."""

    auction_ids: Array  # [auctions]
    # Each [auctions, agents], as the agent would be after the tasks that it has won.
    positions: Array
    free_times: Array
    load: Array
    capacity: Array
    pace: Array
    depot: Array  # [auctions, 1]
    # Each [auctions, tasks].
    is_open: Array
    task_positions: Array
    demands: Array
    deadlines: Array
    base_bids: Array
    is_committed: Array  # [auctions, tasks, agents]: the agent cannot leave that task

    def select_auctions(self, auctions: Array) -> "AuctionState":
        """Return a copy that contains only the rows `auctions`."""
        return AuctionState(*(array[auctions] for array in self))


def plan_first_slots(obs: DecodedObs, weights: BidWeights, delays: Array) -> Array:
    """Return each agent's first slot in the lowest-cost plan, or UNPLANNED.

    `delays` holds the time until each agent is free. It and the result are [envs, agents].
    """
    env_indices = np.arange(obs.env_count).repeat(TRIAL_COUNT)
    state = _create_state(obs, weights, delays).select_auctions(env_indices)
    bid_noise = np.random.default_rng(0).normal(0, weights.noise_std, (TRIAL_COUNT, obs.task_count))
    bid_noise[0] = 0
    state.base_bids[...] += np.tile(bid_noise, (obs.env_count, 1))
    state.auction_ids[...] = np.arange(len(state.auction_ids))

    first_slots = np.full(state.positions.shape, UNPLANNED)
    costs = np.zeros(len(state.auction_ids))
    while state.is_open.any():
        state = state.select_auctions(np.flatnonzero(state.is_open.any(axis=1)))
        slots, cost = _award_task(state, weights)
        planned = first_slots[state.auction_ids]
        first_slots[state.auction_ids] = np.where(planned == UNPLANNED, slots, planned)
        costs[state.auction_ids] += cost
    best = costs.reshape(obs.env_count, TRIAL_COUNT).argmin(axis=1)
    best_slots: Array = first_slots[np.arange(obs.env_count) * TRIAL_COUNT + best]
    return best_slots


def _create_state(obs: DecodedObs, weights: BidWeights, delays: Array) -> AuctionState:
    """Return the initial state of one auction per env."""
    ego, depot = obs.ego, obs.depot[:, None]
    members = obs.current[..., : obs.task_count].swapaxes(1, 2)
    pledged = (members * ego["load"][:, None]).sum(axis=2) / np.maximum(obs.demands, EPSILON)
    refilling = obs.current[..., RESUPPLY] & ~obs.active
    return AuctionState(
        auction_ids=np.arange(obs.env_count),
        positions=np.where(refilling, depot, obs.positions),
        free_times=np.where(obs.alive, delays, INFINITE_TIME),
        load=np.where(refilling, ego["capacity"], ego["load"]),
        capacity=ego["capacity"],
        pace=1 / np.maximum(ego["speed"], EPSILON),
        depot=depot,
        is_open=obs.known,
        task_positions=obs.task_positions,
        demands=obs.demands,
        deadlines=obs.deadlines,
        base_bids=weights.demand * obs.demands
        + weights.deadline * obs.deadlines
        + weights.from_depot * abs(obs.task_positions - depot)
        + weights.pledged * np.minimum(pledged, 1),
        is_committed=members & ~obs.active[:, None],
    )


def _award_task(state: AuctionState, weights: BidWeights) -> tuple[Array, Array]:
    """Award one task per auction to the lowest bid, and update `state` in place.

    An agent offers either its current load directly, or a full load via the depot. Returns the
    coalition's next slots and the increase in each plan's cost.
    """
    auction, task = pairs = state.is_open.nonzero()  # The arrays below are [pairs, agents].
    positions = state.positions[auction]
    load, capacity = state.load[auction], state.capacity[auction]
    task_position = state.task_positions[pairs][:, None]
    depot, pace = state.depot[auction], state.pace[auction]
    is_committed, deadline = state.is_committed[pairs], state.deadlines[pairs]
    has_commitment = (state.is_committed & state.is_open[..., None]).max(axis=1)[auction]
    ready_time = np.where(has_commitment & ~is_committed, INFINITE_TIME, state.free_times[auction])
    direct_arrival = ready_time + abs(task_position - positions) * pace
    refill_arrival = np.where(
        has_commitment,
        INFINITE_TIME,
        ready_time + (abs(depot - positions) + abs(task_position - depot)) * pace,
    )
    demand = state.demands[pairs][:, None]
    start = _compute_earliest_start(direct_arrival, refill_arrival, load, capacity, demand)
    refills = (refill_arrival <= start) & (load < capacity)
    payloads = np.where(refills, capacity, (direct_arrival <= start) * load)
    contributions = _compute_contributions(payloads, demand) * (start < INFINITE_TIME)

    effort = ((start - ready_time) * (contributions > 0)).sum(axis=1)
    slack = deadline - start[:, 0]
    bids = np.full(state.is_open.shape, np.inf)
    bids[pairs] = start[:, 0] + weights.effort * effort + state.base_bids[pairs] + 10 * (slack < 0)
    is_winner = task == bids.argmin(axis=1)[auction]
    coalition = contributions[is_winner] > 0
    remaining_load = payloads[is_winner] - contributions[is_winner]
    load_change = ((remaining_load - state.load) * coalition).sum(axis=1)
    team_cost = effort[is_winner] + weights.load * load_change
    risk = np.where(
        slack[is_winner] < 0, 2, np.exp(-abs(slack[is_winner]) / weights.risk_time_scale)
    )

    state.is_open[auction[is_winner], task[is_winner]] = False
    for array, new_values in (
        (state.positions, task_position[is_winner]),
        (state.free_times, start[is_winner]),
        (state.load, remaining_load),
    ):
        np.copyto(array, new_values, where=coalition)
    slots = np.where(refills[is_winner], RESUPPLY, task[is_winner, None])
    plan_cost = team_cost / coalition.shape[1] + weights.risk * risk
    return np.where(coalition, slots, UNPLANNED), plan_cost


def _compute_earliest_start(
    direct_arrival: Array, refill_arrival: Array, load: Array, capacity: Array, demand: Array
) -> Array:
    """Return the earliest time at which the payload can meet `demand`, shaped [pairs, 1]."""
    times = np.concatenate([direct_arrival, refill_arrival], axis=1)
    order, rows = times.argsort(), np.arange(len(times))[:, None]
    cumulative_payload = np.concatenate([load, capacity - load], axis=1)[rows, order].cumsum(axis=1)
    meets_demand = cumulative_payload >= demand - EPSILON
    start = times[rows, order[rows, meets_demand.argmax(axis=1, keepdims=True)]]
    return np.where(meets_demand[:, -1:], np.minimum(start, INFINITE_TIME), INFINITE_TIME)


def _compute_contributions(payloads: Array, demand: Array) -> Array:
    """Return each agent's contribution, shaped [pairs, agents], using the largest loads first."""
    sort_index = np.arange(len(payloads))[:, None], (-payloads).argsort(kind="stable")
    sorted_payloads, contributions = payloads[sort_index], np.empty_like(payloads)
    remaining_demand = demand - sorted_payloads.cumsum(axis=1) + sorted_payloads
    contributions[sort_index] = np.minimum(sorted_payloads, remaining_demand) * (
        remaining_demand > EPSILON
    )
    return contributions
