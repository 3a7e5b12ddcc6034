"""Tests of Snake's rules against a pure-Python reference model and a golden file."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

import simyard
from tests.support.programs import DATA_DIRECTORY
from tests.support.snake_model import SnakeModel

REWARDS = {"move": -0.25, "starved": -0.25, "food": 3, "crash": -7, "win": 11}
GOLDEN_PATH = DATA_DIRECTORY / "golden" / "snake.txt"


def convert_to_cells(board):
    """Return `board` in the `cells` view, converting it if it is in the `planes` view."""
    if board.ndim == 2:
        return board
    assert board.sum(axis=0).max() == 1, "the planes overlap"
    return np.tensordot(np.arange(1, 7), board, 1)


def follow_hamiltonian_cycle(model):
    """Return the action that sweeps the rows and returns up column 0. The height must be even."""
    x, y = model.body[0]
    if x == 0:
        return 0 if y else 1
    if y % 2 == 0:
        return 1 if x < model.width - 1 else 2
    return 3 if x > 1 or y == model.height - 1 else 2


def compare_with_model(select_action, steps, seed, view, **rules):
    """Assert that the simulator and the model agree at each step, and return the event counts."""
    rewards = {f"{name}_reward": REWARDS[name] for name in ("move", "food", "crash", "win")}
    env = simyard.make("snake", seed=seed, view=view, **rules, **rewards)
    step = env.reset()
    model = SnakeModel(**rules)
    event_counts = Counter()
    for _ in range(steps):
        cells = convert_to_cells(step.obs["board"][0, 0])
        if model.food is None:
            model.read_food(cells)
        np.testing.assert_array_equal(cells, model.render_cells())
        action = select_action(model)
        step = env.step([[action]])
        event = model.step(action)
        event_counts[event] += 1
        assert step.reward.item() == REWARDS[event]
        assert step.terminated.item() == (event in ("crash", "win"))
        assert step.truncated.item() == (event == "starved")
        if step.ended.item():
            np.testing.assert_array_equal(
                convert_to_cells(step.final_obs["board"][0, 0]), model.render_cells()
            )
            assert step.episodes["score"].item() == len(model.body) - 3
            assert step.episodes["won"].item() == (event == "win")
            model = SnakeModel(**rules)
    return event_counts


@given(
    seed=st.integers(0, 2**32),
    view=st.sampled_from(["planes", "cells"]),
    width=st.integers(4, 22),
    height=st.integers(4, 16),
    tail=st.sampled_from(["solid", "passable"]),
    starvation_timeout=st.sampled_from([2, 100]),
)
def test_random_episodes_match_reference_model(seed, view, **rules):
    rng = np.random.default_rng(seed)

    def sample_mostly_safe_action(model):
        safe_actions = [action for action in range(4) if not model.would_crash(action)]
        return rng.choice(safe_actions if safe_actions and rng.random() < 0.97 else 4)

    assert compare_with_model(sample_mostly_safe_action, 300, seed, view, **rules).total() == 300


@pytest.mark.parametrize("tail", ["solid", "passable"])
@pytest.mark.parametrize(("width", "height", "view"), [(4, 4, "planes"), (7, 8, "cells")])
def test_filling_board_wins_episode(vector_path, width, height, view, tail):
    rules = {"width": width, "height": height, "tail": tail, "starvation_timeout": 100}
    event_counts = compare_with_model(follow_hamiltonian_cycle, 2500, 0, view, **rules)
    assert event_counts["win"] >= 2
    assert event_counts["crash"] == 0


@pytest.mark.parametrize(("tail", "expect_crash"), [("solid", True), ("passable", False)])
def test_tail_collision_depends_on_tail_option(tail, expect_crash):
    def eat_once_then_circle(model):
        return follow_hamiltonian_cycle(model) if len(model.body) < 4 else (model.heading + 1) % 4

    rules = {"width": 20, "height": 16, "tail": tail, "starvation_timeout": 100}
    event_counts = compare_with_model(eat_once_then_circle, 700, 3, "cells", **rules)
    assert (event_counts["crash"] > 0, event_counts["starved"] > 0) == (
        expect_crash,
        not expect_crash,
    )


def test_defaults_match_published_rules():
    env = simyard.make("snake")
    board = env.reset().obs["board"]
    assert (board.shape, board.dtype) == ((1, 1, 6, 17, 22), np.uint8)
    head, neck, _, tail = (np.argwhere(plane[1:, 1:]).tolist() for plane in board[0, 0, :4])
    assert (head, neck, tail) == ([[7, 10]], [[7, 9]], [[7, 8]])
    # The reverse action keeps the heading, so the snake hits the wall in step 10.
    steps = [env.step([[3]]) for _ in range(10)]
    assert [step.reward.item() for step in steps] == pytest.approx([-0.01] * 9 + [-50])
    assert [env.spec.options[f"{name}_reward"] for name in ("food", "win")] == [10, 100]


def test_food_and_sampled_actions_are_uniform():
    env = simyard.make("snake", num_envs=30_000, view="cells")
    counts = (env.reset().obs["board"] == 5).sum(axis=(0, 1)).ravel()
    assert np.count_nonzero(counts) == 297
    assert stats.chisquare(counts[counts > 0]).pvalue > 0.01
    assert stats.chisquare(np.bincount(env.sample_actions().ravel())).pvalue > 0.01


def format_golden_episode():
    """Return the text of one episode: the board at each new food, then the metrics."""
    env = simyard.make("snake", width=6, height=4, seed=1)
    model = SnakeModel(6, 4, "solid", 100)
    lines = [f"rules version {env.spec.version}"]
    step = env.reset()
    while not step.ended.item():
        if model.food is None:
            cells = convert_to_cells(step.obs["board"][0, 0])
            model.read_food(cells)
            rows = ["".join(".Hnot*"[cell] for cell in row) for row in cells[1:-1, 1:-1]]
            lines.append(" ".join(rows))
        action = follow_hamiltonian_cycle(model)
        model.step(action)
        step = env.step([[action]])
    lines.append(", ".join(f"{name} {values.item():g}" for name, values in step.episodes.items()))
    lines.append("sampled " + "".join(str(env.sample_actions().item()) for _ in range(40)))
    return "\n".join(lines) + "\n"


def test_episode_matches_golden_file(vector_path):
    """An intentional change to the golden file requires incrementing `kRulesVersion`."""
    assert format_golden_episode() == GOLDEN_PATH.read_text()


@pytest.mark.parametrize("tail", ["solid", "passable"])
def test_body_order_and_diagnostics_match_reference_model(tail):
    rules = {"width": 5, "height": 4, "tail": tail, "starvation_timeout": 2}
    env = simyard.make("snake", view="cells", body_order=True, diagnostics=True, **rules)
    step = env.reset()
    model = SnakeModel(**rules)
    diagnostic_counts = Counter()
    rng = np.random.default_rng(0)
    for _ in range(6000):
        board, order = step.obs["board"][0, 0], step.obs["order"][0, 0]
        if model.food is None:
            model.read_food(board)
        body_values = [int(order[y + 1, x + 1]) for x, y in model.body]
        assert body_values == [
            -(-255 * n // len(body_values)) for n in range(len(body_values), 0, -1)
        ]
        assert np.count_nonzero(order) == len(body_values)
        action = follow_hamiltonian_cycle(model) if rng.random() < 0.93 else int(rng.integers(4))
        (x, y), neck = list(model.body)[:2]
        dx, dy = [(0, -1), (1, 0), (0, 1), (-1, 0)][action]
        if (x + dx, y + dy) == neck:
            dx, dy = -dx, -dy
        step = env.step([[action]])
        event = model.step(action)
        if step.ended.item():
            hit_wall = board[y + dy + 1, x + dx + 1] == 6
            expected = {
                "hit_wall": event == "crash" and hit_wall,
                "hit_body": event == "crash" and not hit_wall,
                "looped": event == "starved",
                "split": event == "crash" and ndimage.label(np.isin(board, (0, 5)))[1] > 1,
            }
            assert {name: step.episodes[name].item() for name in expected} == expected
            diagnostic_counts.update(name for name, is_set in expected.items() if is_set)
            model = SnakeModel(**rules)
    assert len(diagnostic_counts) == 4
