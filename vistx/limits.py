"""The limits past which input is refused. docs/limits.md says what each one bounds."""

import math
from dataclasses import dataclass, field, fields

from vistx.errors import T

_K = 10**3
_M = 10**6
_G = 10**9

# These limits are the same in local mode and in public mode.
PASTE_DEPTH = 100  # how deeply the syntax of pasted Python is nested
PASTE_ITEMS = 10 * _K  # the length of a list or a string that pasted Python makes
BATCH_MULTIPLE = 4096  # the multiple that the web UI rounds batch shapes up to
SIZE_LIST_LINE = 1 * _M  # the characters in one line of a CSV file of sizes


def _local(value: T, *, public: T) -> T:
    """Declare a field of Limits, with its value in local mode and its value in public mode."""
    return field(default=value, metadata={"public": public})


@dataclass(frozen=True)
class Limits:
    """The limits that differ between local mode and public mode, which serves untrusted users."""

    image_pixels: int = _local(150 * _M, public=26 * _M)
    step_pixels: float = _local(50 * _M, public=8 * _M)
    blur_work: float = _local(50 * _G, public=2 * _G)
    trace_bytes: float = _local(6 * _G, public=200 * _M)
    annotation_bytes: int = _local(4 * _G, public=20 * _M)
    objects: int = _local(20 * _M, public=200 * _K)
    vertices: int = _local(500 * _M, public=2 * _M)
    instance_pixels: int = _local(2 * _G, public=30 * _M)
    steps: int = _local(64, public=32)
    twins: int = _local(64, public=3)
    pipeline_bytes: int = _local(1 * _M, public=100 * _K)
    paste_characters: int = _local(300 * _K, public=100 * _K)
    paste_operations: int = _local(500 * _K, public=200 * _K)
    upload_bytes: int = _local(500 * _M, public=20 * _M)
    upload_files: int = _local(10 * _K, public=200)
    visitor_bytes: int = _local(100 * _G, public=300 * _M)
    visitor_uploads: int = _local(16, public=4)
    upload_grace_seconds: float = _local(math.inf, public=15)
    disk_bytes: int = _local(100 * _G, public=4 * _G)
    open_sources: int = _local(16, public=256)
    request_bytes: int = _local(20 * _M, public=1 * _M)
    requests: int = _local(32, public=3)
    images_at_once: int = _local(4, public=2)
    cache_bytes: int = _local(1500 * _M, public=1 * _G)
    set_cache_bytes: int = _local(1500 * _M, public=250 * _M)
    visitor_slow_parts: int = _local(32, public=1)
    model_parameters: int = _local(1 * _G, public=30 * _M)
    model_bytes: int = _local(4 * _G, public=500 * _M)
    model_seconds: int = _local(600, public=30)
    models_kept: int = _local(3, public=8)
    server_paths: bool = _local(True, public=False)
    downloads: bool = _local(True, public=False)

    @property
    def closes_uploads(self) -> bool:
        """Whether an upload is deleted once no page shows it."""
        return self.upload_grace_seconds < math.inf


LOCAL = Limits()
PUBLIC = Limits(**{limit.name: limit.metadata["public"] for limit in fields(Limits)})
