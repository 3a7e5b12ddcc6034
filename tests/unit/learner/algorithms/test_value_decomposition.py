"""IQL, VDN and QMIX: their mixers, targets, loss and schedules."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import simyard
from simyard.errors import LimitError, OptionError
from simyard.nn.distributions import MaskedCategorical
from simyard.policies import Policy, PolicyInput, parse_policy
from simyard.policies.actor import PolicyActor
from simyard.policies.base import PolicyOutput
from simyard_learner.algorithms.base import TrainingState
from simyard_learner.algorithms.value_decomposition.algorithm import (
    ValueDecomposition,
    compute_lambda_returns,
)
from simyard_learner.algorithms.value_decomposition.epsilon_greedy import EpsilonGreedyPolicy
from simyard_learner.algorithms.value_decomposition.mixers import build_mixer
from simyard_learner.algorithms.value_decomposition.replay import EpisodeSteps
from simyard_learner.algorithms.value_decomposition.settings import ValueDecompositionSettings
from simyard_learner.collection.collector import Collector
from tests.support.algorithms import build_context
from tests.support.two_step_game import TwoStepGame


class TablePolicy(Policy):
    """Its Q-values are `scale` times the observation, whose columns are the actions."""

    obs_keys = ("agent",)

    def __init__(self, spec):
        super().__init__(spec)
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, inputs, hidden_state):
        q_values = self.scale * inputs.features["agent"]
        return PolicyOutput(
            {"action": MaskedCategorical(q_values, inputs.masks["action"])}, q_values[..., 0], {}
        )


def build_algorithm(env, policy=None, rollout_steps=2, learning_rate=0.01, **settings):
    torch.manual_seed(0)
    policy = policy or parse_policy({"kind": "q_network", "width": 16}).build(env.spec)
    context = build_context(
        env.spec, policy, rollout_steps, learning_rate=learning_rate, slots=range(env.num_envs)
    )
    return ValueDecomposition(ValueDecompositionSettings(**settings), context)


def run_updates(algorithm, env, update_count):
    context = algorithm.context
    collector = Collector(
        [env], algorithm.build_behavior_policy(), context.rollout_steps, context.executor
    )
    metrics = []
    for update in range(update_count):
        rollout, _ = collector.collect_rollout(context.generator)
        metrics.append(
            algorithm.update(rollout, TrainingState(0, update * rollout.elapsed.numel()))
        )
    return metrics


def build_inputs(q_values, mask=None, alive=None):
    """Return one env's inputs for `TablePolicy`, from lists shaped [time, agents, ...]."""
    obs = torch.tensor(q_values, dtype=torch.float32)[:, None]
    mask = (
        torch.ones_like(obs, dtype=torch.bool) if mask is None else torch.tensor(mask)[:, None] > 0
    )
    alive = mask.any(-1) if alive is None else torch.tensor(alive)[:, None] > 0
    return PolicyInput(
        {"agent": obs}, {"action": mask}, alive, torch.zeros(len(obs), 1, dtype=torch.bool)
    )


def test_qmix_value_never_decreases_with_an_agents_q_value():
    spec = simyard.make("battle/2s3z").spec
    torch.manual_seed(0)
    mixer = build_mixer(spec, ValueDecompositionSettings())
    state = 3 * torch.randn(50, 4, *spec.obs["state"].shape)
    alive = torch.ones(50, 4, 5, dtype=torch.bool)
    q_values = (10 * torch.randn(50, 4, 5)).requires_grad_()
    values = mixer(q_values, PolicyInput({"state": state}, {}, alive, alive[..., 0]))
    (gradients,) = torch.autograd.grad(values.sum(), q_values)
    assert (gradients >= 0).all()
    assert gradients.std() > 0.1 * gradients.mean() > 0


@pytest.mark.parametrize(
    ("td_lambda", "expected"),
    [
        (0, [1 + 0.5 * 10, 2 + 0.5 * 20, 3, 4 + 0.5 * 40]),
        (0.5, [1 + 0.5 * (5 + 0.5 * 7.75), 2 + 0.5 * (10 + 0.5 * 3), 3, 24]),
        (1, [1 + 0.5 * 3.5, 2 + 0.5 * 3, 3, 24]),
    ],
)
def test_lambda_returns_hand_computed(td_lambda, expected):
    # An episode of three steps terminates, and then one of a single step is truncated.
    returns = compute_lambda_returns(
        torch.tensor([1.0, 2, 3, 4]),
        torch.tensor([10.0, 20, 30, 40]),
        torch.tensor([0.5, 0.5, 0, 0.5]),
        torch.tensor([True, True, False, False]),
        td_lambda,
    )
    assert_close(returns, torch.tensor(expected, dtype=torch.float32))


@pytest.mark.parametrize(
    ("mixer", "double_q", "expected"),
    [
        (
            "sum",
            True,
            [1 + 0.5 * (-5 - 4)],
        ),  # target values of the best legal actions
        ("sum", False, [1 + 0.5 * (-2 - 3)]),
        ("none", True, [1 + 0.5 * -5, 1 + 0.5 * -4]),
    ],
)
def test_targets_hand_computed(mixer, double_q, expected):
    env = TwoStepGame(2)
    algorithm = build_algorithm(env, TablePolicy(env.spec), mixer=mixer, double_q=double_q)
    algorithm.target_policy.scale.fill_(-1)
    inputs = build_inputs(
        [[[0, 0, 0], [0, 0, 0]], [[2, 5, 9], [4, 3, 1]]],
        mask=[[[1, 1, 1], [1, 1, 1]], [[1, 1, 0], [1, 1, 0]]],
    )
    discounts = torch.tensor([[0.5], [0]])
    steps = EpisodeSteps(inputs, {}, torch.ones(2, 1, 1), None, discounts, discounts > 0)
    targets = algorithm.compute_targets(steps, inputs.features["agent"])
    assert_close(targets[0, 0], torch.tensor(expected))


@pytest.mark.parametrize(("mixer", "expected"), [("sum", [4.0]), ("none", [1.0, 3, 2])])
def test_dead_agent_adds_nothing_and_expects_the_teams_reward(mixer, expected):
    mixer = build_mixer(TwoStepGame(2).spec, ValueDecompositionSettings(mixer=mixer))
    inputs = build_inputs([[[0], [0], [0]]], alive=[[1, 1, 0]])
    assert mixer(torch.tensor([[[1.0, 3, 50]]]), inputs)[0, 0].tolist() == expected


def compute_reference_loss(algorithm, episodes, gamma):
    """PyMARL's loss, one episode and one step at a time. An episode is (steps, final inputs)."""

    def compute_q_values(policy, all_inputs, all_actions):
        hidden_state, q_values = policy.create_hidden_state(1), []
        for inputs, actions in zip(all_inputs, [*all_actions, all_actions[-1]], strict=False):
            output = policy.forward(inputs, hidden_state)
            hidden_state = policy.record_actions(output.hidden_state, {"action": actions})
            q_values.append(output.distributions["action"].logits)
        return q_values

    errors = []
    for all_inputs, all_actions, rewards in episodes:
        q_values = compute_q_values(algorithm.policy, all_inputs, all_actions)
        target_q_values = compute_q_values(algorithm.target_policy, all_inputs, all_actions)
        for step, (actions, target) in enumerate(zip(all_actions, rewards, strict=True)):
            if step + 1 < len(all_inputs):
                next_inputs = all_inputs[step + 1]
                legal_values = q_values[step + 1].where(next_inputs.masks["action"], -torch.inf)
                best_values = target_q_values[step + 1].gather(-1, legal_values.argmax(-1, True))
                target = target + gamma * algorithm.target_mixer(best_values[..., 0], next_inputs)
            chosen_values = q_values[step].gather(-1, actions[..., None])[..., 0]
            errors.append(algorithm.mixer(chosen_values, all_inputs[step]) - target)
    return torch.cat(errors).square().mean().item()


@torch.no_grad()
def split_episodes(rollouts):
    """Return the complete episodes of `rollouts`, in which all agents count as alive."""
    episodes, running = [], {}

    def select_step(inputs, step, env):
        inputs = inputs.map(lambda tensor: tensor[step : step + 1, env : env + 1].clone())
        inputs.alive.fill_(True)
        return inputs

    for rollout in rollouts:
        for step, env in np.ndindex(rollout.elapsed.shape):
            all_inputs, actions, rewards = running.setdefault(env, ([], [], []))
            all_inputs.append(select_step(rollout.inputs, step, env))
            actions.append(rollout.actions["action"][step, env][None, None].clone())
            rewards.append(rollout.reward[step, env, 0].item())
            if rollout.truncated[step, env]:
                step_indices, env_indices, final_inputs, _ = rollout.truncations
                row = ((step_indices == step) & (env_indices == env)).nonzero().item()
                all_inputs.append(select_step(final_inputs, 0, row))
            if rollout.truncated[step, env] or rollout.terminated[step, env]:
                episodes.append(running.pop(env))
    return episodes


def test_loss_on_packed_episodes_matches_stepwise_reference():
    env = simyard.make("battle/3m", num_envs=5, max_steps=24)
    algorithm = build_algorithm(env, minibatch=5, gamma=0.9, observation_bits=32)
    for parameter in algorithm.target_policy.parameters():
        parameter.mul_(2)
    context = algorithm.context
    collector = Collector([env], algorithm.build_behavior_policy(), 12, context.executor)

    def generate_rollouts():
        for _ in range(2):
            rollout, _ = collector.collect_rollout(context.generator)
            algorithm.replay.add_rollout(rollout)
            yield rollout

    episodes = split_episodes(generate_rollouts())
    assert {len(inputs) - len(actions) for inputs, actions, _ in episodes} == {0, 1}
    assert len(episodes) == len(algorithm.replay.buffer) == 5
    records, minibatch, value_count = algorithm.replay.sample_minibatch(np.random.default_rng(0))
    loss, _ = algorithm.compute_loss(records, minibatch, 1 / value_count)
    assert loss.item() == pytest.approx(compute_reference_loss(algorithm, episodes, 0.9), rel=1e-4)


@pytest.mark.parametrize(("mixer", "expected_return"), [("qmix", 8), ("sum", 7)])
def test_qmix_solves_two_step_game_and_vdn_cannot(mixer, expected_return):
    env = TwoStepGame(128)
    settings = {"minibatch": 128, "buffer": 512, "episodes_per_step": 16, "target_interval": 320}
    algorithm = build_algorithm(env, mixer=mixer, final_epsilon=1, gamma=1, **settings)
    run_updates(algorithm, env, 40)
    actor, step = PolicyActor(algorithm.policy, env.spec, 128, 0, greedy=True), env.reset()
    for _ in range(2):
        step = env.step(*actor.act(step, np.arange(128)))
    assert set(step.episodes["return"]) == {expected_return}


def test_gradient_steps_and_target_copies_follow_episode_count():
    env = TwoStepGame(6)  # six episodes in each update
    algorithm = build_algorithm(env, minibatch=10, episodes_per_step=4, target_interval=12)

    def is_target_current():
        return torch.equal(
            algorithm.target_mixer.output_bias.bias, algorithm.mixer.output_bias.bias
        )

    states = []
    for _ in range(4):
        run_updates(algorithm, env, 1)
        states.append((algorithm.state_dict()["counts"][1].item(), is_target_current()))
    assert states == [(0, True), (1, False), (3, True), (4, False)]


def test_epsilon_decays_linearly_with_env_steps():
    env = TwoStepGame(10)
    algorithm = build_algorithm(env, epsilon_steps=100, final_epsilon=0.2, minibatch=1000)
    run_updates(algorithm, env, 2)
    assert algorithm.build_behavior_policy().epsilon.item() == pytest.approx(1 - 0.4 * 0.8)
    assert algorithm.settings.compute_epsilon(1000) == pytest.approx(0.2)


def test_exploration_is_uniform_over_legal_actions():
    behavior = EpsilonGreedyPolicy(TablePolicy(TwoStepGame(2).spec), (), epsilon=0.3)
    inputs = build_inputs([[[9, 1, 2, 8, 0]] * 30_000], mask=[[[0, 1, 1, 0, 1]] * 30_000])
    noise = torch.rand(1, 1, 30_000, 2, generator=torch.Generator().manual_seed(0))
    frequencies = behavior(inputs, {}, noise).actions["action"].flatten().bincount() / 30_000
    assert frequencies[[0, 3]].tolist() == [0, 0]
    assert_close(frequencies, torch.tensor([0, 0.1, 0.8, 0, 0.1]), atol=0.01, rtol=0)


def test_buffer_too_small_for_a_minibatch_is_limit_error():
    env = TwoStepGame(16)
    with pytest.raises(LimitError, match=r"buffer_gigabytes = 1e-06"):
        run_updates(build_algorithm(env, minibatch=16, buffer_gigabytes=1e-6), env, 1)


def test_unknown_mixer_observation_is_option_error():
    with pytest.raises(OptionError, match=r"mixer_reads.*'stat'.*state"):
        build_algorithm(TwoStepGame(2), mixer_reads=["stat"])
