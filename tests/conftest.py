import os

import pytest
from hypothesis import settings

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it goes online

settings.register_profile("vistx", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("vistx")


@pytest.fixture
def photos(tmp_path):
    from tests.datasets import write_photos

    return write_photos(tmp_path)


@pytest.fixture
def eager_workers(monkeypatch):
    """Even the smallest job is shared out."""
    monkeypatch.setattr("vistx.rules.engine.workers.FEW_ITEMS", 0)
    monkeypatch.setattr("vistx.rules.engine.workers.SPAWN_SECONDS", 0)
