"""Decide whether two results are equal apart from rounding.

`vistx.exact` and `find_leaks` compare an image's result alone with its result in a batch. Even
correct results differ a little, because torch's kernels sum in another order for each input size.
"""

import torch
from torch import Tensor

# The tolerance for float32 and float64, as a fraction of a result's largest value.
_FULL_PRECISION_TOLERANCE = 1e-4
# The tolerance for half precision and TF32, which keep only 8 to 11 bits.
_LOW_PRECISION_TOLERANCE = 2e-2


def rounding_tolerance(expected: Tensor) -> float:
    """Return the largest absolute difference from `expected` that rounding can account for."""
    if expected.is_complex():
        expected = expected.abs()
    if not expected.is_floating_point() or expected.numel() == 0:
        return 0

    finite = expected.nan_to_num(nan=0, posinf=0, neginf=0)
    largest = finite.abs().max().item()
    is_narrow = expected.element_size() < torch.float32.itemsize
    if is_narrow or (expected.is_cuda and _may_use_tf32(expected.dtype)):
        return _LOW_PRECISION_TOLERANCE * largest
    return _FULL_PRECISION_TOLERANCE * largest


def is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether two tensors have one shape and dtype, and differ by no more than rounding."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if torch.equal(actual, expected):
        return True
    if not (expected.is_floating_point() or expected.is_complex()):
        return False
    tolerance = rounding_tolerance(expected)
    return torch.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


def _may_use_tf32(dtype: torch.dtype) -> bool:
    """Return whether torch's settings let CUDA compute this dtype in the shorter TF32 format."""
    if dtype != torch.float32:
        return False
    matmul = torch.backends.cuda.matmul
    cudnn = torch.backends.cudnn
    # From torch 2.9 on, reading `allow_tf32` raises once an `fp32_precision` has been set.
    if not hasattr(cudnn, "conv"):  # before 2.9
        return matmul.allow_tf32 or cudnn.allow_tf32
    return any(backend.fp32_precision == "tf32" for backend in (matmul, cudnn.conv, cudnn.rnn))
