"""Checks that hold what a loader gave against what the file has."""

from collections.abc import Iterator

import numpy as np
import PIL.Image

from vistx.checks.finding import Mistake
from vistx.checks.traced import TracedImage
from vistx.data.items import TORCHVISION_LOADERS, VISTX_LOADERS
from vistx.data.sample import Sample
from vistx.errors import VistxError
from vistx.images.depth import is_deep, is_deep_colour, misfit_range
from vistx.images.files import is_bare_jpeg, open_image, orientation
from vistx.images.read import read_image, read_tensor

_USE_VISTX = "Load with vistx.read_image, as in ImageFolder(root, loader=vistx.read_image)."


def loading(traced: TracedImage) -> Iterator[Mistake]:
    if not traced.item.path or not (loaded := traced.loaded):
        return
    try:
        if is_bare_jpeg(traced.item.path):
            return
        with open_image(traced.item.path) as image:
            checks = []
            if orientation(image) in range(2, 9) and "orientation" not in traced.loader_handles:
                checks.append(_exif_ignored)
            if is_deep(image) and "depth" not in traced.loader_handles:
                checks.append(_depth_clipped)
            if is_deep_colour(image):
                checks.append(_colour_collapsed)
            if image.has_transparency_data and "transparency" not in traced.loader_handles:
                checks.append(_alpha_dropped)
            mistakes = [mistake for check in checks if (mistake := check(traced, loaded, image))]
    except (VistxError, OSError):
        return  # the user's loader reads a format that Pillow does not
    yield from mistakes


def _subject(traced: TracedImage) -> str:
    is_assumed = traced.is_bare_file and not traced.loader_handles
    return "ImageFolder's default loader" if is_assumed else "The loader"


def _is_as_stored(traced: TracedImage, loaded: Sample, stored: PIL.Image.Image) -> bool:
    """Whether the loader gives the pixels as Pillow decodes them, and not as vistx reads them."""
    if traced.is_bare_file or traced.item.reader in TORCHVISION_LOADERS:
        return True
    if traced.item.reader in VISTX_LOADERS:
        return False
    assert traced.item.path
    image = loaded.image
    is_palette = isinstance(image, PIL.Image.Image) and image.mode == "P"
    given = (Sample(image.convert("RGB"), "CHW") if is_palette else loaded).values()[:3].mean(0)  # type: ignore[union-attr]
    given = given * (255 if loaded.is_float and given.max() <= 1 else 1)

    def distance(image: PIL.Image.Image) -> float:
        grey = np.asarray(image.convert("RGB")).mean(2)
        return np.abs(grey - given).mean() if grey.shape == given.shape else np.inf

    return distance(stored) < min(distance(read_image(traced.item.path)) / 4, 20)


def _exif_ignored(traced: TracedImage, loaded: Sample, image: PIL.Image.Image) -> Mistake | None:
    is_turned = any(run.name == "exif_transpose" for run in traced.runs)
    if is_turned or not _is_as_stored(traced, loaded, image):
        return None
    turn = orientation(image)
    how = "sideways" if turn > 4 else "upside down" if turn > 2 else "mirrored"
    what = f"{_subject(traced)} ignores the file's orientation tag, and gives it {how}."
    return Mistake("exif-ignored", 0, what, _USE_VISTX)


def _alpha_dropped(traced: TracedImage, loaded: Sample, image: PIL.Image.Image) -> Mistake | None:
    is_kept = loaded.channels in (2, 4) or getattr(traced.trace.output, "mode", 0) == "P"
    if (is_kept and not traced.is_bare_file) or not _is_as_stored(traced, loaded, image):
        return None
    if not (share := (np.asarray(image.convert("RGBA").getchannel("A")) < 128).mean()):
        return None
    what = f"{_subject(traced)} drops the transparency, which bares the colours hidden under "
    what += f"{max(share, 0.01):.0%} of the image."
    return Mistake(
        "alpha-dropped", 0, what, f"{_USE_VISTX} It puts white behind them.", weight=share
    )


def _depth_clipped(traced: TracedImage, loaded: Sample, image: PIL.Image.Image) -> Mistake | None:
    stored = np.asarray(image)
    stored = stored[np.isfinite(stored)]
    if not stored.size or (low := stored.min()) == (high := stored.max()):
        return None
    holds = f"The file holds values from {low:g} to {high:g}"
    loader = f"functools.partial(vistx.read_image, value_range=({min(low, 0):g}, {high:g}))"
    fix = f"Give the range of your data, as with loader={loader}."
    given, item = loaded.values(), traced.item
    assert item.path

    if item.reader in VISTX_LOADERS and item.reader is not read_tensor:
        if misfit_range(item.path, item.value_range):
            what = f"{holds}; scaled to 8 bits, most detail is lost."
            return Mistake("depth-clipped", 0, what, fix)
        if traced.is_bare_file:
            what = f"{holds}, which {_subject(traced)} clips to 0..255 without scaling."
            return Mistake("depth-clipped", 0, what, _USE_VISTX)
    elif given.dtype == np.uint8:
        white = (given == 255).mean()
        if high > 255 and white > max(0.05, 2 * (stored == high).mean()):
            what = f"{holds}, which the loader clips at 255: {white:.0%} of it is white."
            return Mistake("depth-clipped", 0, what, _USE_VISTX)
        if np.ptp(given) < min(32, len(np.unique(stored)) / 2):
            what = f"{holds}, of which the loader leaves {given.min()} to {given.max()}."
            return Mistake("depth-clipped", 0, what, fix)
    return _collapsed_by_a_step(traced, holds)


def _colour_collapsed(
    traced: TracedImage, loaded: Sample, image: PIL.Image.Image
) -> Mistake | None:
    given = loaded.values()[:3]
    if given.dtype != np.uint8 or (high := int(given.max())) >= 32:
        return None
    what = "The file holds 16-bit colour, of which the loader keeps the high 8 bits: it is almost "
    what += f"black, at most {high} of 255."
    fix = "If its values span fewer bits, such as 12, read it with tifffile or with "
    fix += "cv2.imread(path, cv2.IMREAD_UNCHANGED), and divide by their own range."
    return Mistake("depth-clipped", 0, what, fix)


def _collapsed_by_a_step(traced: TracedImage, holds: str) -> Mistake | None:
    for run in traced.image_runs:
        before = run.before.values()
        if before.dtype.kind not in "iu" or before.dtype.itemsize == 1:
            break
        if (after := run.after.values()).dtype != before.dtype:
            white = 1 if run.after.is_float else np.iinfo(after.dtype).max
            if after.max() < min(white / 8, before.max()) and after.min() >= 0:
                what = f"{holds}. {run.name} scales by the range of {before.dtype}, which leaves "
                what += f"it almost black, at most {after.max():.3g}."
                fix = "Divide by your data's own range."
                return Mistake("depth-clipped", run.position, what, fix)
    return None
