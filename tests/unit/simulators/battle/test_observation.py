"""Tests of observations, state, masks, rewards and episode ends against SMAC's definitions."""

import math

import numpy as np
import pytest

import simyard
from simyard.simulators.battle.scenario import Scenario

STOP, NORTH, SOUTH, EAST, WEST = range(1, 6)

# SMAC's values: (agent count, action count, observation size, state size, step limit).
SMAC_SHAPES = {
    "3m": (3, 9, 30, 48, 60),
    "8m": (8, 14, 80, 168, 120),
    "25m": (25, 31, 250, 950, 150),
    "5m_vs_6m": (5, 12, 55, 98, 70),
    "8m_vs_9m": (8, 15, 85, 179, 120),
    "10m_vs_11m": (10, 17, 105, 243, 150),
    "27m_vs_30m": (27, 36, 285, 1170, 180),
    "MMM": (10, 16, 160, 290, 150),
    "MMM2": (10, 18, 176, 322, 180),
    "2s3z": (5, 11, 80, 120, 120),
    "3s5z": (8, 14, 128, 216, 150),
    "3s5z_vs_3s6z": (8, 15, 136, 230, 170),
    "1c3s5z": (9, 15, 162, 270, 180),
    "3s_vs_3z": (3, 9, 36, 54, 150),
    "3s_vs_4z": (3, 10, 42, 61, 200),
    "3s_vs_5z": (3, 11, 48, 68, 250),
    "2m_vs_1z": (2, 7, 16, 26, 150),
    "2s_vs_1sc": (2, 7, 17, 27, 300),
    "6h_vs_8z": (6, 14, 78, 140, 150),
    "corridor": (6, 30, 156, 282, 400),
    "so_many_baneling": (7, 38, 202, 397, 100),
    "bane_vs_bane": (24, 30, 336, 984, 200),
    "2c_vs_64zg": (2, 70, 332, 342, 400),
    "terran_5_vs_5": (5, 11, 82, 120, 200),
    "protoss_5_vs_5": (5, 11, 92, 130, 200),
    "zerg_10_vs_11": (10, 17, 170, 306, 200),
}
OPTIONAL_FEATURES = dict.fromkeys(
    ["obs_last_action", "obs_pathing_grid", "obs_timestep_number", "state_timestep_number"], True
)


class SmacReference:
    """A scalar reference implementation of SMAC's arrays, computed from one env's unit table."""

    def __init__(
        self, scenario: Scenario, unit_table: np.ndarray, last_actions: list[int], steps: int
    ) -> None:
        self.scenario, self.unit_table, self.options = (
            scenario,
            unit_table.astype(float),
            scenario.options,
        )
        self.type_names = [list(scenario.unit_types)[int(kind)] for kind in unit_table[:, 0]]
        self.unit_definitions = [scenario.unit_types[name] for name in self.type_names]
        self.last_actions = (
            np.eye(scenario.action_count)[last_actions]
            if steps
            else np.zeros((len(last_actions), scenario.action_count))
        )
        self.progress = steps / scenario.map.limit
        self.allies = range(scenario.ally_count)
        self.enemies = range(scenario.ally_count, len(unit_table))

    def is_alive(self, unit: int) -> bool:
        """Return whether `unit` has health left."""
        return self.unit_table[unit, 3] > 0

    def get_distance(self, a: int, b: int) -> float:
        """Return the distance between the centers of units `a` and `b`."""
        return math.dist(self.unit_table[a, 1:3], self.unit_table[b, 1:3])

    def is_walkable(self, x: float, y: float) -> bool:
        """Return whether (x, y) is a walkable cell inside the border."""
        border = self.scenario.map.border
        inside = all(border <= int(value) < 32 - border for value in (x, y))
        return inside and self.scenario.map.rows[31 - int(y)][int(x)] in "./^"

    def get_shield_features(self, unit: int) -> list[float]:
        """Return [shield fraction], or [] if the side of `unit` has no shield feature."""
        has_shields = (
            self.scenario.has_ally_shields
            if unit in self.allies
            else self.scenario.has_enemy_shields
        )
        return (
            [self.unit_table[unit, 4] / self.unit_definitions[unit].shield] if has_shields else []
        )

    def get_health_fraction(self, unit: int) -> float:
        """Return the health of `unit` as a fraction of its maximum."""
        return self.unit_table[unit, 3] / self.unit_definitions[unit].health

    def get_type_one_hot(self, unit: int) -> list[bool]:
        """Return the one-hot type encoding of `unit`."""
        types = self.scenario.ally_types if unit in self.allies else self.scenario.enemy_types
        return [name == self.type_names[unit] for name in types]

    def compute_mask(self, agent: int) -> list[bool]:
        """Return the action mask of `agent`."""
        if not self.is_alive(agent):
            return [True] + [False] * (self.scenario.action_count - 1)
        x, y = self.unit_table[agent, 1:3]
        moves = [self.is_walkable(x + dx, y + dy) for dx, dy in [(0, 1), (0, -1), (1, 0), (-1, 0)]]
        healer, target_range = (
            self.unit_definitions[agent].healer,
            self.scenario.get_target_range(self.unit_definitions[agent]),
        )
        targets = [
            self.is_alive(other)
            and self.get_distance(agent, other) <= target_range
            and not (healer and self.unit_definitions[other].healer)
            for other in (self.allies if healer else self.enemies)
        ]
        padded_mask = [False, True, *moves, *targets, *[False] * self.scenario.action_count]
        return padded_mask[: self.scenario.action_count]

    def compute_obs(self, agent: int) -> list[float]:
        """Return the observation of `agent`."""
        mask, sight = (
            self.compute_mask(agent),
            self.scenario.get_sight_range(self.unit_definitions[agent]),
        )
        x, y = self.unit_table[agent, 1:3]
        values: list[float] = [*mask[2:6]]
        if self.options.obs_pathing_grid:
            for dx, dy in [(0, 4), (0, -4), (4, 0), (-4, 0), (2, 2), (-2, -2), (2, -2), (-2, 2)]:
                cell = int(x) + dx, int(y) + dy
                values.append(
                    self.is_walkable(*cell) or not all(0 <= coordinate < 32 for coordinate in cell)
                )
        for other in [*self.enemies, *(ally for ally in self.allies if ally != agent)]:
            flag = other in self.allies or mask[6 + other - len(self.allies)]
            offset = self.unit_table[other, 1:3] - (x, y)
            row = [flag, self.get_distance(agent, other) / sight, *offset / sight]
            row += [
                self.get_health_fraction(other),
                *self.get_shield_features(other),
            ] * self.options.obs_all_health
            row += self.get_type_one_hot(other)
            if other in self.allies and self.options.obs_last_action:
                row += list(self.last_actions[other])
            values += (
                row
                if self.is_alive(other) and self.get_distance(agent, other) < sight
                else [0] * len(row)
            )
        values += [self.get_health_fraction(agent), *self.get_shield_features(agent)]
        values += [x / 32, y / 32] * (
            self.scenario.map.lottery is not None
        ) + self.get_type_one_hot(agent)
        values = values if self.is_alive(agent) else [0] * len(values)
        return values + [self.progress] * self.options.obs_timestep_number

    def compute_state(self) -> list[float]:
        """Return the global state."""
        values: list[float] = []
        for unit, kind in enumerate(self.unit_definitions):
            cooldown_or_energy = (
                self.unit_table[unit, 5 if kind.healer else 6] / kind.cooldown_or_energy_scale
            )
            position = (self.unit_table[unit, 1:3] - 16) / (32 - 2 * self.scenario.map.border)
            row = [
                self.get_health_fraction(unit),
                *[cooldown_or_energy] * (unit in self.allies),
                *position,
            ]
            row += self.get_shield_features(unit) + self.get_type_one_hot(unit)
            values += row if self.is_alive(unit) else [0] * len(row)
        return [
            *values,
            *self.last_actions.ravel(),
            *[self.progress] * self.options.state_timestep_number,
        ]


@pytest.mark.parametrize("name", SMAC_SHAPES)
def test_shapes_match_smac(name):
    spec = simyard.make(f"battle/{name}").spec
    sizes = spec.obs["agent"].shape[1], spec.obs["state"].shape[0]
    assert (
        spec.agents,
        spec.heads["action"],
        *sizes,
        Scenario.from_spec(spec).map.limit,
    ) == SMAC_SHAPES[name]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("3m", {}),
        ("MMM2", {}),
        ("3s5z", OPTIONAL_FEATURES),
        ("corridor", OPTIONAL_FEATURES | {"obs_all_health": False}),
        ("terran_10_vs_11", {}),
        ("protoss_5_vs_5", {}),
    ],
)
def test_obs_state_and_masks_match_smac_reference(name, options):
    env = simyard.make(f"battle/{name}", obs_units=True, seed=3, **options)
    scenario, step = Scenario.from_spec(env.spec), env.reset()
    actions, steps = np.zeros((1, env.spec.agents), int), 0
    for _ in range(50):
        expected = SmacReference(scenario, step.obs["units"][0], actions[0].tolist(), steps)
        assert step.mask[0].tolist() == [expected.compute_mask(agent) for agent in expected.allies]
        obs = [expected.compute_obs(agent) for agent in expected.allies]
        np.testing.assert_allclose(step.obs["agent"][0], obs, atol=1e-6)
        np.testing.assert_allclose(step.obs["state"][0], expected.compute_state(), atol=1e-6)
        actions = env.sample_actions()
        step = env.step(actions)
        steps = 0 if step.ended[0] else steps + 1


def test_enemy_stalker_and_zealot_columns_are_swapped_as_in_smac():
    scenario = Scenario.from_spec(simyard.make("battle/2s3z").spec)
    assert (scenario.ally_types, scenario.enemy_types) == (
        ["stalker", "zealot"],
        ["zealot", "stalker"],
    )


def test_terrain_height_distinguishes_high_and_low_ground():
    obs = simyard.make("battle/2c_vs_64zg", obs_terrain_height=True).reset().obs["agent"]
    south_height, own_height = obs[0, 0, [4 + 1, 4 + 8]]
    assert 0 < south_height < own_height <= 1


@pytest.mark.parametrize(
    ("options", "hit_reward", "kill_reward"),
    [
        ({}, 6 * 20 / 222, 216 * 20 / 222),
        ({"reward_scale": False, "reward_win": 50, "reward_death_value": 1}, 6, 57),
        ({"reward_sparse": True, "reward_scale": False}, 0, 1),
    ],
)
def test_hit_and_kill_rewards_match_hand_computed(skirmish, options, hit_reward, kill_reward):
    passive_unit = {"like": "marine", "health": 12, "speed": 0, "range": 0, "scan": 0}
    battle = skirmish(
        [("marine", 10, 10)], [("weak", 14, 10)], units={"weak": passive_unit}, **options
    )
    assert battle.play(6).reward[0, 0] == pytest.approx(hit_reward)
    assert battle.play(6, steps=3).reward[0, 0] == pytest.approx(kill_reward)


def test_losses_are_penalized_without_reward_only_positive(skirmish):
    options = {"reward_only_positive": False, "reward_scale": False, "reward_defeat": -7}
    low_health_unit = {"like": "marine", "health": 4}
    battle = skirmish(
        [("frail", 10, 10)], [("marine", 14, 10)], units={"frail": low_health_unit}, **options
    )
    step = battle.play(STOP, steps=5)
    assert step.reward[0, 0] == -0.5 * (4 + 10) - 7
    assert (step.terminated[0], step.episodes["won"][0]) == (True, False)


def test_reward_regeneration_rewards_enemy_regeneration(skirmish):
    passive_unit = {"like": "hydralisk", "speed": 0, "range": 0, "scan": 0}
    options = {"reward_regeneration": True, "reward_scale": False}
    battle = skirmish(
        [("marine", 10, 10)], [("still", 14, 10)], units={"still": passive_unit}, **options
    )
    battle.play(6)
    assert battle.play(STOP).reward[0, 0] == pytest.approx(0.2734 / 2, abs=1e-4)


@pytest.mark.parametrize(("weight", "expected_rewards"), [(1, [6, 6]), (0.5, [9, 3]), (0, [12, 0])])
def test_team_weight_credits_attacker_and_preserves_mean_reward(skirmish, weight, expected_rewards):
    allies = [("marine", 10, 10), ("marine", 10, 12)]
    battle = skirmish(allies, [("post", 14, 10)], team_weight=weight, reward_scale=False)
    assert battle.play(6, STOP).reward[0].tolist() == expected_rewards


def test_step_limit_truncates_episode(skirmish):
    step = skirmish([("marine", 2, 2)], [("post", 30, 30)], rules={"limit": 5}).play(STOP, steps=9)
    assert (step.truncated[0], step.terminated[0]) == (True, False)
    assert (step.episodes["length"][0], step.episodes["won"][0]) == (5, False)


def test_win_on_last_step_terminates_episode(skirmish):
    passive_unit = {"like": "marine", "health": 1, "speed": 0, "range": 0, "scan": 0}
    battle = skirmish(
        [("marine", 10, 10)], [("weak", 14, 10)], units={"weak": passive_unit}, rules={"limit": 5}
    )
    battle.play(STOP, steps=4)
    step = battle.play(6)
    assert (step.truncated[0], step.terminated[0], step.episodes["won"][0]) == (False, True, True)
    assert step.episodes["return"][0] == pytest.approx(20)
    assert (step.episodes["score"][0], step.episodes["dead_enemies"][0]) == (1, 1)


def test_side_with_only_medivac_is_defeated(skirmish):
    passive_unit = {"like": "marine", "health": 1, "speed": 0, "range": 0, "scan": 0}
    enemies = [("weak", 14, 10), ("medivac", 30, 30)]
    battle = skirmish([("marine", 10, 10)], enemies, units={"weak": passive_unit})
    assert battle.play(battle.attack(0)).episodes["won"].tolist() == [True]


def test_mutual_elimination_is_not_a_win(skirmish):
    low_health_unit = {"like": "marine", "health": 5}
    step = skirmish(
        [("frail", 10, 10)], [("baneling", 12, 10)], units={"frail": low_health_unit}
    ).play(STOP, steps=9)
    assert (step.terminated[0], step.episodes["won"][0]) == (True, False)
    assert step.episodes["dead_allies"][0] == step.episodes["dead_enemies"][0] == 1


def test_masked_action_raises_and_leaves_state_unchanged():
    env = simyard.make("battle/3m", num_envs=8)
    env.reset()
    initial_snapshot, actions = env.snapshot(), np.ones((8, 3), int)
    actions[3, 2] = 7
    with pytest.raises(simyard.ActionError, match="slot 3, agent 2: action 7 is masked"):
        env.step(actions)
    assert env.snapshot() == initial_snapshot


@pytest.mark.parametrize(("far_targets", "expect_movement"), [("ignored", False), ("chased", True)])
def test_far_targets_option_unmasks_out_of_range_targets(skirmish, far_targets, expect_movement):
    battle = skirmish([("marine", 2, 2)], [("post", 30, 2)], far_targets=far_targets)
    assert not battle.play(6).obs["in_range"][0, 0, 6]
    assert (battle.ally()["x"] > 3) == expect_movement


@pytest.mark.parametrize(("probability", "observer_count"), [(0, 1), (1, 2)])
def test_prob_obs_enemy_limits_visibility_to_spotter(skirmish, probability, observer_count):
    allies = [("marine", 10, 10), ("marine", 10, 12)]
    battle = skirmish(allies, [("post", 16, 10)], prob_obs_enemy=probability)
    is_visible = [battle.play(STOP, STOP).obs["agent"][0, :, 5] > 0 for _ in range(5)]
    assert is_visible[0].sum() == observer_count
    assert (np.array(is_visible) == is_visible[0]).all()
