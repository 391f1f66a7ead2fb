"""Which class each colour of a colour-coded label mask is."""

import csv
from collections.abc import Iterable, Sequence

import numpy as np

from vistx.data.formats.reading import Reading
from vistx.data.formats.tree import Tree
from vistx.data.schema import IGNORE
from vistx.errors import VistxError

Colors = dict[int, int]
"""From 0xRRGGBB to the class. If it is empty, the label masks are grey."""

_VOC_NAMES = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog
    horse motorbike person pottedplant sheep sofa train tvmonitor"""
VOC_CLASSES = _VOC_NAMES.split()


def _voc_color(index: int) -> int:
    """The bits of the index are dealt to red, green and blue in turn, from the highest place."""
    return sum((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


_VOC = {_voc_color(index): index for index in (*range(len(VOC_CLASSES)), IGNORE)}


def listed(tree: Tree, reading: Reading) -> tuple[list[str], Colors]:
    """From CVAT's labelmap.txt (name:r,g,b::) or a table with the columns name, r, g and b."""
    for file in [*tree.named("labelmap", ".txt"), *tree.named("[^/]*class_dict[^/]*", ".csv")][:1]:
        with reading.skipping(file):
            lines = [x for x in tree.text(file).splitlines() if x.strip() and x[0] != "#"]
            is_table = file.name.lower().endswith(".csv")
            try:
                rows = [
                    *csv.reader(lines[1:] if is_table else [x.replace(":", ",") for x in lines])
                ]
                codes = [int.from_bytes(bytes(map(int, row[1:4]))) for row in rows]
            except (ValueError, csv.Error) as error:
                raise VistxError("each line must be a name, and red, green and blue") from error
            colors = {code: index for index, code in enumerate(codes)}
            return [row[0].strip() for row in rows], {_voc_color(IGNORE): IGNORE} | colors
    return [], {}


def found(sample: Sequence[np.ndarray], every: Iterable[np.ndarray]) -> Colors:
    """VOC's colours are its classes. Others are numbered in order, which takes every file."""
    if len(codes := _codes_in(sample)) < 2:  # as where defects are rare
        codes, every = _codes_in(every), ()
    if all(code == (code & 255) * 0x010101 for code in codes):
        return {}
    if codes <= _VOC.keys():
        return _VOC
    return {code: index for index, code in enumerate(sorted(codes | _codes_in(every)))}


def ids_of(values: np.ndarray, colors: Colors) -> np.ndarray:
    """(H, W, 3) -> (H, W). A colour of no class becomes the ignore index."""
    if not colors:
        return np.where(np.ptp(values, axis=2), np.uint8(IGNORE), values[..., 0])
    known, codes = np.array(sorted(colors)), _codes(values)
    places = np.searchsorted(known, codes).clip(max=len(known) - 1)
    ids = np.array([colors[code] for code in known], np.int32 if len(known) > 256 else np.uint8)
    return np.where(known[places] == codes, ids[places], IGNORE).astype(ids.dtype)


def strays(values: np.ndarray, colors: Colors) -> int:
    is_known = np.isin(_codes(values), [*colors]) if colors else np.ptp(values, axis=2) == 0
    return int(np.count_nonzero(~is_known))


def _codes(values: np.ndarray) -> np.ndarray:
    red, green, blue = values.astype(np.int32).transpose(2, 0, 1)
    return red << 16 | green << 8 | blue


def _codes_in(masks: Iterable[np.ndarray]) -> set[int]:
    codes: set[int] = set()
    for values in (each for each in masks if each.ndim == 3):
        flat = _codes(values).ravel()
        codes.update(np.unique(flat[np.flatnonzero(np.diff(flat, prepend=-1))]).tolist())
        if len(codes) > 256:
            raise VistxError(
                "colour-coded label masks have at most 256 colours, got more; were they saved as "
                "JPEG, or resized? List the true ones in a class_dict.csv with name, r, g and b"
            )
    return codes
