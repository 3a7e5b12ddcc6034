"""Neural network kernels for a CPU. native/kernels/kernels.hpp describes their arguments."""

from collections.abc import Sequence

from simyard.specs import Array

GRU_ACTIVATION_COUNT: int
LSTM_ACTIVATION_COUNT: int

class AdamStep:
    def __init__(
        self,
        parameters: Sequence[tuple[int, *tuple[Array, ...]]],
        gradient_size: int,
        beta1: float,
        beta2: float,
        epsilon: float,
        /,
    ) -> None: ...
    def apply(self, gradient: Array, learning_rate: float, max_norm: float, /) -> float: ...

def get_simd_levels() -> list[str]: ...
def set_simd_level(name: str, /) -> None: ...
def compute_product(
    left: Array,
    right: Array,
    is_right_transposed: bool,
    scale: float,
    addend: Array | None,
    addend_scale: float,
    negative_slope: float,
    output: Array,
    /,
) -> None: ...
def backpropagate_linear(
    inputs: Array,
    weight: Array,
    output_grads: Array,
    outputs: Array | None,
    negative_slope: float,
    has_relu_inputs: bool,
    input_grads: Array | None,
    weight_grad: Array,
    bias_grad: Array,
    /,
) -> None: ...
def scan_gru(
    input_gates: Array,
    weights: Array,
    biases: Array,
    row_indices: Array,
    initial_state: Array | None,
    resets: Array | None,
    states: Array,
    final_state: Array,
    activations: Array | None,
    /,
) -> None: ...
def backpropagate_gru(
    state_grads: Array,
    weights: Array,
    row_indices: Array,
    initial_state: Array | None,
    resets: Array | None,
    states: Array,
    activations: Array,
    input_gate_grads: Array,
    weight_grads: Array,
    bias_grads: Array,
    /,
) -> None: ...
def attend_sets(
    set_indices: Array,
    inputs: Array,
    parameters: Array,
    queries: Array,
    addend_rows: Array,
    addends: Array,
    outputs: Array,
    embeddings: Array,
    weights: Array,
    negative_slope: float,
    /,
) -> None: ...
def backpropagate_set_attention(
    set_indices: Array,
    inputs: Array,
    parameters: Array,
    queries: Array,
    addend_rows: Array,
    embeddings: Array,
    weights: Array,
    output_grads: Array,
    embedding_grads: Array,
    weight_grads: Array,
    parameter_grads: Array,
    query_grads: Array,
    addend_grads: Array,
    negative_slope: float,
    /,
) -> None: ...
def decode_sets(
    set_indices: Array,
    inputs: tuple[Array, Array, Array],
    parameters: Array,
    set_biases: Array,
    outputs: Array,
    activations: Array | None,
    hidden_layer_count: int,
    negative_slope: float,
    /,
) -> None: ...
def backpropagate_set_decoder(
    set_indices: Array,
    inputs: tuple[Array, Array, Array],
    parameters: Array,
    activations: Array,
    output_grads: Array,
    input_grads: tuple[Array | None, Array | None, Array | None],
    parameter_grads: Array,
    set_bias_grads: Array,
    hidden_layer_count: int,
    negative_slope: float,
    /,
) -> None: ...
def scan_lstm(
    inputs: Array,
    weight: Array,
    resets: Array,
    initial_state: Array,
    bias: Array,
    outputs: Array,
    final_state: Array,
    activations: Array | None,
    /,
) -> None: ...
def backpropagate_lstm(
    inputs: Array,
    weight: Array,
    resets: Array,
    initial_state: Array,
    outputs: Array,
    activations: Array,
    output_grads: Array,
    input_grads: Array,
    weight_grad: Array,
    bias_grad: Array,
    /,
) -> None: ...
def encode_entities(
    table: Array,
    vocabulary_sizes: list[int],
    statistics: Array,
    max_z_score: float,
    parameters: Array,
    layer_count: int,
    addends: Array,
    pooled: Array,
    members: Array,
    activations: Array | None,
    /,
) -> None: ...
def backpropagate_entities(
    table: Array,
    vocabulary_sizes: list[int],
    statistics: Array,
    max_z_score: float,
    parameters: Array,
    layer_count: int,
    pooled: Array,
    activations: Array,
    pooled_grads: Array,
    member_grads: Array,
    parameter_grads: Array,
    addend_grads: Array,
    /,
) -> None: ...
def apply_window_mlp(
    windows: Array,
    scalars: Array,
    embedding_indices: Array,
    parameters: list[Array],
    negative_slope: float,
    output_negative_slope: float,
    outputs: Array,
    activations: Array | None,
    /,
) -> None: ...
def backpropagate_window_mlp(
    windows: Array,
    scalars: Array,
    embedding_indices: Array,
    parameters: list[Array],
    negative_slope: float,
    output_negative_slope: float,
    outputs: Array,
    activations: Array,
    output_grads: Array,
    grads: list[Array],
    /,
) -> None: ...
