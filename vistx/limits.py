"""All that differs between local and public mode. docs/limits.md says what each value bounds."""

import math
from dataclasses import dataclass

_K, _M, _G = 10**3, 10**6, 10**9

PASTE_DEPTH = 100
PASTE_ITEMS = 10 * _K
BATCH_MULTIPLE = 4096
CACHE_BYTES = 1500 * _M


@dataclass(frozen=True)
class Limits:
    image_pixels: int = 150 * _M
    step_pixels: float = 50 * _M
    blur_work: float = 50 * _G
    trace_bytes: float = 6 * _G
    steps: int = 64
    pipeline_bytes: int = 1 * _M
    paste_characters: int = 300 * _K
    paste_operations: int = 500 * _K
    upload_bytes: int = 500 * _M
    upload_files: int = 10 * _K
    upload_grace_seconds: float = math.inf
    disk_bytes: int = 100 * _G
    open_sources: int = 16
    request_bytes: int = 20 * _M
    requests: int = 32
    images_at_once: int = 4
    model_parameters: int = 1 * _G
    model_bytes: int = 4 * _G
    model_seconds: int = 600
    models_kept: int = 3
    server_paths: bool = True
    downloads: bool = True

    @property
    def closes_uploads(self) -> bool:
        return self.upload_grace_seconds < math.inf


LOCAL = Limits()
PUBLIC = Limits(
    image_pixels=26 * _M,
    step_pixels=8 * _M,
    blur_work=2 * _G,
    trace_bytes=200 * _M,
    steps=32,
    pipeline_bytes=100 * _K,
    paste_characters=100 * _K,
    paste_operations=200 * _K,
    upload_bytes=20 * _M,
    upload_files=200,
    upload_grace_seconds=15,
    disk_bytes=4 * _G,
    open_sources=256,
    request_bytes=1 * _M,
    requests=3,
    images_at_once=2,
    model_parameters=30 * _M,
    model_bytes=1 * _G,
    model_seconds=30,
    models_kept=8,
    server_paths=False,
    downloads=False,
)
