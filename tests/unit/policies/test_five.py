"""The Five model's invariances, and the agreement of its CPU and GPU implementations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import simyard
from simyard import _kernels
from simyard.evaluation import EvalConfig, make_eval_env
from simyard.evaluation.annotations import run_annotated_episodes
from simyard.nn import lstm, packing
from simyard.nn.tensor_tree import list_tensors, replace_tensors
from simyard.policies import parse_policy
from simyard.policies.actor import build_policy_input
from simyard.policies.base import draw_noise
from simyard.policies.five.encoder import HERO_SETS
from simyard.policies.five.entities import EntityEncoder, EntityGroup, create_byte_normalizer
from simyard.simulators.moba.match import ACTIONS, ACTIONS_BY_HEAD, GROUPS
from simyard.targets import load_target
from tests.unit.simulators.moba.test_match import get_advice_actions

STEP_COUNT, ENV_COUNT = 6, 3


@pytest.fixture(scope="module")
def env():
    return simyard.make("moba/5v5", num_envs=ENV_COUNT, advice=True)


def build_policy(spec, **settings):
    torch.manual_seed(0)
    return parse_policy({"kind": "five", **settings}).build(spec)


@pytest.fixture(scope="module")
def inputs(env):
    """Return consecutive steps from the middle of a game."""
    step, step_inputs, policy = env.reset(), [], build_policy(env.spec)
    for step_index in range(400 + STEP_COUNT):
        step = env.step(get_advice_actions(env, step))
        if step_index >= 400:
            step_inputs.append(build_policy_input(policy, step.obs, step.mask, step.alive))
    columns = zip(*map(list_tensors, step_inputs), strict=True)
    return replace_tensors(step_inputs[0], map(torch.cat, columns))


@pytest.fixture
def policy(env, inputs):
    policy = build_policy(env.spec)
    policy.update_normalization(inputs, lambda tensor: tensor)
    return policy


def compute_outputs(policy, inputs, hidden_state=None):
    output = policy(inputs, hidden_state or policy.create_hidden_state(ENV_COUNT))
    logits = {head: distribution.logits for head, distribution in output.distributions.items()}
    return logits | {"value": output.value[..., None]}


def sample_hidden_state(policy):
    return {name: torch.randn(ENV_COUNT, 5, size) for name, size in policy.hidden_sizes.items()}


def fill_absent_rows_with_noise(features):
    features = dict(features)
    for name in (*GROUPS, *HERO_SETS, "pickups"):
        noise = torch.randint_like(features[name], 256)
        noise[..., 0] = 0
        features[name] = features[name].where(features[name][..., :1] != 0, noise)
    return features


def use_gpu_implementation(monkeypatch):
    monkeypatch.setattr(packing, "PADDED_DEVICE_TYPES", {"cpu"})
    monkeypatch.setattr(lstm, "NATIVE_DEVICE_TYPES", set())


def test_outputs_are_invariant_to_entity_order(policy, inputs):
    features, target_indices, start = dict(inputs.features), [], 0
    hero_order = torch.randperm(5)
    for name in GROUPS:
        size = features[name].shape[3]
        order = hero_order if "heroes" in name else torch.randperm(size)
        features[name] = features[name][:, :, :, order]
        target_indices, start = [*target_indices, start + order], start + size
    for name in ("sheets", *HERO_SETS):
        features[name] = features[name][:, :, :, torch.cat([hero_order, 5 + hero_order])]
    for name in (*HERO_SETS, "pickups"):
        features[name] = features[name].flip(-2)
    expected = compute_outputs(policy, inputs)
    expected["target"] = expected["target"][..., torch.cat(target_indices)]
    assert_close(compute_outputs(policy, replace(inputs, features=features)), expected)


def test_outputs_are_invariant_to_padding(policy, inputs):
    features = dict(inputs.features)
    for name in ("neutrals", *HERO_SETS, "pickups"):
        features[name] = torch.nn.functional.pad(features[name], (0, 0, 0, 3))
    masks = inputs.masks | {"target": torch.nn.functional.pad(inputs.masks["target"], (0, 3))}
    padded = compute_outputs(
        policy, replace(inputs, features=fill_absent_rows_with_noise(features), masks=masks)
    )
    padded["target"] = padded["target"][..., :-3]
    assert_close(padded, compute_outputs(policy, inputs))


def test_only_fused_slice_depends_on_teammates(env, policy, inputs):
    features = dict(inputs.features)
    for name in (*GROUPS, "terrain", "pickups", "hero"):
        features[name] = features[name].clone()
        features[name][:, :, 4] = features[name][:, :, 4].roll(1, dims=1)
    changed, fused = replace(inputs, features=features), policy.widths.fused
    before, after = (
        policy.fuse_features(*policy.encoder(batch.features)[:2]) for batch in (inputs, changed)
    )
    assert_close(before[:, :4, fused:], after[:, :4, fused:])
    assert (before[:, :4, :fused] != after[:, :4, :fused]).any()
    for fuser in (True, False):
        variant = build_policy(env.spec, fuser=fuser)
        variant.load_state_dict(policy.state_dict())
        before, after = (
            compute_outputs(variant, batch)["value"][:, :, :4] for batch in (inputs, changed)
        )
        assert torch.allclose(before, after, atol=1e-6) != fuser


@pytest.mark.parametrize("action", ACTIONS)
def test_unused_head_gets_no_gradient(policy, inputs, action):
    actions = {head: mask.long().argmax(-1) for head, mask in inputs.masks.items()}
    actions["action"].fill_(ACTIONS.index(action))
    evaluation = policy.evaluate_actions(inputs, policy.create_hidden_state(ENV_COUNT), actions)
    (evaluation.log_prob + evaluation.entropy).sum().backward()
    rows = policy.heads.layer.weight.grad[:-1].split(list(policy.heads.choices.values()))
    gradients = dict(zip(policy.heads.choices, rows, strict=True))
    gradients["target"] = policy.query.weight.grad
    trained_heads = {head for head, gradient in gradients.items() if gradient.any()}
    assert trained_heads == {
        "action",
        *(head for head, head_actions in ACTIONS_BY_HEAD.items() if action in head_actions),
    }


def test_target_logits_depend_on_action_type(policy, inputs):
    trunk_output = policy.forward_trunk(inputs, policy.create_hidden_state(ENV_COUNT))
    attack, cast = (
        policy.add_target_distribution(
            trunk_output, torch.full((STEP_COUNT, ENV_COUNT, 5), ACTIONS.index(name)), inputs
        )
        .distributions["target"]
        .logits
        for name in ("attack", "cast_0")
    )
    assert not torch.allclose(attack, cast)


def test_hidden_state_persists_within_episode_and_resets_between(policy, inputs):
    episode_start = inputs.episode_start.clone()
    episode_start[3, 1] = True
    inputs, hidden_state = (
        replace(inputs, episode_start=episode_start),
        sample_hidden_state(policy),
    )
    value = compute_outputs(policy, inputs, hidden_state)["value"]
    restarted_value = compute_outputs(policy, inputs.map(lambda tensor: tensor[3:]))["value"]
    assert_close(value[3:, 1], restarted_value[:, 1])
    assert not torch.allclose(value[3:, 0], restarted_value[:, 0], atol=1e-4)


def test_sequence_scoring_matches_single_step_sampling(policy, inputs):
    episode_start = inputs.episode_start.clone()
    episode_start[2, 0] = episode_start[4, 2] = True
    inputs, generator = (
        replace(inputs, episode_start=episode_start),
        torch.Generator().manual_seed(0),
    )
    initial_state = hidden_state = sample_hidden_state(policy)
    samples = []
    for time in range(STEP_COUNT):
        step_inputs = inputs.map(lambda tensor, time=time: tensor[time, None])
        noise = draw_noise(policy, step_inputs, generator)
        samples.append(policy.act(step_inputs, hidden_state, noise))
        hidden_state = samples[-1].hidden_state
    actions = {
        head: torch.cat([sample.actions[head] for sample in samples]) for head in inputs.masks
    }
    assert all(inputs.masks[head].gather(3, actions[head][..., None]).all() for head in actions)
    evaluation = policy.evaluate_actions(inputs, initial_state, actions)
    assert_close(evaluation.log_prob, torch.cat([sample.log_prob for sample in samples]))


@pytest.mark.parametrize(("use_bfloat16", "tolerance"), [(False, 1e-4), (True, 0.15)])
def test_gpu_implementation_matches_cpu_kernels(
    policy, inputs, monkeypatch, use_bfloat16, tolerance
):
    inputs = replace(inputs, features=fill_absent_rows_with_noise(inputs.features))
    hidden_state = sample_hidden_state(policy)
    noise = draw_noise(policy, inputs, torch.Generator().manual_seed(0))
    actions = policy.act(inputs, hidden_state, noise).actions

    def compute_outputs_and_gradients(autocast_enabled):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast_enabled):
            outputs = list_tensors(policy.evaluate_actions(inputs, hidden_state, actions))
        loss = sum(output.square().mean() for output in outputs)
        return [*outputs, *torch.autograd.grad(loss, list(policy.parameters()))]

    expected_tensors = compute_outputs_and_gradients(False)
    use_gpu_implementation(monkeypatch)
    actual_tensors = compute_outputs_and_gradients(use_bfloat16)
    for actual, expected in zip(actual_tensors, expected_tensors, strict=True):
        assert (actual - expected).norm() <= tolerance * expected.norm()


def test_normalizer_accumulates_updates_and_clips():
    normalizer, rows = create_byte_normalizer(2), torch.randn(300, 2) * torch.tensor([3, 20]) + 100
    for batch in rows.chunk(3):
        normalizer.update_normalization(batch, lambda tensor: tensor)
    assert_close(normalizer(rows), (rows - rows.mean(0)) / rows.std(0), atol=0.01, rtol=0.01)
    assert normalizer(torch.tensor([[255, -255]])).tolist() == [[5, -5]]


def test_normalizer_ignores_absent_rows():
    normalizer, rows = create_byte_normalizer(1), torch.tensor([[1], [200], [5]], dtype=torch.uint8)
    for is_present in ([False] * 3, [True, False, True], [False] * 3):
        normalizer.update_normalization(rows, lambda tensor: tensor, torch.tensor(is_present))
    assert [buffer.item() for buffer in normalizer.buffers()] == [3, 4, 1]


def encode_with_plain_torch(encoder, group, vocabulary_sizes):
    table, layer, addends, member_width = group
    one_hots = [
        torch.nn.functional.one_hot(table[..., column].long(), size)
        for column, size in enumerate(vocabulary_sizes)
    ]
    rows = torch.cat([encoder.normalizer(table[..., len(one_hots) :]), *one_hots], dim=2)
    rows = layer(encoder.output_layer(encoder.input_layer(rows).relu()).relu())
    set_addends = addends.unflatten(0, (-1, table.shape[1])).repeat_interleave(3, dim=0)
    members = (rows + set_addends).relu() * (table[..., :1] != 0)
    return members.amax(1), members[..., :member_width]


@pytest.mark.parametrize("level", [*_kernels.get_simd_levels(), "gpu"])
@pytest.mark.parametrize(("column_count", "width"), [(5, 11), (32, 32)])
def test_entity_encoder_matches_plain_torch(level, column_count, width, monkeypatch, request):
    if level == "gpu":
        use_gpu_implementation(monkeypatch)
    else:
        request.addfinalizer(lambda: _kernels.set_simd_level(_kernels.get_simd_levels()[-1]))
        _kernels.set_simd_level(level)
    torch.manual_seed(0)
    vocabulary_sizes = [2, 5]
    encoder = EntityEncoder(vocabulary_sizes, column_count, width)
    encoder.normalizer.mean.fill_(100)
    encoder.normalizer.variance.fill_(25**2)
    table = torch.randint(256, (60, 4, column_count), dtype=torch.uint8)
    table[..., :2] %= torch.tensor(vocabulary_sizes, dtype=torch.uint8)
    addends = torch.randn(20 * 4, width, requires_grad=True)
    group = EntityGroup(table, torch.nn.Linear(width, width), addends, member_width=9)
    actual = tuple(encoder([group])[0])
    expected = encode_with_plain_torch(encoder, group, vocabulary_sizes)
    assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    parameters = [*encoder.parameters(), *group.layer.parameters(), addends]
    output_grads = [torch.randn(output.shape) for output in expected]
    actual_grads, expected_grads = (
        torch.autograd.grad(outputs, parameters, output_grads) for outputs in (actual, expected)
    )
    assert_close(actual_grads, expected_grads, rtol=1e-4, atol=1e-4)


def test_entity_kernel_rejects_symbol_outside_vocabulary():
    table = torch.tensor([[[4, 0]]], dtype=torch.uint8)
    with pytest.raises(ValueError, match="column 0 of table must be below 4, got 4"):
        EntityEncoder([4], 2, 8).encode_and_pool(table)


def test_pretrained_policy_beats_easy_script_and_attends_to_nearby_units():
    target, config = load_target("pretrained/five", None, {}), EvalConfig(episodes=4)
    win_count = targeted_action_count = 0
    with make_eval_env(target, config) as env:
        for step, finished, _, annotation in run_annotated_episodes(env, target, config, stride=20):
            win_count += step.episodes["won"].sum() if len(finished) else 0
            if annotation:
                totals = annotation.attention.sum(-1)
                assert ((totals == 0) | (abs(totals - 1) < 1e-4)).all()
                offsets = annotation.targets - annotation.agents[:, :, None]
                distances = np.linalg.norm(offsets, axis=-1)
                assert (annotation.attention * distances).sum() <= 10 * totals.sum()
                targeted_action_count += totals.sum()
    assert win_count >= 3
    assert targeted_action_count > 20


def test_unsupported_env_is_rejected():
    with pytest.raises(simyard.OptionError, match="plays one side of moba/5v5, not moba/1v1"):
        build_policy(simyard.make("moba/1v1").spec)
