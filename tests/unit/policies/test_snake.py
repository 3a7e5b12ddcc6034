"""The Snake policies' preprocessing, initial biases and symmetries."""

from functools import partial

import numpy as np
import pytest
import torch

import simyard
from simyard.evaluation import EvalConfig, evaluate
from simyard.nn.embedding import EmbeddingSum, multiply_by_indicators
from simyard.policies import parse_policy
from simyard.policies.actor import PolicyActor, build_policy_input
from simyard.policies.snake.pose import SnakePose
from simyard.targets import EvalTarget

EGOCENTRIC = {
    "kind": "residual",
    "radius": 3,
    "channels": 8,
    "width": 16,
    "mask_reverse_move": True,
}
CELL_SYMBOLS = ".Hnot*#"
BOARD = np.array(
    [
        [CELL_SYMBOLS.index(symbol) for symbol in row]
        for row in ["######", "#.*..#", "#tnH.#", "#....#", "######"]
    ],
    np.uint8,
)


def test_window_is_rotated_to_face_up():
    pose = SnakePose(BOARD[None])
    window = pose.extract_window(BOARD[None], 2, CELL_SYMBOLS.index("#"))
    assert ["".join(CELL_SYMBOLS[cell] for cell in row) for row in window.reshape(5, 5)] == [
        "#####",
        "#...#",
        "#.H.#",
        "#*n.#",
        "#.t.#",
    ]
    assert pose.get_adjacent_cells().tolist() == [[0, 0, 0]]


@pytest.mark.parametrize("radius", [1, 3, 12])
def test_pose_and_window_match_numpy(radius):
    env = simyard.make("snake", num_envs=64, view="cells", width=7, height=4)
    env.reset()
    for _ in range(10):
        boards = env.step(env.sample_actions()).obs["board"][:, 0]
        pose = SnakePose(boards)
        for slot, window in enumerate(pose.extract_window(boards, radius, 9)):
            board, side = boards[slot], 2 * radius + 1
            y, x = np.argwhere(board == CELL_SYMBOLS.index("H"))[0]
            unrotated = np.pad(board, radius, constant_values=9)[y : y + side, x : x + side]
            assert window.tolist() == np.rot90(unrotated, pose.heading[slot]).ravel().tolist()
            assert window[side * side // 2 + side] == CELL_SYMBOLS.index("n")
            cells = board.flat[[pose.head[slot], pose.food[slot], pose.tail[slot]]]
            assert "".join(CELL_SYMBOLS[cell] for cell in cells) == "H*t"
            assert pose.free_cell_count[slot] == np.isin(board, (0, 5)).sum()


def compute_offset_indices(board, heading, symbol):
    """Return the three indices of `symbol`'s offset from the head, by rotating the board."""
    rotated = np.rot90(board, heading)
    head, target = (np.argwhere(rotated == CELL_SYMBOLS.index(cell))[0] for cell in ("H", symbol))
    forward, rightward = (target - head) * (-1, 1)
    return [
        (np.clip(rightward, -9, 9) + 9) * 19 + np.clip(forward, -9, 9) + 9,
        361 + np.clip(rightward, -24, 24) + 24,
        410 + np.clip(forward, -24, 24) + 24,
    ]


@pytest.mark.parametrize("kind", ["window", "lanes"])
@pytest.mark.parametrize(("width", "height", "radius"), [(7, 4, 6), (60, 9, 2)])
def test_features_match_numpy(kind, width, height, radius):
    env = simyard.make("snake", num_envs=64, view="cells", width=width, height=height)
    policy = parse_policy({"kind": kind, "radius": radius}).build(env.spec)
    env.reset()
    obs = [env.step(env.sample_actions()) for _ in range(6)][-1].obs
    features, boards = policy.preprocess_obs(obs), obs["board"][:, 0]
    pose = SnakePose(boards)
    assert set(pose.heading) == {0, 1, 2, 3}
    is_free = np.isin(pose.extract_window(boards, radius, CELL_SYMBOLS.index("#")), (0, 5))
    food_indices, tail_indices = (
        np.array(
            [
                compute_offset_indices(*pair, symbol)
                for pair in zip(boards, pose.heading, strict=True)
            ]
        )
        for symbol in "*t"
    )
    indices = np.column_stack([food_indices, 459 + tail_indices])
    expected = {"window": ~is_free, "turns": (np.arange(4) - pose.heading[:, None]) % 4}
    if kind == "lanes":
        y, x = np.divmod(pose.head, width + 2)
        positions = np.column_stack([pose.head, boards[0].size + y % 2 * 2 + x % 2])
        indices = np.column_stack([indices, 918 + 4 * positions + pose.heading[:, None]])
        free_space = 4 * np.isin(boards, (0, 5)).sum((1, 2))[:, None] / (width * height) - 2
        expected |= {"window": is_free, "head": pose.head, "free_space": np.float32(free_space)}
    np.testing.assert_equal(features, expected | {"embedding_indices": indices})


@pytest.mark.parametrize("settings", [{"kind": "window"}, {"kind": "lanes", "leak": 0.1}])
def test_fused_layers_match_torch_layers(settings, monkeypatch):
    torch.manual_seed(0)
    env = simyard.make("snake", num_envs=64, view="cells")
    policy = parse_policy(settings).build(env.spec)
    env.reset()
    step = [env.step(env.sample_actions()) for _ in range(9)][-1]
    inputs = build_policy_input(policy, step.obs, {"move": step.mask}, step.alive)

    def compute_results(is_fused):
        monkeypatch.setattr("simyard.policies.snake.window.should_fuse_layers", lambda _: is_fused)
        evaluation = policy.evaluate_actions(inputs, {}, {"move": torch.zeros(1, 64, 1).long()})
        loss = (evaluation.log_prob + evaluation.value.square()).mean()
        return evaluation, torch.autograd.grad(loss, list(policy.parameters()))

    torch.testing.assert_close(compute_results(True), compute_results(False))


def test_embedding_sum_gradients_match_indexing():
    torch.manual_seed(0)
    layer, weights = EmbeddingSum(300, 5), torch.randn(400, 5)
    indices = torch.rand(400, 290).argsort()[:, :6]
    (actual,), (expected,) = (
        torch.autograd.grad((summed * weights).sum(), layer.weight)
        for summed in (layer(indices), layer.weight[indices].sum(1))
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(multiply_by_indicators(weights, indices, 300), expected)


def test_odd_column_bias_affects_one_logit_in_odd_columns_only():
    env = simyard.make("snake", num_envs=64, view="cells")
    policy = parse_policy({"kind": "lanes"}).build(env.spec)
    env.reset()
    step = [env.step(env.sample_actions()) for _ in range(4)][-1]
    inputs = build_policy_input(policy, step.obs, {"move": step.mask}, step.alive)
    before = policy(inputs, {}).distributions["move"].logits
    policy.position_logit_bias.data[-1, 2] = 1
    is_changed = (policy(inputs, {}).distributions["move"].logits != before)[0, :, 0].numpy()
    odd = (step.obs["board"] == 1).nonzero()[3] % 2 == 1
    assert 0 < odd.sum() < 64
    assert (is_changed == np.outer(odd, [False, False, True, False])).all()


@pytest.mark.parametrize(("width", "key", "axis"), [(8, 0, 3), (7, 1, 2)])
def test_initial_bias_uses_axis_with_even_lane_count(width, key, axis):
    env = simyard.make("snake", num_envs=64, view="cells", width=width, height=15 - width)
    policy = parse_policy({"kind": "lanes", "lean": 2}).build(env.spec)
    env.reset()
    step = [env.step(env.sample_actions()) for _ in range(3)][-1]
    logits = (
        policy(build_policy_input(policy, step.obs, {"move": step.mask}, step.alive), {})
        .distributions["move"]
        .logits[0, :, 0]
    )
    sign = 1 - 2 * ((step.obs["board"] == 1).nonzero()[axis] % 2)
    expected = np.outer(sign, np.roll([2, 0, -2, 0], key))
    np.testing.assert_allclose(logits.detach(), expected, atol=0.1)


@pytest.mark.parametrize(("width", "height"), [(8, 7), (7, 8)])
def test_border_bias_follows_outer_lane_direction(width, height):
    env = simyard.make("snake", view="cells", width=width, height=height)
    policy = parse_policy({"kind": "lanes", "lean": 2, "rim_lean": 3}).build(env.spec)

    def get_preferred_move(x, y):
        features = {
            "head": torch.tensor([y * (width + 2) + x]),
            "turns": torch.arange(4)[None, None],
        }
        return policy.compute_move_logits(torch.zeros(1, 1, 1, 4), features).argmax().item()

    edge_midpoints = (3, height), (width, 3), (3, 1), (1, 3)  # of the bottom, right, top and left
    assert [get_preferred_move(*point) for point in edge_midpoints] == [
        1,
        0,
        3,
        2,
    ]  # right, up, left, down


def test_initial_biases_alone_do_not_solve_board():
    env = simyard.make("snake", num_envs=64, view="cells")
    policy = parse_policy({"kind": "lanes", "lean": 6, "rim_lean": 3}).build(env.spec)
    target = EvalTarget("", env.spec, partial(PolicyActor, policy, env.spec))
    assert evaluate(target, EvalConfig(episodes=64)).metrics["score"].mean < 1


def test_bfloat16_setting_does_not_affect_evaluation():
    env = simyard.make("snake", num_envs=8, view="cells")
    step = env.reset()

    def compute_values(bfloat16):
        torch.manual_seed(0)
        policy = parse_policy({"kind": "lanes", "bfloat16": bfloat16}).build(env.spec).eval()
        return policy(
            build_policy_input(policy, step.obs, {"move": step.mask}, step.alive), {}
        ).value

    assert compute_values(True).equal(compute_values(False))


@pytest.mark.parametrize("quarters", [1, 2, 3])
@pytest.mark.parametrize("settings", [{"kind": "window"}, EGOCENTRIC], ids=["window", "residual"])
def test_rotating_board_rotates_action_and_preserves_value(quarters, settings):
    def compute_output(board):
        torch.manual_seed(0)
        rows, columns = board.shape
        spec = simyard.make("snake", view="cells", width=columns - 2, height=rows - 2).spec
        policy = parse_policy(settings).build(spec)
        inputs = build_policy_input(
            policy,
            {"board": board[None, None].copy()},
            {"move": np.ones((1, 1, 4), bool)},
            np.ones((1, 1), bool),
        )
        return policy(inputs, policy.create_hidden_state(1))

    board = np.insert(BOARD, 3, BOARD[3], axis=0)
    original, rotated = compute_output(board), compute_output(np.rot90(board, -quarters))
    torch.testing.assert_close(
        rotated.distributions["move"].logits,
        original.distributions["move"].logits.roll(quarters, -1),
    )
    torch.testing.assert_close(rotated.value, original.value)


def test_residual_network_has_published_parameter_count():
    policy = parse_policy({"kind": "residual"}).build(simyard.make("snake", view="cells").spec)
    assert sum(weight.numel() for weight in policy.parameters()) == 1_889_189


@pytest.mark.parametrize("tail", ["solid", "passable"])
def test_collision_labels_match_env(tail):
    env = simyard.make("snake", num_envs=256, view="cells", width=4, height=4, tail=tail)
    policy = parse_policy({"kind": "window", "collision_loss_weight": 1}).build(env.spec)
    step, envs = env.reset(), np.arange(256)
    for _ in range(300):
        features, moves = policy.preprocess_obs(step.obs), env.sample_actions()
        ahead_right_left = np.array([0, 1, 0, 2])[features["turns"][envs, moves[:, 0]]]
        step = env.step(moves)
        assert (
            features["collision_labels"][envs, ahead_right_left] == (step.reward[:, 0] == -50)
        ).all()


def test_masked_reverse_move_is_never_selected():
    env = simyard.make("snake", num_envs=200, view="cells")
    policy, step = parse_policy(EGOCENTRIC).build(env.spec), env.reset()
    inputs = build_policy_input(policy, step.obs, {"move": step.mask}, step.alive)
    moves = policy.act(inputs, {}, torch.rand(1, 200, 1, 1, generator=torch.Generator())).actions[
        "move"
    ]
    assert moves.unique().tolist() == [0, 1, 2]  # a new snake heads right
