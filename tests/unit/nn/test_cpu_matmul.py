"""Compare the native matrix products with torch's, at every SIMD level."""

import pytest
import torch
from torch.testing import assert_close

from simyard.nn import cpu_matmul


@pytest.fixture(autouse=True)
def force_kernels(monkeypatch):
    monkeypatch.setattr(cpu_matmul, "MIN_NATIVE_MULTIPLICATIONS", 0)
    monkeypatch.setattr(cpu_matmul, "MIN_NATIVE_COLUMNS", 0)
    monkeypatch.setattr(cpu_matmul, "HAS_FAST_KERNELS", True)
    torch.manual_seed(0)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def make_integers(*shape):
    """Return small integers as floats, whose products are exact in any order of summation."""
    return torch.randint(-4, 5, shape).float()


def attach_gradients(outputs, inputs):
    return outputs, torch.autograd.grad(outputs.relu_().sum(), inputs)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(9, 7), (4, 3, 7), (7,), (0, 7)])
def test_linear_matches_torch_values_and_gradients(shape, bias):
    layer = cpu_matmul.Linear(7, 5, bias)
    strided_source = torch.randn(*shape, 2, requires_grad=True)
    inputs, leaves = strided_source[..., 0], (strided_source, *layer.parameters())
    expected = torch.nn.functional.linear(strided_source[..., 0], layer.weight, layer.bias)
    assert_close(attach_gradients(layer(inputs), leaves), attach_gradients(expected, leaves))


@pytest.mark.parametrize("negative_slope", [0, 0.25, 1])
def test_linear_is_exact_for_every_tile_shape(kernel_simd_level, negative_slope):
    small_shapes = [(size, 71 - size, size + 1) for size in range(70)]
    for row_count, input_size, output_size in [*small_shapes, (401, 530, 290), (30, 250, 600)]:
        shapes = (row_count, input_size), (output_size, input_size), (output_size,)
        leaves = [make_integers(*shape).requires_grad_() for shape in shapes]
        output_grads = make_integers(row_count, output_size)
        actual = cpu_matmul.apply_linear(*leaves, negative_slope)
        expected = torch.nn.functional.leaky_relu(
            torch.nn.functional.linear(*leaves), negative_slope
        )
        assert torch.equal(actual, expected)
        actual_grads = torch.autograd.grad(actual, leaves, output_grads)
        assert all(
            map(torch.equal, actual_grads, torch.autograd.grad(expected, leaves, output_grads))
        )


@pytest.mark.parametrize("has_relu_inputs", [False, True])
@pytest.mark.parametrize("has_sparse_outputs", [False, True])
@pytest.mark.parametrize(
    ("row_count", "input_size", "output_size"),
    [(1, 9, 200), (205, 128, 384), (97, 203, 141), (100, 256, 256), (50, 300, 290)],
)
def test_linear_is_exact_for_sparse_operands(
    kernel_simd_level, row_count, input_size, output_size, has_sparse_outputs, has_relu_inputs
):
    preactivations = make_integers(row_count, input_size) - 3  # A ninth of them are positive.
    weight = make_integers(output_size, input_size)
    bias = make_integers(output_size) - 12 * has_sparse_outputs
    leaves = [tensor.requires_grad_() for tensor in (preactivations, weight, bias)]
    inputs, output_grads = preactivations.relu(), make_integers(row_count, output_size)
    negative_slope = 0 if has_sparse_outputs else 1
    differentiated = leaves if has_relu_inputs else [inputs, *leaves]

    def attach_all_gradients(outputs):
        return outputs, torch.autograd.grad(outputs, differentiated, output_grads, True)

    actual = cpu_matmul.apply_linear(inputs, weight, bias, negative_slope, has_relu_inputs)
    expected = torch.nn.functional.leaky_relu(inputs @ weight.T + bias, negative_slope)
    assert_close(attach_all_gradients(actual), attach_all_gradients(expected), atol=0, rtol=0)


def test_row_output_is_independent_of_batch_sparsity(kernel_simd_level):
    layer, sparse_rows = cpu_matmul.Linear(131, 250), (torch.randn(9, 131) - 1).relu()
    sparse_rows[4, 77] = torch.nan
    expected = layer(torch.cat([sparse_rows, torch.randn(90, 131)]))[:9]
    assert_close(layer(sparse_rows), expected, atol=0, rtol=0, equal_nan=True)


def test_gradient_penalty_matches_torch():
    layer, rows = cpu_matmul.Linear(7, 5), torch.randn(9, 7, requires_grad=True)

    def differentiate_twice(outputs):
        (input_grads,) = torch.autograd.grad(outputs.square().sum(), rows, create_graph=True)
        return torch.autograd.grad(input_grads.square().sum(), list(layer.parameters()))

    expected = torch.nn.functional.leaky_relu(rows @ layer.weight.T + layer.bias, 0.1)
    assert_close(differentiate_twice(layer(rows, 0.1)), differentiate_twice(expected))


def test_row_output_is_independent_of_batch(kernel_simd_level):
    layer, rows = cpu_matmul.Linear(300, 43), torch.randn(53, 300)
    with torch.no_grad():
        separate_outputs = torch.cat([layer(chunk) for chunk in rows.split([1, 2, 3, 4, 5, 38])])
    assert torch.equal(separate_outputs, layer(rows))


def test_relu_propagates_nan(kernel_simd_level):
    assert cpu_matmul.Linear(1, 5)(torch.full((1, 1), torch.nan), negative_slope=0).isnan().all()


def test_kernels_are_used_only_for_single_threaded_float32():
    layer, rows = cpu_matmul.Linear(7, 5), torch.randn(9, 7)
    assert layer(rows).grad_fn.name() == "_NativeLinearBackward"
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(rows).dtype == torch.bfloat16
    torch.set_num_threads(2)
    assert layer(rows).grad_fn.name() == "AddmmBackward0"


@pytest.mark.filterwarnings("error")
def test_overflow_emits_no_warning():
    large_matrix = torch.full((4, 4), 1e30)
    assert cpu_matmul.multiply_matrices(large_matrix, large_matrix).isinf().all()


@pytest.mark.parametrize("is_transposed", [False, True])
def test_add_matrix_product_matches_addmm_without_modifying_base(kernel_simd_level, is_transposed):
    matrices = make_integers(3, 270, 270)
    base, left, right = matrices.mT if is_transposed else matrices
    actual = cpu_matmul.add_matrix_product(base, left, right, beta=-4, alpha=2)
    assert torch.equal(actual, base.addmm(left, right, beta=-4, alpha=2))
