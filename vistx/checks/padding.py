"""Checks for padding that shows, or that nobody asked for."""

from collections.abc import Iterator

import numpy as np
import PIL.Image

from vistx.checks import edits
from vistx.checks.finding import Edit, Mistake
from vistx.checks.scales import black_and_white, real_values, white_of_floats
from vistx.checks.traced import ImageRun, TracedImage
from vistx.data.layout import planes
from vistx.data.sample import Sample, padding_share
from vistx.steps.catalog import CATALOG
from vistx.steps.effects import ManyCrops, Spatial

_PLAIN, _SEAM = 0.08, 0.2
"""Of the way from black to white: how far a background may vary, and how far a seam shows."""
_LINES = 16


def fills(traced: TracedImage) -> Iterator[Mistake]:
    """fill-range and fill-seam, since padding out of range would also be a seam."""
    masked = [run for run in traced.image_runs if run.after.padding_mask is not None]
    padding = [run for run in masked if may_pad(run)]
    if not padding or not padding_share([masked[-1].after]):
        return
    is_plain = _has_plain_background(traced.image_runs[0].before)
    for run in padding:
        if not (is_plain or run.after.is_float) or not (seam := _seam(run.after)):
            continue
        real, fill = seam
        for mistake in [*fill_range(run, fill), *_fill_before_normalize(traced, run, fill)][:1]:
            yield mistake
            return
        background = np.median(real, 1)
        black, white = black_and_white(run.after)
        contrasts = np.sort(np.abs(real - fill[:, None]).mean(0)) / (white - black)
        is_matched = run.stage.effect and str(getattr(run.stage.step, "fill", "")) == "border"
        if is_plain and not is_matched and contrasts[len(contrasts) // 4] > _SEAM:
            shades = (_shade((each - black) / (white - black)) for each in (fill, background))
            what = "{} pads with {} around a plain {} background.".format(run.name, *shades)
            fix, edit = _seam_fix(run, background)
            yield Mistake("fill-seam", run.position, what, fix, edit, cause=run.name)


def may_pad(run: ImageRun) -> bool:
    effect = run.stage.effect
    pads = isinstance(effect, Spatial) and effect.pads and not isinstance(effect, ManyCrops)
    if (effect and not pads) or run.after.padding_mask is run.before.padding_mask:
        return False
    if not run.stage.zoom:
        return True
    sides = zip(run.before.size, run.stage.zoom, run.after.size, strict=True)
    is_larger = any(new > round(old * zoom) for old, zoom, new in sides)
    return is_larger or run.stage.is_random  # as RandomCrop, which pads and then crops


def ring(values: np.ndarray) -> np.ndarray:
    """(..., H, W) -> (..., N): the outermost pixels."""
    sides = values[..., 0, :], values[..., -1, :], values[..., 0], values[..., -1]
    return np.concatenate(sides, -1)


def _has_plain_background(sample: Sample) -> bool:
    image = sample.image
    if isinstance(image, PIL.Image.Image) and max(image.size) > 256:  # rather than copy it whole
        border = ring(planes(image.resize((128, 128), PIL.Image.Resampling.NEAREST), "CHW"))
        white = 255 if border.dtype == np.uint8 else border.max()
    else:
        border = ring(sample.values())
        white = np.ptp(np.array(black_and_white(sample)))
    grey = np.sort(border.mean(0))
    return (np.abs(grey - grey[len(grey) // 2]) <= _PLAIN * white).mean() >= 0.8


def _seam(sample: Sample) -> tuple[np.ndarray, np.ndarray] | None:
    """(C, N) real pixels along the edge of the padding, and the (C,) colour of its outer part."""
    mask = sample.is_real()
    assert mask is not None
    if not (is_outer := ~ring(mask)).any() or not mask.any():
        return None
    values, real = sample.values(), []
    for lines, pixels in ((mask, values), (mask.T, values.transpose(0, 2, 1))):
        rows = np.flatnonzero(lines.any(1))
        rows = rows[:: len(rows) // _LINES + 1]
        first, last = lines[rows].argmax(1), lines.shape[1] - 1 - lines[rows, ::-1].argmax(1)
        inset = np.minimum(2, (last - first) // 2)  # past the pixels that a kernel has blended
        real += [pixels[:, rows, first + inset], pixels[:, rows, last - inset]]
    fill = np.median(ring(values)[:, is_outer].astype(float), 1)
    return np.concatenate(real, 1).astype(float), fill


def _shade(color: np.ndarray) -> str:
    level = color.mean()
    names = {"black": 0.03, "dark grey": 0.35, "grey": 0.6, "light": 0.97}
    return next((name for name, below in names.items() if level < below), "white")


def _seam_fix(run: ImageRun, background: np.ndarray) -> tuple[str, Edit | None]:
    fix = 'Pad with each image\'s own background, as fill="border" does in vistx.transforms.'
    if hasattr(step := run.stage.step, "border_mode") or hasattr(step, "borderType"):
        fix = "Carry the background on with cv2.BORDER_REPLICATE, or fill with its colour."
        return fix, edits.change(run.name, border_mode=1)
    if run.stage.effect and (entry := CATALOG.get(f"vistx.{run.name}")):
        mode = {"padding_mode": "constant"} if "padding_mode" in entry.params else {}
        return fix, edits.change(run.name, entry.name, fill="border", **mode)
    if run.name == "CenterCrop":
        return fix, _pad_first(run)
    if run.name in ("Pad", "RandomCrop"):
        fix = 'Carry the background on with padding_mode="edge".'
        return fix, edits.change(run.name, padding_mode="edge")
    color = [round(each, 3) if run.after.is_float else round(each) for each in background.tolist()]
    fill = color[0] if len(set(color)) == 1 else tuple(color)
    fix = f"Fill with the colour of the background, here {fill}."
    return fix, edits.change(run.name, fill=fill)


def _pad_first(run: ImageRun) -> Edit:
    return edits.insert("vistx.PadToSize", size=run.after.size, fill="border")


def fill_range(run: ImageRun, fill: np.ndarray | None = None) -> Iterator[Mistake]:
    if fill is None and (seam := _seam(run.after)):
        fill = seam[1]
    if fill is None or not run.after.is_float or np.abs(fill).max() <= 2:
        return
    real = real_values(run.after)
    top = float(np.abs(real).max())
    # A black image is on any scale.
    if not top or np.abs(fill).max() <= 2 * max(top, white_of_floats(real)):
        return
    what = f"{run.name} pads with {fill.max():.4g}, but the image's values are floats no larger "
    what += f"than {max(top, 1):.3g}."
    scaled = [round(each / 255, 4) for each in fill.tolist()]
    edit = edits.change(run.name, fill=scaled[0] if len(set(scaled)) == 1 else scaled)
    fix = "Give the fill on the scale of the image, where white is 1."
    is_normalized = run.before.normalizations
    yield Mistake("fill-range", run.position, what, fix, None if is_normalized else edit)


def _fill_before_normalize(
    traced: TracedImage, run: ImageRun, fill: np.ndarray
) -> Iterator[Mistake]:
    """A fill that is meant as normalised black, and is then normalised too."""
    result = traced.result
    is_plain = (
        run.after.is_float and not run.after.normalizations and run.before.values().min() >= 0
    )
    if result and result.normalizations and is_plain and fill.max() <= -0.25:
        mean, std = (each.mean() for each in result.statistics)
        what = f"{run.name} pads with {fill.max():.4g} before Normalize, which makes that "
        what += f"{(fill.max() - mean) / std:.3g}, where black is {-mean / std:.3g}."
        fix = "Give the fill on the scale of the image, where black is 0, or pad after Normalize."
        yield Mistake("fill-range", run.position, what, fix, edits.change(run.name, fill=0))


def silent_pad(traced: TracedImage) -> Iterator[Mistake]:
    for run in traced.image_runs:
        if "centercrop" not in run.name.lower().replace("_", "") or "pad" in run.name.lower():
            continue
        (height, width), size = run.before.size, run.after.size
        if run.stage.zoom and np.allclose(run.stage.zoom, 1, atol=0.01):
            added = 1 - min(height, size[0]) * min(width, size[1]) / (size[0] * size[1])
            if added:
                what = f"{run.name} takes {size[0]}×{size[1]} from an image of {height}×{width}, "
                what += f"so it pads: {added:.0%} of the result is filled in."
                fix = "Resize first, or pad on purpose with PadToSize and a fill of your choice."
                yield Mistake("silent-pad", run.position, what, fix, _pad_first(run), weight=added)


def mostly_padding(traced: TracedImage) -> Iterator[Mistake]:
    if traced.result and (share := padding_share([traced.result]) or 0) > 0.5:
        what = f"{share:.0%} of the result is padding, on which the model computes all the same."
        fix = "Pad or warp less. With vistx.pad_collate and vistx.exact, sizes may differ."
        yield Mistake("mostly-padding", None, what, fix, weight=share)
