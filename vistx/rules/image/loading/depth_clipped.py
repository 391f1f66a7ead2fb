"""depth-clipped: a file of 16 bits or floats loses most of its values."""

from collections.abc import Iterator

import numpy as np

from vistx.data.items import VISTX_LOADERS
from vistx.images.depth import misfit_range
from vistx.images.read import read_tensor
from vistx.records.finding import Level
from vistx.rules.image.blank_result import BlankResult
from vistx.rules.image.loading.stored_file import USE_VISTX, StoredFile, loader_name, stored_file
from vistx.rules.rule import Docs, Rule, Scope
from vistx.rules.traced import TracedImage
from vistx.rules.violation import LOADING, Violation

# An image that uses less than this share of its range looks black, or flat.
_MIN_RANGE = 1 / 8
_MIN_LEVELS = 256 * _MIN_RANGE
# Highlights may be white by nature, up to this share of an image.
_MAX_WHITE_SHARE = 0.05


class DepthClipped(Rule):
    code = "depth-clipped"
    level = Level.WARNING
    scope = Scope.ITEM
    judges_joined = True
    supersedes = (BlankResult,)
    docs = Docs(
        summary="A file of 16 bits or floats is clipped or collapsed to a few levels.",
        finds="""
            The loader or a conversion clips or collapses a 16-bit or float file, or leaves one of
            16-bit colour almost black. A bare folder is taken to be read by `ImageFolder`'s default
            loader, which clips.
        """,
        why='`convert("RGB")` makes white of every value above 255, so most of a scan is lost.',
        example="""
            import os, numpy as np, vistx
            from PIL import Image
            from torchvision.datasets import ImageFolder

            os.makedirs("scans/a", exist_ok=True)
            scan = np.arange(4096, dtype=np.uint16).reshape(64, 64)  # of 12 bits
            Image.fromarray(scan).save("scans/a/1.png")
            findings = vistx.diagnose(ImageFolder("scans"))
        """,
        fix="""
            from functools import partial

            loader = partial(vistx.read_image, value_range=(0, 4095))
            findings = vistx.diagnose(ImageFolder("scans", loader=loader))
        """,
        leaves_alone="A loader that scales by the data's own range, or keeps all the bits.",
    )

    def check_image(self, image: TracedImage) -> Iterator[Violation]:
        stored = image.shared(stored_file)
        if stored and stored.is_deep:
            yield from _check_deep_file(image, stored)
        if stored and stored.is_deep_colour and not image.holds_measurements:
            yield from _check_deep_colour(stored)


def _check_deep_file(image: TracedImage, stored: StoredFile) -> Iterator[Violation]:
    values = np.asarray(stored.picture)
    values = values[np.isfinite(values)]
    if not values.size or values.min() == values.max():
        return
    holds = f"The file holds values from {values.min():g} to {values.max():g}"
    violation = _lost_in_loading(image, stored, values, holds)
    if not violation and not image.holds_measurements:  # whose scale may be any
        violation = _collapsed_by_a_step(image, holds)
    if violation:
        yield violation


def _lost_in_loading(
    image: TracedImage, stored: StoredFile, values: np.ndarray, holds: str
) -> Violation | None:
    high = values.max()
    own_range = f"value_range=({min(values.min(), 0):g}, {high:g})"
    give_range = (
        "Give the range of your data, as with "
        f"loader=functools.partial(vistx.read_image, {own_range})."
    )
    item = image.item
    if item.reader in VISTX_LOADERS and item.reader is not read_tensor:
        if misfit_range(stored.path, item.value_range):
            message = f"{holds}; scaled to 8 bits, most detail is lost."
            return Violation(DepthClipped, LOADING, message, give_range)
        if image.is_bare_file:
            message = f"{holds}, which {loader_name(image)} clips to 0..255 without scaling."
            return Violation(DepthClipped, LOADING, message, USE_VISTX)
        return None

    loaded = stored.loaded.values()
    if loaded.dtype != np.uint8:
        return None
    white_share = (loaded == 255).mean()
    if high > 255 and white_share > max(_MAX_WHITE_SHARE, 2 * (values == high).mean()):
        message = f"{holds}, which the loader clips at 255: {white_share:.0%} of it is white."
        return Violation(DepthClipped, LOADING, message, USE_VISTX)
    if np.ptp(loaded) < min(_MIN_LEVELS, len(np.unique(values)) / 2):
        message = f"{holds}, of which the loader leaves {loaded.min()} to {loaded.max()}."
        return Violation(DepthClipped, LOADING, message, give_range)
    return None


def _collapsed_by_a_step(image: TracedImage, holds: str) -> Violation | None:
    """Find the conversion that scales whole numbers of over 8 bits by their dtype's range."""
    for run in image.image_runs:
        before = run.before.values()
        if before.dtype.kind not in "iu" or before.dtype.itemsize == 1:
            return None
        after = run.after.values()
        if after.dtype == before.dtype:
            continue
        white = 1 if run.after.is_float else np.iinfo(after.dtype).max
        if after.min() >= 0 and after.max() < min(_MIN_RANGE * white, before.max()):
            message = (
                f"{holds}. {run.name} scales by the range of {before.dtype}, which leaves it "
                f"almost black, at most {after.max():.3g}."
            )
            fix = "Divide by your data's own range."
            return Violation(DepthClipped, run.position, message, fix)
    return None


def _check_deep_colour(stored: StoredFile) -> Iterator[Violation]:
    loaded = stored.loaded.values()[:3]
    if loaded.dtype == np.uint8 and loaded.max() < _MIN_LEVELS:
        message = (
            "The file holds 16-bit colour, of which the loader keeps the high 8 bits: it is almost "
            f"black, at most {loaded.max()} of 255."
        )
        fix = (
            "If its values span fewer bits, such as 12, read it with tifffile or with "
            "cv2.imread(path, cv2.IMREAD_UNCHANGED), and divide by their own range."
        )
        yield Violation(DepthClipped, LOADING, message, fix)
