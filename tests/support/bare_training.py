"""Small training runs from explicit settings, without a built-in recipe."""

import threading

from simyard.config.documents import merge_tables
from simyard.store import StorePath
from simyard_learner.config import run_config
from simyard_learner.training.runner import Runner, ServiceAddresses
from tests.support.training import SMALL_SETTINGS


def run_training(output_directory, **settings):
    """Train at test size with `settings`, and return `output_directory`."""
    settings = merge_tables(SMALL_SETTINGS | {"ppo": {"minibatch": 64}}, settings)
    with Runner(
        run_config.create_run_config(
            StorePath.from_location(output_directory), None, settings, False
        ),
        ServiceAddresses(),
    ) as runner:
        runner.run(threading.Event())
    return output_directory
