"""Checks of what comes out: that it is an image, of numbers, with something in it."""

from collections.abc import Iterator

import numpy as np
import torch

from vistx.checks.finding import Mistake
from vistx.checks.traced import TracedImage
from vistx.data.layout import shape_of
from vistx.data.sample import Sample
from vistx.errors import capital


def not_understood(traced: TracedImage) -> Iterator[Mistake]:
    last, trace = traced.trace.stages[-1], traced.trace
    if trace.unseen:
        what = f"vistx could not follow the dataset's steps ({trace.unseen})."
        yield Mistake("not-checked", None, what, "Only its results were checked.", cause="unseen")
    elif not last.error and not last.sample and not callable(last.output):
        what = f"No image was found in the result, which is a {type(last.output).__name__}."
        fix = "vistx looks for a PIL image, or an array or tensor with a height and a width."
        yield Mistake("not-checked", None, what, fix)


def not_finite(traced: TracedImage) -> Iterator[Mistake]:
    result = traced.result
    if not result:
        return
    if not _is_finite(result):
        yield _not_finite_image(traced)
    # Only tables of coordinates: NaN may stand for a missing label or depth.
    for name, target in result.targets.items():
        if shape_of(target)[1:] not in ((4,), (5,)) or np.isfinite(_as_floats(target)).all():
            continue
        what = f"The target {name!r} has values that are NaN or infinite."
        fix = "Look for a missing value in its annotation, or for a width or a height of 0."
        yield Mistake("not-finite", None, what, fix, cause=name)


def _not_finite_image(traced: TracedImage) -> Mistake:
    """Blame the last step that was given finite values, or else what was read."""
    harm = "values that are NaN or infinite, which spread to every weight."
    for run in reversed(traced.image_runs):
        if _is_finite(run.before):
            fix = "Look for a division by a range or a deviation of 0, for the logarithm or root "
            fix += "of a value of 0 or less, or for an overflow of float16."
            return Mistake("not-finite", run.position, f"{capital(run.name)} makes {harm}", fix)
    replace_them = "If they mark missing data, replace them, as numpy.nan_to_num does."
    if traced.item.path:
        return Mistake("not-finite", 0, f"The file holds {harm}", replace_them, cause="stored")
    fix = f"Look at how the data was prepared. {replace_them}"
    return Mistake("not-finite", 0, f"Before any step, the image has {harm}", fix)


def blank_result(traced: TracedImage) -> Iterator[Mistake]:
    """It counts only if many images show it."""
    if traced.result and traced.image_runs and _is_flat(traced.result):
        run = next(
            x
            for x in reversed(traced.image_runs)
            if x is traced.image_runs[0] or not _is_flat(x.before)
        )
        if not _is_flat(run.before):
            what = f"{capital(run.name)} leaves one flat colour of an image."
            fix = "Look at the range and the dtype of its values, and at where it crops."
            yield Mistake("blank-result", run.position, what, fix)


def _as_floats(table: object) -> np.ndarray:
    if isinstance(table, torch.Tensor):
        return table.float().numpy(force=True)
    is_float = isinstance(table, np.ndarray) and table.dtype.kind == "f"
    return np.asarray(table) if is_float else np.zeros(1)


def _is_finite(sample: Sample) -> bool:
    return not sample.is_float or bool(np.isfinite(sample.values()).all())


def _is_flat(sample: Sample) -> bool:
    values = sample.values()
    return all((each == values[:, :1, :1]).all() for each in (values[:, ::16, ::16], values))
