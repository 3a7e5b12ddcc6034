"""Tests of spawn positions against those in StarCraft II replays."""

import numpy as np
import pytest

import simyard


def get_spawn_positions(map_name: str) -> np.ndarray:
    """Return the (x, y) position of each unit at the start of an episode, allies first."""
    return simyard.make(f"battle/{map_name}", obs_units=True).reset().obs["units"][0, :, 1:3]


@pytest.mark.parametrize(
    ("map_name", "expected_positions"),
    [
        ("8m", [(8.3115, 16), (9, 16.6885), (9.75, 15.25), (9.75, 16.75), (8.25, 16.75)]),
        ("2s3z", [(9, 14.8115), (9.9414, 15.5054), (9.7517, 16.7517), (8.248, 16.7517)]),
        ("MMM2", [(8.1689, 16.9661), (8.1692, 15.0334)]),
        ("corridor", [(18.1013, 19.1199), (19.0398, 18.1814), (20.0398, 18.1199)]),
        ("2c_vs_64zg", [(16, 14.0615), (18.25, 9), (17.5, 10.5)]),
    ],
)
def test_spawn_positions_match_replays(map_name, expected_positions):
    offsets = get_spawn_positions(map_name)[:, None] - np.array(expected_positions)
    assert np.linalg.norm(offsets, axis=-1).min(axis=0).max() < 2e-3


def test_air_unit_spawns_on_top_of_ground_unit():
    positions = get_spawn_positions("MMM2")
    center_marine, medivac = positions[4].tolist(), positions[9].tolist()
    assert center_marine == medivac == [9, 16]


def test_no_unit_spawns_on_cliff_face():
    zergling_y = get_spawn_positions("2c_vs_64zg")[2:, 1]
    assert zergling_y.max() == 11.25


def test_smacv2_state_is_scaled_by_playable_area():
    step = simyard.make("battle/terran_5_vs_5", num_envs=64, obs_units=True).reset()
    positions = step.obs["units"][..., 1:3]
    assert 2 < positions.min() < 3 < 29 < positions.max() < 30
    np.testing.assert_allclose(step.obs["state"][:, 2:4], (positions[:, 0] - 16) / 28, atol=1e-6)
