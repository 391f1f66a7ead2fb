import pytest
import torch

from tests.helpers import devices
from vistx.data.randomness.global_state import random_state


@pytest.mark.parametrize("device", devices)
def test_a_seed_fixes_the_draws_on_a_device_and_leaves_the_callers(device):
    torch.manual_seed(5)
    expected = [torch.rand(3, device=device) for _ in range(2)]
    torch.manual_seed(6)
    callers = [torch.rand(3, device=device) for _ in range(2)]

    torch.manual_seed(6)
    assert torch.equal(torch.rand(3, device=device), callers[0])
    with random_state(5) as capture:
        start = capture()
        assert torch.equal(torch.rand(3, device=device), expected[0])
        middle = capture()
        assert not start.is_at(middle)
    with random_state(middle):
        assert torch.equal(torch.rand(3, device=device), expected[1])
    assert torch.equal(torch.rand(3, device=device), callers[1])
