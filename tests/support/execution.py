"""Small trainers for comparing the ways in which one recipe can execute."""

from contextlib import ExitStack

import torch

from simyard.config.documents import merge_tables
from simyard_learner.config import run_config
from simyard_learner.training.trainer import Trainer
from tests.support.mixed_env import MIXED_ENV_ID

SHORT_EPISODES = {
    "env_options": {"max_steps": 4},
    "value_decomposition": {"minibatch": 4, "episodes_per_step": 4, "final_epsilon": 1},
    "optimiser": {"kind": "adam", "muon_rate": None},
}
# One recipe for each kind of policy and each algorithm, with the overrides that make it small.
RECIPE_VARIANTS = {
    "mlp": ("mappo", {}),
    "mlp-gru": ("ippo-jaxmarl", {"policy": {"memory": 16}, "ppo": {"window": 4, "epochs": 1}}),
    "mappo_paper": ("mappo-paper", {"policy": {"width": 16}, "ppo": {"window": 4, "epochs": 1}}),
    "general": ("ppo", {"policy": {"width": 16, "memory": 8}, "ppo": {"window": 4, "epochs": 1}}),
    "general-mixed": ("ppo", {"env": MIXED_ENV_ID, "policy": {"width": 16}, "ppo": {"epochs": 1}}),
    "bicnet": ("bicnet", {"env": "battle/2s3z", "policy": {"sharing": "by_role"}}),
    "commnet": ("commnet", {}),
    "pairwise": ("fully-connected", {}),
    "bicnet_paper": ("bicnet-paper", {"ddpg": {"buffer": 512}}),
    "hatt": ("hatt-gate", {}),
    "flat": ("mappo-capcoal", {}),
    "five": ("five", {"rollout_steps": 4, "ppo": {"window": 4, "minibatch": 16}}),
    "window": ("snake-quick", {}),
    "lanes": ("snake", {}),
    "residual": ("snake-article-endgame", {"policy": {"channels": 4, "width": 8}}),
    "twin": ("fbts", {}),
    "avi": ("avi", {"avi": {"buffer": 512}}),
    "q_network": ("qmix-pymarl", SHORT_EPISODES | {"policy": {"width": 16}}),
    # On this map, enemies are in sight from the first step.
    "entity": ("iql", SHORT_EPISODES | {"env": "battle/terran_5_vs_5", "policy": {"width": 16}}),
}


def build_small_recipe(variant, **changes):
    """Return the recipe of `variant` at test size, in float32."""
    name, overrides = RECIPE_VARIANTS[variant]
    source = run_config.load_builtin_recipe(name)
    values = {
        "steps": 100_000,
        "num_envs": 8,
        "rollout_steps": 16,
        "device": "cpu",
        "threads": 1,
        "execution": {"compile": False, "env_groups": 2},
        "policy": {"bfloat16": False},
        source.values.get("objective", "ppo"): {"minibatch": 64},
    }
    return run_config.build_recipe(source, merge_tables(merge_tables(values, overrides), changes))


def run_updates(variant, update_count, **changes):
    """Return each update's loss metrics, and the final weights on the CPU."""
    with ExitStack() as resources:
        trainer = Trainer(build_small_recipe(variant, **changes), None, resources)
        losses = []
        for _ in range(update_count):
            metrics, _ = trainer.run_update()
            losses.append(
                {name: value for name, value in metrics.items() if name.startswith("loss/")}
            )
        return losses, torch.cat(
            [weight.detach().cpu().flatten() for weight in trainer.policy.parameters()]
        )


def assert_similar_training(actual, expected, tolerance=2e-3):
    """Compare two results of `run_updates`, which may differ by amplified rounding errors."""
    torch.testing.assert_close(actual[0], expected[0], rtol=10 * tolerance, atol=tolerance)
    assert (actual[1] - expected[1]).norm() < tolerance * expected[1].norm()
