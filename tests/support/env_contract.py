"""Checks of the VectorEnv contract, which apply to any env and transport."""

import hashlib
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

DEFAULT_STEP_COUNT = 500


def compute_digest(step):
    """Return a hash of the dtypes, shapes and bytes of all arrays in `step`."""
    arrays = step.get_arrays()
    layouts = repr([(array.dtype, array.shape) for array in arrays]).encode()
    return hashlib.sha256(layouts + b"".join(array.tobytes() for array in arrays)).hexdigest()


def step_randomly(env, step_count):
    """Yield `step_count` steps with uniformly sampled legal actions."""
    for _ in range(step_count):
        yield env.step(env.sample_actions())


def record_trajectory(env, step_count=DEFAULT_STEP_COUNT):
    """Reset `env`, step it randomly, and return the digests of the reset and of each step."""
    return [compute_digest(env.reset()), *map(compute_digest, step_randomly(env, step_count))]


def list_masks(step):
    """Return the action mask of each head."""
    return list(step.mask.values()) if isinstance(step.mask, dict) else [step.mask]


def check_repeatable(make):
    """Check that two envs from `make` have the same trajectory."""
    with make() as first, make() as second:
        assert record_trajectory(first) == record_trajectory(second), (
            "one seed gave two trajectories"
        )


def check_pausing(make, step_count=30):
    """Check that paused slots ignore their actions, and that each slot matches a single env."""
    with make(num_envs=4, max_steps=7) as env, ExitStack() as stack:
        single_envs = [stack.enter_context(make(first_slot=slot, max_steps=7)) for slot in range(4)]
        env.reset()
        last_steps = [single_env.reset() for single_env in single_envs]
        rng = np.random.default_rng(0)
        for _ in range(step_count):
            paused, actions = rng.random(4) < 0.4, env.sample_actions()
            heads = list(actions.values()) if isinstance(actions, dict) else [actions]
            for head in heads:
                head[paused] = -99
            for slot, single_env in enumerate(single_envs):
                if paused[slot]:
                    last_steps[slot] = _build_paused_step(last_steps[slot])
                else:
                    last_steps[slot] = single_env.step(
                        env.spec.group_by_head([head[[slot]] for head in heads])
                    )
            joined = map(
                np.concatenate, zip(*(step.get_arrays() for step in last_steps), strict=True)
            )
            np.testing.assert_equal(
                list(env.step(actions, paused=paused).get_arrays()), list(joined)
            )


def _build_paused_step(step):
    outcomes = ("reward", "elapsed", "terminated", "truncated")
    return replace(
        step,
        **{name: np.zeros_like(getattr(step, name)) for name in outcomes},
        final_obs={name: rows[:0] for name, rows in step.final_obs.items()},
        episodes={name: rows[:0] for name, rows in step.episodes.items()},
        final_mask=_drop_rows(step.final_mask),
        final_alive=step.final_alive[:0],
        final_active=step.final_active[:0],
        agent_flags={name: np.zeros_like(flags) for name, flags in step.agent_flags.items()},
    )


def _drop_rows(mask):
    return {head: rows[:0] for head, rows in mask.items()} if isinstance(mask, dict) else mask[:0]


def check_steps(env, step_count=DEFAULT_STEP_COUNT):
    """Check random steps and their episode totals. Return the number of ended episodes."""
    check_step(env, env.reset())
    lengths, returns, ended_count = np.zeros(env.num_envs, int), np.zeros(env.num_envs), 0
    for step in step_randomly(env, step_count):
        check_step(env, step)
        assert (step.elapsed >= 0).all()
        lengths += 1
        returns += step.reward.mean(axis=1, dtype=np.float64)
        assert step.episodes["length"].tolist() == lengths[step.ended].tolist()
        np.testing.assert_allclose(step.episodes["return"], returns[step.ended], atol=1e-6)
        lengths[step.ended] = returns[step.ended] = 0
        ended_count += step.ended.sum()
    return ended_count


def check_step(env, step):
    """Check the dtypes, shapes, bounds and flags of `step` against the spec."""
    for field, array in zip(env.spec.fields, step.get_arrays(), strict=True):
        rows = env.num_envs if field in env.spec.step_fields else step.ended.sum()
        assert (array.dtype, array.shape) == (field.dtype, (rows, *field.shape)), field.name
        assert np.isfinite(array).all(), f"{field.name} is not finite"
        assert ((field.low <= array) & (array <= field.high)).all(), (
            f"{field.name} is out of bounds"
        )
    assert not (step.terminated & step.truncated).any()
    assert not (step.active & ~step.alive).any()
    assert not (step.final_active & ~step.final_alive).any()
    for mask in env.spec.get_final_masks(step).values():
        assert mask.any(axis=-1).all(), "an agent has no legal action in the final step"
    for mask in list_masks(step):
        assert mask.any(axis=-1).all(), "an agent has no legal action"
        assert (mask[~step.alive].sum(axis=-1) == 1).all(), "a dead agent has several legal actions"
    for name, field in env.spec.obs.items():
        assert not (field.per_agent and step.obs[name][~step.alive].any()), (
            "a dead agent has a nonzero observation"
        )
