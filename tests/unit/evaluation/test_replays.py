"""What a replay records besides its frames: entities, actions, scores and the scene."""

import numpy as np
import pytest
from pydantic import ValidationError

import simyard
from simyard.evaluation import EvalConfig, collect_episode_metrics, decisions
from simyard.evaluation.packed_bytes import unpack_bytes
from simyard.evaluation.replay_selection import record_examples, record_outcome
from simyard.evaluation.replays import Replay
from simyard.rendering import ATTRIBUTE, ENTITY, SHAPE
from simyard.targets import load_target
from simyard_evaluator.reports.replays.views import compute_views


def record_replay(target, env_id=None, **options):
    return Replay.record(load_target(target, env_id, options), EvalConfig())


def decode_array(replay, name):
    """Return `actions` or `scores`, shaped [steps, agents, columns]."""
    record = replay.decisions
    values = np.frombuffer(unpack_bytes(getattr(record, name)), np.float32)
    step_count = len(replay.returns) - 1
    row_count = step_count if name == "actions" else -(-step_count // record.score_interval)
    return values.reshape(row_count, len(record.score_kinds), -1)


def decode_positions(replay):
    """Return each frame's entity positions, by ID and by alias."""
    frames = []
    for drawing in replay.decode_drawings()[1:]:
        positions = {}
        for shape in np.frombuffer(drawing, SHAPE):
            if shape["kind"] == ENTITY:
                position = positions[int(shape["to"][0])] = shape["from"]
            elif shape["kind"] == ATTRIBUTE and shape["color"] == 0:
                positions[int(shape["from"][0])] = position
        frames.append(positions)
    return frames


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("snake", {}),
        ("battle/2s3z", {"versus": "random"}),
        ("moba/1v1", {"versus": "random"}),
    ],
)
def test_direction_of_choice_matches_displacement(env_id, options):
    replay = record_replay("random", env_id, max_steps=12, **options)
    positions, actions = decode_positions(replay), decode_array(replay, "actions")
    first_agent = 0
    for team in replay.scene.teams:
        choices, cosines = team.heads[replay.decisions.heads[0][0]].choices, []
        for step, index in np.ndindex(len(actions) - 1, team.agent_count):
            direction = choices[int(actions[step, first_agent + index, 1])].direction
            entity_id = team.first_entity + index
            displacement = positions[step + 1][entity_id] - positions[step][entity_id]
            if direction and displacement.any():
                cosines.append(np.dot(direction, displacement) / np.linalg.norm(displacement))
        assert np.median(cosines) > 0.95
        first_agent += team.agent_count


@pytest.mark.parametrize("env_id", ["battle/MMM", "capcoal", "delivcoal", "moba/1v1", "moba/5v5"])
def test_scene_labels_every_choice(env_id):
    replay = record_replay("random", env_id, max_steps=2)
    (team,) = replay.scene.teams
    assert [(name, len(team.heads[name].choices)) for name, _ in replay.decisions.heads] == (
        replay.decisions.heads
    )
    assert set(range(len(replay.decisions.score_kinds))) <= decode_positions(replay)[0].keys()


def test_unit_type_has_one_outline_on_all_maps():
    outlines = {}
    for map_name in ("3m", "MMM", "2s3z", "1c3s5z", "2m_vs_1z", "zerg_5_vs_5", "2s_vs_1sc"):
        for symbol in record_replay("random", f"battle/{map_name}", max_steps=1).scene.entity_types:
            assert outlines.setdefault(symbol.label, symbol.outline) == symbol.outline
    assert len(set(outlines.values())) == len(outlines) == 10


def test_greedy_action_has_highest_probability_and_opponent_has_no_scores():
    replay = record_replay("pretrained/bicnet-3m", versus="random", max_steps=10)
    actions, scores = decode_array(replay, "actions"), decode_array(replay, "scores")
    assert replay.decisions.score_kinds == ["probability"] * 3 + [None] * 3
    chosen_scores = np.take_along_axis(scores, actions[..., 1:].astype(int), -1)[..., 0]
    assert (chosen_scores == np.nanmax(scores, -1)).all()
    assert np.nansum(scores[:, :3], -1) == pytest.approx(np.ones((10, 3)), abs=0.005)
    assert np.isinf(chosen_scores[:, 3:]).all()
    assert np.isnan(scores[0, :, [0, 6, 7, 8]]).all()  # No-op and the distant enemies are illegal.


def test_long_replay_keeps_all_actions_and_some_scores(monkeypatch):
    complete = record_replay("random", "battle/3m", max_steps=11)
    monkeypatch.setattr(decisions, "MAX_SCORE_BYTES", 4 * 3 * 9 * 4)  # 4 steps of 3 agents
    thinned = record_replay("random", "battle/3m", max_steps=11)
    assert thinned.decisions.actions == complete.decisions.actions
    np.testing.assert_equal(decode_array(thinned, "scores"), decode_array(complete, "scores")[::4])


def test_replay_rejects_actions_of_another_episode_length():
    content = record_replay("random", "battle/3m", max_steps=3).model_dump()
    other = record_replay("random", "battle/3m", max_steps=2).decisions
    with pytest.raises(ValidationError, match="actions holds 48 bytes, not 72"):
        Replay.model_validate(content | {"decisions": other})


def test_view_contains_all_entities_and_is_smaller_than_map():
    replay = record_replay("scripted/kite", "battle/3m")
    views = compute_views(replay)
    for (low, high), positions in zip(views, decode_positions(replay), strict=True):
        assert all((low < point).all() and (point < high).all() for point in positions.values())
    assert np.diff(views, axis=1).max() < 20  # The map has 32 cells.


def test_examples_and_outcome_are_first_wins_and_losses():
    target, config = (
        load_target("scripted/attack-closest", "battle/3m", {}),
        EvalConfig(episodes=32),
    )
    won = collect_episode_metrics(target, config)["won"] > 0
    wins, losses = np.flatnonzero(won)[:2], np.flatnonzero(~won)[:2]
    assert len(wins) == len(losses) == 2
    outcomes = {replay.episode: replay.is_won for replay in record_examples(target, config)}
    assert outcomes == dict.fromkeys(wins, True) | dict.fromkeys(losses, False)
    assert record_outcome(target, config, won=True).episode == wins[0]
    assert record_outcome(target, config, won=False).episode == losses[0]


def test_outcome_that_never_occurs_raises():
    target = load_target("random", "battle/3m", {"max_steps": 2})
    with pytest.raises(simyard.NotFoundError, match="none of its first 4 episodes"):
        record_outcome(target, EvalConfig(episodes=4), won=True)
