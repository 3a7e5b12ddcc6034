"""Tests of the options `opponent`, `side` and `shared_layout`."""

import numpy as np
import pytest

import simyard
from simyard.actors.two_team import get_team_step
from simyard.simulators.battle.options import SCRIPTS

ALL_OBSERVATIONS = {
    "obs_units": True,
    "obs_roles": True,
    "obs_agent_state": True,
    "obs_last_action": True,
    "obs_pathing_grid": True,
    "obs_own_pos": True,
    "behaviours": True,
    "advice": True,
}
NORTH, EAST, FIRST_TARGET = 2, 4, 6
SIDES = ("allies", "enemies")


class TwoTeamBattle:
    """A two-team env whose steps are split by team."""

    def __init__(self, name, num_envs=4, **options):
        env_id = f"battle/{name}"
        self.env = simyard.make(env_id, num_envs=num_envs, opponent="agent", **options)
        self.specs = [simyard.make(env_id, side=side, **options).spec for side in SIDES]
        self.step = self.env.reset()

    @property
    def teams(self):
        return [get_team_step(self.step, team, spec) for team, spec in enumerate(self.specs)]

    def take_step(self, *team_actions):
        self.step = self.env.step(np.concatenate(team_actions, axis=1))

    def follow_script(self, script):
        self.take_step(*(team.obs[f"advice_{script}"][..., 0] for team in self.teams))


def play_first_episodes(env, script="attack-weakest"):
    """Return the metrics of each slot's first episode, as rows, with `script` for all agents."""
    step, rows = env.reset(), {}
    while len(rows) < env.num_envs:
        step = env.step(step.obs[f"advice_{script}"][..., 0])
        for row, slot in enumerate(np.flatnonzero(step.ended)):
            rows.setdefault(slot, {name: values[row] for name, values in step.episodes.items()})
    return [rows[slot] for slot in range(env.num_envs)]


@pytest.mark.parametrize("name", ["3m", "3s5z", "MMM", "bane_vs_bane"])
def test_mirrored_state_gives_equal_observations(name):
    battle = TwoTeamBattle(name, step_mul=2, **ALL_OBSERVATIONS)
    for action in (EAST, NORTH, EAST):
        first, second = battle.teams
        for key in first.obs:
            np.testing.assert_allclose(second.obs[key], first.obs[key], atol=0.02, err_msg=key)
        np.testing.assert_equal(second.mask, first.mask)
        battle.take_step(*[np.full(first.alive.shape, action)] * 2)


@pytest.mark.parametrize("name", ["MMM2", "6h_vs_8z", "corridor", "2c_vs_64zg"])
def test_second_team_starts_as_one_team_env_of_its_side(name):
    second = TwoTeamBattle(name, **ALL_OBSERVATIONS).teams[1]
    expected = simyard.make(
        f"battle/{name}", num_envs=4, side="enemies", **ALL_OBSERVATIONS
    ).reset()
    agent_count = expected.alive.shape[1]
    own_units = np.s_[:, :agent_count]
    np.testing.assert_allclose(
        second.obs["units"][own_units], expected.obs["units"][own_units], atol=1e-5
    )
    np.testing.assert_equal(second.mask[..., :FIRST_TARGET], expected.mask[..., :FIRST_TARGET])


def test_second_team_actions_apply_in_its_own_view():
    battle = TwoTeamBattle("MMM2", **ALL_OBSERVATIONS)
    order_count = 0
    for _ in range(25):
        before = battle.teams[1]
        actions = before.obs["advice_attack-weakest"][..., 0]
        battle.follow_script("attack-weakest")
        units, agent_count = battle.teams[1].obs["units"], actions.shape[1]
        targets = units[:, :agent_count, -1]
        has_order = (actions >= FIRST_TARGET) & (targets >= 0)
        first_target = np.where(before.obs["role"] == 1, 0, agent_count)
        expected = actions - FIRST_TARGET + first_target
        np.testing.assert_equal(targets[has_order], expected[has_order])
        order_count += has_order.sum()
        last_actions = battle.teams[1].obs["state"][:, -actions[0].size * before.mask.shape[2] :]
        np.testing.assert_equal(last_actions.reshape(before.mask.shape).argmax(-1), actions)
    assert order_count > 100


def test_uneven_teams_are_concatenated_and_padded_with_zeros():
    battle = TwoTeamBattle("6h_vs_8z")
    assert [spec.obs["agent"].shape for spec in battle.specs] == [(6, 78), (8, 78)]
    assert battle.env.spec.obs["state"].shape == (140 + 8 * 5 + 6 * 3 + 8 * 12,)
    assert (battle.env.spec.agents, battle.env.spec.heads) == (14, {"action": 14})
    battle = TwoTeamBattle("2m_vs_1z", obs_last_action=True)
    assert battle.step.obs["agent"].shape[1:] == (3, 23)
    assert not battle.step.obs["agent"][:, 2, 16:].any()
    assert not battle.step.mask[:, :2, 7:].any()


@pytest.mark.parametrize("options", [{}, {"team_weight": 0, "reward_approach": 1e-9}])
def test_winning_team_returns_20(options):
    battle = TwoTeamBattle("5m_vs_6m", num_envs=1, advice=True, **options)
    returns = np.zeros(2)
    while not battle.step.ended[0]:
        battle.follow_script("focus-fire")
        returns += [team.reward.mean() for team in battle.teams]
    episode = {name: values.item() for name, values in battle.step.episodes.items()}
    assert (episode["won"], episode["lost"]) == (False, True)
    damage = episode["score"] * 6 * 45 + 10 * episode["dead_enemies"]
    assert returns == pytest.approx([damage * 20 / (6 * 55 + 200), 20], rel=1e-4)


def test_global_reward_is_zero_sum():
    battle = TwoTeamBattle("5m_vs_6m", advice=True, reward_form="global")
    rewards = []
    for _ in range(20):
        battle.follow_script("attack-closest")
        rewards.append([team.reward[:, 0] for team in battle.teams])
    first, second = np.moveaxis(rewards, 1, 0)
    assert first.any()
    np.testing.assert_equal(second, -first)


def test_commanded_enemies_do_not_retaliate_without_an_order():
    battle = TwoTeamBattle("3m", num_envs=1, advice=True)
    while not battle.step.ended[0]:
        first, second = battle.teams
        battle.take_step(first.obs["advice_focus-fire"][..., 0], second.alive.astype(int))
    assert (battle.step.episodes["won"], battle.step.episodes["dead_allies"]) == (True, 0)
    assert battle.step.final_obs["state"][0, :12:4].tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", ["3m", "2s3z", "zerg_5_vs_5"])
def test_script_wins_half_of_its_games_against_itself(name):
    env = simyard.make(f"battle/{name}", num_envs=300, opponent="agent", advice=True)
    episodes = play_first_episodes(env)
    won, lost = (sum(int(episode[key]) for episode in episodes) for key in ("won", "lost"))
    assert won + lost > 200
    assert abs(won - lost) < 3.3 * np.sqrt(won + lost)  # a two-sided test at p = 0.001


def test_each_team_is_surrounded_equally_often():
    first, second = TwoTeamBattle("zerg_10_vs_11", num_envs=400, obs_units=True).teams
    for team in (first, second):
        positions = team.obs["units"][:, : team.alive.shape[1], 1:3]
        is_at_center = np.abs(positions.mean(axis=1) - 16).max(axis=1) < 0.8
        assert is_at_center.mean() == pytest.approx(0.25, abs=0.08)


def test_mixed_episode_equals_that_of_one_opponent():
    def play_against(opponent):
        env = simyard.make("battle/2s3z", num_envs=40, opponent=opponent, advice=True)
        return play_first_episodes(env)

    episodes = {opponent: play_against(opponent) for opponent in ("builtin", *SCRIPTS)}
    matches = [
        [opponent for opponent in episodes if episodes[opponent][slot] == episode]
        for slot, episode in enumerate(play_against("mixed"))
    ]
    assert all(matches)
    assert {opponents[0] for opponents in matches if len(opponents) == 1} == set(episodes)


def test_mixed_opponent_is_redrawn_in_each_episode():
    env = simyard.make("battle/3m", opponent="mixed", obs_units=True)
    # Only the built-in enemies have already moved at the start.
    enemy_centers = {round(env.reset().obs["units"][0, 3:, 1].mean(), 2) for _ in range(40)}
    assert len(enemy_centers) == 2


@pytest.mark.parametrize("opponent", ["kite", "mixed", "agent"])
def test_snapshot_restores_the_opponent(opponent):
    options = {"num_envs": 8, "opponent": opponent, "prob_obs_enemy": 0.5}
    env, copy = (simyard.make("battle/MMM2", seed=seed, **options) for seed in (0, 1))
    env.reset()
    for _ in range(10):
        env.step(env.sample_actions())
    copy.restore(env.snapshot())
    for _ in range(30):
        actions = env.sample_actions()
        np.testing.assert_equal(copy.step(actions).get_arrays(), env.step(actions).get_arrays())
    with pytest.raises(simyard.SnapshotError, match="another opponent"):
        simyard.make("battle/MMM2", num_envs=8).restore(env.snapshot())


@pytest.mark.parametrize("name", ["5m_vs_6m", "MMM2", "3s_vs_3z", "2m_vs_1z", "terran_10_vs_11"])
def test_shared_layout_fits_both_teams_and_keeps_the_episodes(name):
    specs = TwoTeamBattle(name, shared_layout=True, **ALL_OBSERVATIONS).specs
    assert specs[0].step_fields == specs[1].step_fields
    expected, actual = (
        play_first_episodes(
            simyard.make(f"battle/{name}", num_envs=4, advice=True, shared_layout=is_shared)
        )
        for is_shared in (False, True)
    )
    assert actual == [pytest.approx(episode) for episode in expected]


def test_shared_layout_pads_with_dead_agents_and_adds_type_columns():
    step = simyard.make("battle/3s_vs_5z", shared_layout=True).reset()
    assert step.alive.tolist() == [[True] * 3 + [False] * 2]
    assert step.obs["agent"][0, :, -2:].tolist() == [[1, 0]] * 3 + [[0, 0]] * 2


def test_builtin_ai_attacks_agents_that_play_the_enemies():
    env = simyard.make("battle/2s_vs_1sc", side="enemies", advice=True)
    assert env.spec.agents == 1
    (episode,) = play_first_episodes(env)
    assert episode["dead_allies"] == 1


def test_spawn_point_on_a_wall_edge_works_for_the_second_team():
    battle_map = {
        "limit": 5,
        "terrain": "\n".join(["....##....."] * 4 + ["..........."] * 4),
        "allies": [{"unit": "marine", "at": [1, 1]}],
        "enemies": [{"unit": "marine", "count": 2, "at": [6, 6]}],
    }
    first, _ = TwoTeamBattle("custom", map=battle_map, obs_units=True).teams
    assert (first.obs["units"][:, 1:, 1] >= 6).all()
