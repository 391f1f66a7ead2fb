"""Turn --dataset, --transform and --model into objects."""

import re
import shlex
import tokenize
from argparse import Namespace
from dataclasses import replace

from torch import nn

from vistx.analysis.dataset.editing import pipelines_for
from vistx.commands.terminal import remark
from vistx.data.annotated.load import load_annotated
from vistx.data.folders import clean_path
from vistx.data.image_set import load_images
from vistx.data.items import FIRST_ITEMS
from vistx.errors import VistxError
from vistx.limits import LOCAL
from vistx.models.lookup import imported_model, load_weights, made, named_model
from vistx.pipelines.live import as_pipelines
from vistx.pipelines.parsing.parse import read_pipelines, read_value, suggested_values
from vistx.pipelines.pipeline import Pipeline, for_images
from vistx.session.source import Source

_SCRIPT = re.compile(r"(.+\.py)(?::(.*))?", re.IGNORECASE)


def images_of(options: Namespace, folder: str | None, *, is_needed: bool = True) -> object:
    if options.dataset is None:
        if folder is None and is_needed and not options.annotations:
            raise VistxError("give a folder, or --dataset package.module:name")
        return _labelled(options, folder)
    if options.annotations or options.format or options.split:
        raise VistxError("--annotations, --format and --split are for a folder, got --dataset")
    if folder is not None:
        raise VistxError(f"give a folder or --dataset, and not both, got {folder} too")
    path = re.sub(r"\.py(?=:)", "", options.dataset).removeprefix("./").replace("/", ".")
    if not re.fullmatch(r"[\w.]+:[\w.]+", path):
        raise VistxError(f"--dataset takes package.module:name, got {options.dataset}")
    dataset = made(path)
    if isinstance(dataset, str | dict | tuple) or not any(
        hasattr(dataset, x) for x in ("__getitem__", "__iter__")
    ):
        raise VistxError(
            f"{path} must be a Dataset or a DataLoader, or make one, got {type(dataset).__name__}"
        )
    return dataset


def _labelled(options: Namespace, folder: str | None) -> object:
    """With no word on its labels, a folder opens with those that it has."""
    if not (options.annotations or options.format or options.split):
        return folder
    if not (path := folder or options.annotations):
        raise VistxError("--format and --split need a folder")
    if options.format == "none":
        return load_images(path)
    annotations = options.annotations if folder else None
    return load_annotated(path, annotations, format=options.format, split=options.split)


def opened(options: Namespace, first: int = FIRST_ITEMS) -> tuple[Source, dict[str, Pipeline]]:
    """With the pipelines of --transform, or else the dataset's own."""
    transform = transform_of(options)
    source = Source.of(images_of(options, options.folder), first=first, roles=roles_of(options))
    return source, pipelines_for(source.items, transform)


def roles_of(options: Namespace) -> dict[str, str]:
    """Return what each --role KEY=ROLE says."""
    roles = {}
    for flag in options.role:
        key, _, role = flag.rpartition("=")
        if not key:
            raise VistxError(f"--role must be KEY=ROLE, such as 1=boxes:xywh, got {flag!r}")
        roles[key] = role
    return roles


def transform_of(options: Namespace) -> object:
    if options.input and (options.dataset or not options.transform):
        raise VistxError("--input says how a folder's files reach --transform, and needs both")
    if options.set and not _SCRIPT.fullmatch(options.transform or ""):
        raise VistxError("--set fills in a value of --transform SCRIPT.py, and needs that")
    transform = None if options.transform is None else _transform(options.transform, options)
    if not options.input:
        return transform
    return {
        name: replace(x, input=options.input)
        for name, x in as_pipelines(transform, has_targets=True).items()
    }


def _transform(given: str, options: Namespace) -> object:
    try:
        if script := _SCRIPT.fullmatch(given):
            return _parsed(script[1], script[2], options.set)
        if re.fullmatch(r"[\w.]{2,}:[\w.]+", given) and not clean_path(given).exists():
            transform = made(given, may_take_images=True)
            as_pipelines(transform)  # to refuse it under its name
            return transform
        with clean_path(given).open("rb") as file:
            return {"": Pipeline.from_json(file.read(LOCAL.pipeline_bytes + 1))}
    except VistxError as error:
        raise VistxError(f"{given}: {error}") from error


def only(pipelines: dict[str, Pipeline]) -> Pipeline:
    first, *others = pipelines.values()
    if others:
        raise VistxError(f"name one pipeline after a colon, of: {', '.join(pipelines)}")
    return first


def seed_of(options: Namespace, *pipelines: Pipeline) -> int:
    """The flag's, or else the one that a pipeline was saved with."""
    seeds = (options.seed, *(pipeline.seed for pipeline in pipelines), 0)
    return next(seed for seed in seeds if seed is not None)


def _values_of(settings: list[str]) -> dict[str, object]:
    """Read the NAME=VALUE of each --set."""
    texts: dict[str, str] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise VistxError(f"--set takes NAME=VALUE, got {setting}")
        first = texts.setdefault(name.strip(), text)
        if first != text:
            raise VistxError(f"--set gives {name.strip()} twice, got {first} and {text}")
    return {name: read_value(text) for name, text in texts.items()}


def _parsed(path: str, name: str | None, settings: list[str]) -> dict[str, Pipeline]:
    if clean_path(path).stat().st_size > 4 * LOCAL.paste_characters:  # tokenize reads whole lines
        raise VistxError(f"a script has at most {LOCAL.paste_characters:,} characters, got more")
    try:
        with tokenize.open(clean_path(path)) as file:
            text = file.read(LOCAL.paste_characters + 1)
    except (SyntaxError, UnicodeError) as error:
        raise VistxError(f"Python cannot read this text; save it as UTF-8 ({error})") from error
    values = _values_of(settings)
    every = read_pipelines(text, values, LOCAL)
    chosen = {key: each for key, each in every.items() if key == name}
    chosen = chosen or {key: each for key, each in every.items() if (name or "") in key}
    if not chosen:
        raise VistxError(f"it has no such pipeline, only {', '.join(every)}")
    if name is None:
        chosen, others = for_images(chosen)
        for other, why in others.items():
            remark(f"{other} is passed over: {why}; {shlex.quote(f'{path}:{other}')} takes it")
    for key in values:
        if key.rpartition(".")[2].partition("[")[0] not in text:
            raise VistxError(f"--set names {key}, which the script does not have")
    if fields := dict.fromkeys(field for each in chosen.values() for field in each.fields):
        defaults = suggested_values(text)
        wanted = (f"{x}={defaults.get(x.rpartition('.')[2], 'VALUE')}" for x in fields)
        flags = " ".join(f"--set {shlex.quote(each)}" for each in wanted)
        raise VistxError(f"the script is read, not run, so give it {flags}, or use --dataset")
    return chosen


def model_of(options: Namespace) -> nn.Module | None:
    name, weights = options.model, options.weights
    if name is None:
        if weights is not None:
            raise VistxError("--weights needs --model, to say which model they are for")
        return None
    model = imported_model(name) if ":" in name else named_model(name)
    if weights is not None:
        load_weights(model, clean_path(weights))
    return model
