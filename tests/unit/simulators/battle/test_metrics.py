"""Tests of each behavior metric on scripted episodes with known values."""

import functools
import math

import numpy as np
import pytest

import simyard

STOP, NORTH, SOUTH, EAST, WEST = range(1, 6)
DISTANT_ENEMIES = [("post", 30, 30)]
# An immobile marine with high health and a range of 8.
TURRET = {"like": "marine", "health": 1000, "speed": 0, "range": 8}


@pytest.fixture
def run_script(skirmish):
    """Return a function that runs a scripted episode and returns its metrics.

    A script is a list of (actions, step count) pairs, whose total length is the step limit. A
    string action attacks the enemy with that index.
    """

    def run_episode(allies, enemies, script, **options):
        rules = {"limit": sum(steps for _, steps in script), **options.pop("rules", {})}
        battle = skirmish(allies, enemies, rules=rules, behaviours=True, **options)
        for actions, steps in script:
            resolved_actions = [
                battle.attack(int(action)) if isinstance(action, str) else action
                for action in actions
            ]
            final_step = battle.play(*resolved_actions, steps=steps)
        return {name: values.item() for name, values in final_step.episodes.items()}

    return run_episode


def test_idle_episode_reports_nan_for_shot_and_move_metrics(run_script):
    allies = [("marine", 5, 5), ("marine", 7, 5), ("marine", 7, 10)]
    metrics = run_script(allies, DISTANT_ENEMIES, [([STOP] * 3, 4)])
    assert (metrics["survival"], metrics["spacing_before"]) == (4, (2 + 2 + 5) / 3)
    assert {name for name, value in metrics.items() if math.isnan(value)} == {
        *("spacing_in_contact", "tough_in_front", "focus", "focus_by_chance"),
        *("overkill", "hit_and_run", "blocked"),
    }


def test_survival_is_mean_alive_steps_per_ally(run_script):
    units = {"frail": {"like": "marine", "health": 1}, "turret": TURRET}
    allies = [("frail", 10, 10), ("marine", 30, 30)]
    metrics = run_script(
        allies, [("turret", 14, 10)], [([STOP, STOP], 10)], units=units, step_mul=16
    )
    assert metrics["survival"] == (1 + 10) / 2


def test_spacing_is_recorded_separately_before_and_in_contact(run_script):
    script = [([STOP, STOP], 1), ([STOP, NORTH], 1), (["0", STOP], 6)]
    metrics = run_script([("marine", 10, 10), ("marine", 10, 12)], [("post", 14, 10)], script)
    step_distance = 2.25 / 2
    assert metrics["spacing_before"] == pytest.approx(2 + step_distance / 2)
    assert metrics["spacing_in_contact"] == pytest.approx(2 + step_distance)


@pytest.mark.parametrize(("marauder_x", "expected_fraction"), [(12, 1), (8, 0)])
def test_tough_in_front_reflects_unit_positions(run_script, marauder_x, expected_fraction):
    allies = [("marauder", marauder_x, 10), ("marine", 10, 10)]
    assert (
        run_script(allies, [("post", 15, 10)], [([STOP, "0"], 5)])["tough_in_front"]
        == expected_fraction
    )


@pytest.mark.parametrize(
    ("targets", "expected_focus"), [("0000", 1), ("0001", 0.75), ("0101", 0.5)]
)
def test_focus_matches_shot_fraction_and_binomial_baseline(run_script, targets, expected_focus):
    units = {"wall": TURRET | {"health": 10_000, "range": 0, "scan": 0}}
    units["gun"] = {"like": "marine", "weapon": {"damage": 1, "period": 0.3}}  # Fires every step.
    allies, enemies = [("gun", 10, y) for y in (9, 10, 11, 12)], [("wall", 14, y) for y in (9, 12)]
    metrics = run_script(allies, enemies, [(list(targets), 1000)], units=units)
    assert metrics["focus"] == pytest.approx(expected_focus, abs=0.002)
    assert metrics["focus_by_chance"] == pytest.approx((2 * 4 + 8 * 3 + 6 * 2) / 64, abs=0.02)


def test_overkill_is_fraction_of_damage_beyond_remaining_health(run_script):
    units = {"post": TURRET | {"health": 20, "range": 0, "scan": 0}}
    metrics = run_script([("marine", 10, 10)], [("post", 14, 10)], [(["0"], 20)], units=units)
    assert metrics["overkill"] == pytest.approx(4 / 24)


def test_missile_hitting_dead_target_counts_as_overkill(run_script):
    units = {"weak": TURRET | {"health": 10, "range": 0, "scan": 0}}
    allies = [("marauder", 10, 10), ("marauder", 19, 10)]
    script = [(["0", "0"], 1), ([STOP, STOP], 2)]
    assert (
        run_script(allies, [("weak", 14, 10), *DISTANT_ENEMIES], script, units=units)["overkill"]
        == 0.5
    )


@pytest.mark.parametrize(
    ("damage_steps", "second_action", "expected_covers"), [(8, EAST, 1), (1, EAST, 0), (8, WEST, 0)]
)
def test_cover_requires_damaged_unit_to_retreat_and_healthy_unit_to_be_targeted(
    run_script, damage_steps, second_action, expected_covers
):
    allies, units = [("marine", 12, 10), ("marine", 12.5, 15)], {"turret": TURRET}
    script = [([STOP, STOP], damage_steps), ([WEST, second_action], 2)]
    metrics = run_script(allies, [("turret", 20, 10)], script, units=units)
    assert (metrics["covers"], metrics["dead_allies"]) == (expected_covers, 0)


@pytest.mark.parametrize(
    ("damage_steps", "later_script", "expected_counts"),
    [
        (10, [([WEST, WEST], 3), ([STOP, STOP], 1)], (1, 0)),
        (10, [([WEST, WEST], 3), ([EAST, EAST], 3), (["0", "1"], 2)], (1, 1)),
        (10, [([WEST, STOP], 3)], (0, 0)),  # Only one ally retreats.
        (10, [([WEST, WEST], 1), ([STOP, STOP], 1)] * 2, (0, 0)),  # The retreats are too short.
        (2, [([WEST, WEST], 3), ([EAST, EAST], 3), (["0", "1"], 2)], (0, 0)),  # Health is high.
    ],
)
def test_retreats_and_regroups_match_scripted_counts(
    run_script, damage_steps, later_script, expected_counts
):
    units = {"turret": TURRET | {"range": 4, "scan": 4}, "tank": {"like": "marine", "health": 60}}
    allies, enemies = [("tank", 12, 5), ("tank", 12, 20)], [("turret", 16, 5), ("turret", 16, 20)]
    metrics = run_script(
        allies, enemies, [([STOP, STOP], damage_steps), *later_script], units=units
    )
    assert (metrics["retreats"], metrics["regroups"], metrics["dead_allies"]) == (
        *expected_counts,
        0,
    )


@pytest.mark.parametrize(
    ("script", "expected_fraction"),
    [
        ([(["0"], 1), ([WEST], 3)] * 4, 3 / 4),  # No retreat precedes the first shot.
        ([([WEST], 1), (["0"], 12), ([WEST], 1)], 0),  # Too many consecutive shots.
        ([(["0"], 1), ([STOP], 3)] * 4, 0),
    ],
)
def test_hit_and_run_is_fraction_of_shots_between_retreat_moves(
    run_script, script, expected_fraction
):
    units = {"chaser": {"like": "zealot", "health": 1000, "speed": 1.6, "weapon": {"damage": 1}}}
    script, rules = [([STOP], 2), *script], {"hunt": True}
    metrics = run_script(
        [("marine", 25, 10)], [("chaser", 30, 10)], script, units=units, rules=rules
    )
    assert metrics["hit_and_run"] == expected_fraction


def test_blocked_counts_moves_shorter_than_half_expected_distance(run_script):
    allies, units = [("marine", 10, 10)], {"boulder": TURRET | {"radius": 4, "range": 0, "scan": 0}}
    assert run_script(allies, DISTANT_ENEMIES, [([EAST], 4)])["blocked"] == 0
    metrics = run_script(allies, [("boulder", 14.4, 10)], [([EAST], 1), ([WEST], 3)], units=units)
    assert metrics["blocked"] == 1 / 4


def test_healing_metrics_match_target_types_and_health(skirmish):
    allies = [("marauder", 12, 5), ("marine", 12, 12), ("medivac", 7, 9)]
    units = {"turret": TURRET | {"range": 4, "scan": 4}}
    enemies = [("turret", 16, 5), ("turret", 16, 12)]
    battle = skirmish(allies, enemies, units=units, rules={"limit": 13}, behaviours=True)
    battle.play(STOP, STOP, STOP, steps=6)
    battle.play(WEST, WEST, STOP, steps=3)
    initial_health = np.array([battle.ally(index)["health"] for index in (0, 1)])
    battle.play(STOP, STOP, 6, steps=1)
    metrics = battle.play(STOP, STOP, 7, steps=3).episodes
    health_gained = np.array([battle.ally(index)["health"] for index in (0, 1)]) - initial_health
    healing_fractions = [metrics[f"healing_to_{name}"].item() for name in ("marauder", "marine")]
    assert min(health_gained) > 0
    assert metrics["healing"].item() == pytest.approx(health_gained.sum())
    assert healing_fractions == pytest.approx(health_gained / health_gained.sum())
    mean_health_fractions = (initial_health + health_gained / 2) / [125, 45]
    assert metrics["patient_health"].item() == pytest.approx(
        mean_health_fractions @ healing_fractions, abs=0.01
    )


def test_engagement_distinguishes_no_enemy_in_sight_and_firing(skirmish):
    allies = [("marine", 1, 10), ("marine", 7, 10), ("marine", 10, 10)]
    battle = skirmish(allies, [("post", 14, 10)], behaviours=True)
    for _ in range(5):  # The label also holds between shots.
        assert battle.play(STOP, STOP, battle.attack(0)).obs["engagement"].tolist() == [[0, 1, 2]]
    assert battle.play(STOP, STOP, STOP, steps=4).obs["engagement"].tolist() == [[0, 1, 1]]


def test_behavior_metrics_do_not_change_episodes_and_survive_restore():
    def collect_episodes(restore_step=None, **options):
        make_env = functools.partial(simyard.make, "battle/MMM", num_envs=8, seed=3, **options)
        env, rng = make_env(), np.random.default_rng(0)
        steps = [env.reset()]
        for step_index in range(120):
            if step_index == restore_step:
                snapshot, env = env.snapshot(), make_env()
                env.reset()
                env.restore(snapshot)
            steps.append(env.step((rng.random(steps[-1].mask.shape) * steps[-1].mask).argmax(-1)))
        return {
            name: np.concatenate([step.episodes[name] for step in steps])
            for name in env.spec.episode_metrics
        }

    baseline, with_metrics = collect_episodes(), collect_episodes(behaviours=True)
    assert len(baseline["won"]) >= 8
    np.testing.assert_equal({name: with_metrics[name] for name in baseline}, baseline)
    np.testing.assert_equal(collect_episodes(restore_step=30, behaviours=True), with_metrics)
