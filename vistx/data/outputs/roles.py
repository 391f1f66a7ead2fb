"""Parse and check `roles=` (`--role` on the command line), which says what an item's values are.

    roles={
        1: "boxes:cxcywh",        # an index: item[1]
        "weights": "other",       # a word: the dict key or attribute "weights", at any depth
        '[2]["rects"]': "boxes",  # a path: item[2]["rects"]
    }

A key covers every value at or below the place that it names. If several keys cover a value, the
deepest match wins. A tuple key is not a path: it matches a dict key that is that tuple.

    Role                       The value is
    image                      an image
    target                     an image that must stay aligned with the main one, as in restoration
    view                       an image that need not, as in contrastive learning
    measurements, depth, flow  an image whose values are not brightness
    label mask, mask           a class id for each pixel
    boxes, boxes:FORMAT        a table of boxes, in a format such as "xywh" or "yolo"
    keypoints                  a table of points
    class                      a class
    other                      none of these

The whole dict is parsed to `Roles`, and each entry to a `Declaration`. Its role, of whichever row,
becomes a `TargetRole`: "boxes:xywh" is `Role.BOXES` with a box format, and the first four rows are
all `Role.IMAGE`.

A `Field` is one value of an item, with its path. Error messages call it an *output*.
"""

import ast
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from torchvision.tv_tensors import BoundingBoxes

from vistx.data.outputs.arrays import are_keypoints, as_numbers, as_table
from vistx.data.outputs.box_formats import UNITLESS_FORMATS
from vistx.data.outputs.box_tables import is_table
from vistx.data.outputs.fields import Field, are_coco_annotations, holds_image
from vistx.errors import VistxError
from vistx.records.item import Pairing, Role
from vistx.records.layout import is_image, shape_of
from vistx.records.sample import are_pathways
from vistx.records.schema import BOX_FORMATS, TableLayout, TargetRole
from vistx.wording import format_shape

MEASUREMENTS = "measurements"
"""The name of the role of an image whose values are not brightness, such as a depth map."""

_MEASUREMENT_NAMES = (MEASUREMENTS, "depth", "flow")
_ROLES_BY_NAME = {
    **{role.value: role for role in Role},
    "mask": Role.LABEL_MASK,
    **dict.fromkeys(_MEASUREMENT_NAMES, Role.IMAGE),
}
# What a value must be to have a role, worded for error messages. The other roles fit any value.
_REQUIREMENTS = {
    Role.IMAGE: "a picture",
    Role.LABEL_MASK: "a picture",
    Role.BOXES: "a table of 4 to 7 columns",
    Role.KEYPOINTS: "a table of (K, 2) or (N, K, 2), which may have more columns",
}
# An error lists no more of an item's paths than this, to stay readable.
_MAX_LISTED_PATHS = 24

_PATH_PART = re.compile(
    r"""
    \[(                         # group 1 is the index in [index], which is made of
        (?: '(?:\\.|[^'\\])*'   # strings in single quotes, which may contain a bracket,
          | "(?:\\.|[^"\\])*"   # strings in double quotes,
          | [^]"']              # and other characters
        )+
    )]
    | \.(\w+)                   # group 2 is the name in .name
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Declaration:
    """One entry of `roles=`, which gives a role to the values at or below one key.

    Attributes:
        key: The key as the user wrote it, as text.
        parts: The indices and dict keys in it, as text: ("2", "rects") for '[2]["rects"]'.
        is_path: Whether `parts` lead from the top of the item. A word matches at any depth.
        meaning: The parsed role string: a `Role`, with details such as the box format.
    """

    key: str
    parts: tuple[str, ...]
    is_path: bool
    meaning: TargetRole

    def match_depth(self, keys: Sequence[Hashable]) -> int:
        """Return the depth at which this matches a field's keys, from 1, or 0 if it does not.

        A word that occurs twice among the keys matches at its first, shallower place.
        """
        if self.is_path:
            if len(keys) >= len(self.parts) and all(map(_names_key, self.parts, keys)):
                return len(self.parts)
            return 0
        for depth, key in enumerate(keys, start=1):
            if str(key) == self.key:
                return depth
        return 0

    def covers(self, field: Field) -> bool:
        """Return whether a field is at or below the place that this names."""
        return self.match_depth(field.keys) > 0

    def fits(self, field: Field) -> bool:
        """Return whether this covers a field, and the field's value can have the role."""
        return self.covers(field) and _can_have_role(field.value, self.meaning.role)


@dataclass(frozen=True)
class Roles:
    """The user's declarations for a dataset, and the layouts inferred for its tables of boxes.

    It is hashable and can be pickled. `bool(roles)` says only whether the user declared anything,
    and ignores `layouts`.

    Attributes:
        declarations: The entries of `roles=`.
        layouts: The path of each plain array of boxes, with its columns and box format. This is
            empty until `vistx.analysis.roles.table_layouts` makes a copy with them filled in.
    """

    declarations: tuple[Declaration, ...] = ()
    layouts: tuple[tuple[str, TableLayout], ...] = ()

    @classmethod
    def of(cls, roles: object) -> Self:
        """Parse the user's `roles=`, which is None or a dict such as {1: "boxes:xywh"}."""
        if isinstance(roles, cls):
            return roles
        if roles is None:
            return cls()
        if not isinstance(roles, Mapping):
            raise VistxError(f'roles must be a dict such as {{1: "boxes:xywh"}}, got {roles!r}')

        # Several keys, such as 1 and "[1]", may name the same place.
        by_place: dict[tuple[bool, tuple[str, ...]], Declaration] = {}
        for key, role_text in roles.items():
            new = _parse_declaration(key, role_text)
            first = by_place.setdefault((new.is_path, new.parts), new)
            if first.meaning != new.meaning:
                raise VistxError(f"an output has one role, got two for {first.key} and {new.key}")
        return cls(tuple(by_place.values()))

    def __bool__(self) -> bool:
        return bool(self.declarations)

    def declared_for(self, field: Field) -> TargetRole | None:
        """Return the role that is declared for a field, or None.

        The deepest match wins. At the same depth, a path overrules a word.
        """
        covering = [declaration for declaration in self.declarations if declaration.covers(field)]
        if not covering:
            return None

        def precedence(declaration: Declaration) -> tuple[int, bool]:
            return declaration.match_depth(field.keys), declaration.is_path

        return max(covering, key=precedence).meaning

    def layout_of(self, field: Field) -> TableLayout | None:
        """Return the layout that was inferred for a table of boxes, or None."""
        for path, layout in self.layouts:
            if path == field.path:
                return layout
        return None

    def check(self, items: Iterable[Sequence[Field]]) -> None:
        """Raise unless each declaration fits a value in at least one of the items.

        Args:
            items: The fields of each item. Iteration stops once every declaration has fitted.
        """
        if not self.declarations:
            return
        unfit = list(self.declarations)
        fields_by_path: dict[str, Field] = {}
        for fields in items:
            self._check_an_image_remains(fields)
            for field in fields:
                fields_by_path[field.path] = field
                unfit = [declaration for declaration in unfit if not declaration.fits(field)]
            if not unfit:
                return
        if not fields_by_path:  # every item failed to load, which is reported elsewhere
            return
        raise _unfit_error(unfit[0], fields_by_path)

    def _check_an_image_remains(self, fields: Sequence[Field]) -> None:
        """Raise if an item has images, and all of them are declared to be something else."""
        images = [field for field in fields if holds_image(field.value)]
        if not images:
            return
        for field in images:
            declared = self.declared_for(field)
            if declared is None or declared.role is Role.IMAGE:
                return
        keys = ", ".join(declaration.key for declaration in self.declarations)
        raise VistxError(f"roles must leave one output as an image, got other roles for {keys}")


NO_ROLES = Roles()


def _can_have_role(value: object, role: Role) -> bool:
    if role not in _REQUIREMENTS or value is None:
        return True
    if role is Role.IMAGE:
        return is_image(value) or are_pathways(value)  # SlowFast's input is a list of two clips
    if role is Role.LABEL_MASK:
        return is_image(value)
    if role is Role.BOXES and (isinstance(value, BoundingBoxes) or are_coco_annotations(value)):
        return True

    array = as_numbers(value)
    if array is None:
        return False
    if role is Role.BOXES:
        return is_table(as_table(array))
    return are_keypoints(array) or array.size == 0


def _unfit_error(declaration: Declaration, fields_by_path: Mapping[str, Field]) -> VistxError:
    """Return the error for a declaration that covers the wrong kind of value, or no value."""
    for field in fields_by_path.values():
        if declaration.covers(field):
            role = declaration.meaning.role
            return VistxError(
                f"the role {role} needs {_REQUIREMENTS[role]}, got {_type_and_shape(field.value)} "
                f"at {field.path}"
            )
    paths = list(fields_by_path)[:_MAX_LISTED_PATHS]
    choices = ", ".join(paths) or "an item is one value, with no keys"
    return VistxError(f"a key of roles must match an output ({choices}), got {declaration.key!r}")


def _type_and_shape(value: object) -> str:
    shape = shape_of(value)
    if not shape:
        return type(value).__name__
    return f"{type(value).__name__} of shape {format_shape(shape)}"


def shortest_key(path: str, paths: Sequence[str]) -> int | str:
    """Return the simplest key of `roles=` that selects one value of an item and no other.

    Args:
        path: The value's path. `[1]` gives 1, and `[1]["rects"]` gives "rects" if that is unique.
        paths: The paths of all the item's values.
    """
    parts = _split_path(path)
    if not parts:
        return path
    last = parts[-1]
    if last.isdecimal() and path == f"[{last}]":
        return int(last)
    # Alone, a key such as "[0]", "3" or "-x" could be taken for a path, an index or a shell option.
    if not last.isidentifier():
        return path
    paths_with_word = [other for other in paths if last in _split_path(other)]
    return last if len(paths_with_word) == 1 else path


def _split_path(path: str) -> tuple[str, ...]:
    """Return the keys in a path as text: ("1", "meta", "rects") for '[1]["meta"].rects'."""
    parts = []
    for index, attribute in _PATH_PART.findall(path):
        parts.append(attribute or _index_as_text(index))
    return tuple(parts)


def _index_as_text(index: str) -> str:
    """Return the key between a path's brackets as `str` would write it, so without quotes."""
    index = index.strip()
    try:
        return str(ast.literal_eval(index))
    except (SyntaxError, TypeError, ValueError):  # a word without quotes, or an object's repr
        return index


def _names_key(part: str, key: Hashable) -> bool:
    """Return whether one part of a path names a key, which may be any object, such as an enum."""
    if part in (key, str(key)):
        return True
    return not isinstance(key, str) and part == repr(key)


def _parse_declaration(key: object, role_text: object) -> Declaration:
    if isinstance(key, bool) or not isinstance(key, int | str | tuple):
        raise VistxError(f"a key of roles must be a dict key, an index or a path, got {key!r}")
    text = str(key)
    meaning = _parse_role(text, role_text)
    is_written_as_path = text.startswith(("[", ".")) and _PATH_PART.sub("", text) == ""
    if is_written_as_path:
        return Declaration(text, _split_path(text), is_path=True, meaning=meaning)
    # A number is an index of the item itself, and not of any list inside it.
    return Declaration(text, (text,), is_path=text.isdigit(), meaning=meaning)


def _parse_role(key: str, text: object) -> TargetRole:
    """Parse a role such as "label_mask" or "boxes:xywh". An error names `key`."""
    name, _, box_format = str(text).lower().partition(":")
    name = name.strip().replace("_", " ").replace("-", " ")
    if name in tuple(Pairing) and not box_format:  # "target" or "view"
        return TargetRole(Role.IMAGE, is_declared=True, pairing=Pairing(name))

    role = _ROLES_BY_NAME.get(name)
    if role is None or (box_format and role is not Role.BOXES):
        raise VistxError(
            f"the role of {key} must be image, label mask, boxes, boxes:FORMAT, keypoints, class, "
            f"target, view, measurements or other, got {text!r}"
        )
    box_format = box_format.strip()
    formats = [*UNITLESS_FORMATS, *BOX_FORMATS]  # "xywh" may be pixels or 0..1; "coco" says which
    if box_format and box_format not in formats:
        choices = ", ".join(formats)
        raise VistxError(f"the box format of {key} must be one of {choices}, got {box_format!r}")
    holds_measurements = name in _MEASUREMENT_NAMES
    return TargetRole(role, box_format, is_declared=True, holds_measurements=holds_measurements)
