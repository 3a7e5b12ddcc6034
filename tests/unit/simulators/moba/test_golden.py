"""Compare a scripted game and a digest of random play in each mode with the golden files."""

import hashlib

import pytest

import simyard
from simyard.simulators.moba.duel import FEATURES
from simyard.simulators.moba.match import UNIT
from tests.support.programs import DATA_DIRECTORY

GOLDEN_DIRECTORY = DATA_DIRECTORY / "golden"


def format_duel_step(step):
    """Format selected features of a moba/1v1 step as one line."""
    features = dict(zip(FEATURES, step.obs["agent"][0, 0], strict=True))
    feature_names = ("x", "health", "foe_health", "tower", "foe_tower", "foe_crystal")
    return " ".join(f"{name} {features[name]:5.2f}" for name in feature_names)


def format_match_step(step):
    """Format hero positions, hero health and enemy structure health of a moba/5v5 step."""
    columns = [UNIT.index(column) for column in ("x", "y", "health_0")]
    heroes = step.obs["allied_heroes"][0, 0][:, columns]
    hero_summary = " ".join(f"{x:3},{y:3}:{health:<3}" for x, y, health in heroes)
    return f"{hero_summary} enemy structures {step.obs['raw'][0, 0, -7:].tolist()}"


MODES = {"1v1": ("bot", 10, format_duel_step), "5v5": ("hard", 20, format_match_step)}


def generate_transcript(mode):
    """Return the transcript of a scripted game, followed by a digest of 700 random steps."""
    script, interval_steps, format_step = MODES[mode]
    env = simyard.make(f"moba/{mode}", advice=True)
    step = env.reset()
    lines = [f"rules version {env.spec.version}"]
    step_count = 0
    while not step.ended[0]:
        if step_count % interval_steps == 0:
            lines.append(f"{step_count:4} {format_step(step)}")
        heads = step.obs[f"advice_{script}"].transpose(2, 0, 1)
        step = env.step(env.spec.group_by_head(list(heads)))
        step_count += 1
    lines += [f"{name} {value.item():.4g}" for name, value in step.episodes.items()]
    env = simyard.make(f"moba/{mode}", num_envs=2, opponent="agent")
    digest = hashlib.sha256()
    env.reset()
    for _ in range(700):
        step = env.step(env.sample_actions())
        digest.update(b"".join(array.tobytes() for array in step.get_arrays()))
    return "\n".join([*lines, f"random play: bytes {digest.hexdigest()[:8]}\n"])


@pytest.mark.parametrize("mode", MODES)
def test_transcript_matches_golden_file(mode, vector_path):
    """After an intended rule change, increment kVersion and run this module to regenerate."""
    assert generate_transcript(mode) == (GOLDEN_DIRECTORY / f"moba-{mode}.txt").read_text()


if __name__ == "__main__":
    for name in MODES:
        (GOLDEN_DIRECTORY / f"moba-{name}.txt").write_text(generate_transcript(name))
