import pytest
import torch

from vistx.ragged.grouping import Costs


@pytest.fixture(autouse=True)
def _seeded_and_in_one_group(monkeypatch):
    """Keep all images in one group, since an image that runs alone would pass any comparison."""
    torch.manual_seed(0)
    monkeypatch.setattr(Costs, "of", lambda *_: Costs(most=1e12))
