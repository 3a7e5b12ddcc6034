"""Training across a delayed connection, and resuming with overlapped collection."""

from contextlib import ExitStack

import pytest

from benchmarks.delay import start_delay_proxy
from simyard.checkpoints import Checkpoint
from simyard.store import StorePath
from simyard_learner.training.trainer import Trainer
from tests.support.execution import build_small_recipe

SETTINGS = {"rollout_steps": 8, "env_options": {"max_steps": 5}}


def train(recipe, address, update_count, checkpoint=None):
    """Return the checkpoint after `update_count` more updates, and the last update's episodes."""
    with ExitStack() as resources:
        trainer = Trainer(recipe, address, resources)
        if checkpoint:
            trainer.load_checkpoint(checkpoint)
        for _ in range(update_count):
            _, episodes = trainer.run_update()
        return trainer.create_checkpoint(), episodes["return"].tolist()


def get_bytes(result):
    checkpoint, returns = result
    return {name: tensor.numpy().tobytes() for name, tensor in checkpoint.tensors.items()}, returns


@pytest.mark.parametrize("variant", ["bicnet", "lanes"])
def test_overlap_resumes_bit_for_bit(variant, tmp_path):
    recipe = build_small_recipe(variant, execution={"overlap": True}, **SETTINGS)
    path = StorePath.from_location(tmp_path / "first.safetensors")
    train(recipe, None, 2)[0].save(path)
    resumed = train(recipe, None, 1, Checkpoint.load(path))
    assert get_bytes(resumed) == get_bytes(train(recipe, None, 3))


def test_round_trip_selects_a_plan_that_a_resume_keeps(env_server_address):
    def build_recipe(**execution):
        return build_small_recipe("window", execution=execution, **SETTINGS)

    recipe = build_recipe(hide_latency=True)
    with start_delay_proxy(env_server_address, 0.005) as address:
        first, _ = train(recipe, address, 1)
        assert first.tensors["collection_plan/overlap"]
        expected = train(recipe, address, 2)
        assert get_bytes(train(build_recipe(), address, 1)) == get_bytes(
            train(build_recipe(), None, 1)
        )
    assert not train(recipe, None, 1)[0].tensors["collection_plan/overlap"]
    assert get_bytes(train(recipe, None, 1, first)) == get_bytes(expected)


@pytest.mark.parametrize(("hide_latency", "expected_counts"), [(None, range(2, 17)), (False, [1])])
def test_minutes_budget_gets_more_groups_but_no_stale_data(
    env_server_address, hide_latency, expected_counts
):
    execution = {"hide_latency": hide_latency, "env_groups": None}
    settings = {"num_envs": 4096, "rollout_steps": 1, "ppo": {"minibatch": 4096}}
    recipe = build_small_recipe("window", steps=None, minutes=10, execution=execution, **settings)
    with start_delay_proxy(env_server_address, 0.005) as address, ExitStack() as resources:
        plan = Trainer(recipe, address, resources)._source.plan
    assert plan.group_count in expected_counts
    assert not plan.overlap
