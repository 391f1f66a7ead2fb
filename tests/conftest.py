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
