import pytest
import torch

from vistx import diagnose


@pytest.mark.parametrize("bbox", [[1, 2, 8, 9, 30], [1, 2]], ids=["rotated", "short"])
def test_a_bbox_without_four_numbers_does_not_end_the_check(bbox):
    item = torch.rand(3, 32, 32), [{"bbox": bbox, "category_id": 1}]
    coverage = str(diagnose([item] * 3).coverage)
    assert "3 of 3" in coverage
    assert "1 of 2 outputs" in coverage  # the records are reported as not checked
