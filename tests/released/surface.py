"""Describe the public surface, in the form of surface.json."""

import argparse
import dataclasses
import inspect
from unittest import mock

import vistx
from vistx.cli import main


def parameters(function):
    """[name, kind, default] of each, where "-" is no default."""
    names = {id(inspect.Parameter.empty): "-", id(vistx.read_image): "read_image"}
    return [
        [each.name, each.kind.name, names.get(id(each.default), repr(each.default))]
        for each in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """What vistx's own classes define: methods with their parameters, and attributes as None."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("vistx")]
    names = {name for base in own for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    found = {name: getattr(cls, name, None) for name in sorted(names) if not name.startswith("_")}
    return {name: parameters(x) if inspect.isroutine(x) else None for name, x in found.items()}


def names():
    surface = {}
    for module in (vistx, vistx.transforms):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            is_called = callable(thing) and thing is not vistx.VistxError
            surface[path] = parameters(thing) if is_called else None
            if isinstance(thing, type):
                surface |= {f"{path}.{key}": each for key, each in members(thing).items()}
    return surface


def commands():
    """For each, how its arguments are spelt, and how many values each takes."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        main([])
    (choice,) = (x for x in parse.call_args.args[0]._actions if isinstance(x.choices, dict))
    return {
        name: {flag: x.nargs for x in parser._actions for flag in x.option_strings or [x.dest]}
        for name, parser in choice.choices.items()
    }
