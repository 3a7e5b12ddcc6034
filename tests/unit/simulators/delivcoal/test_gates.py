"""Tests of delivcoal's eight reconfiguration modes, four gate overrides, and gate metrics."""

import numpy as np
import pytest

import simyard
from simyard.evaluation import EvalConfig, evaluate
from simyard.simulators.delivcoal.gates import MODES, OVERRIDES
from simyard.simulators.delivcoal.obs_columns import TIME_UNIT
from simyard.targets import load_target
from tests.support.delivcoal import collect_metrics, generate_transitions, select_idle_actions

# Column indices of the `reconfiguration` observation.
FOUND, FINISHED, VALID, SINCE, PROGRESS, URGENCY = range(6)
TRIGGERS = {
    "legacy": lambda features: np.zeros(features.shape[:2], bool),
    "always": lambda features: np.ones(features.shape[:2], bool),
    "periodic": lambda features: features[..., SINCE] * TIME_UNIT > 4.5,
    "event": lambda features: features[..., FOUND] + features[..., FINISHED] > 0,
    "urgency": lambda features: features[..., URGENCY] >= 0.5,
}
HIERARCHICAL_OPTIONS = {"reconfiguration": "hierarchical", "obs_reconfiguration": True}


def compute_mandatory_mask(state):
    """Return a mask [envs, agents] of the agents whose action ended or whose team is stalled."""
    ended = state.assigned < 0
    return ended | (~ended & (state.ego["eta"] == 0)).all(axis=1, keepdims=True)


@pytest.mark.parametrize("mode", TRIGGERS)
def test_agent_is_active_when_mandatory_or_triggered(mode):
    for state, *_ in generate_transitions(reconfiguration=mode, obs_reconfiguration=True):
        features = state.step.obs["reconfiguration"]
        np.testing.assert_array_equal(
            state.step.active, compute_mandatory_mask(state) | TRIGGERS[mode](features)
        )
        np.testing.assert_array_equal(features[..., VALID], state.assigned >= 0)
        assert state.step.active.any(axis=1).all(), "ticks with no active agent must be skipped"
        assert (state.mask[~state.step.active].sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    ("override", "trigger_mode", "learned"),
    [
        (None, "legacy", True),
        ("event_or_learned", "event", True),
        ("event", "event", False),
        ("force_open", "always", False),
        ("force_closed", "legacy", False),
    ],
)
def test_gate_override_determines_gate_mask(override, trigger_mode, learned):
    for state, *_ in generate_transitions(gate_override=override, **HIERARCHICAL_OPTIONS):
        forced = compute_mandatory_mask(state) | TRIGGERS[trigger_mode](
            state.step.obs["reconfiguration"]
        )
        may_keep_closed, may_open = np.moveaxis(state.step.mask["gate"], 2, 0)
        np.testing.assert_array_equal(may_keep_closed, ~forced)
        np.testing.assert_array_equal(may_open, forced | learned)


def test_closed_gate_keeps_task_and_only_voluntary_opening_is_penalized():
    zero_rewards = {"time_cost": 0, "served_reward": 0, "success_reward": 0}
    kept_count = 0
    for before, actions, after, ongoing in generate_transitions(
        **HIERARCHICAL_OPTIONS, **zero_rewards
    ):
        opened = actions["gate"] == 1
        is_assigned = ongoing[:, None] & (after.assigned >= 0)
        expected = np.where(opened, actions["task"], before.assigned)
        np.testing.assert_array_equal(after.assigned[is_assigned], expected[is_assigned])
        np.testing.assert_allclose(
            after.step.reward, -0.05 * (opened & ~compute_mandatory_mask(before))
        )
        kept_count += (is_assigned & ~opened & (actions["task"] != before.assigned)).sum()
    assert kept_count > 100


def test_force_closed_matches_observations_of_voluntarily_closed_gate():
    def keep_gate_closed(state):
        return {"task": state.mask.argmax(axis=2), "gate": state.step.mask["gate"].argmax(axis=2)}

    def collect_mandatory_observations(override, steps):
        rollout = generate_transitions(
            keep_gate_closed, steps, num_envs=1, gate_override=override, **HIERARCHICAL_OPTIONS
        )
        rows = (
            state.step.obs["reconfiguration"][compute_mandatory_mask(state)]
            for state, *_ in rollout
        )
        return np.concatenate(list(rows))[:60]

    np.testing.assert_array_equal(
        collect_mandatory_observations("force_closed", 60),
        collect_mandatory_observations(None, 400),
    )


def test_switch_mode_masks_current_slot():
    for state, *_ in generate_transitions(reconfiguration="switch"):
        current_slot_is_legal = (state.mask & (state.rows["current"] > 0)).any(axis=2)
        assert not current_slot_is_legal[~compute_mandatory_mask(state)].any()


def test_commitment_keeps_gate_closed():
    action_age = np.zeros((16, 6))
    for before, actions, after, ongoing in generate_transitions(
        reconfiguration="always", commitment=4
    ):
        action_age = (
            np.where(actions == before.assigned, action_age, 0) + after.step.elapsed[:, None]
        )
        is_committed = (
            (after.assigned >= 0)
            & (after.assigned < 10)
            & (action_age < 4)
            & ~compute_mandatory_mask(after)
        )
        np.testing.assert_array_equal(after.step.active[ongoing], ~is_committed[ongoing])


def test_stalled_team_gets_mandatory_opening():
    metrics = collect_metrics(
        select_idle_actions, reconfiguration="periodic", deadline=[20, 20], steps=20
    )
    assert (metrics["mandatory_open_rate"] == 1).all()


def test_open_rates_match_counted_openings():
    counts = np.zeros((3, 16))
    for before, actions, after, ongoing in generate_transitions(**HIERARCHICAL_OPTIONS):
        forced, opened = compute_mandatory_mask(before), actions["gate"] == 1
        counts += np.stack([np.ones_like(forced), forced, opened & ~forced]).sum(axis=2)
        opportunity_count, mandatory_count, voluntary_count = counts[:, ~ongoing]
        assert after.step.episodes["mandatory_open_rate"] == pytest.approx(
            mandatory_count / opportunity_count
        )
        assert after.step.episodes["learned_open_rate"] == pytest.approx(
            voluntary_count / opportunity_count
        )
        assert after.step.episodes["open_rate"] == pytest.approx(
            (mandatory_count + voluntary_count) / opportunity_count
        )
        counts[:, ~ongoing] = 0


def test_skipped_ticks_count_as_opportunities_except_in_legacy_mode():
    legacy = collect_metrics("greedy", reconfiguration="legacy")
    closed = collect_metrics("greedy", gate_override="force_closed", **HIERARCHICAL_OPTIONS)
    np.testing.assert_array_equal(legacy["return"], closed["return"])
    assert (legacy["open_rate"] == 1).all()
    assert closed["open_rate"].mean() < 0.3
    assert (collect_metrics("greedy", reconfiguration="event")["event_open_rate"] == 1).all()


@pytest.mark.parametrize("override", OVERRIDES)
def test_gate_override_without_gate_raises_option_error(override):
    with pytest.raises(simyard.OptionError, match="no gate to override in the 'event' mode"):
        simyard.make("delivcoal", gate_override=override)


@pytest.mark.parametrize("script", ["greedy", "auction"])
@pytest.mark.parametrize(
    "options",
    [
        *({"reconfiguration": mode} for mode in MODES),
        {"coverage": False, "idle": "forbidden", "commitment": 5},
        {"exploration": "nearest", "energy": 3.0, "unloading": "proportional"},
        {"delivery_only": True, "second_wave": 3, "reconfiguration": "switch"},
    ],
    ids=str,
)
def test_scripted_policies_complete_most_tasks_under_all_options(script, options):
    policy = load_target(f"scripted/{script}", "delivcoal", options)
    assert evaluate(policy, EvalConfig(episodes=8)).metrics["completion"].mean > 0.5


def test_auction_success_rate_is_between_40_and_70_percent():
    greedy, auction = (
        evaluate(load_target(f"scripted/{name}", "delivcoal", {}), EvalConfig(episodes=400))
        for name in ("greedy", "auction")
    )
    assert greedy.metrics["success"].mean < auction.metrics["success"].mean
    assert 0.4 < auction.metrics["success"].low < auction.metrics["success"].high < 0.7
