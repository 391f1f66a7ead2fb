"""Tell by their names which pipelines are for training and for validation of the same model.

Two such pipelines are called twins. A name is a variable's, as `parse_python` gives it. It may end
in the conditions of its branch, as in "train_tf (if args.augment)", and in its line if several
pipelines have the same name.

>>> partners(["mnist_train", "cifar_train", "cifar_val", "mnist_val"])
[('cifar_train', 'cifar_val'), ('mnist_train', 'mnist_val')]
>>> partners(["train_weak", "train_strong", "val"])
[('train_weak', 'val'), ('train_strong', 'val')]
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

# This matches the start of a negated condition, such as `not args.` or `!= '`.
_NOT = r"(?:not |!= ')[\w.]*"
_VALIDATION = re.compile(f"val|test|infer|{_NOT}train", re.IGNORECASE)
_NOT_VALIDATION = re.compile(f"{_NOT}(val|test|infer)", re.IGNORECASE)
_SPLIT = re.compile("train|val|test|infer", re.IGNORECASE)
_LINE = re.compile(r" \(line.*")


class SplitPair(NamedTuple):
    """The argument of `Rule.check_splits`: a pair of twins, and the items to try them on.

    Attributes:
        tracer: Gives the items, the seed and the limits.
        pipelines: The training pipeline and then the validation pipeline, by name.
    """

    tracer: Tracer
    pipelines: Mapping[str, Pipeline]


def twins(pipelines: Mapping[str, Pipeline]) -> list[Pair]:
    """Return the (training, validation) names among the pipelines that make a model's input."""
    names = [name for name, pipeline in pipelines.items() if pipeline.purpose == "images"]
    pairs = []
    for pair in partners(names):
        # A script's only two pipelines may as well be for a pair of images, or for two models.
        is_named = any(_SPLIT.search(name) for name in pair)
        if is_named or all(pipelines[name].is_used for name in pair):
            pairs.append(pair)
    return pairs


def partners(names: Collection[str]) -> list[Pair]:
    """Return the (training, validation) pairs among some pipelines' names.

    If there are only two names and neither says validation, they are paired as they are.
    """
    image_names = [name for name in names if purpose_by_name(name) == "images"]
    # If all the pipelines are named for labels, the images may themselves be masks.
    candidates = image_names or list(names)
    validation = [name for name in candidates if _is_validation(name)]
    others = [name for name in candidates if name not in validation]
    if len(others) == 2 and not validation:
        return _pair_only_two(others)
    training = [name for name in others if _says_train(name)] or others

    # Each validation pipeline goes with the training pipeline that is named most like it.
    pairs = []
    for name in validation:
        fitting = [other for other in training if _may_run_together(other, name)]
        if fitting:
            closest = max(fitting, key=partial(_likeness, candidates, validation=name))
            pairs.append((closest, name))

    # A training pipeline that is left over may share the validation pipeline of a pair.
    paired = [name for name, _ in pairs]
    for name in training:
        if name in paired:
            continue
        fitting = [other for first, other in pairs if _shares_validation(name, first, other)]
        if fitting:
            closest = max(fitting, key=partial(_likeness, candidates, name))
            pairs.append((name, closest))
    return pairs


def _pair_only_two(names: list[str]) -> list[Pair]:
    """Pair two names of which neither says validation, unless both say training."""
    training, other = sorted(names, key=lambda name: not _says_train(name))
    if _says_train(other) or not _may_run_together(training, other):
        return []
    return [(training, other)]


def _says_train(name: str) -> bool:
    return "train" in name.lower()


def _is_validation(name: str) -> bool:
    return bool(_VALIDATION.search(name)) and not _NOT_VALIDATION.search(name)


def _shares_validation(name: str, training: str, validation: str) -> bool:
    """Return whether a further training pipeline shares the validation of a pair.

    `train_strong` shares that of `train_weak`, but `mnist_train` does not share `cifar_val`.
    """
    if not _may_run_together(name, validation):
        return False
    if _variable(name) == _variable(training):
        return bool(_conditions(name))  # otherwise it is a namesake in another function
    return _says_train(name) and _topics(validation) <= _topics(name)


def _may_run_together(one: str, other: str) -> bool:
    """Return False for two branches of one `if`, unless it chooses the split."""
    for first in _conditions(one):
        for second in _conditions(other):
            if _contradict(first, second) and not _SPLIT.search(first + second):
                return False
    return True


def _contradict(first: str, second: str) -> bool:
    """Return whether two conditions exclude each other, as `a == 1` and `a == 2` do."""
    if first == second:
        return False
    if first.removeprefix("not ") == second.removeprefix("not "):
        return True
    if first.replace(" != ", " == ") == second.replace(" != ", " == "):
        return True
    subject, equals, _ = first.partition(" == ")
    return bool(equals) and second.startswith(subject + equals)


def _likeness(names: list[str], training: str, validation: str) -> tuple[float, float, float]:
    """Return a sort key for a pair: similar variables, then similar conditions, then nearness.

    Nearness decides among namesakes in several functions.
    """
    of_variables = _similarity(_variable(training), _variable(validation))
    of_conditions = _similarity(" ".join(_conditions(training)), " ".join(_conditions(validation)))
    # Of two neighbours, the half favours the training pipeline that comes before the validation.
    gap = abs(names.index(validation) - names.index(training) - 0.5)
    return of_variables, of_conditions, -gap


def _variable(name: str) -> str:
    return name.partition(" (")[0]


def _conditions(name: str) -> list[str]:
    """Return the conditions in a name, such as ["a", "not b"] for "tf (if a and not b)"."""
    without_line = _LINE.sub("", name)
    _, _, conditions = without_line.partition(" (if ")
    conditions = conditions.removesuffix(")")
    return conditions.split(" and ") if conditions else []


def _topics(name: str) -> set[str]:
    """Return the words of a variable's name, without the one for its split."""
    words = re.findall("[a-z]+[0-9]*", _variable(name).lower())
    return {word for word in words if not _SPLIT.search(word)}


def _similarity(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, one, other).ratio()
