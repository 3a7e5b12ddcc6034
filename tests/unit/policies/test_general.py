"""The general policy's observation encoders and action heads."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm
from torch.testing import assert_close

from simyard.errors import OptionError
from simyard.policies import PolicyInput, parse_policy
from simyard.policies.normalization import RunningNormalizer
from simyard.policies.observation_encoder import ImageEncoder, ObservationEncoder
from simyard.specs import Field
from tests.support.team_env import AGENT_COUNT, F32, FIELDS, TeamEnv

F64, I64, U8 = map(np.dtype, (np.float64, np.int64, np.uint8))
BATCH_SHAPE = (2, 50, AGENT_COUNT)
STATE = Field("obs/state.map", F32, (4,), per_agent=False)


def build_policy(*obs_fields, controls=(), **settings):
    """Return a policy for the team env's spec with more fields, and random inputs for it."""
    spec = replace(TeamEnv(1).spec, fields=(*obs_fields, *FIELDS), controls=controls)
    torch.manual_seed(0)
    policy = parse_policy({"kind": "general", "width": 8, **settings}).build(spec)
    inputs = PolicyInput(
        {name: torch.randn(*BATCH_SHAPE[:2], *field.shape) for name, field in spec.obs.items()},
        {head: torch.ones(*BATCH_SHAPE, size, dtype=bool) for head, size in spec.heads.items()},
        torch.ones(BATCH_SHAPE, dtype=bool),
        torch.zeros(BATCH_SHAPE[:2], dtype=bool),
    )
    return policy, inputs


def sample_actions(policy, inputs):
    return policy.act(inputs, {}, torch.rand(*BATCH_SHAPE, policy.noise_size))


def test_integers_are_one_hot_within_their_own_bounds():
    field = Field("obs/cell", I64, (1, 2), lows=(-1, 0), highs=(1, 1))
    encodings = ObservationEncoder({"cell": field})([torch.tensor([[-1, 1], [1, 0], [7, 0]])])
    assert encodings.tolist() == [[1, 0, 0, 0, 1], [0, 0, 1, 1, 0], [0, 0, 0, 1, 0]]


@pytest.mark.parametrize(
    ("dtype", "shape", "channel_count"),
    [
        (U8, (96, 96, 3), 3),
        (U8, (4, 84, 84), 4),
        (U8, (2, 40, 64, 3), 6),
        (U8, (84, 84), 1),
        (F32, (7, 7, 3), 3),
        (U8, (128,), None),
        (U8, (10, 12), None),
        (I64, (2,), None),
    ],
)
def test_images_are_recognized_and_normalized_by_channel(dtype, shape, channel_count):
    encoder = ObservationEncoder({"view": Field("obs/view", dtype, (1, *shape))})
    rows = torch.full((2, math.prod(shape)), 9, dtype=torch.uint8)
    encoder.update_normalization([rows], lambda tensor: tensor, torch.ones(2, dtype=bool))
    (part,) = encoder.encoders
    assert isinstance(part, ImageEncoder) == bool(channel_count)
    assert part.normalizer.mean.tolist() == [9] * (channel_count or math.prod(shape))
    assert encoder([rows]).shape == (2, encoder.width)


def test_normalization_cancels_observation_scale_and_ignores_dead_agents():
    values = []
    for scale, offset in [(1, 0), (1000, -500)]:
        policy, inputs = build_policy()
        inputs.alive[..., 2] = False
        inputs.features["own"][..., :2, :].mul_(scale).add_(offset)
        policy.update_normalization(inputs, lambda tensor: tensor)
        values.append(policy(inputs, {}).value)
    assert_close(*values, atol=1e-4, rtol=0)


def test_only_critic_reads_global_state():
    policy, inputs = build_policy(STATE)
    before = policy(inputs, {})
    inputs.features["state.map"] += 1
    after = policy(inputs, {})
    assert torch.equal(after.distributions["guess"].logits, before.distributions["guess"].logits)
    assert not torch.equal(after.value, before.value)


def test_unknown_observation_is_rejected():
    with pytest.raises(OptionError, match=r"policy.critic_obs_keys.*'stat'"):
        build_policy(critic_obs_keys=["stat"])


@pytest.mark.parametrize("shape", [(), (2,), (2, 3)])
@pytest.mark.parametrize("bounds", [(-0.1, 0.3), (0.1, math.inf), (-math.inf, math.inf)])
def test_continuous_actions_have_shape_and_bounds_of_env(shape, bounds):
    control = Field("force", F64, (AGENT_COUNT, *shape), *bounds)
    policy, inputs = build_policy(controls=(control,))
    sample = sample_actions(policy, inputs)
    actions = sample.actions["force"].double()
    assert actions.shape == (*BATCH_SHAPE, *shape)
    assert bounds[0] <= actions.min() < actions.max() <= bounds[1]
    assert_close(policy.evaluate_actions(inputs, {}, sample.actions).log_prob, sample.log_prob)


@pytest.mark.parametrize(("size", "expected_std"), [(1, 1.0), (4, 0.5), (25, 0.2)])
def test_default_initial_std_falls_with_action_size(size, expected_std):
    lows, highs = (-2,) * (AGENT_COUNT * size), (2,) * (AGENT_COUNT * size)
    policy, _ = build_policy(
        controls=(Field("force", F32, (AGENT_COUNT, size), lows=lows, highs=highs),)
    )
    distribution = policy.heads.gaussians[0](torch.zeros(AGENT_COUNT, size))
    assert_close(distribution.log_std.exp(), torch.full((AGENT_COUNT, size), expected_std))


def test_clipped_action_has_tail_probability_and_padding_has_none():
    lows, highs = (0, 0) * AGENT_COUNT, (4, 0) * AGENT_COUNT
    control = Field("force", F32, (AGENT_COUNT, 2), lows=lows, highs=highs)
    policy, _ = build_policy(controls=(control,), initial_std=0.75)
    distribution = policy.heads.gaussians[0](torch.full((AGENT_COUNT, 2), 0.5))
    expected = norm(3, 1.5)
    log_probs = distribution.log_prob(torch.tensor([[0.0, 0], [1, 0], [4, 0]]))
    assert log_probs.tolist() == pytest.approx(
        [expected.logcdf(0), expected.logpdf(1), expected.logsf(4)], rel=1e-5
    )
    assert distribution.entropy().tolist() == pytest.approx([expected.entropy()] * 3, rel=1e-5)
    assert distribution.mode().tolist() == [[3, 0]] * 3


@pytest.mark.parametrize(("min_update_rate", "expected_mean"), [(0.01, 2), (0.5, 4)])
def test_normalizer_weights_last_update_by_at_least_min_rate(min_update_rate, expected_mean):
    normalizer = RunningNormalizer(min_update_rate=min_update_rate)
    for value in (0.0, 0.0, 0.0, 8.0):
        normalizer.update_normalization(torch.full((2,), value), lambda tensor: tensor)
    assert normalizer.mean.item() == expected_mean
