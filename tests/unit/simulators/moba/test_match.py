"""Test the rules of moba/5v5 through its observations, and the win rates of its scripts."""

import numpy as np
import pytest

import simyard
from simyard.actors.two_team import get_team_step
from simyard.evaluation import EvalConfig, collect_episode_metrics
from simyard.simulators.moba.game_data import CONSUMABLES, EFFECTS, UNIT_TYPES, load_game_data
from simyard.simulators.moba.match import (
    ACTIONS,
    ACTIONS_BY_HEAD,
    GROUPS,
    RAW,
    SHEET,
    SYMBOL_COUNT,
    UNIT,
    UNIT_TYPE_COUNT,
)
from simyard.targets import load_target

NORTH_EAST, SOUTH_WEST, NORTH = 1, 5, 2
BASE, MIDDLE_TOWER = 6, 2


def get_advice_actions(env, step, script="hard"):
    """Return the actions that `script` advises in `step`, keyed by head."""
    return env.spec.group_by_head(list(step.obs[f"advice_{script}"].transpose(2, 0, 1)))


class MatchDriver:
    """A single game in which the test controls both sides."""

    def __init__(self, **options):
        self.env = simyard.make("moba/5v5", opponent="agent", advice=True, **options)
        self.step = self.env.reset()

    def take_steps(self, agent=0, action="wait", step_count=1, **heads):
        """Apply `action` and `heads` to `agent` for `step_count` steps. Other agents wait."""
        for _ in range(step_count):
            actions = {head: mask.argmax(-1) for head, mask in self.step.mask.items()}
            for head, choice in {"action": ACTIONS.index(action), **heads}.items():
                actions[head][0, agent] = choice
            self.step = self.env.step(actions)

    def run_script_until(self, condition):
        """Control every agent with the hard script until `condition()` is true."""
        while not condition():
            self.step = self.env.step(get_advice_actions(self.env, self.step))
            assert not self.step.ended[0]

    def is_legal(self, action):
        """Return whether `action` is legal, for each agent."""
        return self.step.mask["action"][0, :, ACTIONS.index(action)]

    def get_unit_value(self, column, agent=0):
        """Return `column` of the unit row in which `agent` observes its own hero."""
        return int(self.step.obs["allied_heroes"][0, agent, agent % 5, UNIT.index(column)])

    def get_sheet_value(self, column, agent=0):
        """Return `column` of the hero's row in the `sheets` observation."""
        return int(self.step.obs["sheets"][0, agent // 5, agent % 5, SHEET.index(column)])

    def get_raw_value(self, column, side=0):
        """Return `column` of the `raw` observation of `side`."""
        return int(self.step.obs["raw"][0, side, RAW.index(column)])

    def count_visible_cells(self):
        """Return the sum of the vision plane of the minimap of side 0."""
        return int(self.step.obs["minimap"][0, 0, 0].sum())


def test_cone_aimed_at_caster_gets_default_direction():
    def get_facing_after_cast(agent, offset_x):
        game = MatchDriver()
        game.take_steps(agent, "cast_0", target=agent, offset_x=offset_x, offset_y=2)
        return game.get_unit_value("facing_x", agent), game.get_unit_value("facing_y", agent)

    # A circular cast aimed at the caster leaves a zero facing vector. A cone defaults to east,
    # which is the same facing as when it is aimed one cell to the east.
    cone_casters = [
        agent
        for agent in range(5)
        if get_facing_after_cast(agent, 2) == get_facing_after_cast(agent, 3)
    ]
    assert 0 < len(cone_casters) < 5


@pytest.fixture(scope="module")
def scripted_observations():
    """Return the observations of 700 steps of four games between hard scripts."""
    env = simyard.make("moba/5v5", num_envs=4, opponent="agent", advice=True)
    steps = [env.reset()]
    for _ in range(700):
        steps.append(env.step(get_advice_actions(env, steps[-1])))
    return {name: np.concatenate([step.obs[name] for step in steps]) for name in env.spec.obs}


def evaluate_target(target, episodes=40, **options):
    """Evaluate `target` and return its episode metrics."""
    return collect_episode_metrics(
        load_target(target, "moba/5v5", options), EvalConfig(episodes=episodes)
    )


def test_python_column_names_match_native_spec():
    spec = simyard.make("moba/5v5").spec
    assert (spec.heads["action"], list(spec.heads)[1:]) == (len(ACTIONS), list(ACTIONS_BY_HEAD))
    assert sum(spec.obs[name].shape[1] for name in GROUPS) == spec.heads["target"]
    widths = [spec.obs[name].shape[-1] for name in ("neutrals", "sheets", "raw")]
    assert widths == [len(UNIT), len(SHEET), len(RAW)]
    heroes = load_game_data("5v5")["heroes"]
    assert len(UNIT_TYPES) + len(heroes) < UNIT_TYPE_COUNT
    assert (
        max(
            entry["embedding_index"]
            for hero in heroes
            for entry in hero["gear"] + hero["abilities"]
        )
        < SYMBOL_COUNT
    )


def test_every_observation_column_varies_in_scripted_play(scripted_observations):
    def find_constant_columns(table, names):
        return [name for name, column in zip(names, table.T, strict=True) if not np.ptp(column)]

    units = np.concatenate([scripted_observations[name] for name in GROUPS], axis=2)
    sheets = scripted_observations["sheets"]
    assert find_constant_columns(units[units[..., 0] > 0], UNIT) == []
    assert find_constant_columns(sheets[sheets[..., 0] > 0], SHEET) == []
    assert find_constant_columns(scripted_observations["raw"][:, 0, :11], RAW[:11]) == []
    assert {*scripted_observations["effects"][..., 0].flat} == {*range(1 + len(EFFECTS))}
    assert {*scripted_observations["items"][..., 0].flat} > {*range(1 + len(CONSUMABLES))}
    assert {*scripted_observations["pickups"][..., 1].flat} == {0, 1, 2}
    assert {*units[..., 0].flat} > {*range(1 + len(UNIT_TYPES))}
    assert np.ptp(scripted_observations["terrain"], axis=(0, 1, 3, 4)).all()
    assert np.ptp(scripted_observations["minimap"], axis=(0, 1, 3, 4)).all()


def test_hidden_enemy_does_not_affect_observations():
    idle, moving = MatchDriver(), MatchDriver()
    for action, heads in [("move", {"move": NORTH})] * 6 + [("cast_0", {"target": 0})]:
        idle.take_steps()
        moving.take_steps(5, action, **heads)
        team_spec = simyard.make("moba/5v5").spec
        allied_steps = [get_team_step(match.step, 0, team_spec) for match in (idle, moving)]
        enemy_steps = [get_team_step(match.step, 1, team_spec) for match in (idle, moving)]
        np.testing.assert_equal(allied_steps[0].obs, allied_steps[1].obs)
        np.testing.assert_equal(allied_steps[0].mask, allied_steps[1].mask)
        assert (enemy_steps[0].obs["allied_heroes"] != enemy_steps[1].obs["allied_heroes"]).any()


def test_visible_enemy_is_shared_by_team_and_targetable():
    match = MatchDriver()
    assert not match.step.obs["enemy_heroes"].any()
    match.run_script_until(lambda: match.step.obs["enemy_heroes"][0, 0].any())
    present = match.step.obs["enemy_heroes"][0, :5, :, 0] > 0
    assert (present == present[0]).all()
    assert (match.step.mask["target"][0, :5, 5:10] == present).all()
    assert ((match.step.obs["sheets"][0, 0, 5:, 0] > 0) == present[0]).all()


def test_night_reduces_vision():
    match = MatchDriver()
    match.take_steps(step_count=238)
    daytime_visible_cells = match.count_visible_cells()
    assert (match.get_raw_value("night"), match.get_raw_value("to_night")) == (0, 2)
    match.take_steps(step_count=2)
    assert match.get_raw_value("night") == 1
    assert match.count_visible_cells() < 0.97 * daytime_visible_cells


def test_ward_grants_vision_after_hero_leaves():
    warded, unwarded = MatchDriver(), MatchDriver()
    for match, action in ((warded, "use_ward"), (unwarded, "wait")):
        match.take_steps(3)
        match.take_steps(3, "move", 27, move=NORTH_EAST)
        match.take_steps(3, action, offset_x=0, offset_y=4)
        match.take_steps(3, "move", 20, move=SOUTH_WEST)
    assert [match.step.obs["minimap"][0, 0, 3].sum() for match in (warded, unwarded)] == [1, 0]
    assert warded.count_visible_cells() > unwarded.count_visible_cells()
    assert not warded.step.obs["minimap"][0, 1, 3].any()


def test_scroll_teleports_hero_to_tower_after_delay():
    match = MatchDriver()
    match.take_steps()
    match.take_steps(0, "use_scroll", teleport=MIDDLE_TOWER)
    assert (match.step.active[0, 0], match.get_sheet_value("teleport_x")) == (False, 128 - 22)
    match.take_steps(step_count=5)
    assert (match.step.active[0, 0], match.get_unit_value("x"), match.get_unit_value("y")) == (
        True,
        128 - 22,
        128 - 22,
    )


def test_courier_delivers_items_bought_away_from_fountain():
    match = MatchDriver()
    match.take_steps(0, "move", 14, move=NORTH_EAST)
    match.take_steps(0, "use_salve")
    steps_in_transit = 0
    while not match.is_legal("use_salve")[0]:
        match.take_steps()
        steps_in_transit += match.get_raw_value("courier_salves")
    assert steps_in_transit > 3


def test_glyph_temporarily_prevents_structure_damage():
    match = MatchDriver()
    towers = slice(RAW.index("structure_0"), RAW.index("enemy_structure_0"))

    def get_total_health():
        return int(match.step.obs["raw"][0, 0, towers].sum())

    match.run_script_until(lambda: get_total_health() < 7 * 255 - 30 and match.is_legal("glyph")[0])
    before, snapshot = get_total_health(), match.env.snapshot()
    match.take_steps(0, "glyph")
    match.take_steps(step_count=10)
    assert (get_total_health(), match.is_legal("glyph")[:5].any()) == (before, False)
    assert match.get_raw_value("enemy_glyph_wait", side=1) == match.get_raw_value("glyph_wait") > 0
    match.step = match.env.restore(snapshot)
    match.take_steps(step_count=11)
    assert get_total_health() < before


def test_buyback_respawns_dead_hero():
    match = MatchDriver()
    match.run_script_until(lambda: match.is_legal("buyback").any())
    agent = int(match.is_legal("buyback").argmax())
    assert (match.get_unit_value("health", agent), match.step.active[0, agent]) == (0, True)
    match.take_steps(agent, "buyback")
    assert (match.get_unit_value("health_0", agent), match.get_sheet_value("respawn", agent)) == (
        255,
        0,
    )
    assert match.get_sheet_value("buyback_wait", agent) > 200


def test_delay_head_postpones_cast():
    match = MatchDriver()
    match.take_steps(0, "cast_0", delay=3)
    cast_timers = [match.get_sheet_value("casting")]
    for _ in range(3):
        match.take_steps()
        cast_timers.append(match.get_sheet_value("casting"))
    assert cast_timers == [3, 2, 1, 0]


def test_units_over_capacity_are_dropped_farthest_first_and_counted():
    wide, narrow = MatchDriver(capacity=32, max_steps=3), MatchDriver(capacity=2, max_steps=3)

    def get_sorted_distances(match):
        units = match.step.obs["allied_units"][0, 0]
        return sorted(units[units[:, 0] > 0, UNIT.index("distance")])

    dropped = 0
    for _ in range(3):
        assert get_sorted_distances(narrow) == get_sorted_distances(wide)[:2]
        dropped += (wide.step.obs["allied_units"][0, :5, :, 0] > 0).sum() - 5 * 2
        wide.take_steps()
        narrow.take_steps()
    assert [match.step.episodes["dropped"][0] for match in (wide, narrow)] == [0, dropped]


@pytest.mark.parametrize(
    ("head", "choice", "message"),
    [("target", 5, "is masked"), ("offset_x", 5, "is out of range"), ("delay", -1, "is out of")],
)
def test_invalid_action_error_names_head(head, choice, message):
    with pytest.raises(simyard.ActionError, match=f"agent 2: action .* of head '{head}' {message}"):
        MatchDriver().take_steps(2, "attack", **{head: choice})


def test_restore_rejects_snapshot_of_other_mode():
    duel = simyard.make("moba/1v1")
    duel.reset()
    with pytest.raises(simyard.SnapshotError, match="of moba/1v1, but this env is moba/5v5"):
        simyard.make("moba/5v5").restore(duel.snapshot())


def collect_rewards(**options):
    """Return the rewards of 150 scripted steps, shaped [time, sides, heroes]."""
    match, step_rewards = MatchDriver(**options), []
    for _ in range(150):
        match.step = match.env.step(get_advice_actions(match.env, match.step))
        step_rewards.append(match.step.reward[0].reshape(2, 5))
    return np.array(step_rewards)


def test_rewards_are_zero_sum_blended_by_team_weight_and_decayed():
    individual = collect_rewards(team_weight=0, reward_decay=0)
    assert individual.std(axis=2).max() > 0.1
    np.testing.assert_allclose(individual.sum(axis=(1, 2)), 0, atol=1e-4)
    blended = 0.7 * individual + 0.3 * individual.mean(axis=2, keepdims=True)
    decay_factors = 0.999 ** np.arange(1, 151)[:, None, None]
    np.testing.assert_allclose(collect_rewards(), blended * decay_factors, atol=1e-4)


def test_script_advice_matches_built_in_opponent():
    options = {"capacity": 32, "max_steps": 300}
    built_in = evaluate_target("scripted/hard", 4, **options)
    from_advice = evaluate_target("scripted/hard", 4, versus="scripted/easy", **options)
    np.testing.assert_allclose(from_advice.pop("return"), built_in.pop("return"), atol=1e-3)
    np.testing.assert_equal(from_advice, built_in)


def test_easy_script_beats_rusher_and_random_and_loses_to_hard():
    assert evaluate_target("scripted/easy", opponent="rusher")["won"].mean() >= 0.9
    assert evaluate_target("random")["won"].mean() <= 0.05
    assert evaluate_target("scripted/hard")["won"].mean() >= 0.7
