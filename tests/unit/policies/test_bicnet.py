"""Test BiCNet's message routing, weight sharing and message faults."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from simyard import EnvSpec, OptionError
from simyard.policies import PolicyInput, parse_policy
from simyard.policies.bicnet import relay_metrics
from simyard.policies.bicnet.message_faults import MessageFaults
from simyard.specs import Field
from simyard_evaluator.reports.diagnostics.messages import MessageProjection

COMMUNICATION_LAYERS = ["bidirectional", "mean", "full"]
pytestmark = pytest.mark.usefixtures("seed_torch")


@pytest.fixture
def seed_torch():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def build_policy(agents=4, faults=None, **settings):
    fields = (
        Field("obs/own", np.dtype(np.float32), (agents, 3)),
        Field("obs/role", np.dtype(np.uint8), (agents,), 0, 2, per_agent=False),
        Field("mask/move", np.dtype(bool), (agents, 5)),
    )
    torch.manual_seed(1)
    settings = {"kind": "bicnet", "width": 16, "message_width": 8, **settings}
    policy = parse_policy(settings).build(EnvSpec("team", 1, {}, fields))
    policy.apply_eval_overrides(MessageFaults(**faults or {}))
    return policy


def compute_values(policy, obs, alive=None, roles=None):
    """own: [time, envs, agents, 3]. The policy runs one step at a time."""
    alive = torch.ones(obs.shape[:3], dtype=torch.bool) if alive is None else alive
    roles = torch.zeros(obs.shape[2]) if roles is None else torch.tensor(roles)
    features = {"own": obs, "role": roles.to(torch.uint8).expand(alive.shape)}
    inputs = PolicyInput(
        features,
        {"move": torch.ones(*alive.shape, 5, dtype=torch.bool)},
        alive,
        torch.zeros(obs.shape[:2], dtype=torch.bool),
    )
    hidden_state, outputs = policy.create_hidden_state(obs.shape[1]), []
    for step in range(len(obs)):
        _, value, hidden_state = policy(
            inputs.map(lambda t, step=step: t[step, None]), hidden_state
        )
        outputs.append(value)
    return torch.cat(outputs)


def find_affected_agents(policy, source, time=1, envs=1, **options):
    """[time, envs, agents]: whose values change with what one agent sees in the first step."""
    obs = torch.randn(time, envs, 4, 3)
    perturbed_obs = obs.clone()
    perturbed_obs[0, 0, source] += 3
    outputs = []
    for inputs in (obs, perturbed_obs):
        policy.seed_eval_overrides(0)
        outputs.append(compute_values(policy, inputs, **options))
    return (outputs[0] - outputs[1]).abs() > 1e-6


def test_architecture_matches_publication():
    policy, obs = build_policy(), torch.randn(1, 6, 4, 3)
    encoded = policy.encoder.agent_layer.group_layers[0](obs[0]).relu()
    context = policy.communication_layers[0].gru.gru(encoded.transpose(0, 1))[0].transpose(0, 1)
    outputs = policy.heads.group_layers[0](torch.cat([encoded, context], dim=-1))
    assert_close(compute_values(policy, obs)[0], outputs[..., -1])


@pytest.mark.parametrize("links", COMMUNICATION_LAYERS)
def test_messages_reach_all_teammates_and_no_other_env(links):
    for source in range(4):
        assert find_affected_agents(build_policy(links=links), source, envs=2)[0].tolist() == [
            [True] * 4,
            [False] * 4,
        ]


@pytest.mark.parametrize("links", COMMUNICATION_LAYERS)
def test_dead_agents_send_no_messages(links):
    alive = torch.tensor([[[True, False, True, True]]])
    assert not find_affected_agents(build_policy(links=links, layers=2), 1, alive=alive).any()
    assert (
        find_affected_agents(build_policy(links=links), 0, alive=alive).tolist() == alive.tolist()
    )


@pytest.mark.parametrize("links", COMMUNICATION_LAYERS[:2])
def test_team_with_dead_agent_matches_smaller_team(links):
    large, small, obs = (
        build_policy(links=links),
        build_policy(3, links=links),
        torch.randn(1, 2, 4, 3),
    )
    small.load_state_dict(large.state_dict())
    alive = torch.tensor([True, True, False, True]).expand(1, 2, 4)
    assert_close(
        compute_values(large, obs, alive)[..., [0, 1, 3]],
        compute_values(small, obs[:, :, [0, 1, 3]]),
    )


def test_step_without_living_agents_is_supported():
    none_alive = torch.zeros(1, 2, 4, dtype=torch.bool)
    assert (
        compute_values(build_policy(memory=4), torch.randn(1, 2, 4, 3), none_alive).isfinite().all()
    )


@pytest.mark.parametrize(
    ("sharing", "expected_groups"),
    [("all", [0, 0, 0, 0]), ("by_role", [0, 1, 0, 3]), ("none", [0, 1, 2, 3])],
)
def test_shared_weights_give_equal_outputs_for_equal_observations(sharing, expected_groups):
    policy = build_policy(sharing=sharing, faults={"messages": "cut"})
    obs = torch.randn(3).expand(1, 1, 4, 3)
    outputs = compute_values(policy, obs, roles=[2, 0, 2, 1]).flatten().round(decimals=5).tolist()
    assert [outputs.index(value) for value in outputs] == expected_groups


def test_sharing_by_role_requires_role_observation():
    fields = (Field("obs/own", np.dtype(float), (2, 3)), Field("mask/a", np.dtype(bool), (2, 5)))
    with pytest.raises(OptionError, match="by_role needs the observation 'role', which team"):
        parse_policy({"kind": "bicnet", "sharing": "by_role"}).build(EnvSpec("team", 1, {}, fields))


@pytest.mark.parametrize("links", COMMUNICATION_LAYERS)
@pytest.mark.parametrize("faults", [{"messages": "cut"}, {"message_drop": 1.0}])
def test_cut_messages_isolate_agents(links, faults):
    policy, obs = build_policy(links=links, layers=2, faults=faults), torch.randn(1, 1, 4, 3)
    isolated_values = compute_values(
        build_policy(links=links, layers=2), obs.expand(1, 4, 4, 3), torch.eye(4)[None] > 0
    )
    assert_close(compute_values(policy, obs)[0, 0], isolated_values[0].diag())


@pytest.mark.parametrize("links", COMMUNICATION_LAYERS)
def test_negligible_drop_probability_preserves_outputs(links):
    obs = torch.randn(2, 3, 4, 3)
    faulty = build_policy(links=links, layers=2, faults={"message_drop": 1e-9})
    assert_close(
        compute_values(faulty, obs), compute_values(build_policy(links=links, layers=2), obs)
    )


def test_message_drops_match_rate_and_interrupt_relay():
    policy, obs = build_policy(faults={"message_drop": 0.3}), torch.randn(1, 4000, 4, 3)
    perturbed_obs = obs + torch.tensor([3, 0, 0, 0])[:, None]
    outputs = []
    for inputs in (obs, perturbed_obs):
        policy.seed_eval_overrides(0)
        outputs.append(compute_values(policy, inputs))
    context = (outputs[0] != outputs[1]).float().mean((0, 1))
    assert context.tolist() == pytest.approx([1, 0.7, 0.7**2, 0.7**3], abs=0.03)


@pytest.mark.parametrize(
    ("links", "expected_steps"), [("bidirectional", [0, 2, 4, 6]), ("mean", [0, 2, 2, 2])]
)
def test_message_delay_applies_per_link(links, expected_steps):
    changed = find_affected_agents(
        build_policy(links=links, faults={"message_delay": 2}), 0, time=8
    )[:, 0]
    assert changed.int().argmax(0).tolist() == expected_steps


@pytest.mark.parametrize("links", COMMUNICATION_LAYERS)
def test_shuffled_messages_come_from_other_episodes(links):
    changed = find_affected_agents(
        build_policy(links=links, faults={"messages": "shuffled"}), 1, envs=200
    )[0]
    assert changed[0].tolist() == [False, True, False, False]
    assert changed[1:].any()


def build_engagement_inputs(engagement, start_steps=()):
    """One env. A letter for each agent in each step: blind, seeing, firing or dead."""
    codes = torch.tensor([["bsfd".index(letter) for letter in step] for step in engagement])[
        :, None
    ]
    starts = torch.tensor([[step in start_steps] for step in range(len(codes))])
    return PolicyInput({"engagement": codes % 3}, {}, codes < 3, starts)


def test_message_change_covers_only_non_firing_agents():
    inputs = build_engagement_inputs(["bb", "sb", "fb", "fb", "fd", "bb"], start_steps=[5])
    messages = torch.tensor([[0, 0], [0.1, 0.3], [9, 0.8], [5, -0.2], [7, 0], [9, 9]])[
        :, None, :, None
    ]
    metrics = {
        name: value.item()
        for name, value in relay_metrics.compute_message_change(inputs, messages).items()
    }
    assert metrics == pytest.approx({"relay_change": 0.75, "relay_change_in_calm": 0.2})


def test_blind_reliance_requires_teammate_with_visible_enemy():
    inputs = build_engagement_inputs(["bbb", "sbb", "fbd", "fsb"])
    changed = torch.tensor([[1, 1, 1], [1, 1, 0], [1, 0, 1], [1, 1, 0]])[:, None] > 0
    assert relay_metrics.compute_blind_reliance(inputs, changed) == 1 / 4
    assert relay_metrics.compute_blind_reliance(
        build_engagement_inputs(["bbb"]), changed[:1]
    ).isnan()


def test_message_projection_recovers_plane():
    points = np.array([[3, 0], [-3, 0], [0, 1], [0, -1]])
    plane = np.linalg.qr(np.random.default_rng(0).normal(size=(7, 2)))[0].T
    projection = MessageProjection.from_messages(points @ plane + 5, np.arange(4), np.zeros(4))
    np.testing.assert_allclose(np.abs(projection.points), np.abs(points), atol=1e-9)
    assert projection.explained_variance_ratios.tolist() == pytest.approx([0.9, 0.1])
