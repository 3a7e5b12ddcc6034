"""A DCMRTA instance is the same problem whether it is built in or read from a file."""

import numpy as np
import pytest

import simyard
from simyard.scheduling.solving import load_solver, solve_instances
from simyard.simulators.capcoal import dcmrta


@pytest.mark.parametrize("index", range(0, dcmrta.INSTANCE_COUNT, 7))
def test_instance_file_matches_built_in_instance(tmp_path, index):
    """Equal steps imply equal results for any actor. Random actions also reach both timeouts."""
    path = tmp_path / "instance.json"
    path.write_text(dcmrta.generate_instances()[index].model_dump_json())
    built_in = simyard.make("capcoal", instances="dcmrta", first_slot=index)
    from_file = simyard.make("capcoal", instances=path)
    expected, actual = built_in.reset(), from_file.reset()
    while not expected.ended[0]:
        assert [a.tobytes() for a in actual.get_arrays()] == [
            a.tobytes() for a in expected.get_arrays()
        ]
        actions = built_in.sample_actions()
        expected, actual = built_in.step(actions), from_file.step(actions)
    np.testing.assert_equal(actual.episodes, expected.episodes)


def test_max_workload_dcmrta_instance_fits_time_limit():
    instance_data = dcmrta.generate_instances()[0].model_dump()
    for task in instance_data["tasks"]:
        task.update(duration=dcmrta.MAX_DURATION, needs={dcmrta.SKILL: dcmrta.MAX_NEED})
    [solution] = solve_instances(load_solver("scripted/greedy", {"instances": instance_data}))
    assert solution.schedule is not None


@pytest.mark.parametrize(
    ("section", "overrides"),
    [("tasks", {"duration": 150.0}), ("tasks", {"place": [15, 0]}), ("agents", {"speed": 0.001})],
)
def test_instance_outside_dcmrta_ranges_gets_longer_time_limit(section, overrides):
    instance_data = dcmrta.generate_instances()[0].model_dump()
    instance_data["tasks"][0]["needs"] = {dcmrta.SKILL: dcmrta.MAX_NEED}
    for entry in instance_data[section][:16]:
        entry.update(overrides)
    [solution] = solve_instances(load_solver("scripted/greedy", {"instances": instance_data}))
    assert solution.schedule.makespan > 100
