"""Battle opponents and generated maps on an env server."""

import numpy as np
import pytest

import simyard


@pytest.mark.parametrize(
    ("env_id", "opponent"), [("battle/4m_vs_2m", "mixed"), ("battle/2m_vs_1z", "agent")]
)
def test_remote_steps_equal_local_steps(address, env_id, opponent):
    options = {"num_envs": 6, "opponent": opponent, "max_steps": 20}
    local = simyard.make(env_id, **options)
    with simyard.make(env_id, address=address, **options) as remote:
        np.testing.assert_equal(remote.reset().get_arrays(), local.reset().get_arrays())
        for _ in range(45):
            actions = local.sample_actions()
            np.testing.assert_equal(
                remote.step(actions).get_arrays(), local.step(actions).get_arrays()
            )
