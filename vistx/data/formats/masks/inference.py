"""Infer how the pixels of a dataset's label masks represent classes.

A pixel is either a number (a grey level or a palette index) or a colour. One file cannot say which
class a colour is, because it may lack some of the colours. Suppose that `a.png` has black and red,
and `b.png` has black, blue and red. Numbered file by file, red would be class 1 in the first and
class 2 in the second. So the encoding is chosen once for the whole dataset, from every file that
could change the answer: black is 0, blue is 1 and red is 2 in both.

The files are grouped by their `MaskKind`: 1-bit, grey, palette, colour or deep (over 8 bits). A
dataset may mix kinds, since some tools save each file in the fewest bits. A colour is one integer,
0xRRGGBB, and a *table* is the class id of each colour, from a file such as class_dict.csv.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import NamedTuple

from vistx.data.folders import File
from vistx.data.formats.common.reading import Ambiguous
from vistx.data.formats.masks.encoding import (
    BLACK,
    GREY_STEP,
    MAX_USUAL_ID,
    WHITE_LEVEL,
    ClassByColor,
    MaskEncoding,
    are_all_grey,
)
from vistx.data.formats.masks.voc_palette import VOC_CLASS_BY_COLOR, VOC_IGNORE_COLOR
from vistx.data.sampling import pick_evenly
from vistx.images.files import UnreadableError, current_limits
from vistx.images.label_masks import MaskKind, StoredMask, mask_header, read_mask
from vistx.records.schema import IGNORE

# More colours than this come from JPEG artefacts or from resizing, and are not classes.
_MAX_COLORS = 256
# This many files are sampled to check whether the masks use the colours of a table, or VOC's.
_COLOR_SAMPLE = 16
# This many files of each kind are sampled to check whether the masks are binary.
_BINARY_SAMPLE = 500
# Each thread decodes this many files per chunk. Larger chunks keep the threads busier, but waste
# more work when there are too many colours.
_FILES_PER_THREAD = 4

# The greys (1, 1, 1) to (31, 31, 31) are too dark to be meant for display, so they are class ids.
_GREYS_OF_IDS = {class_id * GREY_STEP for class_id in range(1, MAX_USUAL_ID)}

_FilesByKind = dict[MaskKind, list[File]]
_Palette = tuple[int, ...]


class _HeaderSummary(NamedTuple):
    """The label masks of a dataset grouped by their kind, and the distinct palettes among them."""

    files_by_kind: _FilesByKind
    palettes: set[_Palette]


def infer_encoding(
    files: Sequence[File], table: ClassByColor, *, is_voc: bool, has_class_names: bool
) -> MaskEncoding:
    """Return the encoding of a dataset's label masks.

    Args:
        files: The label masks.
        table: The colours that the dataset lists in a table. It is empty if there is none.
        is_voc: Whether the files are in VOC's SegmentationClass.
        has_class_names: Whether the dataset names its classes.

    Raises:
        Ambiguous: If the files contradict each other, or have too many colours.
    """
    files_by_kind, palettes = _read_headers(files)
    if table:
        encoding = _encoding_with_table(files_by_kind, table)
    else:
        encoding = _encoding_without_table(files_by_kind, palettes, is_voc=is_voc)
    encoding.foreground = _find_foreground(encoding, files_by_kind, has_class_names=has_class_names)
    return encoding


def _encoding_with_table(files_by_kind: _FilesByKind, table: ClassByColor) -> MaskEncoding:
    kinds_read_by_color = set()
    for kind, files in files_by_kind.items():
        if _shows_table_colors(kind, files, table):
            kinds_read_by_color.add(kind)
    # The colour of VOC's borders is the ignore index, unless the table gives it a class.
    return MaskEncoding(kinds_read_by_color, {VOC_IGNORE_COLOR: IGNORE} | table)


def _shows_table_colors(kind: MaskKind, files: list[File], table: ClassByColor) -> bool:
    """Return whether the files of one kind show the table's colours, and not its class ids."""
    if kind is MaskKind.DEEP:
        return False
    colors = _sample_colors_except_black(files)
    if kind is MaskKind.COLOR and not are_all_grey(colors):
        return True
    if not colors:
        return BLACK in table

    listed = colors & table.keys()
    if kind is MaskKind.PALETTE:
        # A palette that is only for display may share a colour with the table by chance.
        return len(listed) >= len(colors) / 2
    # The files are grey, and a dark grey may be in the table and yet be a class id.
    has_bright_listed_grey = bool(listed - _GREYS_OF_IDS)
    return listed == colors or has_bright_listed_grey


def _sample_colors_except_black(files: list[File]) -> set[int]:
    """Return the colours of a few files that show more than black."""
    colors: set[int] = set()
    sampled = 0
    # An evenly spaced sample may be all black, so all the files are tried next.
    for _, mask in _decode(pick_evenly(files, _COLOR_SAMPLE) + files):
        mask_colors = mask.distinct_colors() - {BLACK}
        if mask_colors:
            colors |= mask_colors
            sampled += 1
        if sampled == _COLOR_SAMPLE:
            break
    return colors


def _encoding_without_table(
    files_by_kind: _FilesByKind, palettes: set[_Palette], *, is_voc: bool
) -> MaskEncoding:
    """Read the colours as grey levels or as VOC's palette if they fit, or else number them."""
    kinds_read_by_color = {MaskKind.COLOR}
    if _palettes_disagree(files_by_kind.get(MaskKind.PALETTE, []), palettes):
        kinds_read_by_color.add(MaskKind.PALETTE)
    color_files: list[File] = []
    for kind in kinds_read_by_color:
        color_files += files_by_kind.get(kind, [])

    if is_voc:
        # A sample is enough here: any colour in the other files that VOC lacks is a stray one.
        sample = _collect_colors(pick_evenly(color_files, _COLOR_SAMPLE))
        if not are_all_grey(sample) and sample <= VOC_CLASS_BY_COLOR.keys():
            return MaskEncoding(kinds_read_by_color, VOC_CLASS_BY_COLOR)

    colors = _collect_colors(color_files)
    if are_all_grey(colors):
        return MaskEncoding(kinds_read_by_color, class_by_color={})  # a grey level is its class id

    # The dataset is in colour. A tool that saves each file in the fewest bits may have left some
    # without colour channels, so those are read by their colours too.
    for kind in files_by_kind.keys() - kinds_read_by_color - {MaskKind.DEEP}:
        kinds_read_by_color.add(kind)
        for file, mask in _decode(files_by_kind[kind]):
            new_colors = mask.distinct_colors() - colors
            if new_colors & _GREYS_OF_IDS:
                raise Ambiguous(
                    f"{file.name} holds class ids, and {color_files[0].name} colours; say which "
                    "colour is which class in a class_dict.csv with name, r, g and b"
                )
            colors |= new_colors

    if colors <= VOC_CLASS_BY_COLOR.keys():
        return MaskEncoding(kinds_read_by_color, VOC_CLASS_BY_COLOR)
    class_by_color = {color: class_id for class_id, color in enumerate(sorted(colors))}
    # Black and one other colour can be numbered in only one sensible way.
    is_order_arbitrary = len(colors - {BLACK}) > 1
    return MaskEncoding(kinds_read_by_color, class_by_color, is_order_arbitrary)


def _palettes_disagree(files: Sequence[File], palettes: set[_Palette]) -> bool:
    """Return whether one index has different colours in different files."""
    longest = max(palettes, key=len, default=())
    if all(palette == longest[: len(palette)] for palette in palettes):
        return False

    # The palettes differ, but perhaps only in entries that no pixel uses.
    color_by_index: dict[int, int] = {}
    for _, mask in _decode(files):
        for index in mask.distinct_values():
            color = mask.palette[index]
            first_color = color_by_index.setdefault(index, color)
            if color != first_color:
                return True
    return False


def _find_foreground(
    encoding: MaskEncoding, files_by_kind: _FilesByKind, *, has_class_names: bool
) -> int | None:
    """Return the one foreground value, 1 or 255, that suits all files of a binary dataset.

    The files have                            The result is
    0 and 1                                   1
    0 and 255                                 255
    some 0 and 1, and others 0 and 255        255, if the 1 is only in 1-bit or palette files
                                              None, if classes are listed: 255 is the ignore index
                                              and otherwise the error `Ambiguous`
    any other value, or 1 and 255 in one      None, as the dataset is not binary
    """
    # The first file of each kind that has only 0 and 1, and the first with only 0 and 255.
    first_with_1: dict[MaskKind, File] = {}
    first_with_255: dict[MaskKind, File] = {}
    for kind, files in files_by_kind.items():
        for file, mask in _decode(pick_evenly(files, _BINARY_SAMPLE)):
            class_ids = encoding.to_class_ids(mask)
            highest = int(class_ids.max())
            if highest not in (0, 1, WHITE_LEVEL):
                return None
            is_in_between = (class_ids > 0) & (class_ids < highest)
            if is_in_between.any():
                return None
            if highest == 1:
                first_with_1.setdefault(kind, file)
            elif highest == WHITE_LEVEL:
                first_with_255.setdefault(kind, file)

    if not first_with_255:
        return 1 if first_with_1 else None

    # In a 1-bit or a palette file, 1 only means "not 0". Other files could have stored 255.
    kinds_with_literal_1 = first_with_1.keys() - {MaskKind.ONE_BIT, MaskKind.PALETTE}
    if not kinds_with_literal_1:
        return WHITE_LEVEL
    if has_class_names or encoding.class_by_color:
        return None

    file_with_1 = first_with_1[next(iter(kinds_with_literal_1))]
    file_with_255 = next(iter(first_with_255.values()))
    raise Ambiguous(
        f"{file_with_1.name} has 0 and 1, and {file_with_255.name} has 0 and 255; if both are the "
        "foreground, save all label masks with one value, and if 255 is the ignore index, name "
        "the classes in a classes.txt"
    )


def _read_headers(files: Sequence[File]) -> _HeaderSummary:
    files_by_kind: _FilesByKind = {}
    palettes = set()
    for file in files:
        with suppress(UnreadableError):  # it is reported when its item is loaded
            header = mask_header(file.path)
            files_by_kind.setdefault(header.kind, []).append(file)
            palettes.add(header.palette)
    return _HeaderSummary(files_by_kind, palettes)


def _decode(files: Iterable[File]) -> Iterator[tuple[File, StoredMask]]:
    """Yield each file that can be read, with its pixels."""
    for file in files:
        with suppress(UnreadableError):
            yield file, read_mask(file.path)


def _collect_colors(files: Sequence[File]) -> set[int]:
    """Return every colour that the files have, decoding several files at once."""
    colors: set[int] = set()
    threads = current_limits().images_at_once
    chunk_size = _FILES_PER_THREAD * threads
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(files), chunk_size):
            chunk = files[start : start + chunk_size]
            # The context carries the current limits into the threads.
            jobs = [pool.submit(copy_context().run, _colors_of_file, file) for file in chunk]
            for file, job in zip(chunk, jobs, strict=True):
                colors |= job.result()
                if len(colors) > _MAX_COLORS:
                    raise Ambiguous(
                        f"colour-coded label masks have at most {_MAX_COLORS} colours, got more "
                        f"with {file.name}; were they saved as JPEG, or resized? List the true "
                        "ones in a class_dict.csv with name, r, g and b"
                    )
    return colors


def _colors_of_file(file: File) -> set[int]:
    try:
        mask = read_mask(file.path)
    except UnreadableError:
        return set()
    return mask.distinct_colors()
