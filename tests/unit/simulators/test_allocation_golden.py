"""Golden files for capcoal and delivcoal: one full episode, and digests of random episodes."""

import hashlib

import pytest

import simyard
from simyard.simulators.delivcoal.gates import MODES
from tests.support.programs import DATA_DIRECTORY

GOLDEN_DIRECTORY = DATA_DIRECTORY / "golden"
SMALL_OPTIONS = {
    "capcoal": {"agents": 4, "tasks": 6, "max_need": 2},
    "delivcoal": {"agents": 3, "tasks": 4},
}
OPTION_VARIANTS = {
    "capcoal": [
        {},
        {"instances": "dcmrta", "obs_timetable": True},
        {"followers": True, "shaping": True},
        {"agents": 15, "tasks": 20, "skills": 5, "species": 5, "max_need": 2},
    ],
    "delivcoal": [
        *({"reconfiguration": mode, "obs_reconfiguration": True} for mode in MODES),
        {"exploration": "fixed", "idle": "limited", "unloading": "proportional", "commitment": 3},
        {"exploration": "nearest", "second_wave": 3, "energy": 2.5, "unloading": "redistributed"},
    ],
}


def format_golden_episodes(env_id):
    """Return the trace of one small episode, followed by a digest for each option variant."""
    env = simyard.make(env_id, **SMALL_OPTIONS[env_id])
    step = env.reset()
    time = 0.0
    lines = [f"rules version {env.spec.version}", "time, and x,y>slot of each agent that chooses"]
    while not step.ended[0]:
        actions = step.mask.argmax(axis=2)
        agent_states = zip(step.obs["ego"][0, :, 2:4], actions[0], step.active[0], strict=True)
        columns = (
            f"{x:.2f},{y:.2f}>{slot:<2}" if active else " " * 12
            for (x, y), slot, active in agent_states
        )
        lines.append(f"{time:6.2f} {' '.join(columns)}")
        step = env.step(actions)
        time += step.elapsed[0]
    lines += [f"{name} {value.item():.4g}" for name, value in step.episodes.items()]
    for options in OPTION_VARIANTS[env_id]:
        env = simyard.make(env_id, seed=1, **options)
        digest = hashlib.sha256()
        env.reset()
        while True:
            step = env.step(env.sample_actions())
            digest.update(b"".join(array.tobytes() for array in step.get_arrays()))
            if step.ended[0]:
                break
        lines.append(f"{options}: bytes {digest.hexdigest()[:8]}")
    return "".join(f"{line.rstrip()}\n" for line in lines)


@pytest.mark.parametrize("env_id", SMALL_OPTIONS)
def test_episodes_match_golden_file(env_id, vector_path):
    """After an intentional change, increment `kRulesVersion` and run this module to regenerate."""
    assert format_golden_episodes(env_id) == (GOLDEN_DIRECTORY / f"{env_id}.txt").read_text()


@pytest.mark.parametrize(
    ("env_id", "options"),
    [(env_id, options) for env_id in OPTION_VARIANTS for options in OPTION_VARIANTS[env_id]],
    ids=str,
)
def test_restored_snapshot_continues_identically(env_id, options):
    env, restored_env = (simyard.make(env_id, num_envs=4, seed=seed, **options) for seed in (1, 2))
    env.reset()
    for _ in range(200):
        restored_env.restore(env.snapshot())
        actions = env.sample_actions()
        expected = env.step(actions).get_arrays()
        actual = restored_env.step(actions).get_arrays()
        assert [array.tobytes() for array in expected] == [array.tobytes() for array in actual]


if __name__ == "__main__":
    for name in SMALL_OPTIONS:
        (GOLDEN_DIRECTORY / f"{name}.txt").write_text(format_golden_episodes(name))
