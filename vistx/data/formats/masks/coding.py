"""How the pixels of a set's label masks stand for classes.

A pixel is a number (a grey or a palette index) or a colour. That is settled once for the whole set,
from every file that could change the answer, so that a class has one id in all of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field

import numpy as np

from vistx.data.folders import File
from vistx.data.formats.common.reading import Ambiguous
from vistx.data.formats.masks.color_tables import Colors
from vistx.data.sampling import spread
from vistx.images.files import UnreadableError, current_limits
from vistx.images.label_masks import MaskHeader, MaskKind, StoredMask, mask_header, read_mask
from vistx.records.schema import IGNORE

_VOC_NAMES = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog
    horse motorbike person pottedplant sheep sofa train tvmonitor"""
VOC_CLASSES = _VOC_NAMES.split()

_BLACK = 0x000000
_GREY_STEP = 0x010101
_MAX_COLORS = 256
# Class ids lie below this, and greys that are chosen to be seen lie above.
MAX_USUAL_ID = 32
_GREYS_OF_IDS = {index * _GREY_STEP for index in range(1, MAX_USUAL_ID)}
# So many files that show more than black tell whether a table's colours are the files' own.
_TABLE_SAMPLE = 16
# Finding a set to be binary changes no id, so a large one is not read whole for it.
_BINARY_SAMPLE = 500


def _voc_color(index: int) -> int:
    """Deal the bits of the index to red, green and blue in turn, from the highest place down."""
    return sum((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


_VOC_COLORS = {_voc_color(index): index for index in (*range(len(VOC_CLASSES)), IGNORE)}


@dataclass
class Coding:
    """The way from a label mask's pixels to classes.

    Attributes:
        by_color: The kinds of file that are read by their colours. The rest hold class ids.
        colors: The class of each colour. If it is empty, a grey is its own class.
        is_order_made_up: Whether vistx has numbered the colours, for want of a table.
        foreground: In a binary set, the value that every file has beside 0: 1 or 255.
    """

    by_color: set[MaskKind] = field(default_factory=set)
    colors: Colors = field(default_factory=dict)
    is_order_made_up: bool = False
    foreground: int | None = None

    def ids(self, mask: StoredMask) -> np.ndarray:
        """Return the (H, W) classes. A colour of no class becomes the ignore index."""
        if mask.kind in self.by_color and self.colors:
            return _looked_up(mask.colors(), self.colors)
        ids = mask.values
        if mask.kind in self.by_color or mask.kind is MaskKind.COLOR:
            colors = mask.colors()
            ids = np.where(colors % _GREY_STEP, IGNORE, colors & 255).astype(np.uint8)
        if self.foreground == IGNORE and ids.max() == 1:
            return ids * np.uint8(IGNORE)
        return ids

    def strays(self, mask: StoredMask) -> int:
        """Count the pixels whose colour is of no class."""
        if mask.kind in self.by_color and self.colors:
            return int(np.count_nonzero(~np.isin(mask.colors(), list(self.colors))))
        if mask.kind is MaskKind.COLOR:
            return int(np.count_nonzero(mask.colors() % _GREY_STEP))
        return 0


def coding_of(files: Sequence[File], table: Colors, *, is_voc: bool, has_names: bool) -> Coding:
    """Find out how a set's label masks are coded.

    Args:
        table: The colours that the set lists, if it does.
        is_voc: Whether they lie in VOC's SegmentationClass.
        has_names: Whether the set lists its classes.
    """
    headers = _headers(files)
    by_kind: dict[MaskKind, list[File]] = {}
    for file, header in headers.items():
        by_kind.setdefault(header.kind, []).append(file)

    if table:
        kinds = {kind for kind, own in by_kind.items() if _is_in_table(kind, own, table)}
        coding = Coding(kinds, {_voc_color(IGNORE): IGNORE} | table)
    else:
        palettes = {header.palette for header in headers.values()}
        coding = _unlisted_coding(by_kind, palettes, is_voc)
    _settle_foreground(coding, by_kind, has_names)
    return coding


def _is_in_table(kind: MaskKind, files: Sequence[File], table: Colors) -> bool:
    """Return whether files show the table's colours. Otherwise they hold the rows' numbers."""
    if kind is MaskKind.DEEP:
        return False
    colors: set[int] = set()
    sampled = 0
    for _, mask in _decoded([*spread(files, _TABLE_SAMPLE), *files]):
        own = mask.distinct_colors() - {_BLACK}
        colors |= own
        sampled += bool(own)
        if sampled == _TABLE_SAMPLE:
            break
    if kind is MaskKind.COLOR and not _are_grey(colors):
        return True
    if not colors:
        return _BLACK in table
    listed = colors & table.keys()
    if kind is MaskKind.PALETTE:  # one that is only for display may share a colour by chance
        return 2 * len(listed) >= len(colors)
    return listed == colors or bool(listed - _GREYS_OF_IDS)


def _unlisted_coding(
    by_kind: dict[MaskKind, list[File]], palettes: set[tuple[int, ...]], is_voc: bool
) -> Coding:
    by_color = {MaskKind.COLOR}
    if _do_palettes_disagree(by_kind.get(MaskKind.PALETTE, []), palettes):
        by_color.add(MaskKind.PALETTE)
    colored = [file for kind in by_color for file in by_kind.get(kind, ())]

    if is_voc:  # there, a colour that VOC lacks is a stray one
        sample = _colors_in(spread(colored, _TABLE_SAMPLE))
        if not _are_grey(sample) and sample <= _VOC_COLORS.keys():
            return Coding(by_color, _VOC_COLORS)
    colors = _colors_in(colored)
    if _are_grey(colors):
        return Coding(by_color)

    # A tool that saves a file in the fewest bits may have left some without colour channels.
    for kind in by_kind.keys() - by_color - {MaskKind.DEEP}:
        by_color.add(kind)
        for file, mask in _decoded(by_kind[kind]):
            own = mask.distinct_colors()
            if (own - colors) & _GREYS_OF_IDS:
                raise Ambiguous(
                    f"{file.name} holds class ids, and {colored[0].name} colours; say which colour "
                    "is which class in a class_dict.csv with name, r, g and b"
                )
            colors |= own
    if colors <= _VOC_COLORS.keys():
        return Coding(by_color, _VOC_COLORS)
    numbered = {color: index for index, color in enumerate(sorted(colors))}
    return Coding(by_color, numbered, is_order_made_up=len(colors - {_BLACK}) > 1)


def _do_palettes_disagree(files: Sequence[File], palettes: set[tuple[int, ...]]) -> bool:
    """Return whether an index has two colours, as when each file was given its own palette."""
    longest = max(palettes, key=len, default=())
    if all(palette == longest[: len(palette)] for palette in palettes):
        return False
    seen: dict[int, int] = {}
    for _, mask in _decoded(files):
        for index in mask.distinct_values():
            if seen.setdefault(index, mask.palette[index]) != mask.palette[index]:
                return True
    return False


def _settle_foreground(
    coding: Coding, by_kind: dict[MaskKind, list[File]], has_names: bool
) -> None:
    """Give a binary set one foreground value, however each of its files is saved."""
    first_with: dict[int, dict[MaskKind, File]] = {1: {}, IGNORE: {}}
    for kind, files in by_kind.items():
        for file, mask in _decoded(spread(files, _BINARY_SAMPLE)):
            ids = coding.ids(mask)
            highest = int(ids.max())
            if highest not in (0, 1, IGNORE) or ((ids > 0) & (ids < highest)).any():
                return
            if highest:
                first_with[highest].setdefault(kind, file)

    ones = first_with[1]
    whites = first_with[IGNORE]
    # The 1 of a 1-bit file or of a palette only says "not 0". An 8-bit file's 1 was chosen.
    fixed_ones = [ones[kind] for kind in ones.keys() - {MaskKind.ONE_BIT, MaskKind.PALETTE}]
    if ones and not whites:
        coding.foreground = 1
    elif whites and not fixed_ones:
        coding.foreground = IGNORE
    elif whites and not has_names and not coding.colors:
        raise Ambiguous(
            f"{fixed_ones[0].name} has 0 and 1, and {next(iter(whites.values())).name} has 0 and "
            "255; if both are the foreground, save all label masks with one value, and if 255 is "
            "the ignore index, name the classes in a classes.txt"
        )


def _headers(files: Sequence[File]) -> dict[File, MaskHeader]:
    headers = {}
    distinct: dict[MaskHeader, MaskHeader] = {}  # so that the files share one palette in memory
    for file in files:
        with suppress(UnreadableError):  # it says so when it is indexed
            header = mask_header(file.path)
            headers[file] = distinct.setdefault(header, header)
    return headers


def _decoded(files: Iterable[File]) -> Iterator[tuple[File, StoredMask]]:
    for file in files:
        with suppress(UnreadableError):
            yield file, read_mask(file.path)


def _colors_in(files: Sequence[File]) -> set[int]:
    """Return every colour that the files have, decoding several files at once."""

    def own_colors(file: File) -> set[int]:
        return next((mask.distinct_colors() for _, mask in _decoded([file])), set())

    colors: set[int] = set()
    threads = current_limits().images_at_once
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(files), 4 * threads):
            chunk = files[start : start + 4 * threads]
            jobs = [pool.submit(copy_context().run, own_colors, file) for file in chunk]
            for file, job in zip(chunk, jobs, strict=True):
                colors |= job.result()
                if len(colors) > _MAX_COLORS:
                    raise Ambiguous(
                        f"colour-coded label masks have at most {_MAX_COLORS} colours, got more "
                        f"with {file.name}; were they saved as JPEG, or resized? List the true "
                        "ones in a class_dict.csv with name, r, g and b"
                    )
    return colors


def _are_grey(colors: Iterable[int]) -> bool:
    return all(color % _GREY_STEP == 0 for color in colors)


def _looked_up(pixels: np.ndarray, colors: Colors) -> np.ndarray:
    known = np.array(sorted(colors))
    dtype = np.uint8 if max(colors.values()) <= IGNORE else np.int32
    ids = np.array([colors[color] for color in known], dtype)
    places = np.searchsorted(known, pixels).clip(max=len(known) - 1)
    return np.where(known[places] == pixels, ids[places], IGNORE).astype(dtype)
