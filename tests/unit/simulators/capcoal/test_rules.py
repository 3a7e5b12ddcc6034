"""Tests of capcoal's rules against hand-computed schedules, and of the DCMRTA instances."""

import numpy as np
import pytest

import simyard
from simyard.evaluation import EvalConfig, evaluate
from simyard.simulators.allocation import Table
from simyard.simulators.capcoal import dcmrta, obs_columns
from simyard.targets import load_target

HOME = -1


def make_agent(skills, home=(0, 0), speed=1):
    """Return one entry of an instance's `agents`."""
    return {"home": list(home), "speed": speed, "skills": skills}


def make_task(position, duration, needs):
    """Return one entry of an instance's `tasks`."""
    return {"place": list(position), "duration": duration, "needs": needs}


class EpisodeDriver:
    """Steps one capcoal episode on a given instance, and tracks its time and return."""

    def __init__(self, agents, tasks, **options):
        instance = {"agents": agents, "tasks": tasks}
        self.env = simyard.make("capcoal", instances=instance, obs_timetable=True, **options)
        self.step = self.env.reset()
        self.time = 0
        self.episode_return = 0

    @property
    def active_agent(self):
        """The index of the agent that acts in the current step."""
        [active_agent] = np.flatnonzero(self.step.active[0])
        return active_agent

    @property
    def action_mask(self):
        """The action mask of the active agent."""
        return self.step.mask[0, self.active_agent].tolist()

    def select_slots(self, *slots):
        """Take one step per slot, as the active agent's action, and return `self`."""
        for slot in slots:
            actions = self.step.mask.argmax(axis=2)
            actions[0, self.active_agent] = slot % len(self.action_mask)
            self.step = self.env.step(actions)
            self.time += self.step.elapsed[0]
            self.episode_return += self.step.reward[0, 0]
        return self

    def get_final_value(self, name):
        """Return the final observation field or episode metric `name`."""
        return (self.step.final_obs | self.step.episodes)[name][0].tolist()


def test_task_starts_at_last_arrival_and_makespan_includes_return_trip():
    agents = [make_agent({"a": 1}), make_agent({"b": 1}, speed=0.5)]
    episode = EpisodeDriver(agents, [make_task((3, 4), 2, {"a": 1, "b": 1})]).select_slots(0)
    assert (episode.time, episode.active_agent) == (0, 1)
    episode.select_slots(0)
    assert episode.step.terminated[0]
    assert episode.get_final_value("success")
    assert episode.get_final_value("starts") == pytest.approx([10])
    assert episode.get_final_value("returns") == pytest.approx([17, 22])
    assert (
        episode.get_final_value("makespan")
        == episode.time
        == -episode.episode_return
        == pytest.approx(22)
    )
    assert episode.get_final_value("waiting") == pytest.approx(5 / 2)


def test_next_active_agent_is_earliest_free_agent():
    tasks = [
        make_task((1, 0), 9, {"a": 1}),
        make_task((2, 0), 1, {"a": 1}),
        make_task((4, 0), 1, {"a": 1}),
    ]
    episode = EpisodeDriver([make_agent({"a": 1})] * 2, tasks).select_slots(0, 1)
    assert (episode.active_agent, episode.time) == (1, pytest.approx(3))


def test_task_is_masked_unless_agent_has_unmet_skill():
    agents = [make_agent({"a": 1}), make_agent({"a": 1}), make_agent({"b": 1})]
    episode = EpisodeDriver(
        agents, [make_task((1, 0), 1, {"a": 1, "b": 1}), make_task((2, 0), 1, {"a": 1})]
    ).select_slots(0)
    assert episode.action_mask[:HOME] == [False, True]


def test_home_is_masked_unless_other_agents_cover_all_tasks():
    episode = EpisodeDriver([make_agent({"a": 1})] * 3, [make_task((1, 0), 1, {"a": 2})])
    assert episode.action_mask[HOME]
    assert not episode.select_slots(HOME).action_mask[HOME]


def test_task_starts_without_redundant_late_member():
    agents = [make_agent({"a": 1}, speed=0.1), make_agent({"a": 1, "b": 1})]
    episode = EpisodeDriver(agents, [make_task((1, 0), 2, {"a": 1, "b": 1})]).select_slots(0, 0)
    assert episode.get_final_value("starts") == pytest.approx([1])
    assert episode.get_final_value("crews") == [[False, True]]


def test_wait_timeout_breaks_deadlock_and_repeated_deadlock_truncates():
    tasks = [make_task((1, 0), 1, {"a": 2}), make_task((0, 2), 1, {"a": 2})]
    episode = EpisodeDriver(
        [make_agent({"a": 1})] * 2, tasks, wait_timeout=10, time_limit=100
    ).select_slots(0, 1)
    assert (episode.active_agent, episode.time) == (0, pytest.approx(11))
    while not episode.step.ended[0]:
        episode.select_slots(episode.active_agent)
    assert episode.step.truncated[0]
    assert (
        episode.get_final_value("success"),
        episode.get_final_value("makespan"),
        episode.time,
    ) == (False, 100, 100)


def test_task_does_not_start_if_member_times_out_first():
    agents = [make_agent({"a": 1}), make_agent({"a": 1}, speed=0.1)]
    episode = EpisodeDriver(agents, [make_task((1, 0), 1, {"a": 2})], wait_timeout=5).select_slots(
        0, 0
    )
    assert (episode.active_agent, episode.time) == (0, pytest.approx(6))
    episode.select_slots(0)
    assert (episode.get_final_value("starts"), episode.get_final_value("give_ups")) == (
        pytest.approx([10]),
        1,
    )


def test_followers_join_until_needs_are_covered():
    tasks = [make_task((1, 0), 1, {"a": 3}), make_task((0, 1), 1, {"a": 1})]
    episode = EpisodeDriver([make_agent({"a": 1})] * 5, tasks, followers=True).select_slots(0)
    assert episode.step.obs["assigned"][0].tolist() == [0, 0, 0, -1, -1]


def test_shaping_adds_constant_to_return():
    tasks = [make_task((1, 0), 4, {"a": 2}), make_task((0, 3), 6, {"a": 1})]
    for order in ((0, 0, 1), (1, 0, 0)):
        episode = EpisodeDriver([make_agent({"a": 1})] * 2, tasks, shaping=True).select_slots(
            *order
        )
        assert episode.episode_return == pytest.approx(
            (2 * 4 + 6) / 2 - episode.get_final_value("makespan")
        )


@pytest.mark.parametrize("options", [{}, {"skills": 5, "species": 5, "max_need": 2}])
def test_wait_estimate_matches_brute_force(options):
    env = simyard.make("capcoal", num_envs=4, agents=15, tasks=20, **options)
    env.reset()
    for _ in range(18):
        step = env.step(env.sample_actions())
    for env_index, active_agent in enumerate(step.active.argmax(axis=1)):
        obs = {name: array[env_index] for name, array in step.obs.items()}
        ego = Table(obs["ego"], obs_columns.EGO)
        task_rows = Table(obs["tasks"], obs_columns.TASKS)
        positions = ego.get_points("x", "y")
        for index in np.flatnonzero(step.mask[env_index, active_agent, :HOME]):
            position = positions[active_agent] + task_rows.get_points("dx", "dy")[index]
            arrivals = ego["free_in"] + abs(position - positions) * ego["pace"]
            is_available = (ego["gathering"] + ego["retired"] == 0) & (
                np.arange(15) != active_agent
            )
            remaining_needs = obs["lacking"][index] - obs["skills"][active_agent]
            coverage_times = [
                time
                for time in (0, *arrivals)
                if (
                    obs["skills"][is_available & (arrivals <= time)].sum(axis=0) >= remaining_needs
                ).all()
            ]
            start_time = max(
                min([*coverage_times, 3]),
                arrivals[active_agent],
                *arrivals[obs["assigned"] == index],
            )
            assert task_rows["wait"][index] == pytest.approx(
                start_time - arrivals[active_agent], abs=1e-5
            )


def test_dcmrta_instance_matches_published_values():
    instance = dcmrta.generate_instances()[0]
    assert instance.agents[0].home == pytest.approx([0.63696169, 0.26978671])
    assert instance.tasks[0].place == pytest.approx([0.67062441, 0.64718951])
    assert instance.tasks[0].duration == pytest.approx(4.83031040)
    assert list(instance.tasks[0].needs.values()) == [4]


def test_fifty_episodes_cover_each_dcmrta_instance_once():
    depots = np.float32([instance.agents[0].home for instance in dcmrta.generate_instances()])
    batched_step = simyard.make("capcoal", instances="dcmrta", num_envs=50, seed=3).reset()
    single_env = simyard.make("capcoal", instances="dcmrta")
    sequential_egos = np.concatenate([single_env.reset().obs["ego"] for _ in range(50)])
    for ego in (batched_step.obs["ego"], sequential_egos):
        np.testing.assert_array_equal(ego[:, 0, 2:4], depots)


def test_unfinished_schedule_reports_time_limit_as_makespan():
    target = load_target("random", "capcoal", {"instances": "dcmrta"})
    metrics = evaluate(target, EvalConfig(episodes=50)).metrics
    assert (metrics["success"].mean, metrics["makespan"].mean) == (0, 100)


def test_restore_rejects_snapshot_with_different_task_count():
    small_env = simyard.make("capcoal", tasks=7)
    small_env.reset()
    with pytest.raises(simyard.SnapshotError, match="has 7 tasks, but this env has 50"):
        simyard.make("capcoal").restore(small_env.snapshot())
