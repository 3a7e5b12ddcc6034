"""Compare the GRU with `nn.GRU`, and its native kernels with the plain torch scan."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from simyard import _kernels
from simyard.nn.gru_scan import run_fused_scan
from simyard.nn.packing import pack_members
from simyard.nn.rnn import PackedGru, scan_gru
from simyard.policies.layers import GRU_STATE, AgentGru
from tests.support.gru import make_scan_arguments, run_scan_with_gradients

HYPOTHESIS_SETTINGS = settings(max_examples=40, derandomize=True, deadline=None)


@HYPOTHESIS_SETTINGS
@given(
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=9),
    width=st.sampled_from([1, 5, 16, 19]),
    bidirectional=st.booleans(),
    has_initial_state=st.booleans(),
)
def test_states_and_gradients_match_torch(lengths, width, bidirectional, has_initial_state):
    torch.manual_seed(0)
    gru, rows = PackedGru(3, width, bidirectional), torch.randn(sum(lengths), 3, requires_grad=True)
    row_indices = pack_members(torch.arange(7) < torch.tensor(lengths)[:, None]).row_indices.T
    initial = torch.randn(len(lengths), 1 + bidirectional, width) * has_initial_state
    weights = torch.randn(len(rows), (1 + bidirectional) * width)

    def attach_gradients(states, final_state):
        gradients = torch.autograd.grad((states * weights).sum(), [rows, *gru.parameters()])
        return states, final_state, gradients

    states, final_states = zip(*map(gru.gru, rows.split(lengths), initial), strict=True)
    expected = attach_gradients(torch.cat(states), torch.stack(final_states).flatten(1))
    actual = gru(rows, row_indices, initial.flatten(1) if has_initial_state else None)
    assert_close(attach_gradients(*actual), expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("is_stateful", [True, False])
@pytest.mark.parametrize(
    ("step_count", "sequence_count", "width", "direction_count"),
    [(1, 1, 1, 1), (9, 7, 19, 2), (5, 211, 64, 2), (12, 100, 128, 1), (3, 30, 300, 1)],
)
def test_fused_scan_matches_reference(
    kernel_simd_level, step_count, sequence_count, width, direction_count, is_stateful
):
    arguments = make_scan_arguments(step_count, sequence_count, width, direction_count, is_stateful)
    actual = run_scan_with_gradients(run_fused_scan, arguments)
    assert_close(actual, run_scan_with_gradients(scan_gru, arguments), atol=5e-5, rtol=1e-4)
    with torch.no_grad():
        assert_close(run_fused_scan(*arguments), actual[:2], atol=0, rtol=0)


def test_final_state_is_independent_of_other_sequences(kernel_simd_level):
    arguments = make_scan_arguments(6, 130, 40)
    subset = arguments._replace(
        row_indices=arguments.row_indices[:, 101:104],
        initial_state=arguments.initial_state[101:104],
        resets=arguments.resets[:, 101:104],
    )
    assert torch.equal(run_fused_scan(*subset)[1], run_fused_scan(*arguments)[1][101:104])


def test_float64_uses_reference_scan():
    gru, rows = PackedGru(3, 4).double(), torch.randn(5, 3, dtype=torch.float64)
    assert_close(gru(rows, torch.arange(5)[:, None])[0], gru.gru(rows)[0])


def test_traced_graph_accepts_any_row_count():
    gru = PackedGru(3, 8, bidirectional=True)

    def compute_gradients(parameters, inputs, present):
        members = pack_members(present)
        arguments = members.pack_rows(inputs), members.row_indices.T
        states, _ = torch.func.functional_call(gru, parameters, arguments)
        return torch.autograd.grad(states.square().sum(), list(parameters.values()))

    parameters, inputs = dict(gru.named_parameters()), torch.randn(5, 4, 3)
    graph = make_fx(compute_gradients, tracing_mode="fake")(parameters, inputs, inputs[..., 0] > 0)
    assert graph.graph.find_nodes(
        op="call_function", target=torch.ops.simyard.gru_scan_backward.default
    )
    for present in (inputs[..., 1] > -1, torch.zeros(5, 4, dtype=torch.bool)):
        expected = compute_gradients(parameters, inputs, present)
        with torch.no_grad():
            assert_close(graph(parameters, inputs, present), expected)


def test_large_inputs_saturate_and_nan_propagates(kernel_simd_level):
    gru, rows = PackedGru(1, 8), torch.tensor([[1e30], [-1e30], [300], [float("nan")]])
    states, _ = gru(rows, torch.arange(4)[None])
    assert_close(states[:3], gru.gru(rows[None, :3])[0][0])
    assert states[3].isnan().all()


@HYPOTHESIS_SETTINGS
@given(seed=st.integers(0, 1000), time=st.integers(1, 7), death_rate=st.sampled_from([0, 0.4, 0.9]))
def test_state_resets_at_episode_start_and_is_frozen_while_dead(seed, time, death_rate):
    torch.manual_seed(seed)
    layer, inputs, initial_state = AgentGru(2, 4), torch.randn(time, 3, 2, 2), torch.randn(3, 2, 4)
    alive, episode_start = torch.rand(time, 3, 2) >= death_rate, torch.rand(time, 3) < 0.3
    state, states = initial_state, []
    for step in range(time):
        state = state * ~episode_start[step, :, None, None]
        next_state = layer.gru.gru(inputs[step].view(1, 6, 2), state.view(1, 6, 4))[0].view(3, 2, 4)
        state = next_state.where(alive[step, ..., None], state)
        states.append(state * alive[step, ..., None])

    agents = pack_members(alive)
    rows, hidden_state = layer(
        agents.pack_rows(inputs), agents, episode_start, {GRU_STATE: initial_state}
    )
    assert_close((agents.unpack_rows(rows), hidden_state[GRU_STATE]), (torch.stack(states), state))


def test_step_without_rows_preserves_state():
    initial_state = torch.randn(2, 4)
    _, final_state = PackedGru(2, 4)(torch.ones(0, 2), torch.full((1, 2), -1), initial_state)
    assert torch.equal(final_state, initial_state)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"row_indices": torch.tensor([[0, 2]])}, "row_indices .* below 2, got 2"),
        ({"row_indices": torch.tensor([[1, 1]])}, "row_indices must be distinct .* got 1"),
        ({"row_indices": torch.tensor([[0, 1]], dtype=torch.int32)}, "row_indices .* got int32"),
        ({"input_gates": torch.zeros(2, 11)}, r"input_gates .* \(2, 12\), got .* \(2, 11\)"),
        ({"initial_state": torch.zeros(1, 4)}, r"initial_state .* \(2, 4\), got .* \(1, 4\)"),
        ({"resets": torch.zeros(2, 2, dtype=torch.bool)}, r"resets .* \(1, 2\), got .* \(2, 2\)"),
    ],
)
def test_fused_scan_rejects_invalid_argument(changes, message):
    with pytest.raises(ValueError, match=message):
        run_fused_scan(*make_scan_arguments(1, 2, 4)._replace(**changes))


def test_native_kernel_rejects_output_that_needs_conversion():
    matrix = np.zeros((2, 2), np.float32)
    with pytest.raises(ValueError, match=r"output must be float32 .* got float16"):
        _kernels.compute_product(matrix, matrix, False, 1, None, 1, 1, matrix.astype(np.float16))
    with pytest.raises(ValueError, match="output must have contiguous rows"):
        _kernels.compute_product(matrix, matrix, False, 1, None, 1, 1, matrix.copy().T)
