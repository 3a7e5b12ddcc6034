"""Run the GRU's Triton kernels on a CPU, in Triton's interpreter."""

import importlib.util

import pytest
import torch
import triton
from torch.testing import assert_close

from simyard.nn.rnn import scan_gru
from tests.support.gru import make_scan_arguments, make_state_grads, run_scan_with_gradients


@pytest.mark.parametrize(
    ("shape", "shared_memory_bytes"), [((4, 6, 5, 2, True), 1 << 20), ((2, 19, 16, 1, False), 0)]
)
def test_interpreted_kernels_match_reference(interpreted_kernels, shape, shared_memory_bytes):
    interpreted_kernels.get_shared_memory_bytes = lambda device: shared_memory_bytes
    arguments = make_scan_arguments(*shape)
    states, final_state, activations = interpreted_kernels.scan_gru(*arguments, True)
    grads = interpreted_kernels.backpropagate_gru(
        make_state_grads(states),
        arguments.weights,
        torch.float32,
        *arguments[3:],
        states,
        activations,
    )
    assert_close((states, final_state, *grads), run_scan_with_gradients(scan_gru, arguments))


@pytest.fixture
def interpreted_kernels():
    """A private copy of `gru_triton`, whose kernels were defined in interpreter mode."""
    spec = importlib.util.find_spec("simyard.nn.gru_triton")
    module = importlib.util.module_from_spec(spec)
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = True
        spec.loader.exec_module(module)
        yield module
