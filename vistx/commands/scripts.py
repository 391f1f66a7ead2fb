"""Read the pipelines of `--transform train.py[:name]` from the script's text. Nothing is run."""

import shlex
import tokenize
from collections.abc import Iterable

from vistx.commands.terminal import remark
from vistx.data.folders import clean_path
from vistx.errors import VistxError
from vistx.limits import LOCAL
from vistx.pipelines.parsing.parse import parse_field_value, read_pipelines, suggested_values
from vistx.pipelines.pipeline import Pipeline, select_image_pipelines

_MAX_CHARACTERS = LOCAL.paste_characters  # as for a script that is pasted into the web app
_MAX_BYTES_OF_A_CHARACTER = 4  # in UTF-8


def read_script(path: str, name: str | None, set_flags: list[str]) -> dict[str, Pipeline]:
    """Return a script's pipelines by their names.

    Args:
        path: The script.
        name: The name of the pipeline to return, or a substring of several names. None returns all
            pipelines that are for the model's input, and not for its targets.
        set_flags: Each NAME=VALUE of --set, for values such as `args.size` that the text lacks.
    """
    text = _read_text(path)
    values = _parse_set_flags(set_flags)
    pipelines = _choose(read_pipelines(text, values, LOCAL), name)
    if name is None:
        pipelines, passed_over = select_image_pipelines(pipelines)
        for other, reason in passed_over.items():
            remark(f"{other} is passed over: {reason}; {shlex.quote(f'{path}:{other}')} takes it")
    _check_names_occur(values, text)
    _check_no_value_is_missing(pipelines.values(), text)
    return pipelines


def _read_text(path: str) -> str:
    file_path = clean_path(path)
    # tokenize reads whole lines to find the encoding, so a huge file must be refused before that.
    if file_path.stat().st_size > _MAX_BYTES_OF_A_CHARACTER * _MAX_CHARACTERS:
        raise VistxError(f"a script has at most {_MAX_CHARACTERS:,} characters, got more")
    try:
        with tokenize.open(file_path) as file:
            return file.read(_MAX_CHARACTERS + 1)  # one more makes `read_pipelines` refuse it
    except (SyntaxError, UnicodeError) as error:
        raise VistxError(f"Python cannot read this text; save it as UTF-8 ({error})") from error


def _parse_set_flags(flags: list[str]) -> dict[str, object]:
    texts: dict[str, str] = {}
    for flag in flags:
        name, equals, text = flag.partition("=")
        if not equals:
            raise VistxError(f"--set takes NAME=VALUE, got {flag}")
        name = name.strip()
        earlier = texts.setdefault(name, text)
        if earlier != text:
            raise VistxError(f"--set gives {name} twice, got {earlier} and {text}")
    return {name: parse_field_value(text) for name, text in texts.items()}


def _choose(pipelines: dict[str, Pipeline], name: str | None) -> dict[str, Pipeline]:
    """Return the pipeline with exactly this name, or else all whose names contain it."""
    if name is not None and name in pipelines:
        return {name: pipelines[name]}
    part = name or ""
    chosen = {key: pipeline for key, pipeline in pipelines.items() if part in key}
    if not chosen:
        raise VistxError(f"it has no such pipeline, only {', '.join(pipelines)}")
    return chosen


def _check_names_occur(names: Iterable[str], text: str) -> None:
    """Raise for a name of --set that the script does not mention, since it may be misspelt."""
    for name in names:
        last_word = name.rpartition(".")[2].partition("[")[0]  # "size" of "args.size[0]"
        if last_word not in text:
            raise VistxError(f"--set names {name}, which the script does not have")


def _check_no_value_is_missing(pipelines: Iterable[Pipeline], text: str) -> None:
    """Raise if a pipeline needs a value that was not given, and spell out the flags to add."""
    missing: list[str] = []  # the names of the values, such as "args.size"
    for pipeline in pipelines:
        missing += pipeline.fields
    if not missing:
        return
    defaults = suggested_values(text)
    flags = []
    for name in dict.fromkeys(missing):
        default = defaults.get(name.rpartition(".")[2], "VALUE")
        flags.append("--set " + shlex.quote(f"{name}={default}"))
    raise VistxError(f"the script is read, not run, so give it {' '.join(flags)}, or use --dataset")
