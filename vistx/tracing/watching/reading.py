"""The files that a run opens, and the images that are read from them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType

import numpy as np
import PIL.Image

from vistx.data.layout import guess_axes
from vistx.data.sample import Sample, pictures_in
from vistx.steps.effects import Pointwise
from vistx.tracing.watching.code import Code
from vistx.tracing.watching.history import Observed
from vistx.tracing.watching.lineage import bare
from vistx.tracing.watching.run import Hook, Leave, Run

BUILT_IN = ("open", "imread", "imdecode")
_OPENCV_RGB = 256  # cv2.IMREAD_COLOR_RGB


def enter(run: Run, code: Code, frame: FrameType) -> Hook:
    """How a library reads a file is not shown, unless steps run inside."""
    file = note_file(run, map(frame.f_locals.get, code.code.co_varnames[:2]))
    start, depth, known = len(run.history.versions), len(run.history.inside), len(run.files)

    is_mapped = "mmap" in code.code.co_varnames and frame.f_locals.get("mmap") is True  # torch.load
    run.is_inside = code.library == "PIL" or is_mapped

    def leave(result: object, _: object) -> None:
        run.is_inside = False
        made = run.history.versions[start:]
        if not any(
            x.inside[depth:] or (x.call and (x.call.is_object or not x.call.key)) for x in made
        ):
            _read(run, result, file or next(iter(run.files[known:]), None), None, is_mapped)

    return run.until_return(frame, leave)


def enter_built_in(
    run: Run, name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> Leave:
    flags = kwargs.get("flags", args[1] if len(args) > 1 else 1)
    is_bgr = not (isinstance(flags, int) and flags > 0 and flags & _OPENCV_RGB)
    file = note_file(run, [*args[:1], kwargs.get("filename"), kwargs.get("file")])
    if name == "imdecode" and run.files:
        file = run.files[-1]
    return lambda result, _: _read(run, result, file, is_bgr)


def note_file(run: Run, values: Iterable[object]) -> str | None:
    """The first of these that is a file's path, or an open file."""
    for value in values:
        path = getattr(value, "name", None) if hasattr(type(value), "read") else value
        if isinstance(path, str | os.PathLike) and isinstance(path := os.fspath(path), str):
            is_code = path.endswith((".py", ".pyc", ".so"))
            if path in run.files or (len(path) < 4096 and not is_code and os.path.isfile(path)):
                if path not in run.files:
                    run.files.append(path)
                return path
    return None


def _read(
    run: Run, result: object, file: str | None, is_bgr: bool | None, is_mapped: bool = False
) -> None:
    made = []
    for value in pictures_in(result):
        run.calls.clear()
        old, encoded = run.history.latest(value), run.encoded
        if encoded and not old and bare(encoded).size == Sample(value, guess_axes(value)).size:
            call = Observed(
                "encode and decode", None, 0, run.where, Pointwise(draws=False), is_object=False
            )
            made.append(run.history.add(value, [encoded], run.where, call))
            run.encoded = None
            continue
        may_be_held = is_mapped or isinstance(value, np.memmap)
        made.append(version := run.history.add(value, (), run.where, may_be_held=may_be_held))
        version.file = (old and old.file) or file
        version.is_bgr = False if isinstance(value, PIL.Image.Image) else is_bgr
    run.hand_back(made, ())
