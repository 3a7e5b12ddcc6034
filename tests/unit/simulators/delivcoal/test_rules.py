"""Tests of delivcoal's dynamics, checked against the observations before and after each step."""

import numpy as np
import pytest

import simyard
from simyard.simulators.delivcoal.obs_columns import IDLE, LOAD_UNIT, RESUPPLY, TIME_UNIT
from tests.support.delivcoal import (
    DecodedStep,
    collect_metrics,
    generate_transitions,
    select_idle_actions,
)

NUM_TASKS = 10
SECTOR_SLOTS = slice(10, 18)
NUM_SLOTS = 20
EVERY_TICK_OPTIONS = {"reconfiguration": "always"}


def test_movement_respects_speed_and_tasks_are_found_in_sensor_range():
    found_count = 0
    for before, _, after, ongoing in generate_transitions(**EVERY_TICK_OPTIONS):
        step_length, speed = (
            abs(after.positions - before.positions),
            before.ego["speed"] / TIME_UNIT,
        )
        assert (step_length <= speed + 1e-6)[ongoing].all()
        margins = (
            abs(before.task_positions[..., None] - after.positions[:, None])
            - after.ego["sensor"][:, None] / 8
        )
        is_checkable = (
            ongoing[:, None]
            & before.hidden
            & (before.ticks_left > 1.5)
            & (abs(margins.min(2)) > 1e-5)
        )
        np.testing.assert_array_equal(
            after.known[is_checkable], margins.min(axis=2)[is_checkable] < 0
        )
        found_count += after.known[is_checkable].sum()
    assert found_count > 50


def test_hidden_tasks_are_absent_from_actor_inputs():
    for state, *_ in generate_transitions(steps=10):
        assert not state.step.obs["tasks"][:, :, :NUM_TASKS].swapaxes(1, 2)[state.hidden].any()
        assert not state.mask[..., :NUM_TASKS].swapaxes(1, 2)[state.hidden].any()
        assert not state.step.obs["kinds"][:, :NUM_TASKS][state.hidden].any()


@pytest.mark.parametrize("unloading", ["in_order", "proportional", "redistributed"])
def test_task_is_served_when_arrived_load_covers_demand(unloading):
    coalition_count = 0
    for before, actions, after, ongoing in generate_transitions(
        "greedy", unloading=unloading, **EVERY_TICK_OPTIONS
    ):
        for env_index, task in np.argwhere(
            before.known & ongoing[:, None] & (before.ticks_left > 1.5)
        ):
            at_task = (actions[env_index] == task) & (
                abs(after.positions[env_index] - before.task_positions[env_index, task]) < 1e-6
            )
            load_before, load_after = (
                before.load[env_index, at_task],
                after.load[env_index, at_task],
            )
            surplus = load_before.sum() - before.demand[env_index, task]
            assert after.known[env_index, task] == (surplus < -1e-3)
            if after.known[env_index, task]:
                continue
            coalition_count += at_task.sum() > 1
            assert load_after.sum() == pytest.approx(surplus, abs=1e-2)
            weights = (
                load_before
                if unloading == "proportional"
                else before.ego["capacity"][env_index, at_task]
            )
            if unloading == "in_order":
                assert ((load_after > 1e-3) & (load_after < load_before - 1e-3)).sum() <= 1
            else:
                assert load_after == pytest.approx(surplus * weights / weights.sum(), abs=1e-2)
    assert coalition_count > 50


def test_load_increases_only_at_depot():
    refill_count = 0
    for before, actions, after, ongoing in generate_transitions("greedy", **EVERY_TICK_OPTIONS):
        arrived = (actions == NUM_SLOTS + RESUPPLY) & (abs(after.positions - before.depot) < 1e-6)
        np.testing.assert_array_equal((after.load > before.load)[ongoing], arrived[ongoing])
        assert after.load[arrived & ongoing[:, None]] == pytest.approx(
            after.ego["capacity"][arrived & ongoing[:, None]] * LOAD_UNIT
        )
        refill_count += arrived.sum()
    assert refill_count > 50


def test_return_equals_task_rewards_minus_time_cost():
    metrics = collect_metrics("auction")
    success = metrics["success"]
    assert 0 < success.mean() < 1
    np.testing.assert_array_equal(success, metrics["completion"] == 1)
    assert metrics["return"][success] == pytest.approx(
        NUM_TASKS + 2 - 0.01 * metrics["makespan"][success], abs=1e-4
    )
    assert (metrics["response_time"] <= metrics["completion_time"])[success].all()
    assert (metrics["completion_time_p90"] <= metrics["makespan"])[success].all()


def test_idle_team_is_penalized_until_last_deadline():
    metrics = collect_metrics(
        select_idle_actions, all_visible=True, deadline=[30, 30], idle_penalty=0.1, steps=30
    )
    assert metrics["return"] == pytest.approx(-30 * 0.11, abs=1e-4)
    for name, value in {"harmful_idle": 1, "distance": 0, "completion_time": 30}.items():
        assert (metrics[name] == value).all()
    short_range_metrics = collect_metrics(
        select_idle_actions, sensor=[0.01, 0.01], deadline=[30, 30], steps=30
    )
    assert (short_range_metrics["useful_idle"] == 1)[short_range_metrics["discovery"] == 0].all()


def test_shortage_and_surplus_match_hand_computed():
    env = simyard.make("delivcoal", tasks=1, demand=[5, 5], capacity=[2, 2], delivery_only=True)
    for member_count, shortage, surplus in ((2, 1, 0), (4, 0, 3)):
        step = env.reset(seed=1)
        while not step.ended[0]:
            step = env.step(np.where(np.arange(6) < member_count, 0, step.mask.shape[2] - 1)[None])
        assert (step.episodes["shortage"][0], step.episodes["surplus"][0]) == (shortage, surplus)


def test_sector_goals_follow_direction_and_stay_on_map():
    masked_count = 0
    for state, *_ in generate_transitions():
        legal = state.mask[..., SECTOR_SLOTS] & state.step.active[..., None]
        displacements = state.rows.get_points("dx", "dy")[..., SECTOR_SLOTS]
        is_new_choice = legal & (state.rows["current"][..., SECTOR_SLOTS] == 0)
        rotated = (displacements / np.exp(2j * np.pi * np.arange(8) / 8))[is_new_choice]
        assert abs(rotated.imag).max() < 1e-5 < rotated.real.min()
        goals = (state.positions[..., None] + displacements)[legal] - (0.5 + 0.5j)
        assert max(abs(goals.real).max(), abs(goals.imag).max()) < 0.5
        masked_count += (~legal)[state.step.active].sum()
    assert masked_count > 0


def test_fixed_goals_are_shared_and_nearest_goal_is_hidden_task():
    for fixed, nearest in zip(
        generate_transitions(steps=5, exploration="fixed"),
        generate_transitions(steps=5, exploration="nearest", reconfiguration="legacy"),
        strict=True,
    ):
        state = fixed[0]
        goals = (state.positions[..., None] + state.rows.get_points("dx", "dy"))[
            state.rows["exploring"] > 0
        ]
        assert len(set(goals.round(4).tolist())) <= 8
        state = nearest[0]
        distances = np.where(
            state.hidden[:, None],
            abs(state.task_positions[:, None] - state.positions[..., None]),
            9,
        )
        must_select = state.step.active & (state.assigned < 0) & state.hidden.any(axis=1)[:, None]
        assert state.rows["length"].sum(axis=2)[must_select] == pytest.approx(
            distances.min(2)[must_select], abs=1e-5
        )


def test_new_area_predicts_explored_area():
    env = simyard.make("delivcoal", num_envs=200, agents=1, tasks=1, reconfiguration="legacy")
    before = DecodedStep(env.reset())
    after = DecodedStep(env.step(np.ones((200, 1), int)))
    reached_goal = before.hidden[:, 0] & after.hidden[:, 0]
    explored_area = (before.rows["unsearched"].max(axis=2) - after.rows["unsearched"].max(axis=2))[
        :, 0
    ]
    error = (before.rows["new_area"][:, 0, 1] / 8 - explored_area)[reached_goal]
    assert abs(error).mean() < 0.2 * explored_area[reached_goal].mean()
    no_coverage_world = DecodedStep(simyard.make("delivcoal", coverage=False).reset())
    for name in ("new_area", "unclaimed", "beyond", "unsearched"):
        assert not no_coverage_world.rows[name].any()


def test_all_visible_and_delivery_only_reveal_all_tasks():
    for option_name, can_explore in (("all_visible", True), ("delivery_only", False)):
        state = DecodedStep(simyard.make("delivcoal", num_envs=8, **{option_name: True}).reset())
        assert state.known.all()
        assert state.mask[..., SECTOR_SLOTS].any() == can_explore


def test_forbidden_idle_is_legal_only_as_last_option():
    for state, *_ in generate_transitions(idle="forbidden", delivery_only=True, second_wave=8):
        np.testing.assert_array_equal(state.mask[..., IDLE], state.mask[..., :IDLE].sum(2) == 0)


@pytest.mark.parametrize(("idle", "ticks"), [("limited", 7), ("allowed", None)])
def test_limited_idle_ends_after_idle_limit(idle, ticks):
    slow_options = {"speed": [0.002, 0.002], "sensor": [0.01, 0.01], "reconfiguration": "legacy"}
    env = simyard.make("delivcoal", agents=2, tasks=1, idle=idle, idle_limit=7, **slow_options)
    env.reset()
    step = env.step([[1, 10]])
    assert (step.elapsed[0] == ticks) if ticks else step.terminated[0]


def test_idle_agents_move_to_idle_position():
    rollout = list(
        generate_transitions(
            select_idle_actions, steps=3, idle_at="centre", reconfiguration="legacy"
        )
    )
    _, _, after, _ = rollout[-1]
    assert abs(after.positions - (0.5 + 0.5j)).max() < 1e-6


def test_second_wave_appears_at_wave_tick_with_shifted_deadlines():
    options = {"second_wave": 4, "wave_tick": 5, "all_visible": True, "deadline": [20, 20]}
    states = [
        after for _, _, after, _ in generate_transitions(select_idle_actions, steps=5, **options)
    ]
    assert [state.known[0].sum() for state in states] == [6, 6, 6, 6, 10]
    assert states[-1].ticks_left[0] == pytest.approx([15] * 6 + [20] * 4)


def test_agent_without_energy_is_dead_and_episode_ends():
    assert collect_metrics(energy=0.5)["distance"] == pytest.approx(0.5, abs=0.1)
    dead_count = 0
    for state, *_ in generate_transitions(energy=0.5, steps=20):
        is_dead = ~state.step.alive
        assert not state.step.obs["ego"][is_dead].any()
        assert (state.mask[is_dead].sum(axis=1) == 1).all()
        dead_count += is_dead.sum()
    assert dead_count > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speed": [0.06, 0.03]}, r"speed: must be \[minimum, maximum\]"),
        ({"capacity": [3]}, r"capacity: must be \[minimum, maximum\]"),
        ({"second_wave": 11}, "at most tasks = 10, not 11"),
        ({"agents": 65}, "agents: must be less than or equal to 64"),
    ],
)
def test_invalid_options_raise_option_error(options, message):
    with pytest.raises(simyard.OptionError, match=message):
        simyard.make("delivcoal", **options)


def test_sweep_reward_and_search_cost_match_expected():
    zero_rewards = {
        "time_cost": 0,
        "served_reward": 0,
        "success_reward": 0,
        "reconfiguration": "always",
    }
    unequal_reward_count = 0
    for before, _, after, ongoing in generate_transitions(
        "auction", sweep_reward=1, **zero_rewards
    ):
        unsearched = [state.step.obs["state"][ongoing, 9] for state in (before, after)]
        expected = before.hidden[ongoing].sum(axis=1) * (
            1 - unsearched[1] / unsearched[0].clip(1e-9)
        )
        np.testing.assert_allclose(after.step.reward[ongoing].sum(axis=1), expected, atol=1e-4)
        # The sweep reward is individual, so it differs between agents.
        unequal_reward_count += (after.step.reward.std(axis=1) > 0).sum()
    assert unequal_reward_count > 100
    for _, _, after, ongoing in generate_transitions("auction", search_cost=0.5, **zero_rewards):
        assert (
            after.step.reward[ongoing] == -0.5 * after.hidden[ongoing].any(axis=1, keepdims=True)
        ).all()


def test_explore_is_masked_after_all_tasks_are_found():
    observed_cases = set()
    for _, _, state, _ in generate_transitions("auction", needless_explore=False):
        can_start_exploring = state.mask & (state.rows["exploring"] > state.rows["current"])
        for has_hidden_task, is_offered in zip(
            state.hidden.any(axis=1), can_start_exploring.any(axis=(1, 2)), strict=True
        ):
            observed_cases.add((bool(has_hidden_task), bool(is_offered)))
    assert observed_cases == {(True, True), (False, False)}
