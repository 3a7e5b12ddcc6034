"""Compare the GRU's Triton kernels with the plain torch scan."""

import pytest
import torch
from torch.testing import assert_close

from simyard.nn.gru_scan import has_fused_scan, run_fused_scan
from simyard.nn.rnn import scan_gru
from simyard.nn.tensor_tree import map_tensors
from tests.support.gru import make_scan_arguments, run_scan_with_gradients

pytestmark = pytest.mark.gpu

MAX_RELATIVE_ERRORS = {torch.float32: 3e-3, torch.bfloat16: 2e-2}


@pytest.mark.parametrize("dtype", MAX_RELATIVE_ERRORS, ids=str)
@pytest.mark.parametrize(
    "shape", [(64, 100, 128, 1, True), (5, 300, 64, 2, False), (3, 7, 19, 2, True)], ids=str
)
def test_triton_scan_matches_cpu_reference(shape, dtype):
    arguments = make_scan_arguments(*shape, device="cuda")
    arguments = arguments._replace(input_gates=arguments.input_gates.to(dtype))
    assert has_fused_scan(arguments.weights)
    actual = run_scan_with_gradients(run_fused_scan, arguments)
    cpu_arguments = map_tensors(torch.Tensor.cpu, arguments)
    expected = run_scan_with_gradients(scan_gru, cpu_arguments)
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        error = (actual_tensor.cpu() - expected_tensor).norm() / expected_tensor.norm()
        assert error < MAX_RELATIVE_ERRORS[dtype]
    with torch.no_grad():
        assert_close(run_fused_scan(*arguments), actual[:2], atol=2e-2, rtol=0)


def test_cuda_graph_replays_scan_with_new_inputs():
    arguments = make_scan_arguments(5, 300, 64, 2, is_stateful=False, device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        run_scan_with_gradients(run_fused_scan, arguments)
    with torch.cuda.graph(graph, stream=stream):
        actual = run_scan_with_gradients(run_fused_scan, arguments)
    arguments.input_gates.neg_()
    arguments.row_indices[2] = -1
    graph.replay()
    assert_close(actual, run_scan_with_gradients(run_fused_scan, arguments))
