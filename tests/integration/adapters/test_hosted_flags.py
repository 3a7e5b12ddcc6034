"""The team adapters pass on each agent's flags from a hosted PettingZoo env."""

from contextlib import closing

import numpy as np
import pytest

from simyard import torchrl
from simyard.cli.supervisor import ServiceProcess
from simyard.pettingzoo import parallel_env
from tests.data.hosted.departures import DEPARTURES, Departures
from tests.support.programs import DATA_DIRECTORY


@pytest.fixture(scope="module")
def server_address():
    listing_path = DATA_DIRECTORY / "hosted/departures.toml"
    with ServiceProcess("serve", f"--hosted={listing_path}") as process:
        yield process.address


def test_pettingzoo_adapter_equals_the_original_env(server_address):
    original = Departures()
    with closing(parallel_env("hosted/departures", address=server_address)) as env:
        np.testing.assert_equal(env.reset(), original.reset())
        for step_index in range(3):
            actions = dict.fromkeys(original.agents, step_index)
            assert env.agents == original.agents
            actual, expected = env.step(actions), original.step(actions)
            np.testing.assert_equal(actual[1:4], expected[1:4])
            for agent in actions:
                if expected[3][agent] and not expected[2][agent]:  # a learner bootstraps from these
                    np.testing.assert_equal(actual[0][agent], expected[0][agent])
                    masks = (result[4][agent]["action_mask"] for result in (actual, expected))
                    np.testing.assert_equal(*masks)
        assert env.agents == []


def test_torchrl_adapter_reports_each_agents_flags(server_address):
    with closing(torchrl.Env("hosted/departures", address=server_address)) as env:
        agents = env.rollout(3)["next", "agents"][0]
    for agent_index, (last_step, terminated, truncated) in enumerate(DEPARTURES.values()):
        row = agents[last_step - 1, agent_index]
        assert (row["agent_terminated"], row["agent_truncated"]) == (terminated, truncated)
