"""Tell by their names which pipelines are for training and for validation of the same model.

A name is a variable's, as `parse_python` gives it: perhaps with the conditions of its branch, as in
"train_tf (if args.augment)", and with its line if it has namesakes.
"""

import difflib
import re
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

from vistx.analysis.tracer import Tracer
from vistx.pipelines.parsing.roles import purpose_by_name
from vistx.pipelines.pipeline import Pipeline

Pair = tuple[str, str]
"""The names of a training pipeline and of its validation twin."""

_NOT = r"(?:not |!= ')[\w.]*"
_VALIDATION = re.compile(f"val|test|infer|{_NOT}train", re.IGNORECASE)
_NOT_VALIDATION = re.compile(f"{_NOT}(val|test|infer)", re.IGNORECASE)
_SPLIT = re.compile("train|val|test|infer", re.IGNORECASE)
_LINE = re.compile(r" \(line.*")


class Splits(NamedTuple):
    """A training pipeline and its validation twin by their names, and what traces some items."""

    tracer: Tracer
    pipelines: Mapping[str, Pipeline]


def twins(pipelines: Mapping[str, Pipeline]) -> list[Pair]:
    """Return the pairs among the pipelines that are for a model's input."""
    names = [name for name, pipeline in pipelines.items() if pipeline.purpose == "images"]
    pairs = []
    for pair in partners(names):
        # A script's only two pipelines may as well be for a pair of images, or for two models.
        is_named = any(_SPLIT.search(name) for name in pair)
        if is_named or all(pipelines[name].is_used for name in pair):
            pairs.append(pair)
    return pairs


def partners(names: Collection[str]) -> list[Pair]:
    """Pair the two names that there are, or else those that say training and validation."""
    # If all are named for labels, the images may be of masks.
    names = [name for name in names if purpose_by_name(name) == "images"] or list(names)
    validation = [name for name in names if _is_validation(name)]
    training = [name for name in names if name not in validation]
    if len(training) == 2 and not validation:
        first, second = sorted(training, key=lambda name: "train" not in name.lower())
        is_pair = "train" not in second.lower() and _may_run_together(first, second)
        return [(first, second)] if is_pair else []
    training = [name for name in training if "train" in name.lower()] or training

    pairs = []
    for name in validation:
        fitting = [other for other in training if _may_run_together(other, name)]
        if fitting:
            pairs.append((max(fitting, key=partial(_likeness, names, validation=name)), name))

    paired = [name for name, _ in pairs]
    for name in training:
        fitting = [other for first, other in pairs if _is_branch_for(name, first, other)]
        if fitting and name not in paired:
            pairs.append((name, max(fitting, key=partial(_likeness, names, name))))
    return pairs


def _is_validation(name: str) -> bool:
    return bool(_VALIDATION.search(name)) and not _NOT_VALIDATION.search(name)


def _is_branch_for(name: str, training: str, validation: str) -> bool:
    """Return whether a further training pipeline shares the validation of a pair.

    `train_strong` shares that of `train_weak`, but `mnist_train` does not share `cifar_val`.
    """
    if not _may_run_together(name, validation):
        return False
    if _variable(name) == _variable(training):
        return bool(_conditions(name))  # otherwise it is a namesake in another function
    return "train" in name.lower() and _topics(validation) <= _topics(name)


def _may_run_together(one: str, other: str) -> bool:
    """Return False for two branches of one `if`, unless it chooses the split."""
    for first in _conditions(one):
        for second in _conditions(other):
            if _contradict(first, second) and not _SPLIT.search(first + second):
                return False
    return True


def _contradict(first: str, second: str) -> bool:
    if first == second:
        return False
    if first.removeprefix("not ") == second.removeprefix("not "):
        return True
    if first.replace(" != ", " == ") == second.replace(" != ", " == "):
        return True
    subject, equals, _ = first.partition(" == ")
    return bool(equals) and second.startswith(subject + equals)


def _likeness(names: list[str], training: str, validation: str) -> tuple[float, float, float]:
    """Rank a pair. Of namesakes in several functions, each goes with the one just before it."""
    gap = abs(names.index(validation) - names.index(training) - 0.5)
    of_variables = _ratio(_variable(training), _variable(validation))
    of_conditions = _ratio(" ".join(_conditions(training)), " ".join(_conditions(validation)))
    return of_variables, of_conditions, -gap


def _variable(name: str) -> str:
    return name.partition(" (")[0]


def _conditions(name: str) -> list[str]:
    written = _LINE.sub("", name).partition(" (if ")[2].removesuffix(")")
    return written.split(" and ") if written else []


def _topics(name: str) -> set[str]:
    """Return the words of a variable's name, without the one for its split."""
    words = re.findall("[a-z]+[0-9]*", _variable(name).lower())
    return {word for word in words if not _SPLIT.search(word)}


def _ratio(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one, other).ratio()
