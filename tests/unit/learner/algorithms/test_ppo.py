"""The collector with PPO, on a recurrent team env with deaths, inactive agents and two heads."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from simyard.policies import parse_policy
from simyard.policies.base import evaluate_output
from simyard_learner.algorithms.advantages import TransitionBuilder
from simyard_learner.algorithms.base import TrainingState
from simyard_learner.algorithms.loss_weights import (
    MinibatchStatistics,
    RunningRms,
    compute_minibatch_statistics,
    compute_step_sums,
)
from simyard_learner.algorithms.ppo import Ppo, PpoSettings
from simyard_learner.collection.collector import Collector
from simyard_learner.data.minibatch import Minibatch, list_sequences
from simyard_learner.optim.gradient_step import GradientStep
from tests.support.algorithms import build_context
from tests.support.team_env import TeamEnv

ROLLOUT_STEPS = 8
ENV_COUNT = 32
PRIOR_STEP_COUNT = 1000
START = TrainingState(0, PRIOR_STEP_COUNT)
CPU = torch.device("cpu")


def build_ppo_fixture(memory=16, thread_count=1, **network):
    """Return a seeded policy, a function that collects a rollout, and its PPO algorithm."""
    torch.manual_seed(0)
    envs = [TeamEnv(ENV_COUNT // 2, seed) for seed in (0, 1)]
    policy = parse_policy(
        (network or {"kind": "mlp", "depth": 1}) | {"width": 16, "memory": memory}
    ).build(envs[0].spec)
    settings = PpoSettings(minibatch=128, window=ROLLOUT_STEPS, epochs=2)
    context = build_context(envs[0].spec, policy, ROLLOUT_STEPS, thread_count)
    ppo = Ppo(settings, context)
    collector = Collector(envs, ppo.build_behavior_policy(), ROLLOUT_STEPS, context.executor)
    return policy, lambda: collector.collect_rollout(context.generator), ppo


NETWORKS = [
    {"kind": "mlp", "depth": 1},
    {"kind": "mlp", "head_depth": 1, "critic_reads": ["own"]},
    {"kind": "bicnet", "message_width": 5, "layers": 3, "sharing": "none"},
    {"kind": "bicnet", "message_width": 5, "links": "mean"},
    {"kind": "bicnet", "message_width": 5, "links": "full"},
]


@pytest.mark.parametrize("network", NETWORKS, ids=str)
@pytest.mark.parametrize(("hidden_size", "window"), [(0, 1), (16, 4), (16, 8)])
def test_reevaluated_rollout_matches_recorded_log_probs_and_values(hidden_size, window, network):
    policy, collect_rollout, _ = build_ppo_fixture(hidden_size, **network)
    for weight in policy.parameters():
        torch.nn.init.normal_(weight, std=0.4)
    collect_rollout()
    rollout, _ = collect_rollout()  # this rollout starts mid-episode
    minibatch = Minibatch(list_sequences(ROLLOUT_STEPS, ENV_COUNT, window, CPU))
    inputs, actions, extras = minibatch.gather((rollout.inputs, rollout.actions, rollout.extras))
    evaluation = policy.evaluate_actions(
        inputs, minibatch.gather_first_steps(rollout.hidden_states), actions
    )
    assert_close(evaluation.log_prob, extras["log_prob"], atol=1e-4, rtol=1e-4)
    assert_close(evaluation.value, extras["value"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("network", NETWORKS[::2], ids=str)
def test_thread_count_changes_only_rounding(network):
    def run_update(thread_count):
        policy, collect_rollout, ppo = build_ppo_fixture(thread_count=thread_count, **network)
        return ppo.update(collect_rollout()[0], START), policy.state_dict()

    assert_close(run_update(3), run_update(1), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("progress", "team_weight"), [(0, 0), (0.1, 0.25), (0.9, 1)])
def test_team_spirit_anneals_rewards_to_team_mean(progress, team_weight):
    def compute_losses(team_spirit_by, premixed_weight):
        _, collect_rollout, ppo = build_ppo_fixture()
        ppo.settings = ppo.settings.model_copy(update={"team_spirit_by": team_spirit_by})
        rollout, _ = collect_rollout()
        reward = (1 - premixed_weight) * rollout.reward + premixed_weight * rollout.reward.mean(
            -1, keepdim=True
        )
        return ppo.update(replace(rollout, reward=reward), TrainingState(progress, 0))

    assert compute_losses(0.4, 0) == pytest.approx(
        compute_losses(None, team_weight), rel=1e-3, abs=1e-6
    )


@pytest.mark.parametrize(
    ("scheduled_settings", "midpoint_settings", "cost"),
    [
        ({"gamma": 0.5, "final_gamma": 0.98}, {"gamma": 0.9}, 0),
        ({"entropy_weight": 4, "final_entropy_weight": 0.25}, {"entropy_weight": 1}, 0),
        ({"failure_cost": 8, "failure_cost_by": 4 * PRIOR_STEP_COUNT}, {}, 2),
        ({"failure_cost": 8, "failure_cost_by": PRIOR_STEP_COUNT // 2}, {}, 8),
        ({"failure_cost": 8, "failure_cost_after": 750, "failure_cost_by": 500}, {}, 4),
    ],
)
def test_scheduled_settings_match_their_current_constant_values(
    scheduled_settings, midpoint_settings, cost
):
    def compute_losses(settings, cost):
        _, collect_rollout, ppo = build_ppo_fixture()
        ppo.settings = ppo.settings.model_copy(update=settings)
        rollout, _ = collect_rollout()
        reward = torch.ones_like(rollout.reward)
        reward[:, ::4] = -1  # only a negative terminal reward incurs the failure cost
        reward[:, ::4] -= cost * rollout.terminated[:, ::4, None]
        return ppo.update(replace(rollout, reward=reward), TrainingState(0.5, PRIOR_STEP_COUNT))

    assert compute_losses(scheduled_settings, 0) == pytest.approx(
        compute_losses(midpoint_settings, cost), rel=1e-3, abs=1e-6
    )
    assert compute_losses(scheduled_settings, 0) != pytest.approx(
        compute_losses({}, 0), rel=1e-3, abs=1e-6
    )


def test_failure_cost_is_zero_until_failure_cost_after():
    settings = PpoSettings(failure_cost=8, failure_cost_after=100)
    assert [settings.compute_failure_cost(steps) for steps in (0, 100, 101)] == [0, 0, 8]


def test_running_rms_preserves_outlier_advantage():
    def compute_sums(advantages):
        mask = torch.ones(1, 100, 1, dtype=torch.bool)
        return compute_step_sums(mask, mask, advantages.view(1, 100, 1))

    def normalize_outlier(advantage_scale):
        (row,) = compute_minibatch_statistics(outlier_sums, 100, advantage_scale)
        statistics = MinibatchStatistics(*row)
        return (-100 - statistics.advantage_mean) / statistics.advantage_scale

    typical_advantages = torch.tensor([1.0, -1]).repeat(50)
    running_rms = RunningRms(horizon=1000, device=CPU)
    for _ in range(999):
        assert running_rms.update_rms(compute_sums(typical_advantages)) == 1
    outlier_sums = compute_sums(typical_advantages.index_fill(0, torch.tensor([1]), -100))
    assert normalize_outlier(None) > -10
    assert normalize_outlier(running_rms.update_rms(outlier_sums)) < -90


def test_minibatch_statistics_match_hand_computed():
    advantages = torch.tensor([[[1.0, 9], [5, 9], [4, 2]]])
    alive = torch.tensor([[[True, True], [True, False], [True, True]]])
    is_deciding = torch.tensor([[[True, False], [True, False], [True, True]]])
    statistics = compute_minibatch_statistics(compute_step_sums(alive, is_deciding, advantages), 2)
    assert_close(statistics, torch.tensor([[1 / 3, 1 / 2, 3, 2], [1 / 2, 1 / 2, 3, 1]]))


def test_each_epoch_covers_every_step_once_in_contiguous_sequences(monkeypatch):
    _, collect_rollout, ppo = build_ppo_fixture()
    ppo = Ppo(PpoSettings(minibatch=100, window=4, epochs=1), ppo.context)
    indices = torch.arange(ROLLOUT_STEPS * ENV_COUNT).view(ROLLOUT_STEPS, ENV_COUNT)
    gathered = []
    monkeypatch.setattr(
        GradientStep,
        "minimize_loss",
        lambda _, data, minibatch, statistics: gathered.append(minibatch.gather(indices)),
    )
    ppo.update(collect_rollout()[0], START)
    assert [list(tensor.shape) for tensor in gathered] == [[4, 25], [4, 25], [4, 14]]
    assert (torch.cat(gathered, 1).diff(dim=0) == ENV_COUNT).all()
    assert torch.cat(gathered, 1).flatten().sort().values.equal(indices.flatten())


def test_next_value_is_final_value_on_truncation_and_zero_on_termination():
    policy, collect_rollout, _ = build_ppo_fixture(memory=0)
    original_forward = policy.forward

    def use_step_count_as_value(inputs, hidden_state):
        output = original_forward(inputs, hidden_state)
        return output._replace(value=10 + inputs.features["own"][..., 1])

    policy.forward = use_step_count_as_value
    rollout, episodes = collect_rollout()
    next_values = TransitionBuilder(policy, False).build_transitions(rollout).next_values
    assert next_values[:, 0, 0].tolist() == [11, 12, 0, 11, 12, 0, 11, 12]
    assert next_values[:, 1, 0].tolist() == [11, 12, 13, 11, 12, 13, 11, 12]
    assert not next_values[:, :, 2].any()  # the agent that dies
    assert len(episodes["return"]) == 2 * ENV_COUNT  # three rows per episode; a reset takes no row


def test_rewarded_dead_agent_gets_mean_teammate_value():
    policy, collect_rollout, _ = build_ppo_fixture(memory=0)
    builder = TransitionBuilder(policy, rewards_dead_agents=True)
    next_values = builder.build_transitions(collect_rollout()[0]).next_values
    assert_close(next_values[0, :, 2], next_values[0, :, :2].mean(-1))
    assert next_values[-1, :, 2].all()  # also at the rollout's last step


def test_hidden_state_resets_between_episodes():
    policy, collect_rollout, _ = build_ppo_fixture()
    rollout, _ = collect_rollout()
    second_episode = rollout.inputs.map(lambda tensor: tensor[3:6])
    states = rollout.hidden_states["gru"]
    values = [policy(second_episode, {"gru": state}).value for state in (states[3], states[0])]
    assert states[3].any()
    assert_close(*values)


def test_loss_excludes_dead_agents_and_policy_loss_excludes_inactive_agents():
    _, collect_rollout, ppo = build_ppo_fixture()
    rollout, _ = collect_rollout()
    ppo_rollout, _ = ppo.prepare_rollout(rollout, START)
    minibatch = Minibatch(list_sequences(ROLLOUT_STEPS, ENV_COUNT, ROLLOUT_STEPS, CPU))
    dead, inactive = ~rollout.inputs.alive, ~rollout.active

    def compute_loss(**offsets):
        data = ppo_rollout.data
        data = data._replace(
            **{name: getattr(data, name) + offset for name, offset in offsets.items()}
        )
        statistics = torch.tensor([0.002, 0.002, 0, 1])
        return ppo.compute_loss(ppo_rollout._replace(data=data), minibatch, statistics)[0]

    assert_close(
        compute_loss(log_probs=inactive, advantages=9 * inactive, returns=9 * dead), compute_loss()
    )
    assert compute_loss(returns=9 * (inactive & ~dead)) > compute_loss() + 1


def test_unused_head_gets_no_gradient():
    policy, collect_rollout, ppo = build_ppo_fixture()
    policy.evaluate_actions = lambda inputs, hidden_state, actions: evaluate_output(
        policy(inputs, hidden_state), actions, {"spare": actions["guess"] < 0}
    )
    previous_weight = policy.heads.layer.weight.detach().clone()
    ppo.update(collect_rollout()[0], START)
    is_updated = (policy.heads.layer.weight != previous_weight).any(dim=1)
    assert is_updated.tolist() == [True, True, False, False, False, False, True]


@pytest.mark.parametrize(("hidden_size", "low", "high"), [(16, 0.95, 1), (0, 0.35, 0.65)])
def test_only_recurrent_policy_learns_recall_task(hidden_size, low, high):
    _, collect_rollout, ppo = build_ppo_fixture(hidden_size)
    for _ in range(80):
        rollout, episodes = collect_rollout()
        ppo.update(rollout, START)
    assert low <= episodes["return"].mean() <= high
