"""How far two correct results may differ, since kernels sum in another order for each size."""

import torch
from torch import Tensor

# As shares of a result's largest value. Half precision and TF32 keep 8 to 11 bits.
_FINE = 1e-4
_COARSE = 2e-2


def rounding(expected: Tensor) -> float:
    """Return the largest difference from `expected` that rounding can account for."""
    if expected.is_complex():
        expected = expected.abs()
    if not expected.is_floating_point() or not expected.numel():
        return 0
    largest = expected.nan_to_num(0, 0, 0).abs().max().item()
    if expected.element_size() < 4 or (expected.is_cuda and _may_use_tf32(expected.dtype)):
        return _COARSE * largest
    return _FINE * largest


def is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether two tensors have one shape and dtype, and differ by no more than rounding."""
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return False
    if torch.equal(actual, expected):
        return True
    if not (expected.is_floating_point() or expected.is_complex()):
        return False
    return torch.allclose(actual, expected, rtol=0, atol=rounding(expected), equal_nan=True)


def _may_use_tf32(dtype: torch.dtype) -> bool:
    if dtype != torch.float32:
        return False
    matmul = torch.backends.cuda.matmul
    cudnn = torch.backends.cudnn
    if not hasattr(cudnn, "conv"):  # before torch 2.9; later, these raise once the others are set
        return matmul.allow_tf32 or cudnn.allow_tf32
    return any(each.fp32_precision == "tf32" for each in (matmul, cudnn.conv, cudnn.rnn))
