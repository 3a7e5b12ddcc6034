"""Test the rules of moba/1v1 through its observations, and the win rates of its bot."""

import numpy as np
import pytest

import simyard
from simyard.evaluation import EvalConfig, collect_episode_metrics
from simyard.simulators.moba.duel import (
    ATTACKS,
    BACK,
    CASTS,
    FEATURES,
    FORWARD,
    HEAL,
    WAIT,
)
from simyard.simulators.moba.game_data import load_tables
from simyard.simulators.moba.options import MARKSMEN
from simyard.targets import load_target

AT_HERO, AHEAD = CASTS[0], CASTS[2]


class DuelDriver:
    """A single game in which the test controls both sides."""

    def __init__(self, **options):
        self.env = simyard.make("moba/1v1", opponent="agent", **options)
        self.step = self.env.reset()

    def take_step(self, action, opponent_action=WAIT):
        """Step the env with one action for each side."""
        self.step = self.env.step([[action, opponent_action]])

    def step_until(self, condition, action, opponent_action=WAIT):
        """Repeat the actions until `condition()` is true. A masked action becomes WAIT."""
        while not condition():
            self.take_step(
                action if self.is_legal(action, side=0) else WAIT,
                opponent_action if self.is_legal(opponent_action, side=1) else WAIT,
            )
            assert not self.step.ended[0]

    def is_legal(self, action, side=0):
        """Return whether the mask of `side` allows `action`."""
        return self.step.mask[0, side, action]

    def get_feature(self, name, side=0):
        """Return the feature `name` from the observation of `side`."""
        return self.step.obs["agent"][0, side, FEATURES.index(name)]

    def approach_enemy(self):
        """Move both heroes forward until the enemy is in attack range."""
        self.step_until(lambda: self.get_feature("foe_beyond_range") < 0, FORWARD, FORWARD)


def evaluate_target(target, episodes=300, **options):
    """Evaluate `target` and return its episode metrics."""
    return collect_episode_metrics(
        load_target(target, "moba/1v1", options), EvalConfig(episodes=episodes)
    )


def test_spec_has_41_features_22_actions_and_7_heroes():
    spec = simyard.make("moba/1v1").spec
    assert spec.obs["agent"].shape == (1, len(set(FEATURES))) == (1, 41)
    assert spec.heads == {"action": 22}
    assert tuple(load_tables("1v1")["heroes"]) == MARKSMEN
    assert len(MARKSMEN) == 7


def test_forward_moves_toward_enemy_for_both_sides():
    duel = DuelDriver()
    before = [duel.get_feature("x", side) for side in (0, 1)]
    duel.take_step(FORWARD, FORWARD)
    assert [duel.get_feature("x", side) - before[side] for side in (0, 1)] == pytest.approx(
        [1.1 / 22] * 2, abs=0.002
    )


def test_attacks_and_aimed_skills_require_nearby_target():
    duel = DuelDriver()
    assert not any(duel.is_legal(action) for action in (*ATTACKS, AT_HERO))
    assert duel.is_legal(AHEAD)
    duel.approach_enemy()
    assert duel.is_legal(ATTACKS[0])
    assert duel.is_legal(AT_HERO)


def test_cone_skill_damages_target_and_starts_cooldown():
    hit, missed = DuelDriver(), DuelDriver()
    for duel, action in ((hit, AT_HERO), (missed, WAIT)):
        duel.approach_enemy()
        duel.take_step(action)
    damage = (missed.get_feature("foe_health") - hit.get_feature("foe_health")) * 620
    assert damage == pytest.approx(65 * 0.9, abs=2)
    assert hit.get_feature("mana") < missed.get_feature("mana")
    assert not hit.is_legal(AT_HERO)


def test_cone_skill_misses_target_behind_caster():
    cast, idle = DuelDriver(), DuelDriver()
    for duel, action in ((cast, AHEAD), (idle, WAIT)):
        duel.step_until(lambda: duel.get_feature("foe_dx") < -0.2, FORWARD, FORWARD)  # noqa: B023
        duel.take_step(action)
    assert cast.get_feature("foe_health") == idle.get_feature("foe_health")


def test_heal_restores_health_and_starts_cooldown():
    duel = DuelDriver()
    duel.approach_enemy()
    duel.step_until(lambda: duel.get_feature("health") < 0.6, WAIT, ATTACKS[0])
    before = duel.get_feature("health")
    duel.take_step(HEAL, BACK)
    assert duel.get_feature("health") > before + 0.15
    assert not duel.is_legal(HEAL)


def test_dead_hero_can_only_wait_and_respawns_at_fountain():
    duel = DuelDriver()
    duel.approach_enemy()
    duel.step_until(lambda: duel.get_feature("health") == 0, WAIT, ATTACKS[0])
    assert duel.step.reward[0, 0] < -1
    assert duel.step.alive[0].tolist() == [True, True]
    assert duel.step.active[0].tolist() == [False, True]
    assert duel.step.mask[0, 0].nonzero()[0].tolist() == [WAIT]
    duel.step_until(lambda: duel.step.active[0, 0], WAIT, BACK)
    assert duel.get_feature("health") == 1
    assert duel.get_feature("x") < -0.8


def test_crystal_is_invulnerable_while_tower_is_alive():
    env = simyard.make("moba/1v1", num_envs=32, opponent="rusher", advice=True)
    step, damaged_count = env.reset(), 0
    tower, crystal = FEATURES.index("foe_tower"), FEATURES.index("foe_crystal")
    for _ in range(300):
        step = env.step(step.obs["advice_bot"][..., 0])
        features = step.obs["agent"][:, 0]
        assert (features[features[:, tower] > 0, crystal] == 1).all()
        damaged_count += (features[:, crystal] < 1).sum()
    assert damaged_count


def test_rewards_are_zero_sum_without_advance_term():
    env = simyard.make("moba/1v1", num_envs=8, opponent="agent", advice=True, reward_advance=0)
    step = env.reset()
    for _ in range(400):
        step = env.step(step.obs["advice_bot"][..., 0])
        np.testing.assert_allclose(step.reward.sum(axis=1), 0, atol=1e-5)


def test_timeout_has_no_winner_and_reports_maximum_frames_to_win():
    results = evaluate_target("scripted/bot", 8, max_steps=50)
    assert not (results["won"] | results["lost"]).any()
    assert {*results["frames"]} == {750}
    assert {*results["frames_to_win"]} == {20_000}


def test_bot_advice_matches_built_in_opponent():
    built_in, from_advice = (
        evaluate_target("scripted/bot"),
        evaluate_target("scripted/bot", versus="scripted/bot"),
    )
    np.testing.assert_allclose(from_advice.pop("return"), built_in.pop("return"), atol=1e-4)
    np.testing.assert_equal(from_advice, built_in)
    assert abs(built_in["won"].mean() - built_in["lost"].mean()) < 0.12


@pytest.mark.parametrize("hero", MARKSMEN[1:])
def test_bot_win_rate_exceeds_half_against_other_heroes(hero):
    assert evaluate_target("scripted/bot", opponent_hero=hero)["won"].mean() > 0.5


def test_bot_beats_rusher_and_random_policy():
    assert evaluate_target("scripted/bot", opponent="rusher")["won"].mean() >= 0.9
    assert evaluate_target("random")["won"].mean() <= 0.05
