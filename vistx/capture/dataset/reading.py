"""Record the files that a run opens, and the images that are read from them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from types import FrameType

import numpy as np
import PIL.Image

from vistx.capture.dataset.code import Code
from vistx.capture.dataset.history import ImageSnapshot, RecordedCall
from vistx.capture.dataset.run import Hook, Leave, Recording
from vistx.data.outputs.sample import pictures_in
from vistx.records.layout import Image, guess_axes
from vistx.records.sample import Sample
from vistx.steps.effects import PointwiseEffect

BUILT_IN_READERS = ("open", "imread", "imdecode")
_OPENCV_RGB = 256  # cv2.IMREAD_COLOR_RGB
_MAX_PATH_LENGTH = 4096
_ROUND_TRIP = "encode and decode"


def enter(run: Recording, code: Code, frame: FrameType) -> Hook:
    """Begin a library's reader. How it reads is not shown, unless steps run inside it."""
    names = code.code.co_varnames
    file = note_file(run, map(frame.f_locals.get, names[:2]))
    earlier_snapshots = len(run.history.snapshots)
    earlier_files = len(run.files)
    depth = len(run.inside)
    is_mapped = "mmap" in names and frame.f_locals.get("mmap") is True  # torch.load
    run.is_in_library = code.library == "PIL" or is_mapped

    def leave(result: object, error: BaseException | None) -> None:
        run.is_in_library = False
        made = run.history.snapshots[earlier_snapshots:]
        if not any(_is_from_a_step(each, depth) for each in made):
            opened_inside = next(iter(run.files[earlier_files:]), None)
            _read(run, result, file or opened_inside, None, is_mapped)

    return run.until_return(frame, leave)


def _is_from_a_step(snapshot: ImageSnapshot, depth: int) -> bool:
    call = snapshot.call
    is_step = call is not None and (call.is_transform or call.name == _ROUND_TRIP)
    return is_step or len(snapshot.inside) > depth


def enter_built_in(
    run: Recording, name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> Leave:
    """Begin `open`, or one of OpenCV's readers."""
    flags = kwargs.get("flags", args[1] if len(args) > 1 else 1)
    is_rgb = isinstance(flags, int) and flags > 0 and bool(flags & _OPENCV_RGB)
    file = note_file(run, [*args[:1], kwargs.get("filename"), kwargs.get("file")])
    if name == "imdecode":
        file = _file_of_bytes(run)
    return lambda result, _: _read(run, result, file, is_bgr=not is_rgb)


def _file_of_bytes(run: Recording) -> str | None:
    """Return the file that this statement reads, as with `np.fromfile`, or else the last one."""
    named = note_file(run, run.followed[-1].values_read) if run.followed else None
    return named or next(reversed(run.files), None)


def note_file(run: Recording, values: Iterable[object]) -> str | None:
    """Return the first of these that is a file's path or an open file, and add it to the run's."""
    for value in values:
        named = getattr(value, "name", None) if hasattr(type(value), "read") else value
        path = os.fspath(named) if isinstance(named, str | os.PathLike) else None
        if not isinstance(path, str):
            continue
        if path in run.files:
            return path
        is_code = path.endswith((".py", ".pyc", ".so"))
        if len(path) < _MAX_PATH_LENGTH and not is_code and os.path.isfile(path):
            run.files.append(path)
            return path
    return None


def _read(
    run: Recording,
    result: object,
    file: str | None,
    is_bgr: bool | None,
    is_mapped: bool = False,
) -> None:
    made = []
    for value in pictures_in(result):
        run.calls.clear()
        old = run.history.latest(value)
        if run.encoded and not old and _size_of(run.encoded.image) == _size_of(value):
            made.append(_decoded(run, value, run.encoded))
            continue
        may_be_held = is_mapped or isinstance(value, np.memmap)
        snapshot = run.history.add(value, (), run.where, run.inside, may_be_held=may_be_held)
        snapshot.is_from_a_reader = True
        snapshot.file = (old and old.file) or file
        snapshot.is_bgr = False if isinstance(value, PIL.Image.Image) else is_bgr
        made.append(snapshot)
    run.hand_back(made, ())


def _decoded(run: Recording, value: Image, encoded: ImageSnapshot) -> ImageSnapshot:
    """Take an image that was saved and read back, as for JPEG noise, as one step further."""
    run.encoded = None
    effect = PointwiseEffect(may_draw=False)
    call = RecordedCall(_ROUND_TRIP, None, 0, run.where, effect, is_transform=False)
    return run.history.add(value, [encoded], run.where, run.inside, call)


def _size_of(image: Image) -> tuple[int, int]:
    return Sample(image, guess_axes(image)).size
