"""Attention and decoding over sets, compared with a loop over the sets at every SIMD level."""

import pytest
import torch
from torch.nn.functional import leaky_relu, linear, scaled_dot_product_attention
from torch.testing import assert_close

from simyard.nn.attention import Addends, Attention, MemberEncoder
from simyard.nn.packing import CompactBatch, PaddedBatch
from simyard.nn.set_kernels import attend_sets, decode_sets

NEGATIVE_SLOPE = 0.25
# An empty set, a single member, and sets that cross or exceed the kernels' chunks of 96 rows.
SET_SIZES = [3, 0, 1, 90, 7, 300, 0]


@pytest.fixture
def present():
    torch.manual_seed(0)
    ranks = torch.rand(len(SET_SIZES), max(SET_SIZES)).argsort(dim=1)
    return ranks < torch.tensor(SET_SIZES)[:, None]


def make_leaves(*shapes):
    return [(0.3 * torch.randn(shape)).requires_grad_() for shape in shapes]


def assert_same_values_and_gradients(actual, expected, leaves):
    assert_close(list(actual), list(expected), rtol=1e-4, atol=1e-5)
    output_grads = [torch.randn_like(tensor) for tensor in expected]
    gradients = [
        torch.autograd.grad(tensors, leaves, output_grads) for tensors in (actual, expected)
    ]
    assert_close(*gradients, rtol=1e-3, atol=2e-4)


def compare_attention_with_loop(sets, width, head_count):
    attention, set_count = Attention(width, head_count), len(SET_SIZES)
    leaves = make_leaves((set_count, width), (width, 5), (width,), (set_count, 4, width))
    queries, weight, bias, addend_values = leaves
    inputs, sources = torch.randn(*sets.shape, 5), type(sets)(torch.rand(set_count, 4) < 0.8)
    targets = torch.randint(-1, 3, sources.shape)
    addends = Addends(sources.pack_rows(addend_values), sources, targets)
    encoder = MemberEncoder(weight, bias, NEGATIVE_SLOPE)
    outputs, *rows = attention(queries, sets.pack_rows(inputs), sets, encoder, addends)
    actual = [outputs, *(sets.unpack_rows(tensor)[sets.present] for tensor in rows)]

    preactivations = linear(inputs, weight, bias).clone()
    for set_index, source in (sources.present & (targets >= 0)).nonzero():
        preactivations[set_index, targets[set_index, source]] += addend_values[set_index, source]
    embeddings = leaky_relu(preactivations, NEGATIVE_SLOPE)[sets.present]
    attended, weights = [], []
    for query, members in zip(attention.query(queries), embeddings.split(SET_SIZES), strict=True):
        query = query.view(head_count, 1, -1)
        keys = members.unflatten(1, (head_count, -1)).transpose(0, 1)
        identity = torch.eye(len(members)).expand(head_count, -1, -1)
        attended.append(scaled_dot_product_attention(query, keys, keys).flatten())
        weights.append(scaled_dot_product_attention(query, keys, identity)[:, 0].T)
    expected = [attention.output(torch.stack(attended)), embeddings, torch.cat(weights)]
    assert_same_values_and_gradients(actual, expected, [*leaves, *attention.parameters()])


@pytest.mark.parametrize(("width", "head_count"), [(40, 4), (21, 3), (1, 1), (38, 19)])
def test_fused_attention_matches_loop_over_sets(kernel_simd_level, present, width, head_count):
    compare_attention_with_loop(CompactBatch(present), width, head_count)


def test_padded_attention_matches_loop_over_sets(present):
    compare_attention_with_loop(PaddedBatch(present), 12, 4)


@pytest.mark.parametrize(("width", "depth", "third_size"), [(40, 2, 4), (21, 3, 0), (1, 1, 19)])
def test_fused_decoder_matches_mlp(kernel_simd_level, present, width, depth, third_size):
    sets, row_count = CompactBatch(present), sum(SET_SIZES)
    section_sizes = [6 + 5 + third_size, *[width + 1] * (depth - 1), 1]
    leaves = make_leaves(
        (row_count, 6), (row_count, third_size), (sum(section_sizes), width), (len(present), width)
    )
    first_inputs, third_inputs, parameters, set_biases = leaves
    inputs = first_inputs, torch.randn(row_count, 9)[:, :5], third_inputs
    arguments = sets, inputs, parameters, set_biases, depth, NEGATIVE_SLOPE
    input_weight, *layers, output_weight = parameters.split(section_sizes)
    row_biases = set_biases.repeat_interleave(torch.tensor(SET_SIZES), dim=0)
    hidden = leaky_relu(torch.cat(inputs, dim=1) @ input_weight + row_biases, NEGATIVE_SLOPE)
    for layer in layers:
        hidden = leaky_relu(hidden @ layer[:-1] + layer[-1], NEGATIVE_SLOPE)
    actual = decode_sets(*arguments)
    assert_same_values_and_gradients([actual], [hidden @ output_weight[0]], leaves)
    with torch.no_grad():
        assert decode_sets(*arguments).equal(actual)


def run_attention_kernel(queries, addend_row=0, head_count=1):
    sets, inputs = CompactBatch(torch.ones(1, 2, dtype=torch.bool)), torch.tensor([[1.0], [2.0]])
    parameters, addends = torch.ones(2, 2), torch.zeros(1, 2)
    addend_rows = torch.tensor([addend_row])
    return attend_sets(sets, inputs, parameters, queries, addend_rows, addends, head_count, 0.0)


@pytest.mark.parametrize(("query", "expected"), [(1e6, 3), (-1e6, 2), (torch.nan, torch.nan)])
def test_fused_attention_handles_extreme_scores(kernel_simd_level, query, expected):
    outputs, _, _ = run_attention_kernel(torch.full((1, 2), query))
    assert_close(outputs, torch.full((1, 2), float(expected)), equal_nan=True)


@pytest.mark.parametrize(
    ("set_count", "arguments", "message"),
    [
        (1, {"addend_row": 2}, r"addend_rows .* got 2"),
        (1, {"head_count": 3}, "head count 3"),
        (0, {}, r"set_indices .* got 0"),
    ],
)
def test_fused_attention_rejects_invalid_arguments(set_count, arguments, message):
    with pytest.raises(ValueError, match=message):
        run_attention_kernel(torch.ones(set_count, 2), **arguments)
