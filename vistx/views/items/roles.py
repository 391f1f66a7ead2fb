"""Say what the outputs of some items were taken for, and how to settle a guess."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vistx.data.outputs.roles import MEASUREMENTS, shortest_key
from vistx.records.item import Certainty, Output, Role

_MOST_NAMED = 3  # paths of one role
_MOST_KINDS = 12


class RoleGroup(NamedTuple):
    """The outputs that were taken for one thing."""

    paths: str
    description: str
    is_guess: bool


class RoleList(NamedTuple):
    """What an item holds.

    Attributes:
        groups: Its outputs, by what they were taken for.
        main: The path of its main image, if it has several.
        argument: The Python that would settle one of the guesses, if there are any.
        flag: The same for the command line.
    """

    groups: Sequence[RoleGroup]
    main: str = ""
    argument: str = ""
    flag: str = ""

    def __str__(self) -> str:
        text = "; ".join(f"{group.paths}: {group.description}" for group in self.groups)
        return f"{text}. Settle a guess with {self.argument}" if self.argument else text


def role_list(items: Iterable[Iterable[Output]]) -> RoleList | None:
    """Return what these items hold, or None for one image with labels that leave no doubt."""
    by_path: dict[str, list[Output]] = defaultdict(list)
    for item in items:
        for output in item:
            by_path[output.path].append(output)
    outputs: list[Output] = []
    for alike in by_path.values():
        # An empty table is surely no boxes, which says nothing of the format of the others.
        outputs += [each for each in alike if each.certainty is Certainty.GUESSED] or alike

    images = {output.path for output in outputs if output.role is Role.IMAGE}
    if len(images) < 2 and all(output.certainty is Certainty.SURE for output in outputs):
        return None

    paths: dict[tuple[str, bool], dict[str, None]] = defaultdict(dict)
    for output in outputs:
        paths[output.description, output.certainty is Certainty.GUESSED][output.path] = None
    groups = [RoleGroup(_listed(list(own)), *kind) for kind, own in paths.items()][:_MOST_KINDS]

    main = outputs[0].path if len(images) > 1 else ""
    for output in outputs:
        if output.certainty is Certainty.GUESSED and output.path:
            key = shortest_key(output.path, list(by_path))
            role = _as_declared(output)
            argument = f'roles={{{_as_python(key)}: "{role}"}}'
            return RoleList(groups, main, argument, f"--role {shlex.quote(f'{key}={role}')}")
    return RoleList(groups, main)


def _as_python(key: int | str) -> str:
    return repr(key) if '"' in str(key) else json.dumps(key, ensure_ascii=False)


def _listed(paths: Sequence[str]) -> str:
    if len(paths) <= _MOST_NAMED:
        return ", ".join(paths) or "the item"
    return f"{paths[0]}, {paths[1]} and {len(paths) - 2} more"


def _as_declared(output: Output) -> str:
    if output.holds_measurements:
        return MEASUREMENTS
    if output.role is Role.LABEL_MASK:
        return "mask"
    return "boxes:FORMAT" if output.role is Role.BOXES else output.role.value
