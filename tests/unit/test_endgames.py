import numpy as np
import pytest
import torch

from simyard.checkpoints import Checkpoint
from simyard.endgames import ENDGAME_MOVE_COUNT, Endgames
from simyard.evaluation import EvalConfig
from simyard.targets import list_pretrained_files
from tests.support.training import STEPS_PER_UPDATE, open_run, run_training


@pytest.mark.parametrize(
    ("ppo", "expected_returns"),
    [
        ({"gamma": 0.5}, [-2, -4, -8]),
        (
            {"final_gamma": 0.25, "failure_cost": 16, "failure_cost_by": 6 * STEPS_PER_UPDATE},
            [-1, -4, -16],
        ),
    ],
)
def test_values_and_returns_use_latest_critic_config(tmp_path, ppo, expected_returns):
    rewards = {"crash_reward": -8, "move_reward": 0, "food_reward": 0}
    ppo = ppo | {"reward_scale": 0.25}
    run = open_run(run_training(tmp_path, "snake-quick", training_options=rewards, ppo=ppo))
    checkpoint = Checkpoint.load(run.get_checkpoint_path(run.get_best_update()))
    checkpoint.tensors["policy/heads.layer.weight"].zero_()
    checkpoint.tensors["policy/heads.layer.bias"].copy_(torch.tensor([0, 0, 0, 0, 3]))
    games = Endgames.record(checkpoint, EvalConfig(episodes=20))
    assert (games.values.shape, games.won.any()) == ((20, ENDGAME_MOVE_COUNT), False)
    assert np.isnan(games.values).any()  # some games are shorter
    values, returns = games.compute_means(won=False)
    assert (values == 12).all()
    assert returns[-3:].tolist() == expected_returns
    assert len(games.compute_means(won=True)[0]) == 0


def test_record_returns_none_for_multi_agent_env():
    assert (
        Endgames.record(Checkpoint.load(list_pretrained_files()["bicnet-3m"]), EvalConfig()) is None
    )
