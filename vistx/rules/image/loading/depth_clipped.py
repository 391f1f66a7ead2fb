"""depth-clipped: a file of 16 bits or floats loses most of its values."""

from collections.abc import Iterator

import numpy as np

from vistx.data.loading import VISTX_LOADERS
from vistx.images.depth import find_misfit_range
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
# Clipping must also make this many times as many white pixels as the file has at its maximum.
_MIN_WHITE_GROWTH = 2
# A loader that leaves a narrow range is fine if that has room for this share of the file's levels.
_MIN_SHARE_OF_LEVELS = 0.5


class DepthClipped(Rule):
    """This rule compares the values in a deep file with those that loading leaves."""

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
        if not stored:
            return
        if stored.is_deep:
            yield from _check_deep_file(image, stored)
        if stored.is_deep_color and not image.holds_measurements:
            yield from _check_deep_color(stored)


def _check_deep_file(image: TracedImage, stored: StoredFile) -> Iterator[Violation]:
    """Check a file with one channel of 16 bits or floats: its loading, and then its steps."""
    values = np.asarray(stored.picture)
    values = values[np.isfinite(values)]
    if not values.size or values.min() == values.max():
        return
    holds = f"The file holds values from {values.min():g} to {values.max():g}"
    violation = _check_loader(image, stored, values, holds)
    if not violation and not image.holds_measurements:  # depth or flow may be on any scale
        violation = _check_conversions(image, holds)
    if violation:
        yield violation


def _check_loader(
    image: TracedImage, stored: StoredFile, values: np.ndarray, holds: str
) -> Violation | None:
    """Report a loader that clips the file's values, or squeezes them into a few levels.

    Args:
        image: The image that was loaded.
        stored: The image's file.
        values: The file's finite values, flattened.
        holds: The opening of the message, which gives the file's range.
    """
    high = values.max()
    own_range = f"value_range=({min(values.min(), 0):g}, {high:g})"
    give_range = (
        "Give the range of your data, as with "
        f"loader=functools.partial(vistx.read_image, {own_range})."
    )
    item = image.item
    if item.reader in VISTX_LOADERS and item.reader is not read_tensor:
        if find_misfit_range(stored.path, item.value_range):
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
    if high > 255 and white_share > _natural_white_share(values):
        message = f"{holds}, which the loader clips at 255: {white_share:.0%} of it is white."
        return Violation(DepthClipped, LOADING, message, USE_VISTX)
    needed_levels = min(_MIN_LEVELS, _MIN_SHARE_OF_LEVELS * len(np.unique(values)))
    if np.ptp(loaded) < needed_levels:
        message = f"{holds}, of which the loader leaves {loaded.min()} to {loaded.max()}."
        return Violation(DepthClipped, LOADING, message, give_range)
    return None


def _natural_white_share(values: np.ndarray) -> float:
    """Return the largest share of white pixels that a file's own highlights could explain."""
    share_at_maximum = float((values == values.max()).mean())
    return max(_MAX_WHITE_SHARE, _MIN_WHITE_GROWTH * share_at_maximum)


def _check_conversions(image: TracedImage, holds: str) -> Violation | None:
    """Report a step that scales integers of over 8 bits by their dtype's range, to near black."""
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


def _check_deep_color(stored: StoredFile) -> Iterator[Violation]:
    """Report a 16-bit colour file whose high 8 bits, which the loader keeps, are almost black."""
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
