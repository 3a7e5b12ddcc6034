"""The fused window MLP, compared with dense layers in float64."""

from itertools import pairwise

import pytest
import torch
from torch import nn

from simyard.nn.embedding import EmbeddingSum
from simyard.nn.window_mlp import WindowInputs, apply_fused_layers

ROW_COUNT, EMBEDDING_COUNT = 421, 20  # One chunk of rows and part of a second.


def create_inputs(side, scalar_count):
    densities = torch.linspace(0, 1, ROW_COUNT)[:, None]  # from an empty window to a full one
    return WindowInputs(
        (torch.rand(ROW_COUNT, side * side) < densities).byte(),
        torch.randn(ROW_COUNT, scalar_count) if scalar_count else None,
        torch.rand(ROW_COUNT, EMBEDDING_COUNT).argsort()[:, :6],
    )


@pytest.mark.usefixtures("kernel_simd_level")
@pytest.mark.parametrize(
    ("side", "scalar_count", "width", "depth", "negative_slope", "output_size"),
    [
        (11, 0, 128, 2, 0, 5),
        (13, 1, 192, 2, 0.02, 5),
        (3, 2, 37, 4, 0.1, None),
        (8, 0, 3, 1, 0, None),
        (65, 1, 20, 1, 0, 5),
        (5, 0, 300, 2, 0, 5),
    ],
)
def test_outputs_and_gradients_match_dense_layers(
    side, scalar_count, width, depth, negative_slope, output_size
):
    torch.manual_seed(0)
    inputs, embeddings = create_inputs(side, scalar_count), EmbeddingSum(EMBEDDING_COUNT, width)
    sizes = [side * side + scalar_count, *[width] * depth]
    layers = [nn.Linear(*pair) for pair in pairwise(sizes)]
    output_layer = nn.Linear(width, output_size) if output_size else None
    parameters = list(nn.ModuleList([embeddings, *layers, output_layer]).parameters())

    def apply_dense_layer(layer, rows):
        return nn.functional.linear(rows, layer.weight.double(), layer.bias.double())

    expected = apply_dense_layer(layers[0], inputs.build_dense_inputs().double())
    expected = expected + embeddings.weight.double()[inputs.embedding_indices].sum(1)
    expected = nn.functional.leaky_relu(expected, negative_slope)
    for layer in layers[1:]:
        expected = nn.functional.leaky_relu(apply_dense_layer(layer, expected), negative_slope)
    expected = (apply_dense_layer(output_layer, expected) if output_layer else expected).float()

    actual = apply_fused_layers(inputs, embeddings, layers, negative_slope, output_layer)
    torch.testing.assert_close(actual, expected, atol=5e-5, rtol=1e-5)
    output_grads = torch.randn_like(expected) / ROW_COUNT**0.5
    torch.testing.assert_close(
        torch.autograd.grad(actual, parameters, output_grads),
        torch.autograd.grad(expected, parameters, output_grads),
    )
    with torch.no_grad():
        outputs = apply_fused_layers(inputs, embeddings, layers, negative_slope, output_layer)
    assert outputs.equal(actual)


def test_unused_cell_has_exactly_zero_gradient():
    torch.manual_seed(0)
    inputs, layer = create_inputs(5, 0), nn.Linear(25, 16)
    inputs.windows[:, 12] = 0
    apply_fused_layers(inputs, EmbeddingSum(EMBEDDING_COUNT, 16), [layer], 0.1).sum().backward()
    assert (layer.weight.grad == 0).all(0).nonzero().tolist() == [[12]]


@pytest.mark.parametrize("index", [-1, EMBEDDING_COUNT])
def test_embedding_index_out_of_range_is_rejected(index):
    inputs = create_inputs(3, 0)
    inputs.embedding_indices[-1, -1] = index
    with pytest.raises(ValueError, match=rf"embedding_indices .*\[0, 20\), got {index}"):
        apply_fused_layers(inputs, EmbeddingSum(EMBEDDING_COUNT, 4), [nn.Linear(9, 4)], 0)
