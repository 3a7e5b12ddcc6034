"""The GPU kernels of `gru_scan`'s operators. Each program scans one block of sequences.

The state stays in registers, in float32, and the weights stay in shared memory if they fit.
Products of float32 operands use TensorFloat-32. A step's inputs are loaded during the previous
step, and its row indices one step before that, to hide the latency of memory.
"""

# Triton has no type information, and gives annotations of kernel parameters its own meaning.
# mypy: disable-error-code="import-untyped, no-untyped-def, no-untyped-call, untyped-decorator"

import torch
import triton
import triton.language as tl
from torch import Tensor

from simyard.nn.gru_scan import TRITON_ACTIVATION_COUNT

BLOCK_SIZE = 16  # sequences; the fewest rows that a tensor core multiplies
MIN_PADDED_WIDTH = 16
COLUMNS_PER_WARP = 16
SCRATCH_BYTES = 40 * 1024  # the shared memory that a kernel needs besides the weights
_ACTIVATION_COUNT = tl.constexpr(TRITON_ACTIVATION_COUNT)


def scan_gru(
    input_gates: Tensor,
    weights: Tensor,
    biases: Tensor,
    row_indices: Tensor,
    initial_state: Tensor | None,
    resets: Tensor | None,
    saves_activations: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the state after each row, the final states, and the backward pass's activations."""
    row_count, state_width = len(input_gates), weights.shape[0] * weights.shape[2]
    states = weights.new_zeros(row_count, state_width)
    final_state = weights.new_empty(row_indices.shape[1], state_width)
    activations = weights.new_empty(
        row_count if saves_activations else 0, TRITON_ACTIVATION_COUNT * state_width
    )
    _launch_kernel(
        forward_kernel,
        input_gates.dtype,
        weights,
        row_indices,
        resets,
        input_gates.contiguous(),
        biases.contiguous(),
        None if initial_state is None else initial_state.contiguous(),
        states,
        final_state,
        activations if saves_activations else None,
    )
    return states, final_state, activations


def backpropagate_gru(
    state_grads: Tensor,
    weights: Tensor,
    gate_dtype: torch.dtype,
    row_indices: Tensor,
    initial_state: Tensor | None,
    resets: Tensor | None,
    states: Tensor,
    activations: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of the input gates, the weights and the biases."""
    row_count, (direction_count, _, width) = len(states), weights.shape
    input_gate_grads = weights.new_zeros(row_count, direction_count * 3 * width, dtype=gate_dtype)
    # The two factors of the weight gradient: the hidden gates' gradients, and the previous state.
    factors = weights.new_zeros(row_count, direction_count, 4 * width, dtype=gate_dtype)
    _launch_kernel(
        backward_kernel,
        gate_dtype,
        weights,
        row_indices,
        resets,
        state_grads.contiguous(),
        activations,
        input_gate_grads,
        factors,
    )
    hidden_gate_grads, previous_states = factors.split(3 * width, dim=2)
    weight_grads = weights.new_empty(weights.shape, dtype=gate_dtype)
    for direction, weight_grad in enumerate(weight_grads):
        torch.mm(hidden_gate_grads[:, direction].T, previous_states[:, direction], out=weight_grad)
    return input_gate_grads, weight_grads.float(), hidden_gate_grads.sum(0, dtype=torch.float32)


def get_shared_memory_bytes(device: torch.device) -> int:
    """Return the most shared memory that one program may use on `device`."""
    return int(torch.cuda.get_device_properties(device).shared_memory_per_block_optin)


def compute_launch_options(
    direction_count: int, width: int, dtype: torch.dtype, shared_memory_bytes: int
) -> dict[str, int]:
    """Return both kernels' compile-time constants and compiler options."""
    padded_width = max(MIN_PADDED_WIDTH, triton.next_power_of_2(width))
    weight_bytes = 3 * padded_width**2 * dtype.itemsize
    return {
        "direction_count": direction_count,
        "width": width,
        "padded_width": padded_width,
        "block_size": BLOCK_SIZE,
        "keeps_weights": weight_bytes + SCRATCH_BYTES <= shared_memory_bytes,
        "num_warps": padded_width // COLUMNS_PER_WARP,
        "num_stages": 1,  # The kernels prefetch by themselves.
        "enable_fp_fusion": True,
    }


def _launch_kernel(
    kernel: triton.KernelInterface,
    dtype: torch.dtype,
    weights: Tensor,
    row_indices: Tensor,
    resets: Tensor | None,
    *tensors: Tensor | None,
) -> None:
    direction_count, _, width = weights.shape
    step_count, sequence_count = row_indices.shape
    options = compute_launch_options(
        direction_count, width, dtype, get_shared_memory_bytes(weights.device)
    )
    with torch.cuda.device_of(weights):
        kernel[triton.cdiv(sequence_count, BLOCK_SIZE), direction_count](
            weights.contiguous(),
            row_indices.contiguous(),
            None if resets is None else resets.contiguous(),
            *tensors,
            step_count,
            sequence_count,
            **options,
        )


@triton.jit
def _sigmoid(x):
    """Replace `tl.sigmoid`, which the interpreter runs only if it was enabled before import."""
    return 1 / (1 + tl.exp(-x))


@triton.jit
def _load_step(row_indices, resets, position, sequences, step_count, sequence_count):
    """Return each sequence's row and reset flag at `position` in the order of the forward scan."""
    step = tl.where(tl.program_id(1) == 0, position, step_count - 1 - position)
    offsets = step * sequence_count + sequences
    is_valid = sequences < tl.where((position >= 0) & (position < step_count), sequence_count, 0)
    rows = tl.load(row_indices + offsets, is_valid, other=-1)
    if resets is None:
        is_reset = sequences < 0
    else:
        is_reset = tl.load(resets + offsets, is_valid, other=0) != 0
    return rows, is_reset


@triton.jit
def _locate_rows(matrix, rows, columns, part_count, direction_count, width):
    """Return pointers to part 0 of a [rows, directions, parts, width] tensor, and their mask."""
    offsets = (rows * direction_count + tl.program_id(1)) * (part_count * width)
    mask = (rows >= 0)[:, None] & (columns < width)[None, :]
    return matrix + offsets[:, None] + columns[None, :], mask


@triton.jit
def _load_gates(pointers, mask, width):
    return (
        tl.load(pointers, mask, other=0.0),
        tl.load(pointers + width, mask, other=0.0),
        tl.load(pointers + 2 * width, mask, other=0.0),
    )


@triton.jit
def _store_gates(pointers, mask, width, reset, update, candidate):
    tl.store(pointers, reset, mask)
    tl.store(pointers + width, update, mask)
    tl.store(pointers + 2 * width, candidate, mask)


@triton.jit
def _locate_weight(weights, output_columns, input_columns, width):
    """Return pointers to the reset gate's weight, and their mask. The other gates' follow it."""
    offsets = (3 * tl.program_id(1) * width + output_columns) * width + input_columns
    return weights + offsets, (output_columns < width) & (input_columns < width)


@triton.jit
def _load_weights(locations, width, dtype):
    pointers, mask = locations
    reset, update, candidate = _load_gates(pointers, mask, width * width)
    return reset.to(dtype), update.to(dtype), candidate.to(dtype)


@triton.jit
def _add_product(total, left, gate: tl.constexpr, gate_weights, locations, width, keeps_weights):
    """Return `total + left @ gate_weights[gate]`. Unless `keeps_weights`, reload that weight."""
    weight = gate_weights[gate]
    if not keeps_weights:
        pointers, mask = locations
        weight = tl.load(pointers + gate * width * width, mask, other=0.0).to(weight.dtype)
    return tl.dot(left.to(weight.dtype), weight, total)


@triton.jit(do_not_specialize=["step_count", "sequence_count"])
def forward_kernel(
    weights,
    row_indices,
    resets,
    input_gates,
    biases,
    initial_state,
    states,
    final_state,
    activations,
    step_count,
    sequence_count,
    direction_count: tl.constexpr,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    block_size: tl.constexpr,
    keeps_weights: tl.constexpr,
):
    """Write `states`, `final_state` and, unless it is None, `activations`."""
    sequences = tl.program_id(0) * block_size + tl.arange(0, block_size)
    valid_sequences = tl.where(sequences < sequence_count, sequences, -1)
    columns = tl.arange(0, padded_width)
    locations = _locate_weight(weights, columns[None, :], columns[:, None], width)
    gate_weights = _load_weights(locations, width, input_gates.dtype.element_ty)
    reset_bias, update_bias, candidate_bias = _load_gates(
        biases + tl.program_id(1) * 3 * width + columns[None, :], columns[None, :] < width, width
    )
    if initial_state is None:
        state = tl.full((block_size, padded_width), 0, tl.float32)
    else:
        initial_pointers, initial_mask = _locate_rows(
            initial_state, valid_sequences, columns, 1, direction_count, width
        )
        state = tl.load(initial_pointers, initial_mask, other=0.0)

    rows, is_reset = _load_step(row_indices, resets, 0, sequences, step_count, sequence_count)
    next_rows, next_is_reset = _load_step(
        row_indices, resets, 1, sequences, step_count, sequence_count
    )
    first_pointers, first_mask = _locate_rows(input_gates, rows, columns, 3, direction_count, width)
    next_gates = _load_gates(first_pointers, first_mask, width)
    for position in range(step_count):
        input_reset, input_update, input_candidate = next_gates
        pointers, mask = _locate_rows(input_gates, next_rows, columns, 3, direction_count, width)
        next_gates = _load_gates(pointers, mask, width)
        later_rows, later_is_reset = _load_step(
            row_indices, resets, position + 2, sequences, step_count, sequence_count
        )

        previous = tl.where(is_reset[:, None], 0.0, state)
        reset, update = reset_bias + input_reset, update_bias + input_update
        projection = tl.broadcast_to(candidate_bias, (block_size, padded_width))
        reset = _add_product(reset, previous, 0, gate_weights, locations, width, keeps_weights)
        update = _add_product(update, previous, 1, gate_weights, locations, width, keeps_weights)
        projection = _add_product(
            projection, previous, 2, gate_weights, locations, width, keeps_weights
        )
        reset, update = _sigmoid(reset), _sigmoid(update)
        candidate = 2 * _sigmoid(2 * (reset * projection + input_candidate)) - 1
        pointers_out, is_present = _locate_rows(states, rows, columns, 1, direction_count, width)
        state = tl.where(is_present, candidate + update * (previous - candidate), previous)
        tl.store(pointers_out, state, is_present)
        if activations is not None:
            saved, _ = _locate_rows(
                activations, rows, columns, _ACTIVATION_COUNT, direction_count, width
            )
            _store_gates(saved, is_present, width, reset, update, candidate)
            tl.store(saved + 3 * width, projection, is_present)
            tl.store(saved + 4 * width, previous, is_present)
        rows, is_reset = next_rows, next_is_reset
        next_rows, next_is_reset = later_rows, later_is_reset

    final_pointers, final_mask = _locate_rows(
        final_state, valid_sequences, columns, 1, direction_count, width
    )
    tl.store(final_pointers, state, final_mask)


@triton.jit
def _load_saved_step(state_grads, activations, rows, columns, direction_count, width):
    """Return the rows' state gradients and their activations."""
    pointers, mask = _locate_rows(state_grads, rows, columns, 1, direction_count, width)
    saved, _ = _locate_rows(activations, rows, columns, _ACTIVATION_COUNT, direction_count, width)
    reset, update, candidate = _load_gates(saved, mask, width)
    projection = tl.load(saved + 3 * width, mask, other=0.0)
    previous = tl.load(saved + 4 * width, mask, other=0.0)
    return tl.load(pointers, mask, other=0.0), reset, update, candidate, projection, previous


@triton.jit(do_not_specialize=["step_count", "sequence_count"])
def backward_kernel(
    weights,
    row_indices,
    resets,
    state_grads,
    activations,
    input_gate_grads,
    factors,
    step_count,
    sequence_count,
    direction_count: tl.constexpr,
    width: tl.constexpr,
    padded_width: tl.constexpr,
    block_size: tl.constexpr,
    keeps_weights: tl.constexpr,
):
    """Write the present rows of `input_gate_grads` and of the weight gradient's `factors`."""
    sequences = tl.program_id(0) * block_size + tl.arange(0, block_size)
    columns = tl.arange(0, padded_width)
    locations = _locate_weight(weights, columns[:, None], columns[None, :], width)
    gate_weights = _load_weights(locations, width, factors.dtype.element_ty)
    carried_grad = tl.full((block_size, padded_width), 0, tl.float32)

    rows, is_reset = _load_step(
        row_indices, resets, step_count - 1, sequences, step_count, sequence_count
    )
    next_rows, next_is_reset = _load_step(
        row_indices, resets, step_count - 2, sequences, step_count, sequence_count
    )
    next_saved = _load_saved_step(state_grads, activations, rows, columns, direction_count, width)
    for index in range(step_count):
        state_grad, reset, update, candidate, projection, previous = next_saved
        next_saved = _load_saved_step(
            state_grads, activations, next_rows, columns, direction_count, width
        )
        later_rows, later_is_reset = _load_step(
            row_indices, resets, step_count - 3 - index, sequences, step_count, sequence_count
        )

        total_grad = state_grad + carried_grad
        candidate_grad = total_grad * (1 - update) * (1 - candidate * candidate)
        reset_grad = candidate_grad * projection * reset * (1 - reset)
        update_grad = total_grad * (previous - candidate) * update * (1 - update)
        projection_grad = candidate_grad * reset
        pointers, is_present = _locate_rows(
            input_gate_grads, rows, columns, 3, direction_count, width
        )
        _store_gates(pointers, is_present, width, reset_grad, update_grad, candidate_grad)
        pointers, _ = _locate_rows(factors, rows, columns, 4, direction_count, width)
        _store_gates(pointers, is_present, width, reset_grad, update_grad, projection_grad)
        tl.store(pointers + 3 * width, previous, is_present)

        previous_grad = total_grad * update
        gate_grads = reset_grad, update_grad, projection_grad
        for gate in tl.static_range(3):
            previous_grad = _add_product(
                previous_grad, gate_grads[gate], gate, gate_weights, locations, width, keeps_weights
            )
        carried_grad = tl.where(is_present, previous_grad, carried_grad)
        carried_grad = tl.where(is_reset[:, None], 0.0, carried_grad)
        rows, is_reset = next_rows, next_is_reset
        next_rows, next_is_reset = later_rows, later_is_reset
