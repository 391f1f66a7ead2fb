"""The roles that a user declares for the outputs of an item."""

import ast
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from torchvision.tv_tensors import BoundingBoxes

from vistx.data.outputs.box_tables import LAYOUTS, is_table
from vistx.data.outputs.fields import Field, are_coco_records, holds_image
from vistx.data.outputs.targets import are_keypoints, as_numbers, as_table
from vistx.errors import VistxError
from vistx.records.item import Pairing, Role
from vistx.records.layout import is_image, shape_of
from vistx.records.sample import are_pathways
from vistx.records.schema import BOX_FORMATS, TableLayout, TargetRole
from vistx.wording import format_shape

MEASUREMENTS = "measurements"
"""The role of an image whose values are no brightness."""
_MEASUREMENT_ROLES = (MEASUREMENTS, "depth", "flow")
_ROLES = {role.value: role for role in Role} | {"mask": Role.LABEL_MASK}
_ROLES |= dict.fromkeys(_MEASUREMENT_ROLES, Role.IMAGE)
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*["]"""
_STEP = re.compile(rf"""\[((?:{_QUOTED}|[^]"'])+)]|\.(\w+)""")
_NEEDS = {
    Role.IMAGE: "a picture",
    Role.LABEL_MASK: "a picture",
    Role.BOXES: "a table of 4 to 7 columns",
    Role.KEYPOINTS: "a table of (K, 2) or (N, K, 2), which may have more columns",
}
_MOST_LISTED = 24  # outputs in an error


@dataclass(frozen=True)
class Declaration:
    """The role of the outputs at or below one key.

    Attributes:
        key: As the user wrote it.
        steps: The keys that it stands for, as text.
        is_path: Whether those lead from the top of the item. A bare word matches at any depth.
        role: What these outputs are.
    """

    key: str
    steps: tuple[str, ...]
    is_path: bool
    role: TargetRole

    def depth_in(self, keys: Sequence[Hashable]) -> int:
        """Return how far down these keys it matches, or 0 if it does not."""
        if self.is_path:
            matches = len(keys) >= len(self.steps) and all(map(_stands_for, self.steps, keys))
            return len(self.steps) if matches else 0
        words = tuple(map(str, keys))
        return words.index(self.key) + 1 if self.key in words else 0

    def fits(self, field: Field) -> bool:
        """Return whether it is about this value, and the value can have its role."""
        return self.depth_in(field.keys) > 0 and _can_be(self.role.role, field.value)


@dataclass(frozen=True)
class Roles:
    """What `roles=` and `--role` say. It is hashable and can be pickled.

    Attributes:
        declarations: The user's.
        layouts: The path of each plain table of boxes, with the layout that its set agrees on.
    """

    declarations: tuple[Declaration, ...] = ()
    layouts: tuple[tuple[str, TableLayout], ...] = ()

    @classmethod
    def of(cls, roles: object) -> Self:
        """Read a dict such as {"flow": "other", 1: "boxes:cxcywh"}, or None."""
        if isinstance(roles, cls):
            return roles
        if roles is None:
            return cls()
        if not isinstance(roles, Mapping):
            raise VistxError(f'roles must be a dict such as {{1: "boxes:xywh"}}, got {roles!r}')
        declarations: dict[tuple[bool, tuple[str, ...]], Declaration] = {}
        for key, role in roles.items():
            new = _declaration(key, role)
            old = declarations.setdefault((new.is_path, new.steps), new)
            if old.role != new.role:
                raise VistxError(f"an output has one role, got two for {old.key} and {new.key}")
        return cls(tuple(declarations.values()))

    def __bool__(self) -> bool:
        return bool(self.declarations)

    def of_field(self, field: Field) -> TargetRole | None:
        """Return the role that is declared nearest to a value, if there is one."""
        matching = [each for each in self.declarations if each.depth_in(field.keys)]
        if not matching:
            return None
        return max(matching, key=lambda each: (each.depth_in(field.keys), each.is_path)).role

    def layout_of(self, field: Field) -> TableLayout | None:
        return next((layout for path, layout in self.layouts if path == field.path), None)

    def check(self, items: Iterable[Sequence[Field]]) -> None:
        """Raise unless, in some of these items, each key has a value that can take its role."""
        unfit = list(self.declarations)
        seen: dict[str, Field] = {}
        for item in items if self else ():
            if any(holds_image(field.value) for field in item):
                self._check_for_image(item)
            for field in item:
                seen[field.path] = field
                unfit = [each for each in unfit if not each.fits(field)]
            if not unfit:
                return
        if not seen:  # every item fails, which is a finding
            return
        first = unfit[0]
        for field in seen.values():
            if first.depth_in(field.keys):
                role = first.role.role
                raise VistxError(
                    f"the role {role} needs {_NEEDS[role]}, got {_described(field.value)} "
                    f"at {field.path}"
                )
        choices = ", ".join(list(seen)[:_MOST_LISTED]) or "an item is one value, with no keys"
        raise VistxError(f"a key of roles must match an output ({choices}), got {first.key!r}")

    def _check_for_image(self, item: Sequence[Field]) -> None:
        for field in item:
            role = self.of_field(field)
            if holds_image(field.value) and (role is None or role.role is Role.IMAGE):
                return
        keys = ", ".join(each.key for each in self.declarations)
        raise VistxError(f"roles must leave one output as an image, got other roles for {keys}")


NO_ROLES = Roles()


def _can_be(role: Role, value: object) -> bool:
    if role not in _NEEDS or value is None:
        return True
    if role is Role.BOXES and (isinstance(value, BoundingBoxes) or are_coco_records(value)):
        return True
    if role is Role.IMAGE:
        return is_image(value) or are_pathways(value)
    if role is Role.LABEL_MASK:
        return is_image(value)
    array = as_numbers(value)
    if array is None:
        return False
    return (
        is_table(as_table(array)) if role is Role.BOXES else are_keypoints(array) or not array.size
    )


def _described(value: object) -> str:
    shape = shape_of(value)
    return (
        f"{type(value).__name__} of shape {format_shape(shape)}" if shape else type(value).__name__
    )


def shortest_key(path: str, paths: Sequence[str]) -> int | str:
    """Return the simplest key of `roles=` that means this one of an item's paths."""
    steps = _steps_of(path)
    if not steps:
        return path
    last = steps[-1]
    if last.isdecimal() and path == f"[{last}]":
        return int(last)
    if not last.isidentifier():  # it may read as a path, an index or a flag
        return path
    is_unique = sum(last in _steps_of(other) for other in paths) == 1
    return last if is_unique else path


def _steps_of(path: str) -> tuple[str, ...]:
    return tuple(attribute or _key_text(index) for index, attribute in _STEP.findall(path))


def _key_text(index: str) -> str:
    """Return what stands between a path's brackets as `str` would write that key."""
    try:
        return str(ast.literal_eval(index.strip()))
    except (SyntaxError, TypeError, ValueError):  # a word without quotes, or an object's repr
        return index.strip()


def _stands_for(step: str, key: Hashable) -> bool:
    return step in (key, str(key)) or (not isinstance(key, str) and step == repr(key))


def _declaration(key: object, role: object) -> Declaration:
    if isinstance(key, bool) or not isinstance(key, int | str | tuple):
        raise VistxError(f"a key of roles must be a dict key, an index or a path, got {key!r}")
    text = str(key)
    if text.startswith(("[", ".")) and not _STEP.sub("", text):
        return Declaration(text, _steps_of(text), True, _role(text, role))
    return Declaration(text, (text,), text.isdigit(), _role(text, role))


def _role(key: str, text: object) -> TargetRole:
    name, _, box_format = str(text).lower().partition(":")
    name = name.strip().replace("_", " ").replace("-", " ")
    if name in tuple(Pairing) and not box_format:
        return TargetRole(Role.IMAGE, is_declared=True, pairing=Pairing(name))
    role = _ROLES.get(name)
    if role is None or (box_format and role is not Role.BOXES):
        choices = "image, label mask, boxes, boxes:FORMAT, keypoints, class, target, view, "
        choices += "measurements or other"
        raise VistxError(f"the role of {key} must be {choices}, got {text!r}")
    box_format = box_format.strip()
    formats = [*LAYOUTS, *BOX_FORMATS]
    if box_format and box_format not in formats:
        choices = ", ".join(formats)
        raise VistxError(f"the box format of {key} must be one of {choices}, got {box_format!r}")
    holds_measurements = name in _MEASUREMENT_ROLES
    return TargetRole(role, box_format, is_declared=True, holds_measurements=holds_measurements)
