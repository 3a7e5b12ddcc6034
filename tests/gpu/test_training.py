"""Training on a GPU. Without one, these tests are deselected."""

import os
import subprocess
import sys

import pytest
import torch

import simyard
from simyard.evaluation import EvalConfig, evaluate
from simyard.targets import load_target
from simyard_learner.algorithms.ppo import Ppo
from simyard_learner.config import run_config
from tests.support.training import get_small_model_settings, open_run, run_training

pytestmark = pytest.mark.gpu

RANK_SCRIPT = """
import contextlib, sys
from simyard_learner.config.run_config import build_recipe, load_builtin_recipe
from simyard_learner.distributed import ranks
from simyard_learner.training.data_parallel import DistributedTrainer
with ranks.open_process_group(sys.argv[1]), contextlib.ExitStack() as resources:
    DistributedTrainer(build_recipe(load_builtin_recipe("snake"), {}), None, resources)
"""


@pytest.mark.parametrize("recipe", run_config.RECIPES.list_names())
def test_recipe_trains_resumes_and_scores(tmp_path, recipe):
    run_training(tmp_path, recipe, device="cuda", stop_after=2, **get_small_model_settings(recipe))
    assert open_run(run_training(tmp_path, recipe, resume=True)).list_updates()[-1] == 3
    target = load_target(str(tmp_path), None, {"max_steps": 5})
    assert 0 < evaluate(target, EvalConfig(episodes=2)).metrics["length"].mean <= 5


def test_run_past_gpu_memory_is_refused(tmp_path):
    changes = {"num_envs": 65536, "rollout_steps": 64, "ppo": {"minibatch": 1 << 22}}
    with pytest.raises(simyard.LimitError, match="the GPU cuda:0"):
        run_training(tmp_path / "run", "snake-article", device="cuda", **changes)


def test_failed_gpu_allocation_is_limit_error(tmp_path, monkeypatch):
    monkeypatch.setattr(Ppo, "update", lambda *_: torch.empty(1 << 40, device="cuda"))
    with pytest.raises(simyard.LimitError, match="out of GPU memory"):
        run_training(tmp_path / "run", device="cuda")


def test_ranks_sharing_one_gpu_are_all_refused(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "0"}
    processes = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                RANK_SCRIPT,
                f"file://{tmp_path}/store?world_size=2&rank={rank}",
            ],
            env=environment | {"LOCAL_RANK": rank},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    for process in processes:
        assert "OptionError: there are more ranks than GPUs" in process.communicate(timeout=120)[1]


def test_run_resumes_on_another_device(tmp_path):
    run_training(tmp_path, device="auto", stop_after=1)
    run_training(tmp_path, resume=True, device="cpu", stop_after=2)
    assert open_run(run_training(tmp_path, resume=True, device="cuda")).list_updates() == [1, 2, 3]
