"""Tests of the test episodes that `evaluation.interval_steps` schedules during training."""

import shutil
import time

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import simyard
from simyard.evaluation import FIRST_SLOT, run_actor
from simyard.targets import load_target
from simyard_learner.config import run_config
from simyard_learner.training import curve_recorder, trainer
from tests.support.training import STEPS_PER_UPDATE, open_run, read_last_tensors, run_training

EPISODE_COUNT = 4
SETTINGS = {
    "steps": 4 * STEPS_PER_UPDATE,
    "env": "battle/3m",
    "policy": {"kind": "mlp", "width": 8, "memory": 8},
    "training_options": {"max_steps": 2},
}


def train_with_curve(directory, interval_steps=300, **overrides):
    evaluation = {"interval_steps": interval_steps, "episodes": EPISODE_COUNT}
    return run_training(directory, "ippo", evaluation=evaluation, **SETTINGS | overrides)


def read_points(directory):
    points = open_run(directory).read_test_curve()
    return [(point.steps, point.update, point.metrics) for point in points]


def read_logged_returns(directory):
    events = EventAccumulator(str(directory / "tensorboard")).Reload().Scalars("test/return")
    return [(event.step, event.value) for event in events]


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    return train_with_curve(tmp_path_factory.mktemp("reference"))


@pytest.mark.parametrize(
    ("interval_steps", "expected"),
    [
        (300, [(0, 0), (300, 1), (600, 2), (900, 3), (1024, 4)]),
        (512, [(0, 0), (512, 2), (1024, 4)]),
        (200, [(0, 0), (200, 0), (400, 1), (600, 2), (800, 3), (1000, 3), (1024, 4)]),
        (5000, [(0, 0), (1024, 4)]),
    ],
)
def test_points_lie_on_interval_multiples_and_final_step(tmp_path, interval_steps, expected):
    points = read_points(train_with_curve(tmp_path, interval_steps))
    assert [(steps, update) for steps, update, _ in points] == expected


def test_final_point_equals_checkpoint_played_without_training_options(reference_directory):
    target = load_target(str(reference_directory), None, {})
    seed = int(np.random.SeedSequence([0, 4]).generate_state(1)[0])
    first_slot = FIRST_SLOT + curve_recorder.TEST_EPISODES
    with simyard.make("battle/3m", num_envs=EPISODE_COUNT, seed=seed, first_slot=first_slot) as env:
        env.reset()
        steps = run_actor(env, target, target.make_actor(EPISODE_COUNT, 0, True))
        episodes = [step.episodes for step, slots, _ in steps if len(slots)]
    metrics = read_points(reference_directory)[-1][2]
    assert metrics["length"] > 2
    for name in ("return", "length"):
        assert metrics[name] == pytest.approx(
            np.concatenate([row[name] for row in episodes]).mean()
        )


def test_test_episodes_do_not_change_training(tmp_path, reference_directory):
    run_training(tmp_path, "ippo", **SETTINGS)
    assert read_last_tensors(tmp_path) == read_last_tensors(reference_directory)
    assert open_run(tmp_path).read_test_curve() == []


def test_tensorboard_has_every_point(reference_directory):
    assert read_logged_returns(reference_directory) == [
        (steps, pytest.approx(metrics["return"]))
        for steps, _, metrics in read_points(reference_directory)
    ]


@pytest.mark.parametrize("interruption", ["stop", "crash", "cancelled test", "smaller budget"])
def test_resumed_run_has_reference_curve(tmp_path, reference_directory, interruption):
    if interruption == "crash":  # The curve was saved, but the newer checkpoints were not.
        shutil.copytree(reference_directory, tmp_path, dirs_exist_ok=True)
        for update in (3, 4):
            open_run(tmp_path).get_checkpoint_path(update).remove()
    elif interruption == "smaller budget":
        train_with_curve(tmp_path, steps=2 * STEPS_PER_UPDATE)
    else:
        train_with_curve(tmp_path, stop_after=2)
    if interruption == "cancelled test":
        run = open_run(tmp_path)
        run.write_test_curve(run.read_test_curve()[:-1])
    run_training(tmp_path, "ippo", resume=True, steps=SETTINGS["steps"])
    if interruption == "smaller budget":  # Its learning rate schedule differs.
        assert [steps for steps, *_ in read_points(tmp_path)] == [0, 300, 600, 900, 1024]
    else:
        assert read_points(tmp_path) == read_points(reference_directory)
        assert read_logged_returns(tmp_path) == read_logged_returns(reference_directory)


def test_test_time_is_not_training_time(tmp_path, monkeypatch):
    clock_offsets = []
    monkeypatch.setitem(
        trainer.CLOCKS,
        "wall",
        lambda: time.monotonic() + sum(clock_offsets),
    )
    monkeypatch.setattr(
        curve_recorder.EpisodeRunner,
        "compute_mean_metrics",
        lambda *_: clock_offsets.append(1000) or {},
    )
    points = open_run(train_with_curve(tmp_path)).read_test_curve()
    assert len(clock_offsets) == 5
    assert points[-1].seconds < 1000


@pytest.mark.parametrize(
    ("overrides", "minimum"), [({"steps": 1_000_000}, 100), ({"minutes": 1}, STEPS_PER_UPDATE)]
)
def test_too_short_interval_is_refused(overrides, minimum):
    values = {"env": "snake", "num_envs": 16, "rollout_steps": 16} | overrides
    run_config.build_recipe(None, values | {"evaluation": {"interval_steps": minimum}})
    with pytest.raises(simyard.OptionError, match=f"interval_steps must be at least {minimum}"):
        run_config.build_recipe(None, values | {"evaluation": {"interval_steps": minimum - 1}})
