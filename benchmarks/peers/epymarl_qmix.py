"""EPyMARL's QMIX with PyMARL's settings, on simyard's battle, so that only the trainer differs.

EPyMARL's own program runs unedited in a thread, which is paused after each gradient step.
"""

import importlib
import os
import queue
import runpy
import sys
import threading
from pathlib import Path
from typing import Any

import torch

from benchmarks.workload_process import WorkloadGenerator

STEPS_PER_CALL = 250
START_TIMEOUT_SECONDS = 300
SETTINGS = {
    "use_rnn": True,
    "obs_last_action": True,
    "standardise_rewards": False,
    "use_cuda": False,
    "buffer_size": 500,  # which changes no step's work, but takes a tenth of the time to allocate
    "test_nepisode": 1,
    "test_interval": 10**9,
    "log_interval": 10**9,
}


def run_training(directory: str, map_name: str, thread_count: int) -> WorkloadGenerator:
    """Train with the checkout at `directory`, and with `thread_count` threads in torch."""
    sys.modules["smac.env"] = importlib.import_module("simyard.smac")
    os.chdir(directory)
    sys.path.insert(0, str(Path("src").resolve()))
    learner_class = importlib.import_module("learners.q_learner").QLearner
    train_batch = learner_class.train
    step_counts: queue.Queue[int] = queue.Queue()
    may_continue = threading.Semaphore(0)

    def train_and_pause(learner: Any, batch: Any, step_count: int, episode_count: int) -> None:
        torch.set_num_threads(thread_count)
        train_batch(learner, batch, step_count, episode_count)
        step_counts.put(step_count)
        may_continue.acquire()

    learner_class.train = train_and_pause
    settings = SETTINGS | {"env_args.map_name": map_name}
    sys.argv = ["src/main.py", "--config=qmix", "--env-config=sc2", "--capture=no", "with"]
    sys.argv += [f"{key}={value}" for key, value in settings.items()]
    threading.Thread(
        target=runpy.run_path, args=("src/main.py", None, "__main__"), daemon=True
    ).start()
    step_count = next_step_count = step_counts.get(timeout=START_TIMEOUT_SECONDS)

    def advance_training() -> None:
        nonlocal step_count, next_step_count
        next_step_count += STEPS_PER_CALL
        while step_count < next_step_count:
            may_continue.release()
            step_count = step_counts.get(timeout=START_TIMEOUT_SECONDS)

    yield advance_training, STEPS_PER_CALL
