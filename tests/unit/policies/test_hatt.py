"""HATT and its flat baseline, in every variant and every reconfiguration mode."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import simyard
from simyard.nn import packing
from simyard.nn.tensor_tree import list_tensors, map_tensors
from simyard.policies import parse_policy
from simyard.policies.allocation.gate import compute_soft_gate_log_probs
from simyard.simulators.delivcoal.gates import MODES
from simyard_learner.collection.behavior import LOG_PROB, VALUE, BehaviorPolicy
from simyard_learner.collection.collector import Collector
from simyard_learner.execution.compiled_function import CompiledFunction, CompileTimer
from simyard_learner.execution.executor import Executor

FIRST_SECTOR_SLOT, IDLE_SLOT = 10, 19
SPECIAL_SLOT_MODES = ["shared", "detached", "split_head", "typed", "clear_idle"]
VARIANTS = [
    *({"special": special} for special in SPECIAL_SLOT_MODES),
    {"decoder_inputs": [], "context": []},
    {"decoder_inputs": ["physics"], "context": ["setctx"]},
    {"decoder_inputs": ["raw", "physics", "taskattn"], "context": ["resource", "setctx"]},
    {"memory": 8},
    {"depth": 1, "leak": 0.2},
    {"depth": 3, "width": 21, "heads": 3, "leak": 0.2},
]


def build_policy(spec, **settings):
    """Build a policy with perturbed weights, because a nearly uniform one would hide errors."""
    torch.manual_seed(0)
    policy = parse_policy({"kind": "hatt", "width": 16, **settings}).build(spec)
    with torch.no_grad():
        for weight in policy.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return policy


def collect_rollout(env_id="delivcoal", options=None, steps=12, **settings):
    """Return a policy and its second rollout, which starts with a nonzero hidden state."""
    env = simyard.make(env_id, num_envs=6, **(options or {}))
    policy = build_policy(env.spec, **settings)
    collector = Collector([env], BehaviorPolicy(policy), steps, Executor())
    generator = torch.Generator().manual_seed(0)
    collector.collect_rollout(generator)
    return policy, collector.collect_rollout(generator)[0]


def get_initial_state(rollout):
    return map_tensors(lambda tensor: tensor[0], rollout.hidden_states)


def evaluate_rollout(policy, rollout):
    return policy.evaluate_actions(rollout.inputs, get_initial_state(rollout), rollout.actions)


def compute_logits(policy, rollout, **features):
    inputs = replace(rollout.inputs, features=rollout.inputs.features | features)
    return policy(inputs, get_initial_state(rollout)).distributions["task"].logits


def compute_outputs_and_gradient(policy, rollout, dtype=torch.float32):
    with Executor(compute_dtype=dtype).autocast():
        outputs = torch.stack(evaluate_rollout(policy, rollout)[:3])
    gradients = torch.autograd.grad(outputs.mean(), list(policy.parameters()))
    return outputs, torch.cat([gradient.flatten() for gradient in gradients])


@pytest.mark.parametrize("hidden_size", [0, 8])
@pytest.mark.parametrize("kind", ["hatt", "flat"])
@pytest.mark.parametrize("mode", [*MODES, "capcoal"])
def test_ppo_ratio_is_one_before_update(mode, kind, hidden_size):
    gate_options = {"reconfiguration": mode, "obs_reconfiguration": True, "deadline": [10, 20]}
    env = (
        ("capcoal", {"tasks": 3, "agents": 5}) if mode == "capcoal" else ("delivcoal", gate_options)
    )
    policy, rollout = collect_rollout(*env, kind=kind, memory=hidden_size)
    evaluation = evaluate_rollout(policy, rollout)
    assert_close(
        (evaluation.log_prob - rollout.extras[LOG_PROB]).exp(), torch.ones_like(evaluation.log_prob)
    )
    assert_close(evaluation.value, rollout.extras[VALUE])
    assert rollout.extras[LOG_PROB][rollout.active].std() > 0.1
    assert not rollout.extras[LOG_PROB][~rollout.active].any()


def test_log_prob_omits_task_if_gate_is_closed_and_gate_if_forced_open():
    policy, rollout = collect_rollout(options={"reconfiguration": "hierarchical"}, steps=40)
    masks, actions = rollout.inputs.masks, rollout.actions
    distributions = policy(rollout.inputs, {}).distributions
    task_logits = distributions["task"].logits.where(masks["task"], -torch.inf)
    task = task_logits.log_softmax(-1).gather(-1, actions["task"][..., None])
    gate = distributions["gate"].logits.log_softmax(-1).gather(-1, actions["gate"][..., None])
    is_forced, is_open = ~masks["gate"][..., 0], actions["gate"] == 1
    for mask, expected in (
        (is_forced, task),
        (is_open & ~is_forced, gate + task),
        (~is_open, gate),
    ):
        assert mask.sum() > 10
        assert_close(rollout.extras[LOG_PROB][mask], expected[..., 0][mask])


def test_soft_gate_mixes_current_task_with_task_distribution():
    task_log_probs = torch.tensor([[0.5, 0.3, 0.2]]).log()
    is_current = torch.tensor([[False, True, False]])
    open_logit = torch.tensor([[0.25]]).logit()
    for may_keep, expected in ((True, [0.125, 0.825, 0.05]), (False, [0.5, 0.3, 0.2])):
        actual = compute_soft_gate_log_probs(
            open_logit, task_log_probs, is_current, torch.tensor([[may_keep]])
        )
        assert_close(actual.exp(), torch.tensor([expected]))


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
@pytest.mark.parametrize("env_id", ["delivcoal", "capcoal"])
def test_logits_are_equivariant_to_slot_permutation(env_id, variant):
    policy, rollout = collect_rollout(env_id, **variant)
    features, mask = rollout.inputs.features, rollout.inputs.masks["task"]
    order = torch.randperm(mask.shape[-1])
    permuted_features = {
        "tasks": features["tasks"][..., order, :],
        "kinds": features["kinds"][..., order],
        "assigned": order.argsort()[features["assigned"]].where(features["assigned"] >= 0, -1),
    }
    permuted_rollout = replace(
        rollout, inputs=replace(rollout.inputs, masks={"task": mask[..., order]})
    )
    assert_close(
        compute_logits(policy, permuted_rollout, **permuted_features),
        compute_logits(policy, rollout)[..., order],
    )


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_every_parameter_receives_gradient(variant):
    policy, rollout = collect_rollout(options={"reconfiguration": "hierarchical"}, **variant)
    evaluation = evaluate_rollout(policy, rollout)
    (evaluation.log_prob + evaluation.value).sum().backward()
    unused = {name for name, weight in policy.named_parameters() if not weight.grad.any()}
    assert unused <= {"decoder.output.bias"}  # A softmax is invariant to this bias.


@pytest.mark.parametrize(
    ("env_id", "options", "settings"),
    [
        *(("delivcoal", {"reconfiguration": "hierarchical"}, variant) for variant in VARIANTS),
        ("delivcoal", {"reconfiguration": "learned"}, {"context": ["setctx"]}),
        ("delivcoal", {"agents": 1, "tasks": 2}, {}),
        ("delivcoal", {"reconfiguration": "switch"}, {"kind": "flat"}),
        ("capcoal", {"followers": True}, {}),
        ("capcoal", {"tasks": 3, "agents": 5}, {"kind": "flat"}),
    ],
    ids=str,
)
def test_padded_path_matches_compact_path(env_id, options, settings, monkeypatch):
    policy, rollout = collect_rollout(env_id, options, **settings)
    expected = compute_outputs_and_gradient(policy, rollout)
    bfloat16_results = [compute_outputs_and_gradient(policy, rollout, torch.bfloat16)]
    monkeypatch.setattr(packing, "PADDED_DEVICE_TYPES", {"cpu"})
    assert_close(compute_outputs_and_gradient(policy, rollout), expected, rtol=1e-4, atol=1e-4)
    bfloat16_results.append(compute_outputs_and_gradient(policy, rollout, torch.bfloat16))
    for results in bfloat16_results:
        for actual_tensor, expected_tensor in zip(results, expected, strict=True):
            assert (actual_tensor - expected_tensor).norm() < 0.1 * expected_tensor.norm()


def test_traced_gradient_matches_eager_gradient_with_soft_gate():
    settings = {"special": "typed", "depth": 1, "decoder_inputs": [], "context": ["setctx"]}
    policy, rollout = collect_rollout(options={"reconfiguration": "learned"}, **settings)

    def compute_gradient(traced_rollout):
        return compute_outputs_and_gradient(policy, traced_rollout)[1]

    function = CompiledFunction(compute_gradient, [policy], CompileTimer(), is_required=True)
    graph, _ = function.trace_graph(rollout)
    with torch.no_grad():
        (gradient,) = graph(*policy.parameters(), *policy.buffers(), *list_tensors(rollout))
    assert_close(gradient, compute_gradient(rollout))


@pytest.mark.parametrize("padded_device_types", [set(), {"cpu"}], ids=["compact", "padded"])
@pytest.mark.parametrize("mode", ["hierarchical", "learned"])
def test_gradient_is_finite_without_legal_actions(mode, padded_device_types, monkeypatch):
    policy, rollout = collect_rollout(options={"reconfiguration": mode}, context=["setctx"])
    monkeypatch.setattr(packing, "PADDED_DEVICE_TYPES", padded_device_types)
    empty_rollout = replace(rollout, inputs=rollout.inputs.map(torch.zeros_like))
    (log_probs, entropies, _), gradient = compute_outputs_and_gradient(policy, empty_rollout)
    assert not log_probs.any()
    assert not entropies.any()
    assert gradient.isfinite().all()


@pytest.mark.parametrize(
    ("special", "expected_slots"),
    [
        ("shared", {"task", "sector", "idle"}),
        ("typed", {"task", "sector", "idle"}),
        ("clear_idle", {"task", "sector"}),
        ("detached", {"task"}),
        ("split_head", {"task"}),
    ],
)
def test_special_mode_selects_slots_with_coalition_embeddings(special, expected_slots):
    policy, rollout = collect_rollout(options={"all_visible": True}, steps=1, special=special)

    def compute_with_all_assigned(slot):
        return compute_logits(policy, rollout, assigned=torch.full((1, 6, 6), slot))

    slots = {"task": 0, "sector": FIRST_SECTOR_SLOT, "idle": IDLE_SLOT}
    unassigned_logits = compute_with_all_assigned(-1)
    assert {
        name
        for name, slot in slots.items()
        if not compute_with_all_assigned(slot).equal(unassigned_logits)
    } == expected_slots


def test_only_critic_reads_hidden_tasks():
    policy, rollout = collect_rollout(critic_reads=["state", "deliveries"])
    perturbed = {name: rollout.inputs.features[name] + 1 for name in ("state", "deliveries")}
    assert compute_logits(policy, rollout, **perturbed).equal(compute_logits(policy, rollout))
    assert not policy.critic(perturbed).equal(policy.critic(rollout.inputs.features))


@pytest.mark.parametrize(
    ("env_id", "sizes"),
    [
        ("delivcoal", {"agents": 18, "tasks": 30}),
        ("delivcoal", {"agents": 1, "tasks": 1}),
        ("capcoal", {"agents": 60, "tasks": 150, "skills": 3, "species": 4}),
    ],
)
def test_weights_support_any_agent_and_task_count(env_id, sizes):
    weights = build_policy(simyard.make(env_id).spec).state_dict()
    policy, rollout = collect_rollout(env_id, sizes, steps=2)
    policy.load_state_dict(weights)
    assert compute_logits(policy, rollout).isfinite().all()


@pytest.mark.parametrize(
    ("env_id", "settings", "message"),
    [
        ("snake", {}, "snake has no 'ego'"),
        ("capcoal", {"critic_reads": ["stat"]}, "did you mean 'state'"),
        ("capcoal", {"heads": 3}, "must divide width"),
    ],
)
def test_unsupported_configuration_is_rejected(env_id, settings, message):
    with pytest.raises(simyard.OptionError, match=message):
        build_policy(simyard.make(env_id).spec, **settings)
