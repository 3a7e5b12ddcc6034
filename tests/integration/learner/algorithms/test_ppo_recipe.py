"""The recipe `ppo` on a Python env, from training to the evaluation of its checkpoint."""

from simyard.evaluation import EvalConfig, evaluate
from simyard.targets import load_target
from tests.support.mixed_env import MIXED_ENV_ID, REWARD_SCALE
from tests.support.training import STEPS_PER_UPDATE, run_training


def test_ppo_learns_mixed_spaces_at_any_scale(tmp_path):
    settings = {"policy": {"width": 32}, "checkpoints": {"every_seconds": 60}}
    run_training(tmp_path, "ppo", env=MIXED_ENV_ID, steps=24 * STEPS_PER_UPDATE, **settings)
    evaluation = evaluate(load_target(str(tmp_path), MIXED_ENV_ID, {}), EvalConfig(episodes=50))
    # Ignoring any one observation limits the expected score to 2.5.
    assert evaluation.metrics["return"].mean > 2.8 * REWARD_SCALE
