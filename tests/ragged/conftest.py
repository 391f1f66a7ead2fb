import pytest
import torch

from vistx.ragged.grouping import GroupLimits


@pytest.fixture(autouse=True)
def _seeded_and_in_one_group(monkeypatch):
    """Keep all images in one group, since an image that runs alone would pass any comparison."""
    torch.manual_seed(0)
    monkeypatch.setattr(GroupLimits, "for_model", lambda *_: GroupLimits(group_pixels=1e12))
