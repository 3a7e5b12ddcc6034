"""Fixtures for the tests of the native kernels."""

import pytest

from simyard import _kernels


@pytest.fixture(params=_kernels.get_simd_levels())
def kernel_simd_level(request):
    """Run the test once for each SIMD level of `_kernels`."""
    _kernels.set_simd_level(request.param)
    yield request.param
    _kernels.set_simd_level(_kernels.get_simd_levels()[-1])
